import pytest
import torch

from crowdtally.training.config_loading import load_config
from crowdtally.training.run import train_model
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset


@pytest.fixture(autouse=True)
def limit_threads():
    """On tensors this small, OpenMP threads only wait for each other, which is slow on a busy machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def dataset_paths(tmp_path_factory):
    root = tmp_path_factory.mktemp("domains")
    return [
        write_dataset(root / "dark", {"train": 7, "test": 3}, background=30),
        write_dataset(root / "light", {"train": 6, "test": 2}, background=150),
    ]


@pytest.fixture(scope="session")
def base_model_path(dataset_paths, tmp_path_factory):
    config = load_config("mdknet-base", [*TINY_OVERRIDES, "train.learning_rate=0.01"], dataset_paths)
    return train_model(config, tmp_path_factory.mktemp("base")).model_path
