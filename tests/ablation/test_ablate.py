import json

import pytest

from crowdtally.ablation.preset import Preset
from crowdtally.ablation.records import DatasetScore, RunResult, Task
from crowdtally.ablation.table import format_report, summarize_results
from crowdtally.ablation.worker import split_dataset
from crowdtally.datasets.loading import load_dataset
from crowdtally.training.config import DatasetConfig
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset


@pytest.fixture
def run_ablate(run_cli, dataset_paths, tmp_path):
    def run_preset(preset, *arguments, paths=dataset_paths):
        options = [f"--data={path}" for path in paths] + [f"--set={override}" for override in TINY_OVERRIDES]
        return run_cli("ablate", preset, "--output", tmp_path / "runs", *options, *arguments)

    return run_preset


def read_lines(tmp_path):
    return {line["name"]: line for line in json.loads((tmp_path / "runs/table.json").read_text())["measured"]}


def build_result(seed, error, fold_index=None, image_count=10):
    task = Task(
        row_name="row",
        dataset_names=["x|y"],
        seed=seed,
        fold_index=fold_index,
        is_dependent=False,
        counts_classes=False,
        config={},
    )
    scores = {"x|y": DatasetScore(image_count=image_count, metrics={"mae": error, "rmse": error, "f1_8px": 0.5})}
    budget = {"step_count": 5, "batch_size": 2, "crop_size": (64, 64), "training_seconds": 1}
    return RunResult(task=task, scores=scores, backbone="b", hardware="CPU", **budget)


def format_results(results):
    preset = Preset(title="t", rows=[{"name": "row", "config": "fast"}])
    return format_report(preset, summarize_results(preset, results))


def test_the_table_has_the_mean_and_deviation_over_seeds():
    report = format_results([build_result(seed, error) for seed, error in enumerate([10, 12, 14])])
    assert "| row | 3 | 12.0 ± 2.0 | 12.0 ± 2.0 | 0.500 ± 0.000 |" in report
    assert r"x\|y MAE" in report


def test_folds_are_pooled_by_image_and_only_when_all_have_finished():
    folds = [build_result(0, 0, index) for index in range(4)] + [build_result(0, 6, 4, image_count=40)]
    assert "| row | 1 | 3.0 | 4.2 | 0.500 |" in format_results(folds)
    assert "No row has finished" in format_results(folds[:4])


def test_an_ablation_resumes_adds_seeds_and_refuses_other_settings(run_ablate, tmp_path):
    result = run_ablate("mdknet-short", "--row=single", "--row=vcl")
    assert result.exit_status == 0
    assert result.stdout == (tmp_path / "runs/table.md").read_text(encoding="utf-8")
    assert "| vcl | 58.8 / 95.1 | 7.1 / 10.9 |" in result.stdout.partition("## Published")[2]
    assert [run["dataset_names"] for run in read_lines(tmp_path)["single"]["runs"]] == [["dark"], ["light"]]

    result = run_ablate("mdknet-short", "--row=vcl", "--seeds=2")
    assert result.stderr.count("finished") == 1
    lines = read_lines(tmp_path)
    assert list(lines) == ["single", "vcl"]
    assert len(set(lines["vcl"]["scores"]["light"]["mae"]["by_seed"].values())) == 2
    assert run_ablate("mdknet-short", "--tabulate").stdout == result.stdout

    result = run_ablate("mdknet-short", "--row=vcl", "--set=train.steps=3")
    assert result.exit_status == 2
    assert "holds runs with other [train]" in result.stderr


def test_a_kmeans_row_first_trains_its_source(run_ablate, tmp_path):
    assert run_ablate("mdknet-table-5", "--row=kmeans-4-virtual", "--set=train.learning_rate=0.01").exit_status == 0
    assert list(read_lines(tmp_path)) == ["kmeans-4-virtual", "base"]


def test_table_9_assigns_every_test_image_a_class(run_ablate, tmp_path):
    assert run_ablate("mdknet-table-9", "--row=vcl").exit_status == 0
    class_counts = read_lines(tmp_path)["vcl"]["class_counts"]
    assert list(class_counts) == ["dark", "light", "dark ↔ light"]
    assert sum(summary["mean"] for summary in class_counts.values()) == 5


def test_a_dataset_without_a_test_split_is_cross_validated(run_ablate, tmp_path):
    path = write_dataset(tmp_path / "unsplit", {"": 10})
    training_set, test_samples = split_dataset(load_dataset(path), DatasetConfig(path=str(path)), 1)
    assert [sample.image_path.stem for sample in test_samples] == ["2", "3"]
    assert [sample.image_path.stem for sample in training_set.train_samples] == list("01456789")
    assert run_ablate("hygnn-short", "--row=baseline", paths=[path]).exit_status == 0
    assert [run["fold_index"] for run in read_lines(tmp_path)["baseline"]["runs"]] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("job_count", [1, 2])
def test_a_failed_row_does_not_stop_the_others(run_ablate, tmp_path, job_count):
    (tmp_path / "preset.toml").write_text(
        'title = "t"\nrows = [{name = "bad", config = "csrnet", overrides = ["train.crop_size=63"]},'
        '{name = "good", config = "csrnet"}]'
    )
    result = run_ablate(tmp_path / "preset.toml", f"--jobs={job_count}")
    assert result.exit_status == 1
    assert "must be a multiple of 8" in result.stderr
    assert list(read_lines(tmp_path)) == ["good"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["mdknet"], "the presets are combined-short"),
        (["mdknet-short", "--row=vlc"], "the rows are single, base, gcl, vcl"),
        (["mdknet-short", "--set=domains.kapa=0.1"], "did you mean 'kappa'?"),
        (["mdknet-table-3", "--row=vcl-3"], "it needs 3 datasets"),
        (["mdknet-short", "--tabulate"], "no such directory"),
    ],
)
def test_usage_errors_write_nothing(run_ablate, tmp_path, arguments, expected):
    result = run_ablate(*arguments)
    assert result.exit_status == 2
    assert expected in result.stderr
    assert not (tmp_path / "runs").exists()
