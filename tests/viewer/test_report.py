import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect
from shapely import LineString, Polygon, box

from birdsight.analytics import HIDDEN_S, measure
from birdsight.core import Camera, Lens, Link, Move, Rig, Scale, Tracks, Verdict
from birdsight.core.geometry import pose_from_angles
from birdsight.io.files import is_own
from birdsight.viewer import report_html
from birdsight.viewer.report import seen_floor_m

SIZE = (640, 480)
LEFT = Camera("left", SIZE, Lens.ideal(SIZE, 500), pose_from_angles((-6, -4, 3), 30, 25, 0))
RIGHT = Camera("right", SIZE, Lens.ideal(SIZE, 250, "fisheye"), pose_from_angles((6, 4, 3), -150, 25, 0))
RIG = Rig((LEFT, RIGHT), (Link(("left", "right"), 0.8),), Scale("assumed stature", 1.7))


def walkers(start_s=0.0):
    """Person 7 walks east through the map's middle at 10 s. Person 42 stands, with no heading, and leaves a while."""
    time_s = np.arange(0, 20.01, 0.04)
    stays = time_s[(time_s < 5) | (time_s > 15)]
    rows = [(t, 7, (t - 10) / 2, 0, 0, 0.5) for t in time_s] + [(t, 42, -3, 2, np.nan, 0.63) for t in stays]
    table = np.array(sorted(rows))
    return Tracks(start_s + table[:, 0], table[:, 1].astype(int), table[:, 2:4], table[:, 4], table[:, 5])


def click_middle(page, right_px=0):
    box = page.locator("#map").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2 + right_px, box["y"] + box["height"] / 2)


def map_picture(page):
    return cv2.imdecode(np.frombuffer(page.locator("#map").screenshot(), np.uint8), cv2.IMREAD_COLOR).astype(int)


def test_people_are_drawn_where_they_are_at_the_sliders_time(report):
    page = report(RIG, walkers())
    expect(page.locator("#summary")).to_have_text("2 cameras · 2 people tracked · 20 s")
    expect(page.locator("#present")).to_have_text("2 people")
    before = map_picture(page)
    page.locator("#time").fill("10.1")
    expect(page.locator("#present")).to_have_text("1 person")
    changed = np.abs(map_picture(page) - before).max(axis=2) > 60
    middle_y, middle_x = np.array(changed.shape) // 2
    assert changed[middle_y - 8 : middle_y + 8, middle_x - 4 : middle_x + 12].mean() > 0.5
    click_middle(page)
    expect(page.locator("#picked")).to_have_text("Person 7 · (0.05, 0.00) m · facing 0° · 0.5 m/s")


def test_it_plays_by_itself_to_the_end(report):
    page = report(RIG, walkers(), reduced_motion="no-preference")
    expect(page.locator("#clock")).not_to_have_text("0:00.0")
    page.locator("#speed").select_option("64")
    expect(page.locator("#clock")).to_have_text("0:20.0")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")


def test_the_scale_shows_its_bound_and_what_would_narrow_it(report):
    page = report(replace(RIG, scale=Scale("assumed stature", 1.7, 23.6, "measure <b>")), walkers())
    expect(page.locator("#scale-hint")).to_contain_text("±24")
    expect(page.locator("#scale-source")).to_contain_text("To narrow that, measure <b>.")


def test_the_scale_bar_stays_true_through_zoom_and_pan(report):
    page = report(RIG, walkers())
    expect(page.locator("#scale-hint")).to_have_text("assuming a stature of 1.70 m")
    page.locator("#time").fill("12")
    page.locator("#zoom-in").click()
    page.locator("#zoom-in").click()
    expect(page.locator("#scale-length")).to_have_text("0.5 m")
    metre_px = 2 * page.locator("#scale-bar").bounding_box()["width"]
    click_middle(page, metre_px)
    expect(page.locator("#picked")).to_contain_text("Person 7 · (1.00, 0.00) m")
    page.keyboard.press("Escape")
    expect(page.locator("#picked")).to_be_hidden()
    page.mouse.move(400, 200)
    page.mouse.down()
    page.mouse.move(400 - metre_px, 200)
    page.mouse.up()
    click_middle(page)
    expect(page.locator("#picked")).to_contain_text("Person 7")


def test_it_works_by_keyboard(report):
    page = report(RIG, walkers())
    for key in "...,nn":
        page.keyboard.press(key)
    expect(page.locator("#clock")).to_have_text("0:02.0")
    expect(page.locator("#picked")).to_have_text("Person 42 · (−3.00, 2.00) m · 0.6 m/s")
    page.keyboard.press("Tab")
    whole = map_picture(page)
    page.keyboard.press("ArrowLeft")
    assert (map_picture(page) != whole).mean() > 0.02
    page.keyboard.press("0")
    assert np.array_equal(map_picture(page), whole)
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Pause")


def test_verdicts_groups_and_names_stay_text(report):
    names = ("<b>Tür</b>", "</script><!-- $run =1+1")
    lost = Verdict("not placed", reason="shares nobody <i>here</i>", advice="walk across both views", group=names)
    cameras = (
        replace(LEFT, verdict=Verdict("placed", 0.123, 0.45)),
        RIGHT,
        *(Camera(n, SIZE, verdict=lost) for n in names),
    )
    page = report(Rig(cameras, (*RIG.links, Link(names, 0.5))), walkers())
    expect(page.locator(".camera .name")).to_have_text([*names, "left", "right"])
    expect(page.locator(".camera .badge")).to_have_text(["Not placed", "Not placed", "Placed ±0.12 m ±0.5°", "Given"])
    expect(page.locator(".camera").first).to_contain_text("Shares nobody <i>here</i>.Walk across both views.")
    expect(page.locator("#alarm")).to_have_text("2 cameras not placed")
    expect(page.locator("#groups li")).to_have_text([re.compile("<b>Tür</b> form a group")])
    assert [page.locator(each).count() for each in ("b, i", "#graph circle", "#graph line")] == [0, 4, 2]


def test_a_knocked_camera_has_its_pose_of_the_moment(report):
    moves = (Move(5, None), Move(8, pose_from_angles((-6, -4, 3), 55, 25, 0)))
    page = report(Rig((replace(LEFT, moves=moves), RIGHT)), walkers())
    for time_s, text in (("2", "Facing 30°"), ("6", "No pose at this time"), ("9", "Facing 55°")):
        page.locator("#time").fill(time_s)
        expect(page.locator(".camera.warn .pose")).to_contain_text(text)


def test_a_camera_that_moves_at_every_instant_is_animated_and_stays_small(report):
    moves = [
        Move(t, pose_from_angles((t / 2 - 6, -4, 1), 90, 0, 0) if not 8 <= t < 9 else None) for t in np.arange(500) / 25
    ]
    rig = Rig((replace(LEFT, moves=tuple(moves), verdict=Verdict("placed", 0.3)), RIGHT))
    assert len(report_html(rig, walkers())) - len(report_html(RIG, walkers())) < 60_000
    page = report(rig, walkers())
    expect(page.locator(".camera").first).to_contain_text("It is lost once on its way.")
    for time_s, text in (("4", "At (−4.00, −4.00) m"), ("8.5", "No pose"), ("16", "At (2.00, −4.00) m")):
        page.locator("#time").fill(time_s)
        expect(page.locator(".pose").first).to_contain_text(text)
        tone, verdict = ("warn", "Lost") if text == "No pose" else ("good", "Placed ±0.30 m")
        expect(page.locator(f".camera.{tone} .badge").first).to_have_text(verdict)


def test_the_page_counts_a_new_shape_as_stats_does(window):
    rng, time_s = np.random.default_rng(0), np.repeat(np.arange(400) / 4, 6)
    xy_m = 3 * np.sin(np.cumsum(rng.normal(0.04, 0.08, (400, 6, 2)), axis=0) + rng.uniform(0, 7, (6, 2))).reshape(-1, 2)
    tracks = Tracks(time_s, np.tile(np.arange(6), 400), xy_m.round(2), 0 * time_s, 0 * time_s)
    tracks = tracks[(time_s + 7 * tracks.id) % 40 > tracks.id * 1.6]
    # `stats` mends visits across shorter losses, and the page's estimate does not.
    tracks = replace(
        tracks, time_s=tracks.time_s + HIDDEN_S * (tracks.id > 2) * ((tracks.time_s + 7 * tracks.id) // 40)
    )
    tracks = tracks.in_order()
    ring = Polygon(box(-2.005, -2.005, 2.005, 2.005).exterior, [box(-0.505, -0.505, 0.505, 0.505).exterior])
    shapes = {
        "ring": ring,
        "strip": box(-9, 0.955, 9, 1.055),
        "bend": LineString([(-3, 0.005), (0.005, 1.005), (1, 4)]),
    }
    count = "main.drawing.features.map(({ geometry }) => countedRow(tracks, geometry, run.counting))"
    window.set_content(report_html(RIG, tracks, shapes=shapes).replace("await shown;", f"globalThis.rows = {count};"))
    window.wait_for_selector("#clock:not(:empty)")
    stats, (*zones, line) = measure(tracks, shapes), window.evaluate("rows")
    window.goto("about:blank")
    for key in ("people", "visits", "mean_dwell_s"):
        assert [zone[key] for zone in zones] == pytest.approx(stats.zones[key], abs=0.01)
    assert line == {way: stats.lines[way][0] for way in line} and min(*line.values(), *stats.zones["visits"]) > 5


def test_a_dark_phone(report):
    long_name = replace(LEFT, name="x" * 80)
    page = report(Rig((long_name, RIGHT)), walkers(), size=(340, 700), color_scheme="dark")
    assert page.locator("html").evaluate("html => html.scrollWidth") == 340
    assert page.locator("#time").bounding_box()["y"] < 680
    assert np.median(map_picture(page)) < 50


def test_runs_with_no_people_no_cameras_or_dates_for_times(report):
    page = report(Rig((Camera("alone", SIZE),)), walkers()[:0])
    expect(page.locator("#summary")).to_have_text("1 camera · nobody tracked")
    expect(page.locator("#play")).to_be_disabled()
    far = walkers(start_s=1.7e9)
    page = report(Rig(()), replace(far, xy_m=far.xy_m + np.array([5e5, 6e6])))
    page.keyboard.press("n")
    expect(page.locator("#clock")).to_have_text("22:13:20.0")
    expect(page.locator("#picked")).to_contain_text("(499995.00, 6000000.00) m")


def test_an_hour_of_fifty_people_fits_and_is_known_as_ours(tmp_path):
    rng, instants = np.random.default_rng(0), 3600 * 5
    xy_m = np.cumsum(rng.normal(0, 0.2, (instants, 50, 2)), axis=0).reshape(-1, 2)
    time_s, ids = np.repeat(np.arange(instants) / 5, 50), np.tile(np.arange(50), instants)
    tracks = Tracks(time_s, ids, xy_m, rng.uniform(-180, 180, len(ids)), rng.uniform(0, 2, len(ids)))
    (tmp_path / "report.html").write_text(report_html(RIG, tracks), "utf-8")
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert is_own(tmp_path / "report.html")


def test_a_field_of_view_is_the_floor_in_the_picture():
    pose = pose_from_angles((1, 2, 5), 90, 90, 0)
    floor_m = seen_floor_m(LEFT, pose, reach_m=50)
    assert np.ptp(floor_m, axis=0) == pytest.approx([6.4, 4.8], abs=1e-3)
    ranges_m = np.linalg.norm(seen_floor_m(RIGHT, RIGHT.world_from_camera, reach_m=9) - (6, 4), axis=1)
    assert ranges_m.max() == pytest.approx(9)
