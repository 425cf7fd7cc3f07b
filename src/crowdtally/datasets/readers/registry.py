"""Selects the parser of a label file from its suffix and its content."""

import json
from pathlib import Path
from xml.etree import ElementTree

from crowdtally.datasets.annotation import LabelFile, UnrecognizedFileError, build_annotation
from crowdtally.datasets.readers.arrays import read_matlab, read_numpy
from crowdtally.datasets.readers.cell_counter import read_cell_counter
from crowdtally.datasets.readers.coco import read_coco
from crowdtally.datasets.readers.columns import ColumnSelection
from crowdtally.datasets.readers.createml import read_createml
from crowdtally.datasets.readers.cvat import read_cvat
from crowdtally.datasets.readers.geojson import read_geojson
from crowdtally.datasets.readers.label_studio import read_label_studio
from crowdtally.datasets.readers.labelme import read_labelme
from crowdtally.datasets.readers.point_lists import read_dotdotgoose, read_point_list
from crowdtally.datasets.readers.text import read_text
from crowdtally.datasets.readers.via import read_via
from crowdtally.datasets.readers.voc import read_voc
from crowdtally.datasets.readers.yolo import YoloSettings

TOOL_FORMATS = ("CVAT", "LabelMe", "Label Studio", "VIA", "COCO", "DotDotGoose", "CreateML", "Cell Counter")


def read_xml(path: Path) -> LabelFile:
    root = ElementTree.parse(path).getroot()  # expat loads no external entity and limits entity expansion
    if root.tag == "annotations":
        return read_cvat(path, root)
    if root.tag == "annotation":
        return read_voc(path, root)
    if root.tag == "CellCounter_Marker_File":
        return read_cell_counter(path, root)
    raise UnrecognizedFileError(f"the root element <{root.tag}> is not that of CVAT, Pascal VOC or Cell Counter")


def read_json(path: Path) -> LabelFile:
    content = path.read_bytes()
    if not content.strip():
        return LabelFile("", [build_annotation(path, [])])
    document = json.loads(content)
    if isinstance(document, list):
        first_keys = {key.lower() for key in document[0]} if document and isinstance(document[0], dict) else None
        if first_keys and first_keys & {"data", "annotator"}:
            return read_label_studio(path, document)
        if first_keys and first_keys & {"image", "imagefilename"} and first_keys & {"annotation", "annotations"}:
            return read_createml(path, document)
        if first_keys and "geometry" in first_keys:
            return read_geojson(path, document)
        if first_keys is None or {"x", "y"} <= first_keys:
            if first_keys and first_keys & {"image", "filename", "file"}:
                raise UnrecognizedFileError("a JSON list of rows that name images is not supported; save it as CSV")
            return read_point_list(path, {"points": document})
    elif isinstance(document, dict):
        first_value = next(iter(document.values()), None)
        if document.get("type") in ("FeatureCollection", "Feature"):
            return read_geojson(path, document.get("features", [document]), has_crs="crs" in document)
        if "shapes" in document:
            return read_labelme(path, document)
        if {"images", "annotations"} <= document.keys():
            return read_coco(path, document)
        if "_via_img_metadata" in document or (isinstance(first_value, dict) and "regions" in first_value):
            return read_via(path, document)
        if "data" in document and "annotations" in document:
            return read_label_studio(path, [document])
        if "points" in document:
            return (read_dotdotgoose if isinstance(document["points"], dict) else read_point_list)(path, document)
    raise UnrecognizedFileError(
        "the JSON is not LabelMe, Label Studio, VIA, COCO, CreateML, DotDotGoose, GeoJSON or a list of `points`"
    )


READERS = {
    ".mat": read_matlab,
    ".npy": read_numpy,
    ".xml": read_xml,
    ".json": read_json,
    ".pnt": read_json,
    ".geojson": read_json,
}
LABEL_SUFFIXES = (".csv", ".tsv", ".txt", *READERS)


def read_label_file(
    path: Path, yolo_settings: YoloSettings | None = None, columns: ColumnSelection | None = None
) -> LabelFile:
    """Parse one file. Errors do not name the file: `resolution.parse_safely` does."""
    reader = READERS.get(path.suffix.lower())
    return reader(path) if reader else read_text(path, yolo_settings or YoloSettings(), columns)
