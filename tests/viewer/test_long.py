"""A recording of days: its calendar, its stretches, corrections on the page, and its film."""

import json
import re
import shutil
from dataclasses import replace
from datetime import datetime

import av
import numpy as np
import pytest
from drawing import expect_saved
from playwright.sync_api import expect
from shapely import box

import birdsight
from birdsight import io
from birdsight.core import Clock, Sightings, Tracks
from birdsight.store import FinishedRun
from birdsight.viewer import Blur, Shown, Stretch, site_html, stretches
from birdsight.viewer.calendar import describe_days

BERLIN = Clock("Europe/Berlin")
# Clocks are put back in the night between these.
STARTS = [datetime(2026, 10, 24, 9, 0), datetime(2026, 10, 25, 17, 30)]
STARTS_S = [BERLIN.time_s(start) for start in STARTS]


@pytest.fixture
def days(filmed, tmp_path, monkeypatch):
    """The same ten seconds on two days, with other people. On the first, one of the two cameras gave nothing."""
    monkeypatch.setattr(stretches, "FEW_ROWS", 10)
    tracks, rig = filmed.tracks, filmed.rig
    tracks = Tracks.concatenate(
        replace(tracks, time_s=tracks.time_s + start_s, id=tracks.id + 100 * day)
        for day, start_s in enumerate(STARTS_S)
    )
    rig = replace(rig, cameras=tuple(replace(camera, time_offset_s=0) for camera in rig.cameras))
    (folder := tmp_path / "run").mkdir(), (export := tmp_path / "export").mkdir()
    for start, colour in zip(STARTS, [(200, 0, 0), (0, 0, 200)], strict=True):
        frames = ((time_s, np.full((240, 320, 3), colour, np.uint8)) for time_s in range(11))
        io.write_video(export / f"{start:%Y-%m-%d_%H-%M-%S}.mp4", frames)
    recorded = {"far": [[each, each + 10] for each in STARTS_S], rig.names[0]: [[STARTS_S[1], STARTS_S[1] + 10]]}
    about = {"inputs": [{"name": "far", "path": str(export)}], "clock": vars(BERLIN), "recorded": recorded}
    io.write_tracks(tracks, folder / "tracks.csv"), io.write_rig(rig, folder / "rig.json")
    io.write_drawing(io.Drawing({"middle": box(-1, -1, 1, 1)}), folder / "zones.geojson")
    (folder / "run.json").write_text(json.dumps(about))
    (folder / "report.html").write_text(io.SIGNATURE)
    return folder


def test_any_hour_is_shown_in_local_time_with_its_own_file_and_gaps_are_not_nobody(days, visit):
    with birdsight.view(days) as address:
        page = visit(address)
        expect(page.locator("#summary")).to_have_text("2 cameras · Sat 2026-10-24 to Sun 2026-10-25 · 20 s recorded")
        expect(page.locator("#now")).to_have_text("Sun 2026-10-2517:30:00.02 people")
        expect(page.locator("#days button")).to_have_count(2)
        expect(page.locator("#zone-list .note")).to_contain_text(re.compile(r"1 visit.*Watched 1\s% of the time", re.S))
        page.get_by_label("Sat 2026-10-24 09:00").click()
        expect(page.locator("#blind")).to_have_text("No picture from <b>Tür</b>")
        page.locator("#time").fill("5")
        expect(page.locator("figure")).to_have_attribute("data-time", f"{STARTS_S[0] + 5:.0f}")
        assert page.locator("figure canvas").evaluate("c => c.getContext('2d').getImageData(1, 1, 1, 1).data[0]") > 150
        page.keyboard.press("n")
        expect(page.locator("#picked")).to_contain_text("Person 7 · (0.00, 0.00) m")
        page.locator("#time").fill("600")
        expect(page.locator("#now")).to_have_text("Sat 2026-10-2409:10:00.0not recorded")
        expect(page.locator("figure .note")).to_have_text("no picture now")
        page.get_by_role("tab", name="Zones and lines").click()
        expect(page.locator("#zones-stretch")).to_contain_text("Sat 2026-10-24 09:00 to 10:00")
        page.get_by_label("Role of the zone").select_option("queue")
        expect_saved(page, 1)
        assert FinishedRun(days).shapes().roles == {"middle": "queue"}
        page.get_by_role("tab", name="Figures").click()
        expect(page.locator("#figures-of option")).to_contain_text(["middle", "middle: waits"])
        page.select_option("#figures-which", "visits")
        hours = [["09:00", "1", "1\xa0%"], ["From 10:00", "not watched"], ["17:00", "1", "1\xa0%"]]
        cells = page.locator("#figures-table tr:has(td)").evaluate_all(
            "r => r.map((e) => [...e.cells].map((c) => c.innerText))"
        )
        assert cells == hours
        page.check("#figures-heat")
        expect(page.locator("#key")).to_contain_text("Time spent, Sat 2026-10-24 09:00 to Sun 2026-10-25 17:30")
        page.locator("#time").fill("3599.9")
        page.click("#play")  # and on, over the night
        expect(page.locator("#stretch")).to_have_text("Sun 2026-10-25 17:00 to 18:00")
        page.goto("about:blank")
    found = birdsight.stats(days, out=days / "stats")
    page = visit((days / "report.html").as_uri(), offline=True)
    expect(page.locator("#stretch-note")).to_contain_text("birdsight view shows the rest")
    expect(page.locator("#days button:disabled")).to_have_count(2)
    page.get_by_role("tab", name="Figures").click()
    page.select_option("#figures-by", "weekday")
    page.select_option("#figures-which", "mean_dwell_s")
    expect(page.locator("#figures-table .bar")).to_have_text(
        [f"{s:.1f} s" for s in found.zones_by_weekday["mean_dwell_s"]]
    )


def test_two_pages_correct_the_tracks_and_undo(days, visit, second):
    def ids():
        return np.unique(FinishedRun(days).between(STARTS_S[1], np.inf).id).tolist()

    def press(page, name, listed):
        page.get_by_role("button", name=name).click()
        expect(page.locator("#correction-list li")).to_have_count(listed)
        expect(page.locator("#correcting")).not_to_have_text("Saving…")

    (days / "run.json").write_text(json.dumps(json.loads((days / "run.json").read_text()) | {"inputs": []}))
    with birdsight.view(days) as address:
        page = visit(address)
        second.goto(address)
        for each in (page, second):
            each.get_by_role("tab", name="Corrections").click()
            each.keyboard.press("n")
        page.keyboard.type(".....")
        press(page, "Split here", 1)
        assert ids() == [107, 142, 1_000_001]
        press(second, "Delete track", 1)  # it would take less than that page has shown
        expect(second.locator("#corrections-fault")).to_contain_text("corrected elsewhere")
        press(page, "Join to…", 1)
        page.keyboard.press("n")
        press(page, "Join them", 1)
        expect(page.locator("#corrections-fault")).to_contain_text("107 and 142 are 4.3 m apart")
        page.keyboard.type(".n")
        press(page, "Join them", 2)
        assert ids() == [107, 142]
        page.keyboard.press("n")
        press(page, "Mark as staff", 3)
        expect(page.locator("#picked")).to_contain_text("Person 107 · staff")
        page.keyboard.press("n")
        press(page, "Delete track", 4)
        assert (ids(), FinishedRun(days).staff) == ([107], {107})
        assert '"ids":["107"]' in (days / "report.html").read_text()
        page.keyboard.press("Control+z")
        expect(page.locator("#present")).to_have_text("2 people")


def test_a_report_reads_a_bounded_part_however_long_the_recording_is(filmed):
    class Years:
        """Somebody at each second."""

        span_s, rows = (1.7e9, 1.8e9), 0

        def between(self, start_s, end_s):
            time_s = np.arange(np.ceil(max(start_s, 1.7e9)), min(end_s, 1.8e9 + 1))
            self.rows += len(time_s)
            return Tracks(time_s, time_s.astype(int) // 60, np.c_[time_s % 60, time_s % 7] / 9, 0 * time_s, 0 * time_s)

        def pieces(self, start_s, end_s):
            edges_s = np.append(np.arange(max(start_s, 1.7e9), min(end_s, 1.8e9 + 1), 1e5), end_s)
            return map(self.between, edges_s[:-1], edges_s[1:])

    years, recorded = Years(), {"far": np.array([[1.7e9, 1.7e9 + 1e5], [1.8e9 - 1e5, 1.8e9]])}
    assert len(site_html(Shown(filmed.rig, years, recorded=recorded), {})) < 300_000 and years.rows < 400_000


def test_a_crowded_hour_comes_in_parts_that_lose_nothing(filmed, monkeypatch):
    monkeypatch.setattr("birdsight.viewer.report.MOST_STRETCH_ROWS", 31)
    maps, start_s, parts = {"": Shown(filmed.rig, filmed.tracks)}, 0, []
    while start_s < 3600:
        ((_, part),), (_, start_s) = (held := Stretch.between(maps, start_s, 3600)).tracks.items(), held.span_s
        parts.append(len(part))
    assert parts == [30, 30, 22]


def test_days_have_the_hours_that_their_clocks_had():
    starts_s = [BERLIN.time_s(datetime(2026, month, day, 1)) for month, day in ((3, 29), (10, 25))]
    spring, autumn = (day["hours"] for day in describe_days(np.add.outer(starts_s, [0, 9000]), BERLIN))
    assert [(hour[2], hour[3]) for hour in spring if hour[3]] == [(1, 1), (3, 1), (4, 0.5)] and len(spring) == 23
    assert [(hour[2], hour[3]) for hour in autumn if hour[3]] == [(1, 1), (2, 1), (2, 0.5)] and len(autumn) == 25


def film_frames(run, **options):
    with av.open(str(birdsight.render(run, **options))) as video:
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode()]


def test_a_film_of_the_map_alone_has_its_people_and_dims_what_was_not_recorded(days):
    shutil.rmtree(days.parent / "export")
    there, night = film_frames(days, start="2026-10-24 09:00:05", end="2026-10-24 23:00", rate=1 / 30000, map_only=True)
    assert there.shape == (640, 640, 3) and np.ptp(there[314:326, 314:326], axis=2).mean() > 60
    assert np.ptp(night[314:326, 314:326], axis=2).mean() < 30 and np.median(night) < 0.7 * np.median(there)


def detail(picture, x1, y1, x2, y2):
    return np.abs(np.diff(picture[y1:y2, x1:x2].astype(int), axis=1)).mean()


def test_a_blur_hides_whoever_was_boxed_or_moves_and_all_where_nobody_looked():
    """A runner is boxed twice a second, but for once. Somebody stands, and somebody who is never boxed comes in."""
    rng, frames_s = np.random.default_rng(0), np.arange(58, 62.1, 0.5)
    wall, face = (np.repeat(rng.integers(0, 256, size, np.uint8), 3, 2) for size in ((240, 640, 1), (60, 24, 1)))

    def places(time_s):
        return [(round(20 + 120 * (time_s - 58)), 10), (600, 170), (round(20 + 20 * (time_s - 58)), 175)]

    rows = [(t, x, y, x + 24, y + 60) for t in frames_s for x, y in places(t)[int(t == 60) : 2]]
    seen = Sightings.from_arrays("a", np.array(rows)[:, 0], 2.0 * np.array(rows)[:, 1:], (1280, 480))
    blur = Blur(seen.between, np.array([[700, 400, 800, 480]]))
    for time_s in np.arange(57.5, 62.6, 1 / 8):
        picture, there = wall.copy(), places(max(time_s, 58))[: 2 + (time_s > 58.5)]
        for x, y in there:
            picture[y : y + 60, x : x + 24] = face
        shown = blur.applied(picture, time_s)
        assert max(detail(shown, x, y, x + 24, y + 60) for x, y in there) < 3, time_s
        assert detail(shown, 350, 200, 400, 240) < 3  # the mask
        assert (detail(shown, 230, 205, 300, 240) > 70) == (58 <= time_s <= 62)
    assert detail(Blur(seen.between, np.empty((0, 4))).applied(wall, 60), 230, 205, 300, 240) < 3  # a first picture


def test_a_blurred_film_has_no_sharp_person_on_any_cameras_clock(run, caplog):
    def cameras(**options):
        return np.array(np.split(film_frames(run, start=4, end=4.3, rate=4, **options)[1][:, :-640], 2, axis=1))

    def steps(pictures):
        return np.abs(pictures[:, 200:450, 4:, 0] - pictures[:, 200:450, :-4, 0])

    plain, blurred = cameras(), cameras(blur=True)
    outlines = steps(plain) > 170  # of the red people
    assert outlines.sum(axis=(1, 2)).min() > 30
    (run / "sightings.parquet").unlink()
    unknown = cameras(blur=True)
    assert max(np.median(steps(each)[outlines]) for each in (blurred, unknown)) < 85 and "blurred whole" in caplog.text
    changed = [(np.abs(each - plain).max(axis=3) > 30).sum(axis=(1, 2)) for each in (blurred, unknown)]
    assert (changed[0] < changed[1] / 1.3).all()  # so each camera's boxes were found, on its own clock
