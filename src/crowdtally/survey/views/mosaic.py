"""Draw which view counted where."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw

from crowdtally.survey.views import geometry
from crowdtally.survey.views.geometry import Homography
from crowdtally.visualization.blur import obscure_heads
from crowdtally.visualization.fonts import load_font
from crowdtally.visualization.formatting import format_count

if TYPE_CHECKING:
    from crowdtally.survey.views.graph import ViewGraph
    from crowdtally.survey.views.view import MergedView

type Panel = dict[int, Homography]  # by view index: from its pixels to one plane

MAX_STRETCH = 2.0  # of a view's furthest corner relative to its nearest, on a panel's plane
MAX_PANEL_SIZE = (2400, 1600)
MIN_PANEL_WIDTH = 640
MAX_COLUMN_COUNT = 12
CAPTION_HEIGHT = 30
BACKGROUND_COLOR = (14, 16, 22)
VIEW_COLORS = ("#ffd60a", "#3cc8ff", "#ff7ab8", "#6ee787", "#ff9f45", "#c3a6ff", "#ffffff")
TINT_OPACITY = 36


def arrange_panels(graph: ViewGraph, view_indices: Sequence[int]) -> tuple[Panel, ...]:
    """Lay the graph's `view_indices` on planes: one per group, or more where the camera turned too far for one.

    A panel's keys are positions in `view_indices`.
    """
    positions = {view: position for position, view in enumerate(view_indices)}

    def flatten_views(origin: int) -> Panel:
        panel: Panel = {origin: np.eye(3)}
        for parent, child in graph.walk_links(origin, panel.__contains__):
            homography = panel[parent] @ graph.links[child][parent]
            depths = geometry.lift_points(homography, geometry.get_corners(graph.views[child].size))[:, 2]
            if depths.min() > 0 and depths.max() <= MAX_STRETCH * depths.min():
                panel[child] = homography
        return {view: homography for view, homography in panel.items() if view in positions}

    panels = []
    while positions:
        panel = flatten_views(next(iter(positions)))
        centers = np.concatenate(
            [geometry.transform_points(panel[view], np.divide([graph.views[view].size], 2)) for view in panel]
        )
        central_view = list(panel)[np.hypot(*(centers - centers.mean(axis=0)).T).argmin()]
        panel = max(flatten_views(central_view), panel, key=len)
        panels.append({positions.pop(view): homography for view, homography in panel.items()})
    return tuple(panels)


def project_region(view: MergedView, homography: Homography) -> shapely.Geometry:
    return shapely.transform(view.region, lambda points: geometry.transform_points(homography, points))


def fill_region(region: shapely.Geometry, size: tuple[int, int]) -> Image.Image:
    mask = np.zeros(size[::-1], np.uint8)
    rings = shapely.get_rings(shapely.get_parts(region))
    cv2.fillPoly(mask, [shapely.get_coordinates(ring).round().astype(np.int32) for ring in rings], (255,))
    return Image.fromarray(mask)


def paste_view(canvas: Image.Image, view: MergedView, homography: Homography, color: str, blur_heads: bool) -> None:
    region, size = project_region(view, homography).buffer(1), (view.result.width, view.result.height)
    left, top, right, bottom = map(round, region.bounds)
    image = view.load_image(MAX_PANEL_SIZE[0])
    if blur_heads:
        obscure_heads(image, view.result)
    scale = geometry.compute_local_scales(homography, np.divide(size, 2))[0]
    image.thumbnail((math.ceil(size[0] * scale), math.ceil(size[1] * scale)))
    to_box, box_size = geometry.create_translation(-left, -top) @ homography, (right - left, bottom - top)
    matrix = geometry.convert_to_pixel_indices(to_box @ geometry.create_resize(image.size, size))
    warped = Image.fromarray(cv2.warpPerspective(np.asarray(image), matrix, box_size, borderMode=cv2.BORDER_REPLICATE))
    tinted = Image.blend(warped, Image.new("RGB", box_size, color), TINT_OPACITY / 255)
    canvas.paste(tinted, (left, top), fill_region(project_region(view, to_box).buffer(1), box_size))


def draw_panel(views: Sequence[MergedView], panel: Panel, max_size: tuple[int, int], blur_heads: bool) -> Image.Image:
    bounds = shapely.total_bounds([project_region(views[index], homography) for index, homography in panel.items()])
    extent = np.maximum(bounds[2:] - bounds[:2], 1)
    scale = min(*(max_size / extent), max(1, MIN_PANEL_WIDTH / extent[0]))
    to_canvas = np.diag([scale, scale, 1]) @ geometry.create_translation(*-bounds[:2])
    width, height = np.maximum(extent * scale, 1).round().astype(int).tolist()
    canvas = Image.new("RGB", (width, height), BACKGROUND_COLOR)
    colors = {index: VIEW_COLORS[index % len(VIEW_COLORS)] for index in panel}
    for index, homography in panel.items():
        paste_view(canvas, views[index], to_canvas @ homography, colors[index], blur_heads)
    draw, font = ImageDraw.Draw(canvas), load_font(max(12, round(math.sqrt(width * height) / 50)), is_bold=True)
    parts = {index: shapely.get_parts(project_region(views[index], to_canvas @ panel[index])) for index in panel}
    for index in panel:
        for ring in shapely.get_rings(shapely.get_parts(shapely.buffer(parts[index], -1))):
            draw.line(list(ring.coords), colors[index], 2)
    for index in panel:
        center = shapely.maximum_inscribed_circle(max(parts[index], key=shapely.area).buffer(0.5), 1).coords[0]
        label = f"#{index + 1}: {views[index].count:,.0f}"
        half_size = np.array([font.getlength(label) / 2 + 4, font.size])
        x, y = np.minimum(np.maximum(center, half_size), canvas.size - half_size).tolist()
        draw.text((x, y), label, colors[index], font, "mm", stroke_width=3, stroke_fill=BACKGROUND_COLOR)
    return canvas


def draw_mosaic(views: Sequence[MergedView], panels: Sequence[Panel], *, blur_heads: bool) -> Image.Image:
    """Draw the panels in a grid. Regions are numbered as `views` are, from 1."""
    counted = ({index: panel[index] for index in panel if not views[index].region.is_empty} for panel in panels)
    panels = [panel for panel in counted if panel]
    column_count = math.ceil(math.sqrt(len(panels)))
    divisor = min(column_count, MAX_COLUMN_COUNT)
    max_size = (MAX_PANEL_SIZE[0] // divisor, MAX_PANEL_SIZE[1] // divisor)
    images = [draw_panel(views, panel, max_size, blur_heads) for panel in panels]
    cell_width = max(image.width for image in images) + 8
    cell_height = max(image.height for image in images) + CAPTION_HEIGHT + 4
    row_count = math.ceil(len(images) / column_count)
    mosaic = Image.new("RGB", (cell_width * column_count, cell_height * row_count), BACKGROUND_COLOR)
    for position, (panel, image) in enumerate(zip(panels, images, strict=True)):
        left, top = position % column_count * cell_width + 4, position // column_count * cell_height
        mosaic.paste(image, (left, top + CAPTION_HEIGHT))
        first = views[next(iter(panel))]
        caption = format_count(sum(views[index].count for index in panel), first.result.card.subject)
        if len(panels) > 1:
            is_partial = sum(views[next(iter(other))].group == first.group for other in panels) > 1
            caption = f"{'part of group' if is_partial else 'group'} {first.group}: {caption}"
        ImageDraw.Draw(mosaic).text((left, top + CAPTION_HEIGHT / 2), caption, "white", load_font(16), "lm")
    return mosaic
