"""QuPath's GeoJSON: one file per image, in pixels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from crowdtally.datasets.annotation import Instance, LabelFile, UnrecognizedFileError, build_annotation, convert_polygon

OBJECT_TYPES = ("detection", "cell", "PathDetectionObject", "PathCellObject")  # other polygons are regions
QUPATH_PROPERTIES = {"objectType", "object_type", "classification", "isLocked"}


def get_class_name(properties: Mapping[str, Any]) -> str:
    classification = properties.get("classification") or ""
    if isinstance(classification, Mapping):
        return str(classification.get("name") or ": ".join(classification.get("names", ())))
    return str(classification)


def read_geometry(geometry: Mapping[str, Any], class_name: str, is_object: bool) -> Iterator[Instance]:
    geometry_type, coordinates = geometry.get("type"), geometry.get("coordinates", ())
    if geometry_type in ("Point", "MultiPoint"):
        for x, y, *_ in [coordinates] if geometry_type == "Point" else coordinates:
            yield Instance(float(x), float(y), class_name)
    elif geometry_type in ("Polygon", "MultiPolygon") and (is_object or geometry.get("isEllipse")):
        polygons = [coordinates] if geometry_type == "Polygon" else coordinates
        outline = [vertex[:2] for rings in polygons for vertex in rings[0]]
        yield convert_polygon(outline, class_name)._replace(is_round=True)
    for member in geometry.get("geometries", ()):
        yield from read_geometry(member, class_name, is_object)


def read_geojson(path: Path, features: Sequence[Mapping[str, Any]], *, has_crs: bool = False) -> LabelFile:
    instances: list[Instance] = []
    is_qupath = False
    for feature in features:
        properties = feature.get("properties") or {}
        object_type = properties.get("objectType") or properties.get("object_type") or feature.get("id")
        instances += read_geometry(feature["geometry"] or {}, get_class_name(properties), object_type in OBJECT_TYPES)
        is_qupath = is_qupath or not QUPATH_PROPERTIES.isdisjoint(properties)
    if features and not instances:
        raise UnrecognizedFileError("the GeoJSON has no points, ellipses or detections; other polygons are regions")
    may_be_degrees = bool(instances) and all(abs(item.x) <= 180 and abs(item.y) <= 90 for item in instances)
    if has_crs or (may_be_degrees and not is_qupath):
        raise UnrecognizedFileError("the GeoJSON has map coordinates; only pixels, as QuPath writes them, are read")
    return LabelFile("GeoJSON", [build_annotation(path, instances, has_optional_boxes=True)])
