import pytest

from tests.web.helpers import CHROMIUM_PATH, StubCounter, launch_browser, run_server


@pytest.fixture(scope="module")
def client():
    """A client of a server with a StubCounter, shared by the tests that do not change it."""
    with run_server() as shared_client:
        yield shared_client


@pytest.fixture
def blocked_counter():
    """A counter whose counts block until `release` is set."""
    counter = StubCounter()
    counter.release.clear()
    yield counter
    counter.release.set()


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM_PATH is None:
        pytest.skip("chromium is not on PATH")
    with launch_browser() as chromium:
        yield chromium


@pytest.fixture
def open_page(browser):
    """Open a server's page. A script error, a CSP violation or a request to another origin fails the test."""
    faults, contexts = [], []

    def open_url(client, fragment="", **context_options):
        url = str(client.base_url)
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | context_options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.removeprefix("blob:").startswith(url) or faults.append(request))
        page.goto(url + fragment)
        page.locator("main > section:visible, dialog[open]").wait_for()
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert faults == []
