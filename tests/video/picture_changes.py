"""Simulated camera faults, and changes that are not faults. Each maps float RGB pixels to new ones."""

import av
import numpy as np
from PIL import Image, ImageFilter


def convert_to_image(pixels):
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


def create_coordinates(pixels):
    """Return x and y from 0 to 1, shaped to broadcast against `pixels`."""
    height, width = pixels.shape[:2]
    x, y = np.linspace(0, 1, width, dtype=np.float32), np.linspace(0, 1, height, dtype=np.float32)
    return x[None, :, None], y[:, None, None]


def draw_clouds(pixels, grid_shape=(4, 5), seed=0):
    grid = Image.fromarray(np.random.default_rng(seed).random(grid_shape, np.float32))
    return np.asarray(grid.resize(pixels.shape[1::-1], Image.Resampling.BICUBIC)).clip(0, 1)[..., None]


def add_noise(pixels, deviation, seed=0):
    return pixels + deviation * np.random.default_rng(seed).standard_normal((*pixels.shape[:2], 1), np.float32)


def blur_pixels(pixels, sigma):
    """`sigma` is in pixels of a frame whose longer side is 1024."""
    radius = float(sigma * max(pixels.shape) / 1024)
    return np.float32(convert_to_image(pixels).filter(ImageFilter.GaussianBlur(radius)))


def blend_pixels(pixels, overlay, opacity):
    return pixels + (np.float32(overlay) - pixels) * opacity


def cover_part(pixels, overlay, side):
    """`side` is "left", "right" or "bottom" for that half of the frame, or "corner" for a disc of about 40% of it."""
    x, y = create_coordinates(pixels)
    depth = {"left": 0.5 - x, "right": x - 0.5, "bottom": y - 0.5, "corner": 0.55 - np.hypot(x - 0.9, y - 0.8)}[side]
    return add_noise(blend_pixels(pixels, overlay, np.clip(25 * depth + 0.5, 0, 1)), 2)


def draw_cloth(pixels):
    x, y = create_coordinates(pixels)
    weave = np.sin(150 * x + 40 * y + 9 * draw_clouds(pixels)) * np.sin(130 * y - 30 * x)
    return np.float32([70, 85, 130]) * (0.7 + 0.3 * weave + 0.4 * draw_clouds(pixels, (30, 40)))


def add_glare(pixels):
    x, y = create_coordinates(pixels)
    return pixels + 330 * np.exp(-((x - 0.6) ** 2 + (y - 0.45) ** 2) / 0.06)


def move_view(pixels, shift=(0, 0), degrees=0):
    """`shift` is a fraction of the width and of the height. A mirror image fills what enters the frame."""
    height, width = pixels.shape[:2]
    top, left = height // 4, width // 4
    padded = convert_to_image(np.pad(pixels, ((top, top), (left, left), (0, 0)), "reflect"))
    moved = padded.rotate(degrees, Image.Resampling.BICUBIC, translate=(shift[0] * width, shift[1] * height))
    return np.float32(moved)[top : top + height, left : left + width]


def switch_to_infrared(pixels):
    x, y = create_coordinates(pixels)
    grey = 30 + 180 * (pixels @ np.float32([[0.7], [0.2], [0.1]]) / 255) ** 0.7
    return add_noise(grey * (1 - 0.8 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)), 7).repeat(3, axis=2)


# The expected status, and the simulation.
FAULTS = {
    "defocus, sigma 3": ("blurred", lambda pixels: add_noise(blur_pixels(pixels, 3), 2)),
    "defocus, sigma 20": ("blurred", lambda pixels: blur_pixels(pixels, 20)),
    "half smeared": ("blurred", lambda pixels: cover_part(pixels, blur_pixels(pixels, 8), "right")),
    "fog": ("hazy", lambda pixels: blend_pixels(pixels, 200, 0.6)),
    "dark smoke": ("hazy", lambda pixels: blend_pixels(pixels, 55, 0.75)),
    "patchy smoke": ("hazy", lambda pixels: blend_pixels(pixels, 190, 0.2 + 0.75 * draw_clouds(pixels))),
    "partial glare": ("overexposed", add_glare),
    "dark half cover": ("obstructed", lambda pixels: cover_part(pixels, 20, "left")),
    "grey half cover": ("obstructed", lambda pixels: cover_part(pixels, 125, "bottom")),
    "hand": ("obstructed", lambda pixels: cover_part(pixels, (1 + draw_clouds(pixels)) * [95, 65, 55], "corner")),
    "cloth over half": ("obstructed", lambda pixels: cover_part(pixels, draw_cloth(pixels), "right")),
    "cloth": ("obstructed", draw_cloth),
    "shift of 8%": ("moved", lambda pixels: move_view(pixels, (0.08, 0))),
    "rotation by 9 degrees": ("moved", lambda pixels: move_view(pixels, degrees=9)),
    "upside down": ("moved", lambda pixels: pixels[::-1, ::-1]),
}
HARMLESS_CHANGES = {
    "dusk": lambda pixels: add_noise(pixels * [0.2, 0.22, 0.28] + 2, 3),
    "half the lights off": lambda pixels: cover_part(pixels, 0.3 * pixels, "left"),
    "higher exposure": lambda pixels: 1.5 * pixels,
    "brighter tone curve": lambda pixels: 255 * (pixels / 255) ** 0.6,
    "darker tone curve": lambda pixels: 180 * (pixels / 255) ** 2,
    "infrared": switch_to_infrared,
    "shake": lambda pixels: move_view(pixels, (0.008, -0.008), degrees=0.6),
}


def compress_frames(frames):
    """Return `frames`, which have even sides, as images after H.264 encoding and decoding."""
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt, encoder.thread_count, decoder.thread_count = "yuv420p", 1, 1
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "qp": "28"}
    packets = [
        packet for pixels in frames for packet in encoder.encode(av.VideoFrame.from_image(convert_to_image(pixels)))
    ]
    return [frame.to_image() for packet in packets for frame in decoder.decode(packet)]
