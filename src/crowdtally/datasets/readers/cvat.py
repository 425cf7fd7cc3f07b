"""CVAT 1.1, for images and for video."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from crowdtally.datasets.annotation import (
    Annotation,
    Instance,
    LabelFile,
    build_annotation,
    convert_box,
    convert_ellipse,
    parse_image_size,
)
from crowdtally.datasets.bodies import locate_head
from crowdtally.datasets.file_index import detect_split

MAX_FRAME_COUNT = 1_000_000

type Track = list[tuple[int, Instance]]  # frame index, object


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
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = (float(element.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        return [convert_ellipse(x, y, radius_x, radius_y, class_name)]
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


def list_labelled_frames(tracks: Sequence[Track], step: int) -> list[int]:
    """Return the frames that have a shape, and those between the first and last frame of the multi-frame tracks.

    CVAT exports a shape as a track of one frame, which says nothing about the frames around it.
    """
    point_tracks = [track for track in tracks if any(instance.box_size is None for _, instance in track)]
    frame_sets = [{frame for frame, _ in track} for track in point_tracks or tracks]
    tracked_frames = [frame for frames in frame_sets if len(frames) > 1 for frame in frames]
    frame_range = range(min(tracked_frames), max(tracked_frames) + 1, step) if tracked_frames else range(0)
    if len(frame_range) > MAX_FRAME_COUNT:
        raise ValueError(f"the tracks span more than {MAX_FRAME_COUNT:,} frames")
    return sorted(set(frame_range).union(*frame_sets))


def read_tracks(path: Path, root: Element) -> list[Annotation]:
    tracks = [
        [(int(shape.attrib["frame"]), item) for shape in track for item in read_shape(shape, track.get("label", ""))]
        for track in root.findall("track")
    ]
    instances: dict[int, list[Instance]] = defaultdict(list)
    for frame, instance in chain.from_iterable(tracks):
        instances[frame].append(instance)
    step = re.search(r"step=([1-9]\d*)", root.findtext("meta//frame_filter") or "")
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
        for frame in list_labelled_frames(tracks, int(step[1]) if step else 1)
    ]


def read_cvat(path: Path, root: Element) -> LabelFile:
    image_directory = root.findtext("meta/image_directory", "")
    images = [read_image(path, image, image_directory) for image in root.findall("image")]
    return LabelFile("CVAT", images or read_tracks(path, root))
