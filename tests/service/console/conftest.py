import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import CHROMIUM_FLAGS
from tests.support.servers import program

PATIENCE_MS = 240_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(site, browser):
    """Fails the test on a script error, a breach of the content policy, or a request to another origin."""
    origin, trouble = site.settings.console.url, []
    context = browser.new_context(
        base_url=origin,
        viewport={"width": 1366, "height": 768},
        permissions=["clipboard-read", "clipboard-write"],
        reduced_motion="reduce",
    )
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda said: "Content Security Policy" in said.text and trouble.append(said.text))
    page.on(
        "request",
        lambda request: request.url.removeprefix("blob:").startswith(origin) or trouble.append(request.url),
    )
    page.on("response", lambda response: response.status >= 500 and trouble.append(response.url))
    yield page
    context.close()
    assert not trouble
