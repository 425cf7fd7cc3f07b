"""A seeded synthetic crowd with known heads, for the README, the tests and the benchmarks. Never training data."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from crowdtally.errors import UsageError

type Color = tuple[int, ...]

DEFAULT_HEAD_COUNT = 400
SPRITE_COUNT = 128
FAR_SCALE = 0.45  # size of a person in the top row, relative to one in the bottom row
OCCUPANCY = 0.72  # share of the grid cells that hold a person
# A sprite's geometry, in head heights.
SPRITE_WIDTH, SPRITE_HEIGHT, HEAD_X, HEAD_Y = 4, 7, 1.5, 0.75

SKIN_COLORS = ((232, 190, 164), (221, 172, 140), (201, 150, 116), (172, 120, 88), (128, 84, 60), (92, 60, 44))
HAIR_COLORS = ((22, 19, 19), (30, 24, 22), (44, 32, 26), (68, 46, 32), (104, 72, 44), (168, 134, 84), (150, 148, 146))
SHIRT_COLORS = (
    *((28, 30, 36), (40, 52, 82), (62, 66, 72), (226, 224, 218), (204, 206, 210), (120, 150, 186), (158, 42, 44)),
    *((74, 92, 68), (186, 164, 128), (48, 88, 142), (208, 168, 64), (104, 48, 66), (198, 134, 142), (52, 116, 120)),
)
TROUSER_COLORS = ((26, 28, 34), (42, 54, 80), (70, 90, 122), (60, 60, 62), (142, 126, 100))
HAZE_COLOR = (196, 200, 206)


def select_color(generator: np.random.Generator, palette: tuple[Color, ...]) -> Color:
    color = np.multiply(palette[generator.integers(len(palette))], generator.uniform(0.9, 1.08))
    return tuple(np.clip(color, 0, 255).astype(int).tolist())


def darken_color(color: Color, factor: float) -> Color:
    return tuple(round(channel * factor) for channel in color)


def draw_noise(generator: np.random.Generator, grid_size: tuple[int, int], size: tuple[int, int]) -> Image.Image:
    """Return smooth grey noise of `size`, interpolated from a random grid."""
    grid = generator.integers(0, 256, grid_size[::-1], dtype=np.uint8)
    return Image.fromarray(grid).resize(size, Image.Resampling.BICUBIC)


class SpriteCanvas:
    """An RGBA image whose coordinates are head heights from the centre of the head."""

    def __init__(self, head_size: int) -> None:
        self.head_size = head_size
        self.image = Image.new("RGBA", (SPRITE_WIDTH * head_size, SPRITE_HEIGHT * head_size))
        self.draw = ImageDraw.Draw(self.image)

    def convert_points(self, *points: tuple[float, float]) -> list[tuple[float, float]]:
        return [((x + HEAD_X) * self.head_size, (y + HEAD_Y) * self.head_size) for x, y in points]

    def draw_ellipse(self, color: Color, x: float, y: float, x_radius: float, y_radius: float) -> None:
        self.draw.ellipse(self.convert_points((x - x_radius, y - y_radius), (x + x_radius, y + y_radius)), color)

    def draw_polygon(self, color: Color, *points: tuple[float, float]) -> None:
        self.draw.polygon(self.convert_points(*points), color)

    def draw_limb(self, color: Color, width: float, *joints: tuple[float, float]) -> None:
        self.draw.line(self.convert_points(*joints), color, round(width * self.head_size))
        for x, y in joints:
            self.draw_ellipse(color, x, y, width / 2, width / 2)


def draw_body(canvas: SpriteCanvas, generator: np.random.Generator, skin: Color, is_facing: bool) -> None:
    shirt, trousers = select_color(generator, SHIRT_COLORS), select_color(generator, TROUSER_COLORS)
    half_width, stride = generator.uniform(0.52, 0.7), generator.uniform(-0.3, 0.3)
    for side in (-1, 1):
        foot_x, foot_y = side * generator.uniform(0.15, 0.38), 5.2 + side * stride
        canvas.draw_limb(trousers, 0.56, (side * 0.29, 2.8), (side * 0.3, 4.0))
        canvas.draw_limb(trousers, 0.43, (side * 0.3, 4.0), (foot_x, foot_y))
        canvas.draw_ellipse(select_color(generator, SHIRT_COLORS[:4]), foot_x, foot_y + 0.24, 0.21, 0.21)
    canvas.draw_limb(shirt, 0.5, (0.1 - half_width, 0.98), (0, 0.76), (half_width - 0.1, 0.98))
    hem = generator.uniform(2.6, 3.1)
    canvas.draw_polygon(shirt, (-half_width, 0.9), (half_width, 0.9), (0.6, hem), (0, hem + 0.12), (-0.6, hem))
    if generator.random() < 0.35:  # an open jacket, or a backpack
        color = select_color(generator, SHIRT_COLORS)
        canvas.draw_limb(color, 0.34 if is_facing else 0.85, (0, 0.7 if is_facing else 1.4), (0, hem - 0.5))
    sleeve = darken_color(shirt, 0.86)
    forearm = skin if generator.random() < 0.4 else sleeve
    for side in (-1, 1):
        elbow = (side * (half_width + generator.uniform(0.12, 0.3)), 1.95)
        is_bent = is_facing and generator.random() < 0.35
        hand = (side * 0.25, generator.uniform(1.6, 2.3)) if is_bent else (elbow[0] - side * 0.08, 2.8 - side * stride)
        canvas.draw_limb(forearm, 0.28, elbow, hand)
        canvas.draw_limb(sleeve, 0.37, (side * half_width, 1.03), elbow)
        canvas.draw_ellipse(skin, *hand, 0.14, 0.18)


def draw_head(canvas: SpriteCanvas, generator: np.random.Generator, skin: Color, is_facing: bool) -> None:
    hair, turn = select_color(generator, HAIR_COLORS), generator.uniform(-0.13, 0.13)
    has_long_hair = generator.random() < 0.35
    if has_long_hair:
        canvas.draw_limb(hair, 0.86, (0, -0.05), (-turn / 2, generator.uniform(0.25, 0.55)))
    if is_facing or not has_long_hair:
        canvas.draw_limb(darken_color(skin, 0.68), 0.38, (0, 0.3), (0, 0.56))
    if not has_long_hair:
        canvas.draw_ellipse(darken_color(skin, 0.85), 0, 0.08, 0.44, 0.12)
    canvas.draw_ellipse(hair, 0, -0.06, 0.41, 0.45)
    canvas.draw_ellipse(tuple(min(255, channel + 16) for channel in hair), -0.08, -0.28, 0.22, 0.14)
    if not is_facing:
        return
    canvas.draw_ellipse(darken_color(skin, 0.84), turn * 0.7, 0.13, 0.33, 0.39)
    canvas.draw_ellipse(skin, turn - 0.03, 0.09, 0.26, 0.33)
    canvas.draw_ellipse(hair, generator.uniform(-0.12, 0.12), -0.29, 0.27, 0.12)
    for side in (-1, 1):
        canvas.draw_ellipse(darken_color(skin, 0.66), turn + side * 0.14, 0.02, 0.09, 0.06)
        canvas.draw_ellipse((36, 28, 26), turn + side * 0.14, 0.03, 0.045, 0.028)
    canvas.draw_ellipse(darken_color(skin, 0.74), turn * 1.2 + 0.01, 0.21, 0.06, 0.03)
    canvas.draw_ellipse(darken_color((skin[0], skin[1] - 30, skin[2] - 16), 0.7), turn, 0.33, 0.1, 0.028)


@lru_cache(maxsize=2 * SPRITE_COUNT)
def draw_person(index: int, head_size: int) -> Image.Image:
    """Return the RGBA sprite number `index`, lit from the upper left, with its shadow."""
    generator = np.random.default_rng(index)
    canvas, shadow = SpriteCanvas(head_size), SpriteCanvas(head_size)
    skin, is_facing = select_color(generator, SKIN_COLORS), generator.random() < 0.75
    draw_body(canvas, generator, skin, is_facing)
    draw_head(canvas, generator, skin, is_facing)

    pixels = np.array(canvas.image, np.float32)
    thickness = np.asarray(canvas.image.getchannel("A").filter(ImageFilter.BoxBlur(head_size / 4))) / np.float32(255)
    y, x = (np.arange(length, dtype=np.float32) / head_size for length in pixels.shape[:2])
    folds = np.asarray(draw_noise(generator, (18, 14), canvas.image.size)) / np.float32(255) - 0.5
    light = 0.72 + 0.36 * thickness + 0.3 * head_size * np.gradient(thickness, axis=1)
    light *= (1.04 - 0.055 * y[:, None]) * (1 - 0.1 * (x - HEAD_X)) * (1 + 0.3 * folds * (y[:, None] > 1.3))
    pixels[..., :3] *= light[..., None]

    shadow.draw_limb((14, 16, 24, 105), 0.85, (0, 5.4), (1.7, 4.8))
    sprite = shadow.image.filter(ImageFilter.BoxBlur(head_size / 4))
    sprite.alpha_composite(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    return sprite


def draw_ground(generator: np.random.Generator, width: int, height: int) -> Image.Image:
    """Return stone paving in perspective."""
    slab_size, slab_count = 24, 40
    side = slab_size * slab_count
    slabs = generator.normal(150, 5, (slab_count, slab_count)).repeat(slab_size, 0).repeat(slab_size, 1)
    slabs[::slab_size] -= 24
    slabs[:, ::slab_size] -= 24
    paving = Image.fromarray((slabs + generator.normal(0, 3, slabs.shape)).astype(np.uint8))
    paving = Image.blend(paving, draw_noise(generator, (14, 14), paving.size), 0.07)
    paving = Image.merge("RGB", [paving.point(lambda value, gain=gain: value * gain) for gain in (1.06, 1.01, 0.94)])
    # The homography from the image to the paving, whose far edge spans the top row.
    slope = (1 / FAR_SCALE - 1) / height
    coefficients = (side / width, side * slope / 2, 0, 0, side / height / FAR_SCALE, 0, 0, slope)
    return paving.transform((width, height), Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR)


def generate_heads(generator: np.random.Generator, head_count: int, width: int, height: int) -> NDArray[np.float64]:
    """Return x, y and size of each head, far to near: the occupied cells of a jittered grid in perspective."""
    spacing = math.sqrt(width * height * OCCUPANCY / head_count / FAR_SCALE) * 1.1  # in the bottom row
    while True:
        rows, y = [], 0.0
        while y < 1:
            size = spacing * (FAR_SCALE + (1 - FAR_SCALE) * y)
            x = np.arange(generator.random(), width / size) * size / width
            rows.append(np.column_stack([x, np.full_like(x, y), np.full_like(x, size)]))
            y += 0.9 * size / height
        cells = np.concatenate(rows)
        cells[:, :2] += generator.uniform(0, 0.6, (len(cells), 2)) * cells[:, 2:] / (width, height)
        cells = cells[(cells[:, :2] < 1).all(axis=1)]
        if len(cells) * OCCUPANCY >= head_count:
            break
        spacing *= 0.97
    columns, lines = (cells[:, :2] * 64).astype(int).T
    emptiness = np.asarray(draw_noise(generator, (6, 5), (64, 64)))[lines, columns] + generator.normal(
        0, 45, len(cells)
    )
    heads: NDArray[np.float64] = cells[np.argsort(emptiness)[:head_count]]
    heads[:, 2] *= min(0.42, min(width, height) / 20 / spacing) * generator.uniform(0.92, 1.08, head_count)
    margin = np.minimum(heads[:, 2].max() * 0.7, np.array([width, height]) / 4)
    heads[:, :2] = margin + heads[:, :2] * ((width, height) - 2 * margin)
    return heads[np.argsort(heads[:, 1])]


def draw_crowd(
    head_count: int = DEFAULT_HEAD_COUNT, width: int = 1024, height: int = 768, seed: int = 0
) -> tuple[Image.Image, NDArray[np.float32]]:
    """Return an RGB image of a crowd on a square, and the centre of each head as (head_count, 2) x, y."""
    if head_count < 0 or seed < 0 or min(width, height) < 1:
        raise UsageError(f"invalid crowd: head_count={head_count}, width={width}, height={height}, seed={seed}")
    generator = np.random.default_rng(seed)
    image = draw_ground(generator, width, height)
    heads = generate_heads(generator, head_count, width, height) if head_count else np.empty((0, 3))
    drawn_size = int(np.clip(2 ** math.ceil(math.log2(1.5 * heads[:, 2].max(initial=1))), 16, 64))

    @lru_cache(maxsize=4 * SPRITE_COUNT)
    def resize_person(index: int, head_size: int) -> Image.Image:
        size = (SPRITE_WIDTH * head_size, SPRITE_HEIGHT * head_size)
        return draw_person(index, drawn_size).resize(size, Image.Resampling.HAMMING)

    for (x, y, size), index in zip(heads.tolist(), generator.integers(SPRITE_COUNT, size=head_count), strict=True):
        head_size = max(1, round(size))
        sprite = resize_person(int(index), head_size)
        image.paste(sprite, (round(x - HEAD_X * head_size), round(y - HEAD_Y * head_size)), sprite)
    haze = ImageChops.invert(Image.linear_gradient("L")).point(lambda value: value // 7)
    image.paste(HAZE_COLOR, mask=haze.resize(image.size, Image.Resampling.NEAREST))
    return image, heads[:, :2].astype(np.float32)
