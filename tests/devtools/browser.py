"""Opens pages in headless Chromium, where tests click and type as a user does."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    assert BROWSER, "install Chromium: sh tools/system_packages.sh requirements/test.txt"
    with sync_playwright() as driver:
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=BROWSER, args=flags)


@pytest.fixture
def show(browser, tmp_path):
    """Gives a function that opens some markup. An error in the page's scripts fails the test."""
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)

    def opened(markup, width=1300):
        (path := tmp_path / "shown.html").write_text(markup, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not errors


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def text(page, selector):
    return "|".join(texts(page, selector))


def is_in_view(page, selector):
    box, window = page.locator(selector).bounding_box(), page.viewport_size
    return 0 <= box["y"] <= window["height"] - box["height"] and box["x"] < window["width"]
