"""Turn a decoded frame into the upright RGB image that a player shows."""

import struct
from dataclasses import dataclass

import av
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from crowdtally.streams.deinterlacing import extract_top_field, find_combing
from crowdtally.streams.tone_mapping import map_to_sdr

# The signs of the display matrix's a, b, c and d.
TRANSPOSITIONS = {
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True, eq=False)
class SampledFrame:
    timestamp: float  # seconds since the first frame
    image: Image.Image
    arrival_time: float | None = None  # time.monotonic() when a live frame was received


def get_transposition(frame: av.VideoFrame) -> Image.Transpose | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    magnitude = max(abs(a), abs(b), 1), max(abs(c), abs(d), 1)
    return TRANSPOSITIONS.get(
        (round(a / magnitude[0]), round(b / magnitude[0]), round(c / magnitude[1]), round(d / magnitude[1]))
    )


class FrameConverter:
    """Deinterlaces, tone-maps, and applies the colour matrix and range, the sample aspect ratio and the display matrix.

    Not thread-safe.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self.reformatter = VideoReformatter()
        self.sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)

    def convert_to_rgb(self, frame: av.VideoFrame) -> Image.Image:
        return self.reformatter.reformat(
            frame,
            width=max(1, round(frame.width * self.sample_aspect_ratio)),
            format="rgb24",
            src_color_range=frame.color_range,
            interpolation=INTERPOLATION,
            threads=1,
        ).to_image()

    def convert_frame(self, frame: av.VideoFrame) -> Image.Image:
        image = self.convert_to_rgb(frame)
        if mask := find_combing(image, frame.interlaced_frame):
            field = self.convert_to_rgb(extract_top_field(frame))
            image.paste(field.resize(image.size, Image.Resampling.LANCZOS), mask=mask)
        image = map_to_sdr(image, frame.color_trc, frame.color_primaries)
        transposition = get_transposition(frame)
        return image if transposition is None else image.transpose(transposition)
