"""`crowdtally example`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.options import OverwriteOption
from crowdtally.errors import UsageError
from crowdtally.files import OutputGuard, write_atomically

FORMAT_BY_SUFFIX = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
MAX_SIDE = 20_000
MAX_HEAD_COUNT = 1_000_000


def write_new_files(contents: dict[Path, bytes], guard: OutputGuard) -> None:
    """Write all files or none. A file that already has this content is an earlier output."""
    for path, content in contents.items():
        if not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
            guard.check_path(path)
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)


def run_example(
    path: Annotated[Path, typer.Argument(help="The .jpg or .png file to write.")] = Path("example.jpg"),
    labels: Annotated[bool, typer.Option("--labels", help="Also write a .txt file of `x y` head centres.")] = False,
    heads: Annotated[int, typer.Option(min=0, max=MAX_HEAD_COUNT, help="The number of people.")] = 400,
    width: Annotated[int, typer.Option(min=1, max=MAX_SIDE)] = 1024,
    height: Annotated[int, typer.Option(min=1, max=MAX_SIDE)] = 768,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw a synthetic crowd with a known count, and print its path."""
    from crowdtally.example import draw_crowd

    if path.suffix.lower() not in FORMAT_BY_SUFFIX:
        raise UsageError(f"{path}: expected a name that ends in {', '.join(FORMAT_BY_SUFFIX)}")
    image, points = draw_crowd(heads, width, height, seed)
    buffer = io.BytesIO()
    image.save(buffer, FORMAT_BY_SUFFIX[path.suffix.lower()], quality=92)
    contents = {path: buffer.getvalue()}
    if labels:
        contents[path.with_suffix(".txt")] = "".join(f"{x:.2f} {y:.2f}\n" for x, y in points).encode()
    write_new_files(contents, OutputGuard(overwrite=overwrite))
    print(f"Drew a synthetic crowd of {heads:,}.", file=sys.stderr)
    print(path)
