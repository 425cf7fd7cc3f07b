"""Pictures of a check: one enlarged patch with its surroundings, and a photo with its patches."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from PIL import Image, ImageDraw

from crowdtally.arrays import FloatArray
from crowdtally.images.decoding import Box, Size, scale_size
from crowdtally.visualization.fonts import load_font
from crowdtally.visualization.overlay import DETECTED_COLOR, draw_marker

type Marks = Sequence[tuple[float, float]]  # a reviewer's clicks, in image pixels

MARGIN_SHARE = 0.35  # of the square root of a patch's area
MIN_MARGIN = 16
SHADE_OPACITY = 115


def expand_box(box: Box, size: Size) -> Box:
    """Return `box` with the surroundings that a reviewer needs to judge the heads on its outline."""
    left, top, right, bottom = box
    margin = max(MIN_MARGIN, round(MARGIN_SHARE * math.sqrt((right - left) * (bottom - top))))
    return max(left - margin, 0), max(top - margin, 0), min(right + margin, size[0]), min(bottom + margin, size[1])


def list_rings(shape: shapely.Geometry) -> list[list[list[float]]]:
    return [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(shapely.get_parts(shape))]


def draw_outline(image: Image.Image, shape: shapely.Geometry, line_width: int) -> None:
    draw = ImageDraw.Draw(image)
    for color, width in (("black", 2 * line_width), (DETECTED_COLOR, line_width)):
        for ring in list_rings(shape):
            draw.line(np.ravel(ring).tolist(), color, width, joint="curve")


def shade_outside(image: Image.Image, shape: shapely.Geometry) -> None:
    mask = Image.new("L", image.size, SHADE_OPACITY)
    # An island in another polygon's hole has the smaller envelope, and so is drawn after that hole.
    for polygon in sorted(shapely.get_parts(shape), key=lambda part: -part.envelope.area):
        for index, ring in enumerate(list_rings(polygon)):
            ImageDraw.Draw(mask).polygon(np.ravel(ring).tolist(), SHADE_OPACITY if index else 0)
    image.paste("black", mask=mask)


def resize_box(image: Image.Image, box: Box, side: int) -> tuple[Image.Image, FloatArray]:
    """Return `box` with a longer side of `side` and no metadata, and the scale factors along x and y."""
    box_size = (box[2] - box[0], box[3] - box[1])
    picture = image.resize(scale_size(box_size, side / max(box_size)), Image.Resampling.BICUBIC, box)
    picture.info = {}
    return picture, np.divide(picture.size, box_size)


def draw_patch(image: Image.Image, box: Box, shape: shapely.Geometry, side: int, marks: Marks = ()) -> Image.Image:
    """Return the surroundings of `box`, shaded outside `shape`, which is the part that counts."""
    view_box = expand_box(box, image.size)
    picture, scale = resize_box(image, view_box, side)
    shape = shapely.transform(shape, lambda points: (points - view_box[:2]) * scale)
    shade_outside(picture, shape)
    draw_outline(picture, shape, 2)
    marker = draw_marker(side / 70, True)
    for x, y in ((np.reshape(marks, (-1, 2)) - view_box[:2]) * scale - marker.width / 2).round().astype(int).tolist():
        picture.paste(marker, (x, y), marker)
    return picture


def add_caption(picture: Image.Image, text: str) -> Image.Image:
    """Return `picture` under a line of text."""
    font = load_font(20)
    page = Image.new("RGB", (max(picture.width, round(font.getlength(text)) + 24), picture.height + 40))
    page.paste(picture, ((page.width - picture.width) // 2, 40))
    ImageDraw.Draw(page).text((12, 20), text, "white", font, "lm")
    return page


def draw_overview(
    image: Image.Image, region: shapely.Geometry, shapes: Mapping[int, shapely.Geometry], side: int
) -> Image.Image:
    """Return `image` shaded outside `region`, with the outline and the number of each patch in `shapes`."""
    picture, scale = resize_box(image, (0, 0, *image.size), side)
    shade_outside(picture, shapely.transform(region, lambda points: points * scale))
    scaled_shapes = {
        number: shapely.transform(shape, lambda points: points * scale) for number, shape in shapes.items()
    }
    for shape in scaled_shapes.values():
        draw_outline(picture, shape, 4)
    draw, font = ImageDraw.Draw(picture), load_font(side // 64, is_bold=True)
    for number, shape in scaled_shapes.items():
        for point in shapely.get_coordinates(shape.point_on_surface()).tolist():
            draw.text(point, str(number), "white", font, "mm", stroke_width=2, stroke_fill="black")
    return picture
