"""Writers of the formats that labelling tools import. Every one keeps empty images, classes and splits."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from crowdtally.arrays import FloatArray
from crowdtally.csv_rows import escape_cell
from crowdtally.datasets.annotation import compute_model_mark

DEFAULT_CLASS = "head"
DECIMAL_COUNT = 4
LABEL_STUDIO_URL_PREFIX = "/data/local-files/?d="


@dataclass(frozen=True, eq=False)
class LabelledImage:
    name: str  # POSIX path, relative to the directory that all the images share
    size: tuple[int, int]  # width, height
    points: FloatArray
    class_names: Sequence[str]
    split_name: str | None = None
    is_model_labelled: bool = False

    def iterate_points(self) -> Iterator[tuple[float, float, str]]:
        for (x, y), class_name in zip(self.points.round(DECIMAL_COUNT).tolist(), self.class_names, strict=True):
            yield x, y, class_name

    def build_fields(self) -> dict[str, str]:
        """Return the split and the model mark, where there is one."""
        mark = compute_model_mark(self.points) if self.is_model_labelled else None
        return {key: value for key, value in (("split", self.split_name), ("origin", mark)) if value}


def list_classes(images: Sequence[LabelledImage]) -> list[str]:
    return sorted({name for image in images for name in image.class_names}) or [DEFAULT_CLASS]


def join_image_path(image_directory: str, name: str) -> str:
    return str(PurePosixPath(image_directory, name))


def format_csv(images: Sequence[LabelledImage], image_directory: str) -> str:
    """Return an `image,x,y` table. An empty image has one row with empty coordinates."""
    optional_columns = {
        "class": list_classes(images) != [DEFAULT_CLASS],
        "split": any(image.split_name for image in images),
        "source": any(image.is_model_labelled for image in images),
    }
    text = io.StringIO()
    columns = ["image", "x", "y", *(name for name, is_used in optional_columns.items() if is_used)]
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for image in images:
        fields = image.build_fields()
        fields |= {
            "image": escape_cell(join_image_path(image_directory, image.name)),
            "source": fields.get("origin", ""),
        }
        rows = [fields | {"x": x, "y": y, "class": escape_cell(name)} for x, y, name in image.iterate_points()]
        writer.writerows(rows or [fields])
    return text.getvalue()


def add_elements(parent: Element, **texts: object) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)
    return parent


def format_cvat(images: Sequence[LabelledImage], image_directory: str) -> str:
    """Return CVAT for images 1.1, with one element per point so that each can be moved or deleted alone."""
    root = add_elements(Element("annotations"), version="1.1")
    meta = add_elements(SubElement(root, "meta"), image_directory=image_directory)
    labels = SubElement(
        add_elements(SubElement(meta, "task"), size=len(images), mode="annotation", subset="default"), "labels"
    )
    for class_name in list_classes(images):
        attributes = SubElement(add_elements(SubElement(labels, "label"), name=class_name, type="points"), "attributes")
        if any(image.is_model_labelled for image in images):
            attribute = SubElement(attributes, "attribute")
            add_elements(attribute, name="origin", mutable=False, input_type="text", default_value="", values="")
    for index, image in enumerate(images):
        fields, (width, height) = image.build_fields(), image.size
        element = SubElement(root, "image", id=str(index), name=image.name, width=str(width), height=str(height))
        element.attrib |= fields  # `split`, because importers drop images whose `subset` is not the task's
        source = "auto" if image.is_model_labelled else "file"
        for x, y, class_name in image.iterate_points():
            shape = SubElement(
                element, "points", label=class_name, source=source, occluded="0", points=f"{x},{y}", z_order="0"
            )
            if image.is_model_labelled:  # CVAT exports a label's attributes again, but not those of <image>
                SubElement(shape, "attribute", name="origin").text = fields["origin"]
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def format_coco(images: Sequence[LabelledImage], image_directory: str) -> str:
    """Return COCO keypoints: one keypoint per object, inside a box of one pixel."""
    category_ids = {name: index for index, name in enumerate(list_classes(images), start=1)}
    points = [(image_id, *point) for image_id, image in enumerate(images, start=1) for point in image.iterate_points()]
    document = {
        "info": {"description": "Point labels written by crowdtally", "image_directory": image_directory},
        "licenses": [],
        "categories": [
            {"id": category_id, "name": name, "supercategory": "", "keypoints": ["center"], "skeleton": []}
            for name, category_id in category_ids.items()
        ],
        "images": [
            {"id": image_id, "file_name": image.name, "width": image.size[0], "height": image.size[1]}
            | image.build_fields()
            for image_id, image in enumerate(images, start=1)
        ],
        "annotations": [
            {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": category_ids[class_name],
                "keypoints": [x, y, 2],
                "num_keypoints": 1,
                "bbox": [round(x - 0.5, DECIMAL_COUNT), round(y - 0.5, DECIMAL_COUNT), 1, 1],
                "segmentation": [],
                "area": 1,
                "iscrowd": 0,
            }
            for annotation_id, (image_id, x, y, class_name) in enumerate(points, start=1)
        ],
    }
    return json.dumps(document)


def build_label_studio_task(image: LabelledImage, image_directory: str) -> dict[str, Any]:
    (width, height), fields = image.size, image.build_fields()
    results = [
        {
            "id": f"point{index}",
            "type": "keypointlabels",
            "from_name": "points",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "value": {"x": 100 * x / width, "y": 100 * y / height, "width": 0.3, "keypointlabels": [class_name]},
        }
        for index, (x, y, class_name) in enumerate(image.iterate_points())
    ]
    mark = fields.pop("origin", None)
    data = {"image": LABEL_STUDIO_URL_PREFIX + quote(image.name), "image_directory": image_directory}
    task = {"data": data | fields | {"original_width": width, "original_height": height}}
    if mark:  # Label Studio copies a prediction into the annotation that the user then submits
        return task | {"predictions": [{"model_version": mark, "result": results}]}
    return task | {"annotations": [{"result": results}]}


def format_label_studio(images: Sequence[LabelledImage], image_directory: str) -> str:
    return json.dumps([build_label_studio_task(image, image_directory) for image in images])


def format_label_studio_config(images: Sequence[LabelledImage]) -> str:
    """Return the labelling interface that the tasks refer to."""
    view = Element("View")
    labels = SubElement(view, "KeyPointLabels", name="points", toName="image")
    for class_name in list_classes(images):
        SubElement(labels, "Label", value=class_name)
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    return tostring(view, encoding="unicode")


def format_cvat_labels(images: Sequence[LabelledImage]) -> str:
    """Return the label definitions for the Raw tab of a CVAT task."""
    attribute = {"name": "origin", "input_type": "text", "mutable": False, "default_value": "", "values": [""]}
    return json.dumps([{"name": name, "type": "points", "attributes": [attribute]} for name in list_classes(images)])


def format_labelme(image: LabelledImage, image_path: str) -> str:
    fields = image.build_fields()
    document: dict[str, Any] = {
        "version": "5.0.0",
        "flags": {fields.pop("origin"): True} if image.is_model_labelled else {},
        "shapes": [
            {"label": class_name, "points": [[x, y]], "group_id": None, "shape_type": "point", "flags": {}}
            for x, y, class_name in image.iterate_points()
        ],
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": image.size[1],
        "imageWidth": image.size[0],
    }
    return json.dumps(document | fields)
