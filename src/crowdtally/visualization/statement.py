"""The statement: one self-contained, printable HTML page with a figure, its method and its evidence."""

import base64
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from crowdtally import __version__
from crowdtally.errors import UsageError
from crowdtally.files import OutputGuard, build_tag, has_signature, write_atomically
from crowdtally.visualization.formatting import format_count, format_interval

MAX_PICTURE_SIDE = 1600
JPEG_QUALITY = 85
BLURRED_TAG = build_tag("blurred-statement")
PREDICTION_INTERVAL_NOTE = (
    "This is a model's estimate, which no person has checked. The interval is calibrated to contain the labelled "
    "count of 90% of validation images, and can fail for images unlike those. People who are hidden or outside the "
    "picture are not counted."
)


class Picture(NamedTuple):
    image: Image.Image | bytes  # already blurred, if the statement is; bytes are from `encode_picture`
    caption: str


class InputFile(NamedTuple):
    name: str
    sha256: str

    @property
    def label(self) -> str:
        """The name without directories, which may be private."""
        return Path(self.name).name


@dataclass(frozen=True, kw_only=True)
class Statement:
    """All text is plain, and is escaped on output."""

    title: str
    count: float
    interval: tuple[float, float]
    subject: str
    method: str  # a paragraph that can be quoted
    model_name: str
    model_hash: str
    inputs: Sequence[InputFile]
    pictures: Sequence[Picture]
    patches: Sequence[Picture] = ()
    interval_note: str = PREDICTION_INTERVAL_NOTE
    min_count: int = 0  # a certain lower bound, which rounding must not cross
    warnings: Sequence[str] = ()
    details: Mapping[str, str] = field(default_factory=dict)  # further rows of the audit table


def round_figure(count: float, interval: tuple[float, float], min_count: int = 0) -> tuple[int, int, int]:
    """Return count, low and high, rounded to a power of ten under a fifth of the interval. Bounds round outwards."""

    def compute_step(limit: float) -> int:
        return int(10 ** math.floor(math.log10(max(limit, 1))))

    low, high = interval
    step = compute_step(min((high - low) / 5, count / 3))
    low_step = min(step, compute_step(low))
    rounded_low = max(math.floor(low / low_step) * low_step, min_count)
    return max(round(count / step) * step, rounded_low), rounded_low, math.ceil(high / step) * step


def describe_figure(count: float, interval: tuple[float, float], subject: str, min_count: int = 0) -> tuple[str, str]:
    """Return, for example, `about 1,240 people` and `90% interval: 1,160 to 1,330`."""
    rounded_count, low, high = round_figure(count, interval, min_count)
    if low == high:
        return format_count(rounded_count, subject), "no sampling error" if rounded_count else "none found"
    return f"about {format_count(rounded_count, subject)}", format_interval(low, high)


def format_element(tag: str, text: str, class_name: str = "") -> str:
    attribute = f' class="{class_name}"' if class_name else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>\n"


def encode_picture(image: Image.Image) -> bytes:
    """Return a JPEG file without metadata, shrunk to MAX_PICTURE_SIDE."""
    image = image.convert("RGB")
    image.thumbnail((MAX_PICTURE_SIDE, MAX_PICTURE_SIDE), Image.Resampling.LANCZOS)
    image.info = {}  # Pillow would copy a JPEG comment
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def format_picture(picture: Picture) -> str:
    content = picture.image if isinstance(picture.image, bytes) else encode_picture(picture.image)
    source = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
    caption = format_element("figcaption", picture.caption)
    return f'<figure><img src="{source}" alt="{escape(picture.caption)}">{caption}</figure>\n'


def generate_article(statement: Statement) -> Iterator[str]:
    figure, interval = describe_figure(statement.count, statement.interval, statement.subject, statement.min_count)
    yield "<article>\n" + format_element("p", statement.title, "title")
    yield format_element("h1", figure[0].upper() + figure[1:]) + format_element("p", interval, "interval")
    yield format_element("p", statement.interval_note)
    yield from (format_element("p", f"Warning: {warning}", "warning") for warning in statement.warnings)
    yield from map(format_picture, statement.pictures)
    yield format_element("h2", "Method") + format_element("blockquote", statement.method)
    low, high = statement.interval
    details = {
        "Before rounding": f"{statement.count:,.1f} ({low:,.1f} to {high:,.1f})",
        **statement.details,
        "Model": f"{statement.model_name}, hash {statement.model_hash}",
        "Software": f"crowdtally {__version__}",
    }
    yield format_element("h2", "Audit record") + "<dl>\n"
    yield from (format_element("dt", name) + format_element("dd", value) for name, value in details.items())
    for file in statement.inputs:
        yield format_element("dt", file.label) + format_element("dd", f"SHA-256 {file.sha256}", "hash")
    yield "</dl>\n"
    if statement.patches:
        yield format_element("h2", "Checked patches") + '<div class="patches">\n'
        yield from map(format_picture, statement.patches)
        yield "</div>\n"
    yield "</article>\n"


def generate_page(statements: Iterable[Statement], command: str, *, is_blurred: bool) -> Iterator[bytes]:
    """Yield the HTML page, with one article per statement. `command` names the output for `check_statement_path`."""
    tags = [build_tag(f"{command}-statement"), *[BLURRED_TAG] * is_blurred]
    yield (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="generator" content="{" ".join(tags)}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
        f"<title>Count statement</title>\n<style>\n{Path(__file__).with_suffix('.css').read_text()}</style>\n"
        "</head>\n<body>\n"
    ).encode()
    for statement in statements:
        yield from (text.encode(errors="replace") for text in generate_article(statement))  # names may be undecodable
    footer = format_element("footer", "Heads are blurred in the pictures.") if is_blurred else ""
    yield f"{footer}</body>\n</html>\n".encode()


def check_statement_path(path: Path, guard: OutputGuard, command: str, *, is_blurred: bool) -> None:
    """Raise a UsageError, before any work, if `command` must not write its statement to `path`."""
    if not is_blurred and has_signature(path, BLURRED_TAG):
        raise UsageError(f"{path}: it is a blurred statement: add --blur-heads, or choose another path")
    guard.check_path(path, build_tag(f"{command}-statement"))


def write_statement(path: Path, statements: Iterable[Statement], command: str, *, is_blurred: bool) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.writelines(generate_page(statements, command, is_blurred=is_blurred))
