import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.errors import UsageError
from crowdtally.streams.sources import redact_source, resolve_webcam
from crowdtally.video.cameras import collect_cameras, load_cameras
from tests.video.helpers import assert_no_secrets

CAMERA = '[[cameras]]\nname = "north"\nsource = "rtsp://admin:hunter2@camera.invalid/PATHTOKEN"\n'


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("rtsp://admin:hunter2@camera.invalid:554/live", "rtsp://camera.invalid:554"),
        ("rtsp://admin:hun@ter2@[::1]:554/live", "rtsp://[::1]:554"),
        ("rtsp://camera.invalid/user=admin&password=hunter2", "rtsp://camera.invalid"),
        ("http://camera.invalid?pwd=a@hunter2", "http://***"),
        ("rtsp://admin:12/hunter2@camera.invalid/live", "rtsp://***"),
        ("rtsp:/admin:hunter2@camera.invalid/live", "***"),
        ("camera.invalid/video?pwd=hunter2", "***"),
        ("clips/gate@night.mp4", "clips/gate@night.mp4"),
    ],
)
def test_redaction(source, expected_text):
    assert redact_source(source) == expected_text


@given(st.text("@:/?#%&= a1", max_size=4), st.text("@:/?#%&= a1", max_size=4), st.sampled_from(["://", ":/", ":"]))
def test_no_password_survives_redaction(prefix, suffix, separator):
    source = f"rtsp{separator}admin:{prefix}hunter{suffix}@camera.invalid/live"
    (camera,) = collect_cameras([source], None, {})
    assert_no_secrets(f"{camera!r} {camera.description}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAMERA + CAMERA, "2 cameras are named 'north'"),
        (CAMERA + "sample_interval = 2", "did you mean 'sample_interval_seconds'"),
        (CAMERA + 'scene = "absent.toml"', "absent.toml: No such file"),
        (CAMERA.replace("rtsp", "rstp"), "scheme 'rstp'"),
        (CAMERA.replace('name = "north"', ""), "name: Field required"),
        (CAMERA.replace("[[cameras]]", "[cameras]"), r"expected \[\[cameras\]\]"),
        (CAMERA.rstrip('"\n'), "not valid"),
    ],
)
def test_invalid_camera_file(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(UsageError, match=message) as error_info:
        load_cameras(tmp_path / "site.toml")
    assert_no_secrets(f"{error_info.value} {error_info.value.__cause__}")


def test_defaults_fill_omitted_keys(tmp_path):
    (tmp_path / "site.toml").write_text(CAMERA + '[[cameras]]\nname = "desk"\nsource = 0\ntimeout_seconds = 3')
    north, desk = load_cameras(tmp_path / "site.toml", {"timeout_seconds": 9})
    assert (north.timeout_seconds, desk.timeout_seconds, desk.display_source) == (9, 3, "webcam:0")


@pytest.mark.parametrize(
    ("platform", "source", "expected_device"),
    [
        ("linux", "2", ("/dev/video2", "v4l2")),
        ("darwin", "0", ("0", "avfoundation")),
        ("win32", "webcam:USB Camera", ("video=USB Camera", "dshow")),
    ],
)
def test_webcam_device(monkeypatch, platform, source, expected_device):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        device = resolve_webcam(source)
    assert device == expected_device
