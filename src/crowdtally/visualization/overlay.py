"""Draw a count on its photo: a point on each head or a heat map, and a caption."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image, ImageDraw

from crowdtally.errors import UsageError
from crowdtally.inference.result import CountResult
from crowdtally.inference.warnings import BLANK_WARNING, SMALL_HEADS_WARNING, UNRESOLVED_CROWD_WARNING
from crowdtally.visualization.blur import estimate_head_sizes, obscure_heads
from crowdtally.visualization.fonts import load_font
from crowdtally.visualization.formatting import format_count, format_interval

if TYPE_CHECKING:
    from crowdtally.scenes.measurement import SceneResult

type OverlayStyle = Literal["points", "heatmap"]

MIN_DETECTED_SCORE = 0.15  # a point under this score is inferred from the density, and drawn in INFERRED_COLOR
DETECTED_COLOR = (255, 214, 10)
INFERRED_COLOR = (60, 200, 255)
OUTLINE_COLOR = (10, 10, 14, 200)
CAPTION_COLOR = (14, 16, 22, 215)
SUPERSAMPLING = 4
# RGBA stops whose lightness increases, so that the map also reads in greyscale print.
HEAT_STOPS = ((60, 15, 110, 0), (95, 20, 125, 130), (180, 50, 95, 165), (240, 115, 30, 185), (255, 240, 130, 205))
HEAT_PALETTE = np.column_stack(
    [np.interp(range(256), np.linspace(0, 255, len(HEAT_STOPS)), channel) for channel in np.transpose(HEAT_STOPS)]
).astype(np.uint8)
CAPTION_WARNINGS = {
    UNRESOLVED_CROWD_WARNING: "Possible distant crowd: not counted",
    BLANK_WARNING: "Blank frame: no count",
    SMALL_HEADS_WARNING: "Small heads: count unreliable",
}
MIN_FONT_SIZE = 8


@lru_cache(maxsize=256)
def draw_marker(radius: float, is_detected: bool) -> Image.Image:
    """Return an anti-aliased RGBA dot with a dark outline."""
    outer_radius = radius + max(0.6, radius / 4)
    side = (2 * math.ceil(outer_radius) + 1) * SUPERSAMPLING
    marker = Image.new("RGBA", (side, side))
    draw, center = ImageDraw.Draw(marker), (side / 2, side / 2)
    draw.circle(center, outer_radius * SUPERSAMPLING, OUTLINE_COLOR)
    draw.circle(center, radius * SUPERSAMPLING, DETECTED_COLOR if is_detected else INFERRED_COLOR)
    return marker.reduce(SUPERSAMPLING)


def draw_points(image: Image.Image, result: CountResult) -> None:
    scale = np.divide(image.size, (result.width, result.height))
    unit = math.sqrt(image.width * image.height) / 900
    radii = np.clip(estimate_head_sizes(result, result.points) * scale.max() / 7, max(1, unit), max(2, 5 * unit))
    markers = zip(
        (result.points * scale).astype(int).tolist(),
        (np.round(radii * 4) / 4).tolist(),
        (result.point_scores >= MIN_DETECTED_SCORE).tolist(),
        strict=True,
    )
    for (x, y), radius, is_detected in reversed(list(markers)):  # the highest scores end on top
        marker = draw_marker(radius, is_detected)
        image.paste(marker, (x - marker.width // 2, y - marker.height // 2), marker)


def draw_heatmap(image: Image.Image, result: CountResult) -> None:
    """Colour by people per pixel, relative to the densest part of this image."""
    from scipy.ndimage import gaussian_filter

    if round(result.count) == 0:  # normalising would amplify noise
        return
    density = gaussian_filter(result.density_map, max(1, math.sqrt(result.density_map.size) / 75))
    levels = np.sqrt(density / density.max()) * 280 - 25
    columns, rows = np.minimum(np.divide((result.width, result.height), result.cell_size), density.shape[::-1]).tolist()
    layer = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    layer = layer.resize(image.size, Image.Resampling.BICUBIC, (0, 0, columns, rows))
    opacity = layer.point(HEAT_PALETTE[:, 3].tolist())
    layer.putpalette(HEAT_PALETTE[:, :3].tobytes())
    image.paste(layer.convert("RGB"), mask=opacity)


def draw_legend(image: Image.Image, style: OverlayStyle, left: int, middle: int, unit: int) -> None:
    """Draw the key of `style` in a row of 11.5 `unit`, centred vertically on `middle`."""
    draw, font = ImageDraw.Draw(image), load_font(round(0.85 * unit))
    if style == "points":
        for offset, label, is_detected in ((0, "detected", True), (6 * unit, "inferred", False)):
            marker = draw_marker(unit / 3, is_detected)
            image.paste(marker, (left + offset, middle - marker.height // 2), marker)
            draw.text((left + offset + 1.2 * unit, middle), label, "gainsboro", font, "lm")
        return
    ramp = Image.fromarray(HEAT_PALETTE[None, :, :3]).resize((5 * unit, unit // 2))
    image.paste(ramp, (left + round(3.3 * unit), middle - unit // 4))
    draw.text((left, middle), "sparse", "gainsboro", font, "lm")
    draw.text((left + 8.7 * unit, middle), "dense", "gainsboro", font, "lm")


def draw_caption(image: Image.Image, result: CountResult, style: OverlayStyle) -> None:
    """Draw the count, its interval and the legend at the top left. An image too small for text gets none."""
    unit = min(max(10, round(math.sqrt(image.width * image.height) / 62)), image.width // 18, image.height // 12)
    if unit < MIN_FONT_SIZE:
        return
    lines = [
        (format_count(result.count, result.card.subject), load_font(round(1.8 * unit), is_bold=True), "white"),
        (format_interval(*result.prediction_interval), load_font(unit), "white"),
        *(
            (text, load_font(unit), "orange")
            for warning, text in CAPTION_WARNINGS.items()
            if warning in result.warnings
        ),
    ]
    has_legend = len(result.points) > 0
    margin, line_height = round(0.8 * unit), round(1.45 * unit)
    left, middle = 2 * margin, margin + round(1.6 * unit)
    width = max(11.5 * unit * has_legend, *(font.getlength(text) for text, font, _ in lines))
    middles = [middle, *(middle + unit // 2 + index * line_height for index in range(1, len(lines) + has_legend))]
    draw = ImageDraw.Draw(image, "RGBA")
    draw.rectangle((margin, margin, left + width + margin, middles[-1] + 1.1 * unit), CAPTION_COLOR)
    for (text, font, color), y in zip(lines, middles, strict=False):
        draw.text((left, y), text, color, font, "lm")
    if has_legend:
        draw_legend(image, style, left, middles[-1], unit)


def draw_overlay(
    image: Image.Image, result: CountResult | SceneResult, style: OverlayStyle, *, blur_heads: bool
) -> Image.Image:
    """Like `render_overlay`, but draws on the RGB `image` itself, which saves a copy of a large photo."""
    if style not in ("points", "heatmap"):
        raise UsageError(f"unknown overlay style {style!r}: expected points or heatmap")
    if not isinstance(result, CountResult):
        from crowdtally.visualization.scene_overlay import draw_scene

        if blur_heads:
            obscure_heads(image, result.unfiltered_result)  # people in an ignored area have faces too
        return draw_scene(draw_overlay(image, result.result, style, blur_heads=False), result)
    image.info = {}
    if blur_heads:
        obscure_heads(image, result)
    (draw_points if style == "points" else draw_heatmap)(image, result)
    draw_caption(image, result, style)
    return image


def render_overlay(
    image: Image.Image, result: CountResult | SceneResult, *, style: OverlayStyle = "points", blur_heads: bool = False
) -> Image.Image:
    """Return an RGB copy of `image` with `result` drawn on it, and without metadata such as a GPS position.

    `image` shows the upright frame of `result`, at any resolution.
    """
    return draw_overlay(image.convert("RGB"), result, style, blur_heads=blur_heads)
