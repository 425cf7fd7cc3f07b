"""Pascal VOC: one XML file of boxes per image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from crowdtally.datasets.annotation import LabelFile, build_annotation, convert_box


def read_voc(path: Path, root: Element) -> LabelFile:
    instances = []
    for element in root.findall("object"):
        corners = {child.tag: child.text or "" for box in element.findall("bndbox") for child in box}
        left, top, right, bottom = (float(corners[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
        instances.append(convert_box(left, top, right, bottom, element.findtext("name", "").strip()))
    width, height = (int(float(root.findtext(f"size/{key}") or 0)) for key in ("width", "height"))
    image_size = (width, height) if width and height else None
    return LabelFile("Pascal VOC", [build_annotation(path, instances, image_size=image_size)])
