"""The statement, from `count` and from `verify estimate`."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.files import hash_file
from crowdtally.visualization.patches import draw_patch
from crowdtally.visualization.statement import describe_figure, round_figure
from tests.batch.helpers import QUICK, write_photo

NAME = "<b onload=x>&.jpg"


def read_pictures(page):
    return [base64.b64decode(text) for text in re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)]


def measure_detail(content):
    return np.abs(np.diff(np.asarray(Image.open(io.BytesIO(content)).convert("L"), float))).mean()


@pytest.mark.parametrize(
    ("count", "interval", "expected"),
    [
        (1337, (309, 4592), ("about 1,300 people", "90% interval: 300 to 4,600")),
        (1243.4, (1164, 1326), ("about 1,240 people", "90% interval: 1,160 to 1,330")),
        (57, (21, 150), ("about 60 people", "90% interval: 20 to 150")),
        (12.2, (10.5, 14.1), ("about 12 people", "90% interval: 10 to 15")),
        (1243, (1243, 1243), ("1,243 people", "no sampling error")),
    ],
)
def test_figure_is_rounded_as_its_interval_warrants(count, interval, expected):
    assert describe_figure(count, interval, "people") == expected


@given(st.lists(st.floats(0, 1e7), min_size=4, max_size=4).map(sorted))
def test_rounding_keeps_the_order_and_never_narrows(values):
    min_count, low, count, high = values
    rounded_count, rounded_low, rounded_high = round_figure(count, (low, high), int(min_count))
    assert (
        int(min_count) <= rounded_low <= rounded_count <= rounded_high and rounded_low <= low and rounded_high >= high
    )


def test_patch_picture_shades_all_but_the_part_that_counts():
    shape = shapely.box(40, 40, 80, 80) - shapely.box(50, 50, 70, 70)
    picture = draw_patch(Image.new("RGB", (200, 200), "white"), (40, 40, 80, 80), shape, 720)  # 24 to 96, times 10
    assert [picture.getpixel((x, 360)) == (255, 255, 255) for x in (80, 210, 360)] == [False, True, False]


@pytest.mark.parametrize("command", ["count", "verify"])
def test_statement_is_self_contained_private_and_blurred(run_cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[0x010F] = "secret camera"
    photo = write_photo(tmp_path / NAME, 30, exif=exif, comment="secret comment")
    arguments = ["count", photo, *QUICK]
    if command == "verify":
        run_cli("verify", "sample", photo, *QUICK, "--output", "check", "--seed", 4321, "--patches", 4)
        Path("check/patches.csv").write_text("patch,count\n1,2\n2,?\n3,0\n4,1\n")
        arguments = ["verify", "estimate", "check"]
    path = Path("statement.html")
    path.write_text("the user's own file")
    assert run_cli(*arguments, "--report", path).exit_status == 2
    assert run_cli(*arguments, "--report", photo, "--overwrite").exit_status == 2
    assert run_cli(*arguments, "--report", path, "--overwrite").exit_status == 0
    page = path.read_text()
    assert hash_file(photo) in page and "&lt;b onload=x&gt;&amp;.jpg" in page
    assert not re.search(f'<b |<script|href=|src="(?!data:)|{re.escape(str(tmp_path))}', page)
    pictures = read_pictures(page)
    assert len(pictures) == (5 if command == "verify" else 1) and not any(b"secret" in item for item in pictures)
    if command == "verify":
        assert all(text in page for text in ("sampling error only", "4321", "Patch 2: could not be counted"))

    assert run_cli(*arguments, "--report", path, "--blur-heads").exit_status == 0
    blurred_pictures = read_pictures(path.read_text())
    assert all(measure_detail(a) < measure_detail(b) for a, b in zip(blurred_pictures, pictures, strict=True))
    assert "blurred statement" in run_cli(*arguments, "--report", path, "--overwrite").stderr
