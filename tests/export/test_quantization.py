import numpy as np
import onnx
import pytest
import torch

from crowdtally import CrowdCounter
from crowdtally.errors import UsageError
from crowdtally.example import draw_crowd
from crowdtally.export.quantization import quantizer as quantization
from crowdtally.export.quantization.graph_builder import read_initializers
from crowdtally.export.quantization.weight_rounding import MAX_WEIGHT, compute_hessian, round_weights
from crowdtally.models.model_file import read_card
from crowdtally.networks.loading import load_network_and_card
from tests.models.helpers import export_random_model


@pytest.fixture(scope="module")
def images():
    return [np.asarray(draw_crowd(head_count=30, width=128, height=128, seed=seed)[0]) for seed in range(10)]


@pytest.fixture(scope="module", params=[{}, {"vit": "test_vit", "vit_window": 64}], ids=["convolutional", "vit"])
def model_paths(request, tmp_path_factory, images):
    directory = tmp_path_factory.mktemp("models")
    float_path = export_random_model(directory / "float.onnx", np.stack(images), backbone_stride=16, **request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantization, "RANGE_CROP_SIZE", 128)
        patch.setattr(quantization, "FIT_CROP_SIZE", 128)
        quantization.quantize_model(float_path, images[2:], directory / "int8.onnx")
    return float_path, directory / "int8.onnx"


def test_int8_graph_matches_the_float_graph_on_other_images_and_sizes(model_paths, images):
    image = np.hstack(images[:2])[:100, :220]
    expected, result = (CrowdCounter(path).count_image(image) for path in model_paths)
    assert result.count == pytest.approx(expected.count, rel=0.02)
    for name in ("density_map", "head_size_map"):
        assert np.corrcoef(getattr(result, name).ravel(), getattr(expected, name).ravel())[0, 1] > 0.9
    assert result.point_scores == pytest.approx(expected.point_scores, rel=0.2)


def test_only_the_readouts_stay_in_float_and_weights_cannot_saturate(model_paths):
    model = onnx.load(model_paths[1])
    has_vit = read_card(model_paths[1]).network["vit"] is not None
    op_types = [node.op_type for node in model.graph.node]
    assert (op_types.count("Conv"), "MatMulIntegerToFloat" in op_types) == (3 + has_vit, has_vit)
    weights = [value for value in read_initializers(model).values() if value.dtype == np.int8]
    assert max(np.abs(value.astype(int)).max() for value in weights) * 2 * 255 < 2**15


def test_card_and_torch_weights_survive(model_paths):
    (expected, expected_card), (network, card) = map(load_network_and_card, model_paths)
    assert card == expected_card.model_copy(update={"quantized": True})
    stored = read_initializers(onnx.load(model_paths[1]))
    for name, tensor in expected.state_dict().items():
        tolerance = 0.1 * float(tensor.abs().max()) if f"{name}.scale" in stored else 0
        torch.testing.assert_close(network.state_dict()[name], tensor, rtol=0, atol=tolerance)


def test_invalid_requests_are_refused(model_paths, images, tmp_path):
    with pytest.raises(UsageError, match="already quantised"):
        quantization.quantize_model(model_paths[1], images, tmp_path / "output.onnx")
    with pytest.raises(UsageError, match="calibration image"):
        quantization.quantize_model(model_paths[0], [], tmp_path / "output.onnx")


def test_error_feedback_beats_rounding_to_nearest_on_correlated_inputs():
    generator = np.random.default_rng(0)
    inputs = 10 * generator.normal(size=(1, 2000, 20)) @ generator.normal(size=(20, 150))
    weights = generator.normal(size=(1, 150, 16))
    integers, scales = round_weights(weights, compute_hessian(inputs))
    assert np.abs(integers).max() <= MAX_WEIGHT
    errors = [np.std(inputs @ (rounded * scales - weights)) for rounded in (integers, np.round(weights / scales))]
    assert errors[0] < 0.6 * errors[1]
