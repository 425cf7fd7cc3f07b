import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import crowdtally

API_PAGE = Path(__file__).parents[1] / "docs/api.md"
# The import paths that earlier docs showed.
EARLIER_PATHS = [
    "datasets.loading:load_dataset",
    "datasets.splits:split_folds",
    "errors:ImageError",
    "errors:ModelError",
    "errors:UsageError",
    "evaluation.evaluate:evaluate_samples",
    "example:draw_crowd",
    "finetuning.run:finetune_model",
    "finetuning.synthetic:write_pellet_dataset",
    "inference.interval:fit_interval",
    "scenes.measurement:measure_scene",
    "scenes.scene:load_scene",
    "video.cameras:load_cameras",
    "video.monitor:Monitor",
    "visualization.overlay:render_overlay",
]


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def read_documented_names():
    """Return the text between the parentheses of each name in the first column of the page's tables."""
    return dict(re.findall(r"^\| `(\w+)(?:\((.*?)\))?` \|", API_PAGE.read_text(), re.MULTILINE))


def test_page_lists_exactly_the_exports():
    assert sorted(read_documented_names()) == crowdtally.__all__ == [name for name in dir(crowdtally) if name[0] != "_"]


@pytest.mark.parametrize(("name", "parameters"), read_documented_names().items())
def test_documented_parameters_exist_in_that_order(name, parameters):
    value = getattr(crowdtally, name)
    assert value.__name__ == name
    if documented := re.findall(r"(?:^|, )([a-z_]+)", parameters):
        assert [key for key in inspect.signature(value).parameters if key in documented] == documented


@pytest.mark.parametrize("path", EARLIER_PATHS)
def test_earlier_import_paths_work(path):
    assert pkgutil.resolve_name(f"crowdtally.{path}") is getattr(crowdtally, path.partition(":")[2])


def test_import_dir_and_help_load_no_numpy():
    code = """
import contextlib, sys, crowdtally
from crowdtally.cli.app import main
dir(crowdtally), crowdtally.UsageError
with contextlib.suppress(SystemExit):
    main(["--help"])
print("numpy" in sys.modules)
"""
    assert run_python(code).split()[-1] == "False"


def test_without_extras_the_core_names_import_and_the_others_give_a_hint():
    code = """
import sys, crowdtally
sys.modules.update(dict.fromkeys(sum(crowdtally.errors.EXTRA_MODULES.values(), [])))
from crowdtally import *
print(count_image.__name__, measure_scene.__name__, evaluate_predictions.__name__)
for name in "train_model", "Monitor":
    try:
        getattr(crowdtally, name)
    except UsageError as error:
        print(error)
"""
    names, train_hint, video_hint = run_python(code).splitlines()
    assert names == "count_image measure_scene evaluate_predictions"
    assert train_hint.startswith("crowdtally.train_model needs the train extra: run `pip install")
    assert video_hint.startswith("crowdtally.Monitor needs the video extra")


def test_unknown_name_is_an_attribute_error():
    assert not hasattr(crowdtally, "count_people")


def test_load_network_gives_a_module_for_a_name_or_a_file():
    image, _ = crowdtally.draw_crowd(head_count=40, width=448, height=448)
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).view(1, 448, 448, 3).permute(0, 3, 1, 2)
    network = crowdtally.load_network("fast")
    assert not network.training
    assert network(pixels.float()).maps["density"].sum().item() == pytest.approx(40, rel=0.3)
    model_path = Path(__file__).parent / "compatibility/v1/model.onnx"
    assert crowdtally.load_network(str(model_path)).config.backbone == "test_resnet"
