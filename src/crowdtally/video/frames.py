"""Turn a decoded frame into the upright RGB image that a player shows."""

import struct
from dataclasses import dataclass

import av
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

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
    """Applies the colour matrix and range, the sample aspect ratio and the display matrix. Not thread-safe."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.reformatter = VideoReformatter()
        self.sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)

    def convert_frame(self, frame: av.VideoFrame) -> Image.Image:
        converted = self.reformatter.reformat(
            frame,
            width=max(1, round(frame.width * self.sample_aspect_ratio)),
            format="rgb24",
            src_color_range=frame.color_range,
            interpolation=INTERPOLATION,
            threads=1,
        )
        image = converted.to_image()
        transposition = get_transposition(frame)
        return image if transposition is None else image.transpose(transposition)
