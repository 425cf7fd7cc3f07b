"""CVAT 1.1, for images and for video."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from crowdtally.datasets.annotation import (
    Annotation,
    Instance,
    LabelFile,
    build_annotation,
    convert_box,
    parse_image_size,
)
from crowdtally.datasets.bodies import locate_head
from crowdtally.datasets.file_index import detect_split

MAX_FRAME_COUNT = 1_000_000


def parse_points(element: Element) -> list[tuple[float, float]]:
    pairs = [pair.split(",") for pair in element.attrib["points"].split(";") if pair.strip()]
    return [(float(x), float(y)) for x, y in pairs]


def read_shape(element: Element, class_name: str) -> list[Instance]:
    if element.get("outside") == "1":
        return []
    if element.tag == "points":
        return [Instance(x, y, class_name) for x, y in parse_points(element)]
    if element.tag == "box":
        left, top, right, bottom = (float(element.attrib[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        return [convert_box(left, top, right, bottom, class_name)]
    if element.tag == "skeleton" and (joints := element.findall("points")):
        keypoints = np.array([(*parse_points(joint)[0], joint.get("outside") != "1") for joint in joints])
        head = locate_head(keypoints, [joint.get("label", "") for joint in joints], class_name)
        return [head[0]] if head else []
    return []


def read_image(path: Path, image: Element, image_directory: str) -> Annotation:
    return build_annotation(
        path,
        [instance for shape in image for instance in read_shape(shape, shape.get("label", ""))],
        [image.get("origin"), *(attribute.text for attribute in image.iter("attribute"))],
        image_name=image.attrib["name"],
        image_directory=image_directory,
        image_size=parse_image_size(image.get("width"), image.get("height")),
        split_name=detect_split([image.get("subset", ""), image.get("split", "")]),
        has_optional_boxes=True,
    )


def read_tracks(path: Path, root: Element) -> list[Annotation]:
    """Return the frames from the first to the last that has a shape. Frames outside that range are unlabelled."""
    instances: dict[int, list[Instance]] = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            instances[int(shape.attrib["frame"])] += read_shape(shape, track.get("label", ""))
    occupied_frames = [frame for frame, items in instances.items() if items]
    if not occupied_frames:
        return []
    step = re.search(r"step=([1-9]\d*)", root.findtext("meta//frame_filter") or "")
    frame_range = range(min(occupied_frames), max(occupied_frames) + 1, int(step[1]) if step else 1)
    if len(frame_range) > MAX_FRAME_COUNT:
        raise ValueError(f"the tracks span more than {MAX_FRAME_COUNT:,} frames")
    size = parse_image_size(root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height"))
    return [
        build_annotation(
            path,
            instances[frame],
            image_name=f"frame_{frame:06d}.png",
            image_size=size,
            has_optional_boxes=True,
            is_video_frame=True,
        )
        for frame in sorted({*frame_range, *occupied_frames})
    ]


def read_cvat(path: Path, root: Element) -> LabelFile:
    image_directory = root.findtext("meta/image_directory", "")
    images = [read_image(path, image, image_directory) for image in root.findall("image")]
    return LabelFile("CVAT", images or read_tracks(path, root))
