from contextlib import ExitStack, closing
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
from drawing import in_thread
from faulty_cameras import FaultyCameras
from playwright.sync_api import expect
from publishing import RIG, RUNNING, TOKEN, ask, draw, eventually, hurry, snapshot, walk_in
from staging import camera, film, square

from birdsight import Mapper
from birdsight.core import Instant, Sim2
from birdsight.live.cameras import open_cameras
from birdsight.live.engine import Engine
from birdsight.live.server import Publisher
from birdsight.live.session import LiveMap
from birdsight.settings import InputSettings
from birdsight.store.frames import read_shapes

# Counts the pixels in the colour of person 7, which is blue. All else on that canvas is grey.
PAINTED = """() => {
    const map = document.getElementById("map"), copy = new OffscreenCanvas(map.width, map.height).getContext("2d");
    copy.drawImage(map, 0, 0);
    const pixels = new Uint32Array(copy.getImageData(0, 0, map.width, map.height).data.buffer);
    return pixels.filter((abgr) => abgr >>> 24 > 40 && (abgr >>> 16 & 255) > (abgr & 255) + 60).length;
}"""


def test_from_the_token_and_no_rig_to_a_lost_link_and_back(visit, tmp_path, monkeypatch):
    hurry(monkeypatch)
    monkeypatch.setenv("BIRDSIGHT_TOKEN", TOKEN)
    draw(tmp_path)
    with closing(Publisher(tmp_path, port=0)) as publisher:
        publisher.publish(snapshot(-1, rig=None, waiting_for="Waiting for <i>people</i>"))
        page = visit(publisher.address, size=(360, 700), ready="#token")
        for token, words in (("a guess", "That is not the token."), (TOKEN, "No map yetWaiting for <i>people</i>.")):
            page.fill("#token", token)
            page.keyboard.press("Enter")
            expect(page.locator("body")).to_contain_text(words)
        assert TOKEN not in page.url + str(page.context.cookies())
        expect(page.locator(".camera").first).to_have_text("<b>Tür</b>Running9.8 frames/s · 45 ms delayNot placed")

        walk_in(publisher, cameras=(RUNNING[0], replace(RUNNING[1], link="lost", note="<i>refused</i>")))
        expect(page.locator("#alarm")).to_have_text("1 camera not running")
        expect(page.locator("#notice")).to_be_hidden()
        expect(page.locator(".camera.bad")).to_have_text("farLostPlaced as given<i>refused</i>.")
        expect(page.locator("#zone-list .note")).to_have_text(
            ["1 person now", "1 crossing · 1 L→R · 0 R→L Since birdsight started"]
        )
        page.keyboard.press("n")
        expect(page.locator("#picked")).to_have_text("Person 7 · (0.00, 0.00) m · 0.5 m/s")
        assert [page.locator("b, i").count(), page.evaluate("document.documentElement.scrollWidth")] == [0, 360]
        monkeypatch.setattr("birdsight.live.server.STALLED_S", 0)
        expect(page.locator(".stale #notice")).to_contain_text("The map has stalledThis is the map as it was at")
    expect(page.locator(".stale #notice")).to_contain_text("No connection")

    monkeypatch.setattr("birdsight.live.server.STALLED_S", 1e3)
    with closing(Publisher(tmp_path, port=urlsplit(publisher.address).port)) as publisher:
        publisher.publish(snapshot(9, [(1, 1), (2, 2)]))
        expect(page.locator("body:not(.stale) #summary")).to_have_text("2 people · 2 cameras")


def test_it_follows_the_rig_and_saves_what_is_drawn(visit, tmp_path, monkeypatch):
    hurry(monkeypatch)
    with closing(Publisher(tmp_path, port=0)) as publisher:
        publisher.publish(snapshot(0, [(0, 0)]))
        page = visit(publisher.address, size=(800, 500))
        expect(page.locator(".camera").last).to_contain_text("Placed as given")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        eventually(lambda: page.evaluate(PAINTED) > 0)
        standing = page.evaluate(PAINTED)
        for step in range(1, 4):
            publisher.publish(snapshot(step, [(step, 0)]))
            expect(page.locator("#clock")).to_contain_text(f":0{step}")
        eventually(lambda: page.evaluate(PAINTED) > standing + 50)  # the trail

        far_away = Sim2(1, 100).rig(RIG)
        robot = replace(RUNNING[0], name="robot")
        publisher.publish(
            snapshot(4, [(100, 0)], far_away, (*RUNNING, robot), frame=1, moving=(camera("robot", 101, 2),))
        )
        expect(page.locator(".camera").last).to_contain_text("Moving")
        eventually(lambda: 0 < page.evaluate(PAINTED) < standing + 50)  # no trail leads here from the old frame
        page.get_by_role("tab", name="Zones and lines").dispatch_event("click")
        page.locator("#draw-line").press("Enter")
        for key in ("ArrowDown", "Enter", "ArrowUp", "ArrowUp", "Enter", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#zone-list .note")).to_contain_text(["0 crossings · 0 L→R · 0 R→L"])
        line = read_shapes(tmp_path / "zones.geojson", far_away)["Line 1"]
        assert np.allclose(line.centroid.coords[0], (100, 0), atol=2)
        assert ask(publisher, "/health")[1]["readers"] == 1


def test_a_new_token_holds_at_once_and_a_browser_can_sign_out(visit, second, tmp_path, monkeypatch):
    hurry(monkeypatch)
    (file := tmp_path / "token").write_text(TOKEN)
    with closing(Publisher(tmp_path, port=0, token_file=file)) as publisher:
        publisher.publish(snapshot(0))
        page = visit(publisher.address, ready="#token")
        for token in (TOKEN, TOKEN[::-1]):
            file.write_text(token)
            page.fill("#token", token)  # the second time, on the page that was open
            page.keyboard.press("Enter")
            expect(page.locator("#status")).to_have_text("Live")
        assert [ask(publisher, "/", Authorization=f"Bearer {each}")[0] for each in (TOKEN, TOKEN[::-1])] == [401, 200]
        second.context.add_cookies(page.context.cookies())  # as in another tab
        second.goto(publisher.address)
        expect(second.locator("#status")).to_have_text("Live")
        page.get_by_role("button", name="Sign out").click()
        for each in (page, second):
            expect(each.locator("#token")).to_be_visible()
        file.write_text("")
        assert {ask(publisher, "/", Authorization=f"Bearer {each}")[0] for each in ("", TOKEN[::-1])} == {401}


class StandingStill:
    """Real streams, and in place of a detector, the boxes of somebody at the origin."""

    def __init__(self, cameras):
        self.states, self.align, self._pictures = cameras.states, cameras.align, cameras.pictures

    def take(self):
        if not (instant := self._pictures.latest()):
            return []
        seen = film(square(), np.array([instant.time_s]), [np.zeros((1, 2))])
        return [
            Instant(instant.time_s, [each._replace(content=seen.of_cameras([each.camera])) for each in instant.frames])
        ]


def test_cameras_that_are_absent_frozen_or_garbled_are_never_live(visit, tmp_path, monkeypatch):
    """Camera c runs throughout, but is not placed."""
    hurry(monkeypatch)
    monkeypatch.setattr("birdsight.live.sources.NO_PICTURE_S", 0.4)
    draw(tmp_path)
    with ExitStack() as stack:
        web = stack.enter_context(closing(FaultyCameras(lambda _: np.full((48, 64, 3), 99, np.uint8), 20)))
        web.faults["b"] = "cut"
        cameras = stack.enter_context(closing(open_cameras(web.addresses("abc"), InputSettings(rate=10))))
        publisher = stack.enter_context(closing(Publisher(tmp_path, port=0)))
        engine = Engine(StandingStill(cameras), Mapper(square(2)), [publisher])
        stack.enter_context(in_thread(LiveMap(engine, None, None)))
        page = visit(publisher.address)
        for fault, note in (("frozen", "Its picture is frozen."), ("garbled", "no picture that can be decoded")):
            web.faults["a"] = None
            expect(page.locator("header")).to_contain_text("Live 1 person · 2 of 3 cameras 1 camera not running")
            expect(page.locator("#zone-list .note").first).to_have_text("1 person now")
            web.faults["a"] = fault
            expect(page.locator(".camera.bad").first).to_contain_text(note)
            expect(page.locator("#status")).to_have_text("Blind")
            expect(page.locator("#zone-list .note").first).to_have_text("Not watched now")
            (code, health), state = ask(publisher, "/health"), ask(publisher, "/api/v1/state")[1]
            assert (code, health["status"], state["people"], state["zones"][0]["count"]) == (503, "blind", [], None)
