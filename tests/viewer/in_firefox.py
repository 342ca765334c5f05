"""The main path of each page in Firefox, which Playwright drives only in a build of its own.

Run it by name: pytest -n 0 tests/viewer/in_firefox.py. It needs the extra `firefox`, and firefox-esr and geckodriver.
"""

import re
import shutil

import numpy as np
import pytest
from drawing import NOTE_CAMERAS, SHOWN_CAMERAS, live, saved, stands
from PIL import Image
from publishing import TOKEN, eventually
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from staging import square

import birdsight
from birdsight.core import Sim2
from birdsight.io import read_tracks

AROUND = [(-1.5, -1), (1.5, -1), (1.5, 1), (-1.5, 1)]
NOTE_ERRORS = """
    globalThis.errors = [];
    addEventListener("error", ({ message }) => errors.push(message));
    addEventListener("unhandledrejection", ({ reason }) => errors.push(`${reason}`));
"""


class Page:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads

    def open(self, address):
        self.driver.get(address)
        self.shows("body", ".")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def shows(self, selector, pattern):
        read = "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText).join('|')"
        eventually(lambda: bool(re.search(pattern, text := self.driver.execute_script(read, selector) or "")) or text)
        assert not self.driver.execute_script("return globalThis.errors")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def click_at(self, x, y):
        (actions := ActionBuilder(self.driver, duration=0)).pointer_action.move_to_location(round(x), round(y)).click()
        actions.perform()

    def click(self, rig, *places):
        cameras = self.driver.execute_script(f"return ({SHOWN_CAMERAS})()")
        for x, y in Sim2.fit(stands(rig), np.array(cameras) @ (1, -1j)).points(np.array(places, float)):
            self.click_at(x, -y)

    def draw(self, rig):
        self.find("[data-tab=zones]").click()
        self.find("#draw-zone").click()
        self.click(rig, *AROUND)
        self.press(Keys.ENTER)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    options, downloads = webdriver.FirefoxOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location, options.enable_bidi = shutil.which("firefox-esr") or shutil.which("firefox"), True
    assert shutil.which("geckodriver"), "without it, Selenium would download one"
    options.add_argument("-headless")
    for name, value in {
        "ui.prefersReducedMotion": 1,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
    }.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as driver:
        driver.set_window_size(1280, 900)
        driver.script.add_preload_script(f"() => {{ {NOTE_CAMERAS} {NOTE_ERRORS} }}")
        yield Page(driver, downloads)


def test_the_report(page, filmed, run):
    page.open((run / "report.html").as_uri())
    page.shows("#summary", "2 cameras · 2 people tracked · 10 s")
    page.find("#layers summary").click()
    page.find("[name=heat]").click()
    page.shows("#key", "s per m²")
    page.press(Keys.ESCAPE, ".", ".", "n")
    page.shows("#picked", r"Person 7 · \(−1.80, 0.00\) m")
    page.press(" ")
    page.shows("#clock", "0:0[3-9]")
    assert page.find("[name=heat]").is_selected()
    page.draw(filmed.rig)
    page.driver.refresh()
    page.shows("#unsaved", "1 change not saved")
    page.find("#unsaved").click()
    page.shows("#zone-list", "1 person · 1 visit")
    page.find("#download-zones").click()
    eventually(
        lambda: [(file.name, file.stat().st_size > 0) for file in page.downloads.iterdir()], [("zones.geojson", True)]
    )
    assert birdsight.stats(run, page.downloads / "zones.geojson").zones["total_dwell_s"] == pytest.approx([5], abs=0.1)


def test_view(page, filmed, run, tmp_path):
    Image.new("RGB", (200, 200), "white").save(tmp_path / "plan.png")
    with birdsight.view(run) as address:
        page.open(address)
        page.shows("#clock", "0:00.0")
        page.press("....")
        eventually(lambda: page.find("figure:last-child").get_attribute("data-time"), "4")
        box = page.find("figure:last-child").rect
        u, v = filmed.rig["far"].project(np.array([1, 1.5, 0.9])) * box["width"] / 320
        page.click_at(box["x"] + u, box["y"] + v)
        page.shows("#picked", "Person 42")
        page.draw(filmed.rig)
        page.shows("#zone-list", "1 person · 1 visit · at most 1")
        ActionChains(page.driver).double_click(page.find("#zone-list button")).perform()
        eventually(lambda: saved(run, filmed.rig), {})
        page.find("#undo").click()
        eventually(lambda: list(saved(run, filmed.rig)), ["Zone 1"])

        page.find("[data-tab=plan]").click()
        page.find("#plan-file").send_keys(str(tmp_path / "plan.png"))
        page.shows("#hint", "point 1")
        page.click(filmed.rig, (-4, -3))
        box = page.find("#plan").rect
        for x_m, y_m in ((-4, -3), (4, 3)):
            px_per_m = (min(box["width"], box["height"]) - 24) / 12
            page.click_at(box["x"] + box["width"] / 2 + x_m * px_per_m, box["y"] + box["height"] / 2 - y_m * px_per_m)
        page.click(filmed.rig, (4, 3))
        page.find("#plan-length").send_keys("10 m")
        page.find("#plan-pin").click()
        page.shows("#plan-done", "Pinned")
    assert read_tracks(run / "tracks.csv").xy_m == pytest.approx(filmed.tracks.xy_m + 6, abs=0.1)
    assert saved(run, filmed.rig)["Zone 1"][:4] == pytest.approx(np.array(AROUND), abs=0.06)


def test_the_live_page(page, tmp_path, monkeypatch):
    monkeypatch.setenv("BIRDSIGHT_TOKEN", TOKEN)
    with live(tmp_path / "map") as address:
        page.open(address)
        page.find("#token").send_keys(TOKEN, Keys.ENTER)
        page.shows("header", r"Live\s+1 person · 4 cameras")
        page.draw(square())
        page.shows("#zone-list", r"1 person now\s+1 person · 1 visit")
        assert saved(tmp_path / "map", square())["Zone 1"][:4] == pytest.approx(np.array(AROUND), abs=0.06)
        page.find("header form button").click()
        page.shows("#login", "needs its token")
        page.find("#token").send_keys(TOKEN, Keys.ENTER)
        page.shows("#status", "Live")
    page.shows("#status", "Offline")
