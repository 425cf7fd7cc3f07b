import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.errors import UsageError
from crowdtally.scenes.scene import build_scene, format_scene, load_scene, parse_scene

ZONE = '[[zones]]\nname = "gate"\npolygon = [[0, 0], [10, 0], [10, 10]]\n'
VERSION_1_SCENE = """
version = 1
image_size = [1024, 768]
alert = { count = 500 }

[ground_plane]
image_points = [[120, 700], [900, 700], [700, 300], [300, 300]]
world_points_m = [[0, 0], [12, 0], [12, 20], [0, 20]]
camera_height_m = 11.7

[[zones]]
name = "gate"
polygon = [[120, 700], [900, 700], [700, 300], [300, 300]]
alert = [{ people_per_m2 = 4.0, duration_seconds = 5 }, { peak_people_per_m2 = "dangerous" }]

[[zones]]
name = "stairs"
polygon = [[0, 0], [100.5, 0], [100, 100]]
area_m2 = 12

[[ignored_areas]]
polygon = [[900, 0], [1024, 0], [1024, 90]]
"""


def test_scene_round_trips_through_toml_and_json(tmp_path):
    path = tmp_path / "scene.toml"
    path.write_text(VERSION_1_SCENE, encoding="utf-8-sig", newline="\r\n")
    scene = load_scene(path)
    assert scene.zones[0].alert[1].thresholds == {"peak_people_per_m2": 5.0}
    assert parse_scene(format_scene(scene)) == scene
    assert build_scene(json.loads(scene.model_dump_json())) == scene


def test_empty_file_is_refused(tmp_path):
    (tmp_path / "scene.toml").touch()
    with pytest.raises(UsageError, match="is empty"):
        load_scene(tmp_path / "scene.toml")


@given(st.text(st.characters(exclude_categories=("Cc", "Cs")), max_size=30).map(lambda text: f"a{text}1.0"))
def test_any_zone_name_round_trips(name):
    scene = build_scene({"zones": [{"name": name, "polygon": [[0, 0], [1e-5, 3], [10.05, 100]]}]})
    assert parse_scene(format_scene(scene)) == scene


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ZONE + "area = 4", "'gate'.*unknown key 'area'; did you mean 'area_m2'"),
        (ZONE + "alert = { count = 4, duration = 5 }", "'gate'.*unknown key 'duration'"),
        (ZONE + "area_m2 = 0", "'gate'.*area_m2"),
        (ZONE + "area_m2 = nan", "'gate'.*area_m2"),
        (ZONE + "alert = { duration_seconds = 5 }", "'gate'.*needs a threshold"),
        (ZONE + "alert = { people_per_m2 = 4 }", r"'gate'.*needs \[ground_plane\] or area_m2"),
        (ZONE + "area_m2 = 4\nalert = { peak_people_per_m2 = 4 }", r"'gate'.*needs \[ground_plane\]"),
        (ZONE + 'area_m2 = 4\nalert = { people_per_m2 = "full" }', "'gate'.*preset"),
        (ZONE + ZONE, "2 zones are named 'gate'"),
        (ZONE.replace("[10, 0], [10, 10]", "[10, 10], [10, 0], [0, 10]"), "'gate'.*edges cross"),
        (ZONE.replace("[10, 0]", "[5, 5]"), "'gate'.*collinear"),
        (ZONE.replace("[10, 0], ", ""), "'gate'.*at least 3"),
        (ZONE.replace("gate", r"a\u001b[2J"), "control characters"),
        (ZONE.replace("zones", "zone"), "did you mean 'zones'"),
        ("alert = { people_per_m2 = 4 }", "takes only count"),
        ("[lens]\nfocal_length_px = 900", "needs .ground_plane. and image_size"),
        ("version = 2\nnew_key = 1", "needs a newer crowdtally"),
        ("zones = [", "not valid TOML"),
    ],
)
def test_invalid_scene_names_the_source_and_the_cause(text, message):
    with pytest.raises(UsageError, match=f"^square.toml: .*{message}"):
        parse_scene(text, "square.toml")
