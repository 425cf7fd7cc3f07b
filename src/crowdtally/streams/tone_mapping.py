"""Map PQ and HLG video to SDR with a 3D lookup table.

The PyAV wheel has no `zscale`, which FFmpeg's `tonemap` needs, and swscale takes seconds to build its own table.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageFilter

TABLE_SIZE = 52  # a node at every fifth 8-bit value
REFERENCE_WHITE_NITS = 203.0  # ITU-R BT.2408
HLG_PEAK_NITS = 1000.0
KNEE = 0.5  # the fraction of reference white above which highlights are compressed
SDR_GAMMA = 2.4  # ITU-R BT.1886
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def convert_pq_to_nits(signal: np.ndarray) -> np.ndarray:
    """The EOTF of ITU-R BT.2100, table 4."""
    power = signal ** (1 / 78.84375)
    return np.asarray(10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610))


def convert_hlg_to_nits(signal: np.ndarray) -> np.ndarray:
    """The EOTF of ITU-R BT.2100, table 5. The last axis is RGB."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.asarray(HLG_PEAK_NITS * scene * (scene @ BT2020_LUMA)[..., None] ** 0.2)


EOTFS = {int(ColorTrc.SMPTE2084): convert_pq_to_nits, int(ColorTrc.ARIB_STD_B67): convert_hlg_to_nits}


@cache
def build_lookup_table(color_trc: int, color_primaries: int) -> ImageFilter.Color3DLUT:
    signal = np.indices((TABLE_SIZE,) * 3).T / (TABLE_SIZE - 1)  # red varies fastest
    light = EOTFS[color_trc](signal) / REFERENCE_WHITE_NITS
    if color_primaries != ColorPrimaries.BT709:
        light = np.maximum(light @ BT2020_TO_BT709.T, 0)
    # Per channel: a curve on max(R, G, B) is not smooth at grey, where interpolation would cause banding.
    compressed = np.minimum(light, 1 - (1 - KNEE) ** 2 / (np.maximum(light, KNEE) + 1 - 2 * KNEE))
    return ImageFilter.Color3DLUT(TABLE_SIZE, (compressed ** (1 / SDR_GAMMA)).astype(np.float32))


def map_to_sdr(image: Image.Image, color_trc: int, color_primaries: int) -> Image.Image:
    """Return `image` itself unless `color_trc` is PQ or HLG."""
    return image.filter(build_lookup_table(color_trc, color_primaries)) if color_trc in EOTFS else image
