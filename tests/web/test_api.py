"""The public routes."""

import gc
import io
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally import CrowdCounter
from crowdtally.example import draw_crowd
from crowdtally.web.forms import UploadedFile
from tests.video.helpers import wait_until
from tests.web.helpers import create_photo, encode_image, post_image, run_server

SCENE = '[[zones]]\nname = "left"\npolygon = [[0, 0], [400, 0], [400, 300], [0, 300]]\narea_m2 = 6\n'


@pytest.fixture(scope="module")
def model_client():
    with run_server(CrowdCounter()) as client:
        yield client


def test_sixteen_clients_get_the_answers_of_the_cli(model_client, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / f"{seed}.jpg" for seed in range(2)]
    for seed, path in enumerate(paths):
        draw_crowd(30, 512, 448, seed)[0].save(path)
    (tmp_path / "scene.toml").write_text(SCENE)
    output = run_cli("count", *(path.name for path in paths), "--json", "--scene", "scene.toml").stdout
    expected = [json.loads(line) for line in output.splitlines()]

    def count_path(path):
        return post_image(model_client, path.read_bytes(), name=path.name, data={"scene": SCENE}).json()

    with ThreadPoolExecutor(16) as executor:
        assert list(executor.map(count_path, paths * 8)) == expected * 8
    assert expected[0]["count"] != expected[1]["count"]


def test_model_route_gives_the_card_and_hash(model_client):
    counter = CrowdCounter()
    assert model_client.get("/model").json() == counter.card.model_dump(mode="json") | {"hash": counter.model_hash}


@pytest.mark.parametrize(
    "part", [(None, SCENE), ("square.toml", SCENE), ("a.toml", "\ufeff" + SCENE.replace("\n", "\r\n"))]
)
def test_scene_may_be_text_or_a_file(client, part):
    answer = client.post("/count", files={"image": ("a.jpg", create_photo()), "scene": part}).json()
    assert (answer["count"], answer["zones"]["left"]["count"], answer["zones"]["left"]["people_per_m2"]) == (48, 12, 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "the file is empty"), (b"%PDF-1.7", "not an image"), (create_photo()[:-2000], "truncated")],
    ids=["empty", "document", "truncated"],
)
def test_undecodable_file_is_named_with_its_cause(client, content, cause):
    response = post_image(client, content, name="report.jpg")
    assert response.status_code == 422
    assert response.json()["image_path"] == "report.jpg"
    assert response.json()["error"].startswith("report.jpg: ")
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    ("scene", "status_code", "cause"),
    [
        (b"[[zones", 422, "square.toml: not valid TOML"),
        (b"zone = []", 422, "did you mean 'zones'"),
        (SCENE.encode("utf-16"), 422, "square.toml: not valid UTF-8"),
        (b"image_size = [100, 900]", 422, "a different shape"),
        (b"#" * 1_000_001, 413, "limited to 1 MB"),
    ],
    ids=["syntax", "key", "encoding", "shape", "size"],
)
def test_invalid_scene_is_refused(client, scene, status_code, cause):
    response = client.post("/count", files={"image": ("a.jpg", create_photo()), "scene": ("square.toml", scene)})
    assert response.status_code == status_code
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    ("options", "status_code", "cause"),
    [
        ({"content": b"pixels"}, 415, "multipart/form-data"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"files": {"scene": (None, SCENE)}}, 422, "image: Field required"),
        ({"files": {"images": ("a.jpg", b"x")}}, 422, "did you mean 'image'"),
        ({"files": [("image", ("a.jpg", b"x")), ("image", ("b.jpg", b"x"))]}, 422, "one request for each image"),
    ],
)
def test_invalid_form_is_refused(client, options, status_code, cause):
    response = client.post("/count", **options)
    assert response.status_code == status_code
    assert cause in response.json()["error"]


def test_request_cannot_name_a_path_or_a_url(client, tmp_path):
    photo_path, scene_path = tmp_path / "photo.jpg", tmp_path / "scene.toml"
    photo_path.write_bytes(create_photo())
    scene_path.write_text(SCENE)
    for location in (str(photo_path), f"{client.base_url}page/example"):
        assert "must be an uploaded file" in client.post("/count", files={"image": (None, location)}).json()["error"]
    assert "the file is empty" in post_image(client, b"", name=str(photo_path)).json()["error"]
    assert "not valid TOML" in post_image(client, data={"scene": str(scene_path)}).json()["error"]
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_large_upload_is_not_spooled_to_disk(client, tmp_path, monkeypatch):
    content = encode_image(Image.new("RGB", (1600, 1200), "gray"), "BMP")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))  # creating a temporary file would fail
    assert len(content) > 5_000_000
    assert post_image(client, content).json()["count"] == 48


@pytest.mark.parametrize(
    "content", [create_photo(), create_photo()[:-2000], b"text"], ids=["valid", "truncated", "text"]
)
def test_upload_is_freed_without_the_cycle_collector(client, content):
    """A reference cycle would keep the photo, and its decoded pixels, in memory for an indefinite time."""
    gc.collect()
    gc.disable()
    try:
        post_image(client, content)
        wait_until(lambda: not any(type(item) is UploadedFile for item in gc.get_objects()), timeout=10)
    finally:
        gc.enable()


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters='"\\'), min_size=1))
def test_file_name_is_echoed_in_the_body_only(client, name):
    response = post_image(client, create_photo((8, 8)), name=f"canary{name}.jpg")
    assert response.json()["image_path"] == f"canary{name}.jpg"
    assert "canary" not in str(response.headers.raw)


def test_overlay_follows_its_options_and_drops_metadata(client):
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation
    content = encode_image(Image.effect_noise((600, 800), 60), exif=exif, comment=b"private")
    overlays = []
    for fields in ({}, {"style": "heatmap"}, {"blur_heads": "true"}, {"scene": SCENE}):
        response = post_image(client, content, path="/overlay", data=fields)
        overlay = Image.open(io.BytesIO(response.content))
        assert (overlay.size, dict(overlay.getexif()), b"private" in response.content) == ((800, 600), {}, False)
        overlays.append(np.asarray(overlay))
    assert not any(np.array_equal(overlays[0], overlay) for overlay in overlays[1:])


def test_overlay_blurs_heads_in_an_ignored_area(client):
    scene = "[[ignored_areas]]\npolygon = [[0, 300], [800, 300], [800, 600], [0, 600]]\n"
    content = encode_image(Image.effect_noise((800, 600), 60))
    contrasts = []
    for blur_heads in ("false", "true"):
        response = post_image(client, content, path="/overlay", data={"scene": scene, "blur_heads": blur_heads})
        contrasts.append(np.asarray(Image.open(io.BytesIO(response.content)).crop((440, 440, 460, 460))).std())
    assert contrasts[1] < contrasts[0] / 4
