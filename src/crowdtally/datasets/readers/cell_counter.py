"""ImageJ's Cell Counter: one XML file of markers per image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from crowdtally.datasets.annotation import Instance, LabelFile, build_annotation

WINDOW_TITLE_PREFIX = "Counter Window - "
SLICE_WARNING = "the markers are on several slices of a stack, and are all placed on its first image"


def read_cell_counter(path: Path, root: Element) -> LabelFile:
    instances = [
        Instance(
            float(marker.findtext("MarkerX", "")),
            float(marker.findtext("MarkerY", "")),
            (marker_type.findtext("Name") or marker_type.findtext("Type", "")).strip(),
        )
        for marker_type in root.iter("Marker_Type")
        for marker in marker_type.iter("Marker")
    ]
    annotation = build_annotation(
        path,
        instances,
        image_name=root.findtext(".//Image_Filename", "").strip().removeprefix(WINDOW_TITLE_PREFIX) or None,
        ignores_orientation=True,
        warnings=(SLICE_WARNING,) if len({element.text for element in root.iter("MarkerZ")}) > 1 else (),
    )
    return LabelFile("Cell Counter", [annotation])
