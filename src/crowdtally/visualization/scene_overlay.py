"""Draw a scene on an overlay: zones, their figures, ignored areas and people per square metre."""

import numpy as np
import shapely
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from crowdtally.scenes.measurement import SceneResult, ZoneResult
from crowdtally.visualization.fonts import load_font

type Box = tuple[float, float, float, float]
type Color = tuple[int, int, int, int]

# A fixed scale in people per square metre, so that a colour means the same in every frame.
DENSITY_LEVELS = (0, 1, 2, 3, 4, 5, 6)
DENSITY_COLORS = np.array(
    [(44, 123, 182), (0, 190, 190), (120, 220, 90), (255, 235, 60), (255, 150, 30), (225, 25, 30), (200, 0, 200)]
)
DENSITY_OPACITY = (30, 100, 115, 125, 135, 145, 155)
LABEL_BACKGROUND = (0, 0, 0, 190)


def colorize_densities(densities: ArrayLike) -> Image.Image:
    """Return an RGBA image that is transparent where `densities` is NaN."""
    values = np.asarray(densities)
    channels = [np.interp(np.nan_to_num(values), DENSITY_LEVELS, ramp) for ramp in (*DENSITY_COLORS.T, DENSITY_OPACITY)]
    channels[3][np.isnan(values)] = 0
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def describe_zone(name: str, zone: ZoneResult) -> str:
    low, high = zone.prediction_interval
    lines = [f"{name}: {zone.count:,.0f} ({low:,.0f} to {high:,.0f})" + (" \N{WARNING SIGN}" if zone.warnings else "")]
    if zone.people_per_m2 is not None:
        lines.append(f"{zone.people_per_m2:.2f} per m² on {zone.visible_area_m2:,.0f} m²")
    if zone.peak_people_per_m2 is not None:
        lines.append(f"peak {zone.peak_people_per_m2:.1f} per m² in {zone.peak_window_m2:g} m²")
    return "\n".join(lines)


class SceneCanvas:
    """An RGB image on which coordinates of the counted frame are drawn."""

    def __init__(self, image: Image.Image, frame_size: tuple[int, int]) -> None:
        self.image = image
        self.draw = ImageDraw.Draw(image, "RGBA")
        self.scale = np.array(image.size) / frame_size
        self.font_size = max(10, round(max(image.size) / 70))
        self.font = load_font(self.font_size)
        self.line_width = max(2, self.font_size // 8)
        self.label_boxes: list[Box] = [(0, 0, 15 * self.font_size, 7 * self.font_size)]  # the overlay's caption

    def draw_outline(self, vertices: ArrayLike, color: str = "white") -> None:
        points = (np.asarray(vertices) * self.scale).round().tolist()
        for fill, width in (("black", self.line_width + 2), (color, self.line_width)):
            self.draw.line([*points, points[0]], fill=fill, width=width)

    def draw_label(self, text: str, x: float, bottom: float, background: Color = LABEL_BACKGROUND) -> None:
        """Centre `text` on `x` above `bottom`, moved to lie within the image and clear of earlier labels."""
        padding = self.font_size // 3
        _, _, text_width, text_height = self.draw.multiline_textbbox((0, 0), text, font=self.font)
        width, height = text_width + 2 * padding, text_height + 2 * padding
        left = max(0, min(x - width / 2, self.image.width - width))
        preferred_top = max(0, min(bottom, self.image.height) - height)
        blockers = [box for box in self.label_boxes if box[0] < left + width and left < box[2]]
        free_tops = [
            top
            for top in (preferred_top, *(box[1] - height - 2 for box in blockers), *(box[3] + 2 for box in blockers))
            if 0 <= top <= self.image.height - height
            and not any(box[1] < top + height and top < box[3] for box in blockers)
        ]
        top = min(free_tops, key=lambda value: abs(value - preferred_top), default=preferred_top)
        self.label_boxes.append((left, top, left + width, top + height))
        self.draw.rectangle(self.label_boxes[-1], fill=background)
        self.draw.multiline_text((left + padding, top + padding), text, fill="white", font=self.font)

    def draw_legend(self) -> None:
        unit = self.font_size
        box = (self.image.width - 12 * unit, 0, self.image.width, 4 * unit)
        self.label_boxes.append(box)
        self.draw.rectangle(box, fill=LABEL_BACKGROUND)
        left = box[0] + unit
        ramp = colorize_densities(np.tile(np.linspace(0, DENSITY_LEVELS[-1], 10 * unit), (unit * 2 // 3, 1)))
        self.image.paste(ramp.convert("RGB"), (left, round(1.7 * unit)))
        self.draw.text((left + 5 * unit, 0.2 * unit), "people per m²", fill="white", font=self.font, anchor="ma")
        for level in DENSITY_LEVELS:
            position = (left + 10 * unit * level / DENSITY_LEVELS[-1], 2.6 * unit)
            text = f"{level}+" if level == DENSITY_LEVELS[-1] else str(level)
            self.draw.text(position, text, fill="white", font=self.font, anchor="ma")


def draw_scene(overlay: Image.Image, scene_result: SceneResult) -> Image.Image:
    """Return a copy of `overlay`, which shows the counted frame at any resolution, with the scene drawn on it."""
    geometry = scene_result.geometry
    canvas = SceneCanvas(overlay.convert("RGB"), geometry.size)
    has_density = not np.isnan(scene_result.ground_density_map).all()
    if has_density:
        layer = colorize_densities(scene_result.ground_density_map).resize(overlay.size, Image.Resampling.BILINEAR)
        canvas.image.paste(layer, mask=layer)
    for ring in shapely.get_rings(shapely.get_parts(geometry.ignored_region)):
        vertices = shapely.get_coordinates(ring)
        if shapely.Polygon(ring).buffer(-1e-6).intersects(geometry.ignored_region):  # not a hole
            canvas.draw.polygon((vertices * canvas.scale).tolist(), fill=(40, 40, 40, 150))
        canvas.draw_outline(vertices, "gray")
    for zone in geometry.zones:
        canvas.draw_outline(zone.outline)
        if peak_point := scene_result.zones[zone.zone.name].peak_point:
            center = tuple((np.array(peak_point) * canvas.scale).tolist())
            canvas.draw.regular_polygon((center, canvas.font_size / 2), 4, 45, fill="white", outline="black")
    if has_density:
        canvas.draw_legend()
    for zone in geometry.zones:
        outline = np.clip(zone.outline * canvas.scale, 0, overlay.size)
        x = shapely.make_valid(shapely.Polygon(outline)).representative_point().x
        canvas.draw_label(describe_zone(zone.zone.name, scene_result.zones[zone.zone.name]), x, outline[:, 1].max() - 4)
    return canvas.image
