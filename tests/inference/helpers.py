"""Hand-built model files whose correct output is known, and images for them."""

import io

import numpy as np
import onnx
from PIL import Image

from crowdtally.inference.interval import DEFAULT_CALIBRATION
from crowdtally.models.card import CARD_METADATA_KEY, InputPolicy, ModelCard, OutputLayout

GRAPH_TEMPLATE = """
<ir_version: 10, opset_import: ["" : 20]>
network (uint8[b, h, w, 3] image) => ({outputs}) {{
    channels = Transpose<perm = [0, 3, 1, 2]>(image)
    pixels = Cast<to = 1>(channels)
    {body}
}}
"""
# A pixel of pure red is a quarter of a person, so a head is a red square of 2 x 2 pixels.
RED_MASS = """
    redness = Conv(pixels, red_weights)
    red = Relu(redness)
    cell_means = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(red)
    density = Mul(cell_means, density_factor)
    fine_means = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(red)
    scaled = Mul(fine_means, ten)
    heatmap = Sub(scaled, eight)
"""
RED_CONSTANTS = {"red_weights": np.reshape([1, -2, 0], (1, 3, 1, 1)) / 255, "density_factor": 16, "ten": 10, "eight": 8}
# Random convolutions with a receptive field of 35 pixels, and no pooling over the image.
CONVOLUTIONAL = """
    hidden = Conv<pads = [5, 5, 5, 5], strides = [2, 2]>(pixels, first_weights)
    heatmap = Conv<pads = [3, 3, 3, 3]>(hidden, second_weights)
    logits = Conv<pads = [3, 3, 3, 3], strides = [4, 4]>(heatmap, second_weights)
    density = Softplus(logits)
"""


def write_model(path, body=RED_MASS, constants=RED_CONSTANTS, *, has_heatmap=True, has_head_size=False, **policy):
    names = ["density"] + ["heatmap"] * has_heatmap + ["head_size"] * has_head_size
    outputs = ", ".join(f"float[b, 1, ?, ?] {name}" for name in names)
    model = onnx.parser.parse_model(GRAPH_TEMPLATE.format(outputs=outputs, body=body))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value, np.float32), name))
    card = ModelCard(
        name="test",
        network={},
        layout=OutputLayout(
            size_multiple=32, density_stride=8, heatmap_stride=2 if has_heatmap else None, has_head_size=has_head_size
        ),
        input=InputPolicy(**{"min_side": 0, "max_side": None} | policy),
        interval=DEFAULT_CALIBRATION,
    )
    onnx.helper.set_model_props(model, {CARD_METADATA_KEY: card.model_dump_json()})
    onnx.save(model, path)
    return path


def write_convolutional_model(path, **policy):
    generator = np.random.default_rng(0)
    first_weights = generator.normal(size=(1, 3, 11, 11))
    constants = {
        "first_weights": (first_weights - first_weights.mean()) / 2000,
        "second_weights": generator.normal(size=(1, 1, 7, 7)) / 7,
    }
    return write_model(path, CONVOLUTIONAL, constants, **policy)


def draw_markers(size, points):
    """Draw a head of 2 x 2 pixels around each point, whose coordinates are odd, over a blue gradient."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[:, :, 2] = np.linspace(0, 255, size[0])
    for x, y in points:
        pixels[y - 1 : y + 1, x - 1 : x + 1, 0] = 255
    return pixels


def draw_noise(width, height, seed=0):
    """Horizontal neighbours are correlated, since white noise counts as a blank frame."""
    values = np.random.default_rng(seed).integers(0, 128, (height, width + 1, 3), np.uint8)
    return values[:, 1:] + values[:, :-1]


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, image_format, **options)
    return buffer.getvalue()


def sort_points(points):
    return sorted(map(tuple, np.asarray(points).tolist()))
