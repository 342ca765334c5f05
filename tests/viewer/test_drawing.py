"""No shape or pin is lost or misplaced, whatever happens to the page, the server, the file or the frame."""

import errno
import re
import shlex
from urllib.parse import urlsplit

import numpy as np
import pytest
from drawing import SHOWN_CAMERAS, begin, click, draw, expect_saved, live, pin, saved
from PIL import Image
from playwright.sync_api import expect
from publishing import eventually
from staging import square

import birdsight
from birdsight.cli import main
from birdsight.core import Sim2
from birdsight.io import read_tracks
from birdsight.store import live_folder
from birdsight.store.finished import FinishedRun

ELSEWHERE = Sim2(1.1j, 9 - 8j)
ACROSS, ALONG, AROUND = [(0, -2), (0, 2)], [(-2, 1), (2, 1)], [(-1.5, -1), (1.5, -1), (1.5, 1), (-1.5, 1)]


def corners(places):
    return pytest.approx(np.array(places if len(places) == 2 else [*places, places[0]]), abs=0.06)


def click_pairs(page, rig, plan):
    """On a plan 12 m wide, whose middle is the origin."""
    page.get_by_role("tab", name="Floor plan").click()
    page.set_input_files("#plan-file", plan)
    expect(page.locator("#hint")).to_contain_text("point 1")  # it takes its room from the panes
    page.select_option("#plan-measure", "width")
    box = page.locator("#plan").bounding_box()
    px_per_m = (min(box["width"], box["height"]) - 24) / 12
    for x_m, y_m in ((-4, -3), (4, 2)):
        page.mouse.click(box["x"] + box["width"] / 2 + x_m * px_per_m, box["y"] + box["height"] / 2 - y_m * px_per_m)
        click(page, rig, (x_m, y_m))


@pytest.mark.slow
def test_two_tabs_a_double_click_and_undo(filmed, visit, second, run):
    rig = filmed.rig
    with birdsight.view(run) as address:
        page = visit(address)
        second.goto(address)
        draw(page, rig, *ACROSS)
        expect_saved(page, 1)
        draw(second, rig, *ALONG)
        expect_saved(second, 2)
        assert saved(run, rig) == {"Line 1": corners(ACROSS), "Line 2": corners(ALONG)}

        draw(page, rig, (-2, -2), (0, -2), (2, -2))
        expect(page.locator("#hint")).to_contain_text("encloses nothing")
        click(page, rig, (0, 1))
        page.keyboard.press("Enter")
        expect_saved(page, 3)
        page.set_viewport_size({"width": 800, "height": 1000})  # so that the cards lie under each other
        page.get_by_label("Delete the line").first.dblclick()
        eventually(lambda: list(saved(run, rig)), ["Line 2", "Zone 1"])
        page.reload()
        expect_saved(page, 2)
        page.keyboard.press("Control+z")
        eventually(lambda: saved(run, rig).get("Line 1"), corners(ACROSS))


def test_a_tab_that_is_older_than_a_pin(filmed, visit, run, tmp_path):
    Image.new("RGB", (200, 200), "white").save(tmp_path / "plan.png")
    with birdsight.view(run) as address:
        page = visit(address)
        expect(page.locator("figure").last).to_have_attribute("data-time", "0")
        pin(run, filmed.rig, ELSEWHERE)
        page.request.get(address)  # as the tab that pinned does
        begin(page, "zone")
        box = page.locator("figure canvas").last.bounding_box()
        for pixel in filmed.rig["far"].project(np.c_[AROUND, np.zeros(4)]) * box["width"] / 320:
            with page.expect_response("**/floor?*"):
                page.mouse.click(*(pixel + np.array([box["x"], box["y"]])))
        page.evaluate(SHOWN_CAMERAS)  # which takes two frames
        page.keyboard.press("Enter")
        expect_saved(page, 1)
        assert saved(run, filmed.rig)["Zone 1"][:4] == pytest.approx(np.array(AROUND), abs=0.15)
        expect(page.locator("#changed")).to_be_visible()

        click_pairs(page, filmed.rig, tmp_path / "plan.png")
        page.fill("#plan-length", "12 m")
        page.click("#plan-pin")
        expect(page.locator("#plan-done")).to_have_text("Pinned.")
    assert read_tracks(run / "tracks.csv").xy_m == pytest.approx(filmed.tracks.xy_m + 6, abs=0.1)


def test_a_broken_file_is_left_alone_and_shapes_wait_through_a_restart(filmed, visit, run):
    with birdsight.view(run) as address:
        draw(page := visit(address), filmed.rig, *ACROSS)
        expect_saved(page, 1)
        whole = (file := run / "zones.geojson").read_text()
        file.write_text(whole[:-40])
        draw(page, filmed.rig, *ALONG)
        expect(page.locator("#unsaved")).to_have_text("1 change not saved")
    with birdsight.view(run) as address:
        page = visit(address)
        expect(page.locator("#zones-fault")).to_contain_text("zones.geojson is not a GeoJSON")
        expect(page.locator("#zone-list .badge")).to_have_text(["Not saved"])
        assert file.read_text() == whole[:-40]
        file.write_text(whole)
        expect_saved(page, 2)
        expect(page.locator("#zones-fault")).to_be_empty()
    assert saved(run, filmed.rig) == {"Line 1": corners(ACROSS), "Line 2": corners(ALONG)}


def test_the_report_keeps_and_counts_its_shapes_until_stats_takes_them(filmed, visit, run, tmp_path):
    page = visit((run / "report.html").as_uri(), offline=True)
    draw(page, filmed.rig, *AROUND)
    begin(page, "line")
    click(page, filmed.rig, ACROSS[0])
    page.reload()
    click(page, filmed.rig, ACROSS[1])
    page.keyboard.press("Enter")
    figures = [r"^1 person · 1 visit.*\sMean dwell (4\.9|5\.[01]) s", "^1 crossing · 1 L→R · 0 R→L"]
    expect(page.locator("#zone-list .note")).to_have_text([re.compile(each) for each in figures])
    expect(page.locator("#unsaved")).to_have_text("2 changes not saved")
    with page.expect_download() as download:
        page.click("#download-zones")
    birdsight.stats(run, download.value.path(), out=run / "stats")
    page.reload()
    expect_saved(page, 2)
    expect(page.locator("#zone-list .note")).to_have_text([re.compile(each) for each in figures])


def test_the_reports_command_runs_as_it_stands(filmed, visit, tmp_path, monkeypatch):
    """In a folder with an awkward name and the user's own 16-bit plan.png, and after another pin."""
    filmed.save(run := tmp_path / "Bob's run; 2")
    Image.fromarray(np.full((200, 200), 100 * 257, np.uint16)).save(run / "plan.png")
    own = (run / "plan.png").read_bytes()
    page = visit((run / "report.html").as_uri(), offline=True)
    click_pairs(page, filmed.rig, run / "plan.png")
    page.fill("#plan-length", "12 furlongs")
    expect(page.locator("#plan-state")).to_contain_text("Write the length like")
    page.fill("#plan-length", "39 ft 4.4 in")
    page.reload()
    with page.expect_download() as download:
        page.click("#plan-pin")
    pin(run, filmed.rig, ELSEWHERE)
    download.value.save_as(run / download.value.suggested_filename)
    monkeypatch.chdir(run)
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(page.inner_text("#plan-command"))[1:])
    assert read_tracks(run / "tracks.csv").xy_m == pytest.approx(filmed.tracks.xy_m + 6, abs=0.1)
    assert FinishedRun(run).overlay("plan.png").picture[0, 0].tolist() == [100, 100, 100, 255]
    assert (run / "plan.png").read_bytes() == own


def test_the_live_page_through_a_pin_a_full_disk_and_a_restart(visit, tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder, rig = tmp_path / "map", square()
    with live(folder) as address:
        page = visit(address, ready="#status.good")
        begin(page, "zone")
        click(page, rig, *AROUND[:2])
        pin(folder, rig, ELSEWHERE)
        eventually(lambda: page.evaluate("cameras[0][0] > cameras[2][0]"))  # the map has turned
        click(page, rig, *AROUND[2:])
        with monkeypatch.context() as disk:
            disk.setattr(live_folder.PartitionWriter, "_write", no_room)
            disk.setattr("os.fsync", no_room)
            page.keyboard.press("Enter")
            expect(page.locator("#zones-fault")).to_contain_text("Not saved: No space left on device.")
            expect(page.locator("#recording-fault")).to_contain_text("not being recorded: No space left")
            assert "No space left" in page.request.get(f"{address}health").json()["recording_fault"]
        expect(page.locator("#unrecorded")).to_be_hidden()
        expect(page.locator("#zone-list .note")).to_contain_text(
            re.compile(r"1 person now\s1 person · 1 visit\sMean dwell")
        )
    expect(page.locator("#zone-list .note")).to_contain_text("Not watched now")
    draw(page, rig, *ACROSS)
    expect(page.locator("#zones-fault")).to_contain_text("birdsight has stopped")
    with live(folder, urlsplit(address).port):
        expect_saved(page, 2)
        expect(page.locator("#zones-fault")).to_be_empty()
        expect(page.locator("#zone-list .note").last).to_contain_text(re.compile(r"^[1-9]\d* crossing.*\sSince \w+ \d"))
    assert saved(folder, rig) == {"Zone 1": corners(AROUND), "Line 1": corners(ACROSS)}
