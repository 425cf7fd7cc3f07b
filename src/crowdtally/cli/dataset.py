"""`crowdtally dataset validate` and `crowdtally dataset convert`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crowdtally.cli.options import ClassesOption, ColumnsOption, JsonOption, OverwriteOption
from crowdtally.cli.progress import track_progress
from crowdtally.datasets.formats import OutputFormat
from crowdtally.files import OutputGuard, build_tag

if TYPE_CHECKING:
    from crowdtally.datasets.conversion import WrittenLabels
    from crowdtally.datasets.validation import ValidationReport

BAR_WIDTH = 40
CONTACT_PANEL_COUNT = 16
REPORT_NAMES, REPORT_TAG = ("histogram.png", "contact-sheet.jpg"), build_tag("dataset-report")

DataArgument = Annotated[Path, typer.Argument(metavar="DATA", help="A dataset directory, a label file or a zip.")]
FormatOption = Annotated[OutputFormat, typer.Option("--format", case_sensitive=False, help="The format to write.")]
OutputOption = Annotated[Path, typer.Option("--output", help="A new file, or a directory (always, for LabelMe).")]

run_dataset = typer.Typer(no_args_is_help=True, help="Check labels, or convert them to another format.")


def format_report(report: ValidationReport) -> str:
    record = report.to_dict()
    lines = [
        f"{record['dataset']} ({record['format']}): {record['image_count']:,} images, {record['head_count']:,} heads"
    ]
    lines += [
        f"  {name}: {split['image_count']:,} images, {split['head_count']:,} heads"
        for name, split in record["splits"].items()
        if name != "all"
    ]
    lines += [f"  class {name!r}: {count:,}" for name, count in record["classes"].items()]
    lines += ["", f"{'heads':>10}{'images':>8}"]
    largest_count = max(record["histogram"].values(), default=1)
    lines += [
        f"{name:>10}{count:>8,} {'#' * max(1, round(BAR_WIDTH * count / largest_count))}"
        for name, count in record["histogram"].items()
    ]
    lines += ["", *(f"{'error' if fault.is_error else 'warning'}: {fault}" for fault in report.faults)]
    error_count = sum(fault.is_error for fault in report.faults)
    return "\n".join([*lines, f"errors: {error_count:,}, warnings: {len(report.faults) - error_count:,}"])


def write_plots(report: ValidationReport, histogram_path: Path, contact_sheet_path: Path) -> None:
    """The contact sheet shows the images with a fault first, then others spread evenly over the head counts."""
    from crowdtally.visualization.dataset_plots import Panel, plot_contact_sheet, plot_histogram

    name = report.dataset.name
    counts = {split: [len(item.points) for item in items] for split, items in report.annotations_by_split.items()}
    plot_histogram(counts, name, histogram_path, REPORT_TAG)
    annotations = sorted(report.annotations, key=lambda item: len(item.points))
    panels = [
        Panel(item.image_path, f"{item.image_path.name}: {len(item.points):,}", item.points)
        for item in annotations
        if item.image_path
    ]
    faulty_panels = [panel for panel in panels if panel.image_path in report.faulty_images][: CONTACT_PANEL_COUNT // 2]
    panels = [panel for panel in panels if not any(panel is faulty_panel for faulty_panel in faulty_panels)]
    panel_count = min(len(panels), CONTACT_PANEL_COUNT - len(faulty_panels))
    panels = faulty_panels + [
        panels[index * (len(panels) - 1) // max(panel_count - 1, 1)] for index in range(panel_count)
    ]
    if panels:
        plot_contact_sheet(panels, name, contact_sheet_path, REPORT_TAG)


@run_dataset.command("validate")
def run_validate(
    data: DataArgument,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    as_json: JsonOption = False,
    report_directory: Annotated[
        Path | None,
        typer.Option("--report-dir", "--output", help="Write a contact sheet and a histogram here.", file_okay=False),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Describe a dataset and name each file that has a fault. Exits with 1 if any is an error."""
    from crowdtally.datasets.loading import load_dataset
    from crowdtally.datasets.validation import validate_dataset

    dataset = load_dataset(data, classes=classes, columns=columns)
    guard = OutputGuard(dataset.input_paths, overwrite=overwrite)
    plot_paths = [guard.check_path(report_directory / name, REPORT_TAG) for name in REPORT_NAMES if report_directory]
    report = validate_dataset(dataset, lambda reports, total: track_progress(reports, dataset.name, total))
    print(json.dumps(report.to_dict()) if as_json else format_report(report))
    if plot_paths:
        write_plots(report, *plot_paths)
    elif not as_json:
        print("To see the labels on a contact sheet, add --report-dir DIRECTORY.", file=sys.stderr)
    raise typer.Exit(int(any(fault.is_error for fault in report.faults)))


def print_written_labels(written: WrittenLabels, output_format: OutputFormat) -> None:
    """Print what was written and, on stderr, the settings that the labelling tool needs in order to import it."""
    from crowdtally.datasets.writers import format_cvat_labels, format_label_studio_config

    point_count = sum(len(image.points) for image in written.images)
    kind = "model-labelled points" if all(image.is_model_labelled for image in written.images) else "points"
    print(f"{written.path}: {point_count:,} {kind} on {len(written.images):,} images")
    if output_format is OutputFormat.CVAT:
        print(f"CVAT task labels (Raw tab): {format_cvat_labels(written.images)}", file=sys.stderr)
    elif output_format is OutputFormat.LABEL_STUDIO:
        print(f"Label Studio labelling interface: {format_label_studio_config(written.images)}", file=sys.stderr)
        if written.image_root:
            print(f"Label Studio document root: {written.image_root.parent}", file=sys.stderr)
            print(f"Label Studio local storage path: {written.image_root}", file=sys.stderr)


@run_dataset.command("convert")
def run_convert(
    data: DataArgument,
    output_format: FormatOption,
    output_path: OutputOption,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    split: Annotated[str | None, typer.Option(help="Convert only this split of the dataset.")] = None,
    copy_images: Annotated[bool, typer.Option("--copy-images", help="Copy the images beside the output.")] = False,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out labels whose image is not found.")
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a dataset's labels in another format."""
    from crowdtally.datasets.conversion import collect_annotations, write_labels
    from crowdtally.datasets.loading import load_dataset

    dataset = load_dataset(data, classes=classes, columns=columns)
    annotations = collect_annotations(dataset, split=split, skip_missing=skip_missing)
    guard = OutputGuard([*dataset.input_paths, *{item.label_path for item in annotations}], overwrite=overwrite)
    written = write_labels(annotations, output_format, output_path, copy_images=copy_images, guard=guard)
    print_written_labels(written, output_format)
