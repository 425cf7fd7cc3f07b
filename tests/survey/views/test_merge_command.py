import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from crowdtally import errors
from crowdtally.survey.views import sources
from crowdtally.survey.views.merging import merge_views
from tests.survey.views.helpers import create_crop, draw_scene, write_view


@pytest.fixture
def run_merge(tmp_path, monkeypatch, run_cli, model_path):
    monkeypatch.chdir(tmp_path)
    Path("views").mkdir()
    for name, left in (("a", 0), ("b", 144)):
        write_view(Path(f"views/{name}.png"), draw_scene(384, 180), create_crop(left))
    return lambda *arguments: run_cli("merge", *arguments, "--model", model_path)


def test_json_has_the_total_and_each_part(run_merge, counter):
    result = run_merge("views", "--json")
    record = json.loads(result.stdout)
    assert (result.exit_status, result.stderr) == (0, "")
    assert record["count"] == pytest.approx(counter.count_image(draw_scene(384, 180)).count, rel=0.005)
    assert record["count"] == pytest.approx(sum(view["count"] for view in record["views"]))
    assert record["prediction_interval"][0] < record["count"] < record["prediction_interval"][1]
    area = sum(shapely.geometry.shape(view["region"]).area for view in record["views"])
    assert area == pytest.approx(384 * 180, rel=0.01)


@pytest.mark.parametrize("name", ["broken.jpg", "broken.mp4", "missing.jpg"])
def test_unreadable_file_is_named_and_the_rest_are_merged(run_merge, counter, name):
    if name.startswith("broken"):
        Path(name).write_text("not a picture")
    result = run_merge("views", name, "--json")
    assert result.exit_status == 1 and result.stderr.startswith(f"error: {name}: ")
    assert len(json.loads(result.stdout)["views"]) == 2
    assert run_merge(name)[:2] == (1, "")
    with pytest.raises(errors.CrowdtallyError, match=name):
        merge_views(["views", name], counter)


def test_featureless_and_tiny_photos_are_separate_groups(run_merge):
    Image.new("RGB", (1, 1)).save("views/c.png")
    Image.new("RGB", (300, 2), "white").save("views/d.png")
    result = run_merge("views", "--mosaic", "mosaic.png")
    assert result.exit_status == 0 and "the sum of 3 separate groups" in result.stdout
    assert "Anyone in two groups is counted twice" in result.stderr


@pytest.mark.parametrize("name", ["mosaic.png", "views/mosaic.jpg"])
def test_mosaic_shows_the_scene_and_is_no_input_of_a_rerun(run_merge, name):
    first = run_merge("views", "--mosaic", name)
    assert first.exit_status == 0 and run_merge("views", "--mosaic", name) == first
    with Image.open(name) as mosaic:
        picture = mosaic.crop((4, 30, mosaic.width - 4, mosaic.height - 4)).resize((384, 180)).convert("L")
    scene = Image.fromarray(draw_scene(384, 180)).convert("L")
    assert np.corrcoef(np.ravel(picture), np.ravel(scene))[0, 1] > 0.8


def test_outputs_follow_the_rule_for_existing_files(run_merge):
    Path("own.png").write_text("the user's own file")
    assert run_merge("views", "--mosaic", "own.png").exit_status == 2
    assert run_merge("views", "--report", "own.png").exit_status == 2
    assert run_merge("views", "--mosaic", "mosaic.txt").exit_status == 2
    assert run_merge("views", "--mosaic", "views/a.png", "--overwrite").exit_status == 2
    assert run_merge("views", "--mosaic", "own.png", "--overwrite").exit_status == 0


def test_blurred_outputs_name_no_directory_and_stay_blurred(run_merge, monkeypatch):
    monkeypatch.setattr(
        "crowdtally.survey.views.mosaic.obscure_heads", lambda image, _: image.paste(0, image.getbbox())
    )
    write_view(Path("views/c.png"), draw_scene(240, 180, seed=1), create_crop(0))
    Path("views/d.png").write_text("not a picture")
    assert run_merge("views", "--report", "a.html", "--mosaic", "a.png", "--blur-heads").exit_status == 1
    page = Path("a.html").read_text()
    assert "counted twice or missed" in page and "2 groups" in page and "d.png" in page and "views/" not in page
    with Image.open("a.png") as mosaic:
        assert np.mean(np.asarray(mosaic.convert("L")) > 60) < 0.1
    assert run_merge("views", "--mosaic", "a.png", "--overwrite").exit_status == 2


def test_too_many_views_are_refused(run_merge, monkeypatch):
    monkeypatch.setattr(sources, "MAX_VIEW_COUNT", 1)
    result = run_merge("views")
    assert result.exit_status == 2 and "limit of 1 photos" in result.stderr


def test_missing_extra_gives_the_install_command(run_merge, monkeypatch):
    monkeypatch.setitem(errors.EXTRA_MODULES, "merge", ["no_such_module"])
    result = run_merge("views")
    assert result.exit_status == 2 and ".[merge]" in result.stderr
