"""The rows of the benchmark table. A new feature adds its rows here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.interfaces import (
    Input,
    Output,
    measure_cold_command,
    measure_command,
    measure_finetuning,
    measure_http,
    measure_library,
    measure_training_step,
)
from benchmarks.measurement import Measurement

SIZES = {"320 x 240": (320, 240), "1024 x 768": (1024, 768), "12 MP": (4000, 3000), "48 MP": (8000, 6000)}
STANDARD_SIZE = "1024 x 768"
VIDEO_SIZE = (1920, 1080)
HEAD_COUNTS = (10, 20_000)
TRAINING_OVERRIDES = (
    "train.steps=8",
    "train.batch_size=8",
    "train.crop_size=256",
    "train.teacher=none",
    "network.pretrained=false",
)


@dataclass(frozen=True)
class Row:
    name: str
    function: Callable[..., Measurement]  # takes the workspace, then `arguments`
    arguments: tuple[object, ...]
    image_count: int | None = 1  # the images or frames that one measurement covers; None: it is no per-image work


def describe_photo(size_name: str, head_count: int | None = None) -> tuple[str, Input]:
    name = f"{size_name}, {'typical crowd' if head_count is None else f'{head_count:,} heads'}"
    return name, Input("photo", (*SIZES[size_name], head_count), ".jpg")


def list_photo_rows() -> Iterator[Row]:
    known_photos = [describe_photo(size_name, head_count) for size_name in SIZES for head_count in HEAD_COUNTS]
    for name, photo in [*map(describe_photo, SIZES), *known_photos]:
        yield Row(f"library: count, {name}", measure_library, ("count", "fast", photo))
    for name, photo in [describe_photo(STANDARD_SIZE), *known_photos]:
        yield Row(f"CLI: cold count, {name}", measure_cold_command, ("count", photo))
    for name, photo in [describe_photo(STANDARD_SIZE), *known_photos]:
        yield Row(f"HTTP: count, {name}", measure_http, (photo,))
    name, photo = describe_photo(STANDARD_SIZE)
    yield Row(f"HTTP: 40 requests from 4 clients, {name}", measure_http, (photo, None, 40, 4), 40)
    yield Row(f"library: accurate, {name}", measure_library, ("count", "accurate", photo))
    yield Row(f"CLI: cold accurate, {name}", measure_cold_command, ("count", photo, "--model", "accurate"))


def list_directory_rows() -> Iterator[Row]:
    directory = Input("directory", (100,))
    yield Row("library: directory of 100", measure_library, ("directory", "fast", directory), 100)
    for count in (100, 1000):
        arguments = ("count", Input("directory", (count,)), "--csv", Output("counts.csv"))
        yield Row(f"CLI: directory of {count:,} to CSV", measure_command, arguments, count)
    for name, options in {
        "to JSON": ("--json",),
        "with overlays": ("--overlay-dir", Output("overlays")),
        "with density maps": ("--density-dir", Output("density")),
        "with 4 zones": ("--scene", Input("scene", (4,), ".toml")),
    }.items():
        yield Row(f"CLI: directory of 100 {name}", measure_command, ("count", directory, *options), 100)


def list_feature_rows() -> Iterator[Row]:
    for name, photo in (describe_photo(STANDARD_SIZE), describe_photo("48 MP", 20_000)):
        for style in ("points", "heatmap", "blur"):
            yield Row(f"library: {style} overlay alone, {name}", measure_library, ("overlay", "fast", photo, style))
    name, photo = describe_photo(STANDARD_SIZE)
    for count in (4, 40):
        scene = Input("scene", (count,), ".toml")
        yield Row(f"library: {count} zones alone, {name}", measure_library, ("zones", "fast", photo, scene))
    yield Row(f"HTTP: count with 4 zones, {name}", measure_http, (photo, Input("scene", (4,), ".toml")))
    for seconds, interval, frame_count in ((2, 0, 50), (20, 0, 500), (20, 1, 20)):
        video = Input("video", (seconds, *VIDEO_SIZE), ".mp4")
        arguments = ("monitor", video, "--json", "--sample-interval", interval)
        name = f"CLI: 1080p video of {seconds} s, {'one frame a second' if interval else 'every frame'}"
        yield Row(name, measure_command, arguments, frame_count)


def list_dataset_rows() -> Iterator[Row]:
    for count in (20, 200):
        dataset = Input("dataset", (count,))
        yield Row(f"CLI: evaluate, {count} images", measure_command, ("evaluate", dataset), count)
        yield Row(f"CLI: dataset validate, {count} images", measure_command, ("dataset", "validate", dataset), count)
        conversion = ("dataset", "convert", dataset, "--format", "coco", "--output", Output("labels.json"))
        yield Row(f"CLI: dataset convert, {count} images", measure_command, conversion, count)
    annotation = ("annotate", Input("directory", (100,)), "--format", "cvat", "--output", Output("labels"))
    yield Row("CLI: annotate, 100 images, 10 suggested", measure_command, (*annotation, "--suggest", 10), 100)
    dataset = Input("dataset", (20,))
    yield Row("CLI: training step, 8 crops of 256 px", measure_training_step, (dataset, TRAINING_OVERRIDES), None)
    yield Row("CLI: finetune, 20 images, time budget of 60 s", measure_finetuning, (dataset, 60), None)


ROWS = [*list_photo_rows(), *list_directory_rows(), *list_feature_rows(), *list_dataset_rows()]
