"""Images and JSON as responses."""

import io
import json
from typing import Any, Literal

from fastapi.responses import Response
from PIL import Image

from crowdtally.images.decoding import scale_size
from crowdtally.inference.result import CountResult
from crowdtally.visualization.overlay import draw_heatmap

JPEG_QUALITY = 90
MAX_JPEG_SIDE = 65_500
HEATMAP_SIDE = 1024


def build_json_response(record: dict[str, Any]) -> Response:
    return Response(json.dumps(record, separators=(",", ":")), media_type="application/json")


def build_image_response(image: Image.Image, image_format: Literal["jpeg", "png"] = "jpeg") -> Response:
    """The file has no EXIF data, so it reveals no location and no viewer rotates it again."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=JPEG_QUALITY, compress_level=1)
    return Response(buffer.getvalue(), media_type=f"image/{image_format}")


def draw_heatmap_layer(result: CountResult) -> Image.Image:
    """Return the overlay's heat map alone, as an RGBA image that the page stretches over the photo."""
    size = (result.width, result.height)
    layer = Image.new("RGBa", scale_size(size, HEATMAP_SIDE / max(size)))  # pasting through a mask premultiplies alpha
    draw_heatmap(layer, result)
    return layer.convert("RGBA")
