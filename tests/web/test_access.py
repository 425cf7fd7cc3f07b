"""The Host, Origin and token checks."""

import pytest

from crowdtally.errors import UsageError
from crowdtally.web.access import AccessPolicy
from crowdtally.web.server import build_policy, format_url
from tests.web.helpers import post_image, run_server

AUTHORIZATION = {"Authorization": "Bearer secret"}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:9000", "[::1]:9000"])
def test_loopback_host_and_its_origin_are_accepted(client, host):
    assert post_image(client, headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "127.0.0.1.other.example", "a@localhost", "[::1", ""]
)
@pytest.mark.parametrize("path", ["/", "/health"])
def test_other_host_is_refused(client, host, path):
    response = client.get(path, headers={"Host": host})
    assert response.status_code == 403
    assert "--allow-host" in response.json()["error"]


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", ""])
def test_other_origin_is_refused(client, origin):
    response = post_image(client, headers={"Origin": origin})
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers


def test_token_protects_everything_but_the_page_and_health():
    with run_server(policy=AccessPolicy("secret", checks_host=False)) as client:
        for path in ("/", "/static/scripts/main.js", "/health", "/openapi.json"):
            assert client.get(path, headers={"Host": "counts.example"}).status_code == 200
        for path in ("/model", "/cameras", "/page/settings"):
            assert client.get(path).status_code == 401
            assert client.get(path, headers=AUTHORIZATION).status_code == 200
        for value in (b"Bearer secre", b"Bearer", b"Basic secret", "Bearer sécret".encode()):
            response = post_image(client, headers={"Authorization": value})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert post_image(client, params={"token": "secret"}).status_code == 401
        assert post_image(client, headers=AUTHORIZATION).status_code == 200


def test_allowed_host_admits_a_reverse_proxy():
    with run_server(policy=build_policy("127.0.0.1", "secret", ["Counts.example"])) as client:
        headers = AUTHORIZATION | {"Origin": "https://counts.example"}
        assert post_image(client, headers=headers).status_code == 200
        assert post_image(client, headers=headers | {"Host": "counts.example"}).status_code == 200
        assert post_image(client, headers=headers | {"Host": "other.example"}).status_code == 403


@pytest.mark.parametrize(
    ("address", "allowed_hosts", "needs_token"),
    [
        ("127.0.0.1", [], False),
        ("::1", [], False),
        ("127.0.0.1", ["counts.example"], True),
        ("0.0.0.0", [], True),
        ("::", [], True),
        ("192.0.2.7", [], True),
    ],
)
def test_token_is_generated_unless_only_loopback_can_connect(address, allowed_hosts, needs_token):
    first, second = (build_policy(address, None, allowed_hosts).token for _ in range(2))
    assert (len(first) >= 32 and first != second) if needs_token else first is None


@pytest.mark.parametrize("token", ["", "two words", "clé"])
def test_token_that_no_header_can_carry_is_refused(token):
    with pytest.raises(UsageError, match="printable ASCII"):
        build_policy("0.0.0.0", token, [])


def test_url_carries_the_token_in_its_fragment():
    assert format_url("::1", 8000, "a+b") == "http://[::1]:8000/#token=a%2Bb"


@pytest.mark.parametrize("path", ["/", "/health", "/missing"])
def test_responses_restrict_the_browser(client, path):
    headers = client.get(path).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")
