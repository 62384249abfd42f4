import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import PLAIN_HOST
from tests.support.servers import ADMIN_KEY, TIMEOUT_SECONDS

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


# Module scope: while Playwright runs, no other test in the process can start it.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    arguments = [f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        yield context.new_page()


@pytest.fixture
def console_errors(page):
    """Return a live list of the page's console errors, exceptions and CSP violations."""
    messages = []
    page.on("console", lambda line: line.type == "error" and messages.append(line.text))
    page.on("pageerror", messages.append)
    return messages


@pytest.fixture
def signed_in_page(page, server):
    assert page.request.post(
        f"{server.url}/ui/session", headers={"Authorization": f"Bearer {ADMIN_KEY}"}
    ).ok
    return page
