import pytest
from PIL import Image

from crowdtally.ablation.domain_report import build_truth_panels, tabulate_classes, write_domain_report
from crowdtally.datasets.loading import load_dataset
from crowdtally.training.config_loading import load_config
from crowdtally.training.run import train_model
from tests.ablation.helpers import TINY_OVERRIDES


def test_class_shares_are_per_dataset():
    table = tabulate_classes(["a", "b", "a ↔ b"], ["a", "a ↔ b", "b"], ["x", "x", "y"])
    assert table.splitlines()[2:] == [
        "| a | 1 (50%) | 0 (0%) |",
        "| b | 0 (0%) | 1 (100%) |",
        "| a ↔ b | 1 (50%) | 0 (0%) |",
    ]


def test_the_truth_map_sums_to_the_count(dataset_paths):
    sample = load_dataset(dataset_paths[0]).read_split("test")[2]
    assert build_truth_panels(sample)[1].values.sum() == pytest.approx(8)


def test_the_report_covers_models_with_and_without_a_classifier(dataset_paths, base_model_path, tmp_path):
    model_paths = [base_model_path]
    for name in ("mdknet-vcl", "hygnn"):
        config = load_config(name, [*TINY_OVERRIDES, "train.learning_rate=0.01", rf"name=$\{name}$"], dataset_paths)
        model_paths.append(train_model(config, tmp_path / name).model_path)
    report = write_domain_report(model_paths, dataset_paths, tmp_path / "report", "cpu")
    base, virtual, graph = report.split("## ")[1:]
    assert "classifier was not trained" in base
    assert "| dark ↔ light |" in virtual
    assert "has no IsBN" in graph
    with Image.open(tmp_path / "report/maps.png") as maps, Image.open(tmp_path / "report/tsne.png") as embedding:
        assert maps.width == 3 * embedding.width  # the image, the truth, three densities and one localization map
