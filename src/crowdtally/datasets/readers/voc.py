"""Pascal VOC: one XML file of boxes per image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from crowdtally.datasets.annotation import LabelFile, build_annotation, convert_box, parse_image_size


def read_voc(path: Path, root: Element) -> LabelFile:
    instances = []
    for element in root.findall("object"):
        corners = {child.tag: child.text or "" for box in element.findall("bndbox") for child in box}
        left, top, right, bottom = (float(corners[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
        instances.append(convert_box(left, top, right, bottom, element.findtext("name", "").strip()))
    image_size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
    return LabelFile("Pascal VOC", [build_annotation(path, instances, image_size=image_size)])
