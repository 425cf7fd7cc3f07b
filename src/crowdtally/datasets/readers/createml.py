"""Apple's CreateML, as Roboflow and labelImg export it: a JSON list of images whose boxes have a centre and a size."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crowdtally.datasets.annotation import Instance, LabelFile, build_annotation


def read_box(record: Mapping[str, Any]) -> Instance:
    x, y, width, height = (float(record["coordinates"][key]) for key in ("x", "y", "width", "height"))
    return Instance(x, y, record.get("label", ""), (width, height))


def read_createml(path: Path, entries: Sequence[Mapping[str, Any]]) -> LabelFile:
    annotations = []
    for entry in entries:
        fields = {key.lower(): value for key, value in entry.items()}
        records = fields["annotation"] if "annotation" in fields else fields["annotations"]
        image_name = fields.get("imagefilename") or fields["image"]
        annotations.append(build_annotation(path, list(map(read_box, records)), image_name=image_name))
    return LabelFile("CreateML", annotations)
