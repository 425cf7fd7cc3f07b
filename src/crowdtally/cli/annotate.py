"""`crowdtally annotate`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.dataset import FormatOption, OutputOption, print_written_labels
from crowdtally.cli.options import DeviceOption, ModelOption, OverwriteOption, ScaleOption
from crowdtally.cli.progress import track_progress
from crowdtally.datasets.formats import OutputFormat
from crowdtally.errors import CrowdtallyError, DatasetError
from crowdtally.files import OutputGuard

THUMBNAIL_SIDE = 64


def run_annotate(
    inputs: Annotated[list[Path], typer.Argument(metavar="IMAGES...", help="Image files and directories.")],
    output_format: FormatOption,
    output_path: OutputOption,
    suggestion_count: Annotated[
        int, typer.Option("--suggest", min=0, help="How many of the frames most worth labelling to name.")
    ] = 10,
    only_suggested: Annotated[bool, typer.Option("--only-suggested", help="Write only the suggested frames.")] = False,
    class_name: Annotated[
        str | None, typer.Option("--class", help="The points' class. Default: `head`, or what the model counts.")
    ] = None,
    overwrite: OverwriteOption = False,
    model: ModelOption = "fast",
    device: DeviceOption = "cpu",
    scale: ScaleOption = None,
) -> None:
    """Write the model's points for correction in a labelling tool, and suggest which frames to correct."""
    from crowdtally.datasets import conversion
    from crowdtally.datasets.annotation import Annotation
    from crowdtally.datasets.writers import DEFAULT_CLASS
    from crowdtally.finetuning.suggestions import suggest_frames, summarize_frame
    from crowdtally.images.decoding import load_image
    from crowdtally.images.discovery import find_images
    from crowdtally.inference.counter import CountFailure, CrowdCounter

    if only_suggested and not suggestion_count:
        raise typer.BadParameter("--only-suggested needs --suggest above 0")
    label_path = conversion.resolve_output_path(output_path, output_format)
    paths_by_absolute_path = {conversion.make_absolute(path): path for path in find_images(inputs)}
    if not paths_by_absolute_path:
        raise DatasetError(f"{', '.join(map(str, inputs))}: no images found")
    image_paths = list(paths_by_absolute_path.values())
    # Names are relative to the given directories, so that they do not depend on which frames are written.
    image_root = conversion.find_image_root(
        [path / "image" if path.is_dir() else path for path in inputs] + image_paths
    )
    create_guard = partial(OutputGuard, [model, *image_paths], overwrite=overwrite)
    if output_format is not OutputFormat.LABELME:
        create_guard().check_path(label_path)
    elif not overwrite:
        image_paths = [
            path
            for absolute_path, path in paths_by_absolute_path.items()
            if not conversion.get_labelme_path(label_path, absolute_path.relative_to(image_root).as_posix()).exists()
        ]
        if kept_count := len(paths_by_absolute_path) - len(image_paths):
            print(f"{label_path}: {kept_count:,} images already have a label file, which is kept", file=sys.stderr)
        if not image_paths:
            return

    counter = CrowdCounter(model, device=device, scale=scale)
    class_name = class_name or (DEFAULT_CLASS if counter.card.subject == "people" else counter.card.subject)
    annotations, summaries = [], []
    results = track_progress(counter.count_images(image_paths, return_errors=True), "annotating", len(image_paths))
    for path, result in zip(image_paths, results, strict=True):
        if isinstance(result, CountFailure):
            print(f"error: {result.error}", file=sys.stderr)
            continue
        annotations.append(
            Annotation(
                label_path,
                result.points.astype(float).round(1),  # tools keep tenths of a pixel, so the model mark stays valid
                class_names=(class_name,) * len(result.points),
                image_size=(result.width, result.height),
                image_path=path,
                is_model_labelled=True,
            )
        )
        if suggestion_count:
            summaries.append(summarize_frame(result, load_image(path, THUMBNAIL_SIDE)))
    suggested = [annotations[index] for index in suggest_frames(summaries, suggestion_count)]
    selected = suggested if only_suggested else annotations
    if not selected:
        raise CrowdtallyError(f"{label_path}: not written, because every image is unreadable or blank")
    written = conversion.write_labels(selected, output_format, output_path, image_root=image_root, guard=create_guard())
    print_written_labels(written, output_format)
    if suggested and len(annotations) > 1:
        print("Correct these frames first:")
        for annotation in suggested:
            print(f"{len(annotation.points):>8,} points  {annotation.image_path}")
    raise typer.Exit(int(len(annotations) < len(image_paths)))
