import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from birdsight.viewer import report_html


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def report(browser, tmp_path):
    """Opens a report, paused. The test fails if the page logs anything or asks for another file."""
    pages, complaints, path = [], [], tmp_path / "report.html"

    def open_report(rig, tracks, **options):
        path.write_text(report_html(rig, tracks), "utf-8")
        page = browser.new_page(**{"offline": True, "reduced_motion": "reduce"} | options)
        pages.append(page)
        page.on("pageerror", complaints.append)
        page.on("console", complaints.append)
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request))
        page.goto(path.as_uri())
        page.wait_for_selector("#clock:not(:empty)")
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not complaints
