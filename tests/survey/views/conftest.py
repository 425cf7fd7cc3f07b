import numpy as np
import pytest

from crowdtally import CrowdCounter
from tests.inference.helpers import RED_CONSTANTS, write_model


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The model counts red minus green, which resampling and encoding preserve."""
    constants = RED_CONSTANTS | {"red_weights": np.reshape([1, -1, 0], (1, 3, 1, 1)) / 255, "density_factor": 0.8}
    return write_model(tmp_path_factory.mktemp("model") / "red.onnx", constants=constants)


@pytest.fixture(scope="session")
def counter(model_path):
    return CrowdCounter(model_path, thread_count=1)
