import ssl
import traceback

import pytest

from crowdtally.streams import tls
from crowdtally.streams.sources import VideoError
from tests.streams.helpers import FileServer, create_identity, read_values, write_master_playlist
from tests.video.helpers import assert_no_secrets, draw_frame, write_video

EXPECTED_VALUES = [0, 25, 50]
each_source = pytest.mark.parametrize("name", ["clip.mp4", "master.m3u8"])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    write_video(directory / "clip.mp4", [draw_frame(index) for index in range(75)], options={"qp": "4"})
    write_master_playlist(directory)
    return directory


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    directory = tmp_path_factory.mktemp("identities")
    authority = create_identity(directory, "authority")
    return {
        "authority": authority,
        "issued": create_identity(directory, "issued", alternative_name="IP:127.0.0.1", issuer=authority),
        "misnamed": create_identity(directory, "misnamed", alternative_name="DNS:other.invalid", issuer=authority),
        "camera": create_identity(directory, "camera", common_name="192.168.1.64"),
        "other camera": create_identity(directory, "other", common_name="192.168.1.64"),
        "expired": create_identity(directory, "expired", days=-1),
    }


def read_error(url, certificate=None):
    with pytest.raises(VideoError) as error_info:
        read_values(url, certificate)
    assert_no_secrets("".join(traceback.format_exception(error_info.value, limit=0)))
    return str(error_info.value)


@each_source
def test_trust_store_is_used(directory, identities, monkeypatch, name):
    monkeypatch.setenv("SSL_CERT_FILE", str(identities["authority"].certificate))
    with FileServer(directory, identities["issued"]) as server:
        assert read_values(server.get_url(name)) == EXPECTED_VALUES


@each_source
def test_redirect_to_https_uses_the_distribution_trust_store(directory, identities, monkeypatch, name):
    monkeypatch.setenv("SSL_CERT_FILE", str(directory / "missing.pem"))
    monkeypatch.setattr(tls, "TRUST_STORE_PATHS", (directory / "missing.pem", identities["authority"].certificate))
    with FileServer(directory) as plain_server, FileServer(directory, identities["issued"]) as server:
        plain_server.redirects["live"] = server.get_url(name).replace("[", "%5B")
        assert read_values(plain_server.get_url("live")) == EXPECTED_VALUES


@each_source
@pytest.mark.parametrize(
    ("presented", "trusted"),
    [("issued", "authority"), ("camera", "camera"), ("misnamed", "misnamed"), ("expired", "expired")],
)
def test_certificate_is_accepted(directory, identities, capfd, name, presented, trusted):
    with FileServer(directory, identities[presented]) as server:
        assert read_values(server.get_url(name), identities[trusted].certificate) == EXPECTED_VALUES
    assert server.host_headers == {f"127.0.0.1:{server.port}"}
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("presented", "trusted", "cause"),
    [
        ("camera", None, "self-signed"),
        ("issued", None, "issuer"),
        ("other camera", "camera", "self-signed"),
        ("misnamed", "authority", "mismatch"),
        ("misnamed", "issued", "issuer"),
    ],
)
def test_untrusted_server_gets_no_request(directory, identities, presented, trusted, cause):
    with FileServer(directory, identities[presented]) as server:
        message = read_error(server.get_url("clip.mp4"), trusted and identities[trusted].certificate)
    assert cause in message
    assert "--certificate" in message
    assert server.requested_names == []


def test_tunnel_verifies_every_connection(directory, identities, monkeypatch):
    certificate = identities["camera"].certificate
    monkeypatch.setattr(ssl, "get_server_certificate", lambda *arguments, **options: certificate.read_text())
    with FileServer(directory, identities["other camera"]) as server:
        read_error(server.get_url("clip.mp4"), certificate)
    assert server.requested_names == []


@pytest.mark.parametrize(("presented", "trusted"), [("issued", "authority"), ("camera", "camera")])
def test_segment_on_an_untrusted_server_is_refused(directory, identities, tmp_path, capfd, presented, trusted):
    with (
        FileServer(tmp_path, identities[presented]) as playlist_server,
        FileServer(directory, identities["other camera"]) as segment_server,
    ):
        playlist = (directory / "large.m3u8").read_text()
        for index in range(3):
            playlist = playlist.replace(f"large{index}", f"https://127.0.0.1:{segment_server.port}/large{index}")
        (tmp_path / "a.m3u8").write_text(playlist)
        assert "not trusted" in read_error(playlist_server.get_url("a.m3u8"), identities[trusted].certificate)
    assert segment_server.requested_names == []
    assert capfd.readouterr().err == ""


def test_redirect_to_an_untrusted_server_is_named(directory, identities):
    with FileServer(directory) as plain_server, FileServer(directory, identities["camera"]) as server:
        plain_server.redirects["live"] = f"https://127.0.0.1:{server.port}/"
        assert "not trusted" in read_error(plain_server.get_url("live"))


def test_server_without_tls_is_named(directory):
    with FileServer(directory) as server:
        assert "the TLS connection failed" in read_error(server.get_url("clip.mp4").replace("http", "https"))


def test_certificate_file_may_have_a_bom_crlf_and_other_text(identities, tmp_path):
    camera = identities["camera"]
    text = f"\ufeffsubject=caméra\n{camera.key.read_text()}{camera.certificate.read_text()}"
    (tmp_path / "a.crt").write_bytes(text.replace("\n", "\r\n").encode())
    assert tls.read_certificates(tmp_path / "a.crt") == tls.read_certificates(camera.certificate)


@pytest.mark.parametrize("kind", ["empty", "key", "der", "truncated"])
def test_file_that_is_no_certificate_is_refused(directory, identities, tmp_path, kind):
    camera = identities["camera"]
    lines = camera.certificate.read_bytes().splitlines(keepends=True)
    content = {
        "empty": b"",
        "key": camera.key.read_bytes(),
        "der": tls.read_certificates(camera.certificate)[0],
        "truncated": b"".join(lines[:3] + lines[-1:]),
    }[kind]
    (tmp_path / "a.crt").write_bytes(content)
    with FileServer(directory, camera) as server:
        assert "a.crt is not a PEM certificate" in read_error(server.get_url("clip.mp4"), tmp_path / "a.crt")
