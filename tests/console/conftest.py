from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.rig import browser as rig
from tests.rig.processes import KEY

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def window():
    if not rig.PROGRAM:
        pytest.skip("Chromium is not installed")
    with rig.chromium() as browser:
        yield browser.new_context()


@pytest.fixture
def open_tab(window, server, api):
    """Its tabs fail their test on a script error, a breach of the policy, or a stray request."""
    faults, urls = [], []

    def open_tab():
        page = tabs.enter_context(window.new_page())
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: urls.append(request.url))
        return page

    with ExitStack() as tabs:
        yield open_tab
    assert not faults
    assert all(url.removeprefix("blob:").startswith(server.url) and KEY not in url for url in urls)


@pytest.fixture
def page(open_tab):
    return open_tab()


@pytest.fixture
def visit(page, server):
    def visit(route, key=KEY):
        if page.url == "about:blank":
            return rig.sign_in(page, f"{server.url}/console#/{route}", key)
        return page.goto(f"{server.url}/console/#/{route}")

    return visit


@pytest.fixture
def make_key(api):
    def make_key(name, *scopes, **more):
        return api.send_json("/v1/keys", name=name, scopes=scopes, **more)["key"]

    return make_key
