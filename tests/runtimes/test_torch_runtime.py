from concurrent.futures import Future

import numpy as np
import pytest
import torch

from crowdtally import CrowdCounter
from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.models.model_file import read_model_file
from crowdtally.runtimes.torch_runtime import Request, TorchRuntime
from tests.inference.helpers import draw_noise
from tests.models.helpers import export_random_model

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    images = np.stack([draw_noise(96, 96, seed) for seed in range(4)])
    return export_random_model(tmp_path_factory.mktemp("model") / "random.onnx", images, backbone_stride=16)


def create_counter(model_path, device="cpu"):
    counter = CrowdCounter(model_path)
    counter.runtime = TorchRuntime(read_model_file(model_path), device, 4)
    return counter


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_batches_of_mixed_sizes_match_onnx_runtime(model_path, device):
    images = [draw_noise(*((90, 70) if seed % 3 else (64, 128)), seed) for seed in range(30)]
    results = create_counter(model_path, device).count_images(images)
    for result, expected in zip(results, CrowdCounter(model_path).count_images(images), strict=True):
        assert result.count == pytest.approx(expected.count, rel=0.005)
        np.testing.assert_allclose(result.density_map, expected.density_map, rtol=1e-3 if device == "cpu" else 0.1)


def test_batches_are_powers_of_two_of_one_shape_oldest_first(model_path):
    runtime = create_counter(model_path).runtime
    runtime.requests = [Request(torch.empty(side, side, 4), Future()) for side in [32, 64] + [32] * 10]
    batches = [[len(request.pixels) for request in runtime.take_batch()] for _ in range(5)]
    assert batches == [[32] * 8, [64], [32] * 2, [32], []]


def test_device_error_reaches_the_caller_and_later_images_are_counted(model_path, monkeypatch):
    def raise_out_of_memory(batch):
        raise torch.OutOfMemoryError

    counter = create_counter(model_path)
    with monkeypatch.context() as patch:
        patch.setattr(counter.runtime, "forward_batch", raise_out_of_memory)
        with pytest.raises(CrowdtallyError, match="out of memory at 64 x 48"):
            counter.count_image(draw_noise(64, 48))
    assert counter.count_image(draw_noise(64, 48)).count > 0


def test_absent_gpu_is_reported_in_one_line(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match=r"^device cuda: no CUDA GPU found; use device cpu$"):
        CrowdCounter(device="cuda")
