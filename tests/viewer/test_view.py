import http.client
import json
import re
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import av
import cv2
import numpy as np
import pytest
from drawing import SHOWN_CAMERAS
from PIL import Image
from playwright.sync_api import expect

import birdsight
from birdsight.core import Tracks
from birdsight.io import TRACKS_HEADER, read_rig, read_tracks, track_lines, write_rig, write_tracks
from birdsight.store.finished import FinishedRun
from birdsight.store.live_folder import LiveFolder, Manifest, PartitionWriter


@pytest.fixture
def address(run):
    with birdsight.view(run) as address:
        yield address


def on_screen(page, x_m, y_m):
    """By the scale bar. The map's middle is the origin, halfway between the two cameras."""
    page.evaluate(
        "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => requestAnimationFrame(done))))"
    )
    box, length_m = page.locator("#map").bounding_box(), float(page.inner_text("#scale-length").split()[0])
    px_per_m = page.locator("#scale-bar").bounding_box()["width"] / length_m
    return box["x"] + box["width"] / 2 + x_m * px_per_m, box["y"] + box["height"] / 2 - y_m * px_per_m


def colour_at(page, x_m, y_m):
    clip = dict(zip("xy", on_screen(page, x_m, y_m), strict=True)) | {"width": 1, "height": 1}
    return cv2.imdecode(np.frombuffer(page.screenshot(clip=clip), np.uint8), cv2.IMREAD_COLOR_RGB)[0, 0].astype(int)


def click_plan(page, tmp_path):
    """A square plan on which the map lies turned by a right angle and a tenth larger, with its origin in the middle."""
    Image.new("RGB", (200, 200), "white").save(tmp_path / "plan.png")
    page.get_by_role("tab", name="Floor plan").click()
    page.set_input_files("#plan-file", tmp_path / "plan.png")
    expect(page.locator("#hint")).to_contain_text("point 1")
    page.select_option("#plan-measure", "width")
    page.fill("#plan-length", "12,0")
    box = page.locator("#plan").bounding_box()
    px_per_m = (min(box["width"], box["height"]) - 24) / 12
    for x_m, y_m in ((-4, -3), (4, -2), (1, 3)):
        middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.click(middle[0] - 1.1 * y_m * px_per_m, middle[1] - 1.1 * x_m * px_per_m)
        page.mouse.click(*on_screen(page, x_m, y_m))
    expect(page.locator("#plan-errors li")).to_have_count(3)


def assert_pinned(run):
    assert read_rig(run / "rig.json")["far"].world_from_camera[:3, 3] == pytest.approx([1.6, 11.5, 4.4], abs=0.1)
    assert read_tracks(run / "tracks.csv").xy_m[1] == pytest.approx([4.35, 7.1], abs=0.1)
    assert FinishedRun(run).overlay("plan.png").edge_m[1] == pytest.approx([12, 0], abs=1e-3)


@pytest.mark.parametrize("saved", [True, False])
def test_the_floor_is_where_it_lies_and_has_nobody_on_it(run, saved):
    if not saved:
        (run / "floor.png").unlink()
    finished = FinishedRun(run)
    floor = finished.shown(footage=finished.footage(None, None)).pictures["floor.png"]
    red, green, blue, alpha = np.moveaxis(floor.picture.astype(int), 2, 0)
    x_m = np.broadcast_to(np.linspace(*floor.edge_m[:, 0], alpha.shape[1]), alpha.shape)
    clear = (alpha > 128) & (np.abs(x_m) > 0.15)
    assert clear.mean() > 0.2
    assert np.array_equal((green > blue)[clear], x_m[clear] > 0)
    assert red[alpha > 0].max() < 90
    report = (run / "report.html").read_text("utf-8")
    assert "data:image/webp" in report
    assert not any(part in report for part in (str(run.parents[1]), ".mp4"))


def test_videos_play_in_step_and_a_click_picks_everywhere(filmed, visit, address):
    page = visit(address)
    expect(page.locator("figcaption button")).to_have_text(["<b>Tür</b>", "far"])
    for time_s in ("2.25", "8.5", "0.5"):
        page.locator("#time").fill(time_s)
        for figure in page.locator("figure").all():
            expect(figure).to_have_attribute("data-time", time_s)
    picture = page.locator("figure canvas").last
    pixel = filmed.rig["far"].project(np.array([-2.7, 0, 0.8])) * picture.bounding_box()["width"] / 320
    shot = cv2.imdecode(np.frombuffer(picture.screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB)
    assert shot[int(pixel[1]), int(pixel[0])].argmax() == 0  # the red walker is there in the footage too
    picture.click(position=dict(zip("xy", pixel, strict=True)))
    expect(page.locator("#picked")).to_contain_text("Person 7 · (−2.70, 0.00) m")
    page.select_option("#speed", "16")
    page.click("#play")
    expect(page.locator("figure").last).to_have_attribute("data-time", "10")


def test_layers(visit, run):
    page = visit((run / "report.html").as_uri(), offline=True)
    assert [colour_at(page, x_m, -0.4).argmax() for x_m in (1.4, -1.4)] == [1, 2]
    page.click("#layers summary")
    expect(page.get_by_label("Videos").first).to_be_hidden()
    page.uncheck("[name=floor]")
    page.check("[name=coverage]")
    expect(page.locator("#key")).to_have_text("Cameras that see the floor12")
    both, one, none = (colour_at(page, *place) for place in ((0.5, -1), (-5, -3), (5.2, -4.8)))
    assert none[2] > one[2] > both[2]
    page.check("[name=heat]")
    expect(page.locator("[name=coverage]")).not_to_be_checked()
    expect(page.locator("#key")).to_contain_text("s per m²")
    assert colour_at(page, 0.7, 1.3)[2] < colour_at(page, 2, 0)[2] < colour_at(page, 2, -2.2)[2]


def test_zones_are_drawn_named_counted_and_kept(visit, address, run):
    page = visit(address)
    page.get_by_role("tab", name="Zones and lines").click()
    page.click("#draw-zone")
    for corner in ((-1.5, -1), (1.5, 1), (1.5, -1), (-1.5, 1), (-1.5, -1)):
        page.mouse.click(*on_screen(page, *corner))
    expect(page.locator("#hint")).to_contain_text("crosses itself")
    for _ in range(3):
        page.keyboard.press("Backspace")
    for corner in ((1.5, -1), (1.5, 1), (-1.5, 1), (-1.5, -1)):
        page.mouse.click(*on_screen(page, *corner))
    page.get_by_label("Name of the zone").fill("=1+1 <i>n</i>")
    page.get_by_text("Draw a line").press("Enter")
    for key in ("ArrowDown", "Enter", "ArrowUp", "ArrowUp", "Enter", "Enter"):  # by keyboard alone
        page.keyboard.press(key)
    figures = [re.compile(r"1 person · 1 visit.*\sMean dwell [45]\.\d s"), "1 crossing · 1 L→R · 0 R→L"]
    expect(page.locator("#zone-list .note")).to_have_text(figures)
    stats = birdsight.stats(run)
    assert (stats.zones["zone"], stats.lines["left_to_right"]) == (["=1+1 <i>n</i>"], [1])
    assert stats.zones["total_dwell_s"] == pytest.approx([5], abs=0.1)
    page = visit((run / "report.html").as_uri())
    expect(page.locator("#zone-list .note")).to_have_text(figures)
    page.get_by_role("tab", name="Zones and lines").click()
    page.get_by_label("Delete the zone").click()
    with page.expect_download() as download:
        page.click("#download-zones")
    assert list(FinishedRun(run).shapes(download.value.path())) == ["Line 1"]


def test_a_plan_is_pinned_by_clicks(visit, address, run, tmp_path):
    page = visit(address)
    click_plan(page, tmp_path)
    page.fill("#plan-length", "1200")
    page.click("#plan-pin")
    expect(page.locator("#plan-fault")).to_have_text(re.compile("^Not pinned: .* in metres"))
    page.fill("#plan-length", "12")
    page.click("#plan-pin")
    expect(page.locator("#plan-done")).to_be_visible()
    expect(page.locator("#plan-done")).to_contain_text("The error left is 0.0")
    expect(page.locator("#scale-hint")).to_be_empty()
    assert_pinned(run)


def test_a_click_picks_the_body_under_it_and_an_old_picture_is_marked(filmed, visit, run):
    """One instant every 2 s. Person 42 stands behind person 7 and a little aside, within the width of their ring."""
    far, time_s = filmed.rig["far"], np.repeat(np.arange(0, 11, 2), 2)
    ahead, aside = np.array([-5, -4]) / np.hypot(5, 4), np.array([4, -5]) / np.hypot(5, 4)
    places = np.array([-1.5 * ahead, 0.33 * aside])
    write_tracks(
        Tracks(time_s, np.tile([7, 42], 6), np.tile(places, (6, 1)), 0.0 * time_s, 0.0 * time_s), run / "tracks.csv"
    )
    with birdsight.view(run) as address:
        page, held = visit(address), []
        page.locator("#time").fill("3")
        figure = page.locator("figure").last
        expect(figure).to_have_attribute("data-time", "3")
        for place, name in zip(places, ("Person 7", "Person 42"), strict=True):
            pixel = far.project(np.array([*place, 0.9])) * figure.bounding_box()["width"] / 320
            figure.click(position=dict(zip("xy", pixel, strict=True)))
            expect(page.locator("#picked")).to_contain_text(name)
        page.route("**/videos/*", lambda route: held.append(route))
        page.locator("#time").fill("9")
        expect(page.locator("figure.stale .note")).to_have_text(["picture of 0:03.0"] * 2)
        page.unroute("**/videos/*")
        expect(figure).to_have_attribute("data-time", "9")
        expect(page.locator("figure.stale")).to_have_count(0)


def test_the_keys_work_after_any_click_and_a_phone_may_lie_on_its_side(filmed, visit, address):
    page = visit(address, size=(667, 375))
    assert abs(np.diff(np.array(page.evaluate(SHOWN_CAMERAS)) @ (1, 1j))) > 250
    page.click("#layers summary")
    for second, control in enumerate(("[name=trails]", "[data-tab=zones]", "#speed"), start=1):
        page.click(control)
        if control == "#speed":
            page.keyboard.press("Escape")  # closes its menu
        page.keyboard.press(".")
        expect(page.locator("#clock")).to_have_text(f"0:0{second}.0")
        before = page.evaluate(SHOWN_CAMERAS)
        page.keyboard.press("ArrowLeft")
        assert page.evaluate(SHOWN_CAMERAS)[0][0] == pytest.approx(before[0][0] + 60)
    page.click("[data-tab=cameras]")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Pause")


def test_a_result_draws_itself_in_a_notebook(filmed, visit, tmp_path):
    (tmp_path / "notebook.html").write_text(f"<meta charset='utf-8'>{filmed._repr_html_()}", "utf-8")
    page = visit((tmp_path / "notebook.html").as_uri(), ready="iframe")
    expect(page.frame_locator("iframe").locator("#present")).to_have_text("2 people")


def test_the_command_serves_its_own_page_and_nothing_else(run):
    (run / "zones.geojson").write_text(mine := '{"type": "LineString", "coordinates": [[0, 0], [1, 1]]}')
    with subprocess.Popen(
        [sys.executable, "-m", "birdsight", "view", run], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = urlsplit(re.search(r"http\S+", server.stdout.readline())[0])

            def status(path, method="GET", query=address.query, **headers):
                path += ("&" if "?" in path else "?") + query
                connection = http.client.HTTPConnection(address.netloc)
                body = json.dumps({"after": json.loads(mine)}) if method == "PATCH" else None
                connection.request(method, path, body, headers | {"Content-Type": "application/json"})
                return connection.getresponse().status

            assert address.hostname == "127.0.0.1"
            assert [status("/"), status("/videos/1?time_s=3"), status("/videos/1?time_s=nan")] == [200, 200, 400]
            for query in ("", "token=", address.query[:-1]):
                asked = ("/", "/videos/1?time_s=3", "/videos/1/floor?time_s=3&u=9&v=200")
                assert {status(path, query=query) for path in asked} == {403}
                assert status("/zones", "PATCH", query) == status("/pin", "POST", query) == 403
            assert {status(path) for path in ("/run.json", "/../run.json", "/videos/2?time_s=0", "/docs")} == {404}
            assert status("/", Host="example.test") == status("/zones", "PATCH", Origin="http://example.test") == 403
            assert (status("/zones", "PATCH"), (run / "zones.geojson").read_text()) == (400, mine)
            with pytest.raises(birdsight.InputError, match="--port"), birdsight.view(run, port=address.port):
                pass
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_a_live_folder_grows_on_reloading(filmed, visit, tmp_path):
    write_rig(filmed.rig, tmp_path / "rig.json")
    LiveFolder(tmp_path).write_manifest(Manifest())
    tracks = replace(filmed.tracks, time_s=filmed.tracks.time_s + 1.8e9)
    with closing(PartitionWriter(tmp_path / "tracks", TRACKS_HEADER)) as writer:
        writer.append(track_lines(tracks[:42]), 1.8e9, 0)
        with birdsight.view(tmp_path) as address:
            expect(visit(address).locator("#summary")).to_contain_text("2 people tracked · 5 s")
            writer.append(track_lines(tracks[42:]), 1.8e9 + 5, 0)
            expect(visit(address).locator("#summary")).to_contain_text("2 people tracked · 10 s")


def test_render_puts_the_cameras_beside_the_map(run, caplog):
    def frames(**options):
        with av.open(str(birdsight.render(run, **options))) as video:
            return [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in video.decode()]

    (first_s, first), (second_s, second) = frames(start=2, end=6, rate=0.5)
    assert (first_s, second_s, first.shape[0]) == (0, 2, 640)
    cameras, moved = first[:, :-640], np.abs(second - first)[:, -640:].max(axis=2) > 100
    assert all((cameras.argmax(axis=2) == channel).mean() > share for channel, share in enumerate((0.01, 0.1, 0.1)))
    assert moved[312:328, 280:294].mean() > 0.5  # the walker has come to x = -0.6 m, at 55 px a metre
    (run / "run.json").write_text('{"inputs": [{"path": "moved.mp4"}]}')
    assert frames(end=0.1)[0][1].shape == (640, 640, 3)
    assert "--videos" in caplog.text
    with pytest.raises(birdsight.InputError, match="no tracks between"):
        birdsight.render(run, start=50)
