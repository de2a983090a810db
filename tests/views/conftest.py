import shutil

import pytest
from browsing import Page, Server, launch
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, `asyncio.run` does not work."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("jupyter"))
    yield started
    started.close()
    assert "Traceback" not in started.log.read_text()


@pytest.fixture(scope="module")
def lab_page(browser, server):
    return Page(browser, server)


@pytest.fixture
def lab(lab_page):
    """JupyterLab, with a new notebook that has imported `pk`."""
    lab_page.errors.clear()
    lab_page.open_notebook()
    yield lab_page
    lab_page.close_notebooks()
    assert not lab_page.errors
