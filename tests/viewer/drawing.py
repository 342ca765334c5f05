"""Drawing on a page as a user does, by where its cameras are shown; and a real live map to draw on."""

from contextlib import contextmanager
from functools import cache
from threading import Thread

import numpy as np
import shapely
from playwright.sync_api import expect
from staging import film, square, walk

import birdsight
from birdsight.core import Sim2
from birdsight.store.finished import FinishedRun

# Each camera is drawn about a new origin, and nothing else is.
NOTE_CAMERAS = """{
    const { clearRect, translate } = CanvasRenderingContext2D.prototype;
    Object.assign(CanvasRenderingContext2D.prototype, {
        clearRect(...box) { if (this.canvas.id === "map") globalThis.cameras = []; clearRect.apply(this, box); },
        translate(x, y) { globalThis.cameras.push([x, y]); translate.call(this, x, y); },
    });
}"""
# Once the map has come to rest.
SHOWN_CAMERAS = """async () => {
    for (let still = 0, before; still < 3; before = `${globalThis.cameras}`) {
        await new Promise(requestAnimationFrame);
        still = globalThis.cameras?.length && `${cameras}` === before ? still + 1 : 0;
    }
    const { x, y } = document.getElementById("map").getBoundingClientRect();
    return cameras.map((place) => [place[0] + x, place[1] + y]);
}"""


def stands(rig):
    return np.array([complex(*camera.world_from_camera[:2, 3]) for camera in rig.placed])


def pixels(page, rig, *places):
    """Of places in this rig's frame, whatever the page's is."""
    to_screen = Sim2.fit(stands(rig), np.array(page.evaluate(SHOWN_CAMERAS))[-len(rig.placed) :] @ (1, -1j))
    return (to_screen.points(np.array(places, float)) * (1, -1)).tolist()


def click(page, rig, *places):
    for pixel in pixels(page, rig, *places):
        page.mouse.click(*pixel)


def begin(page, kind):
    page.get_by_role("tab", name="Zones and lines").dispatch_event("click")
    page.locator(f"#draw-{kind}").dispatch_event("click")


def draw(page, rig, *places):
    begin(page, "line" if len(places) == 2 else "zone")
    click(page, rig, *places)
    page.get_by_role("button", name="Finish").dispatch_event("click")


def names(page):
    return page.locator("#zone-list input").evaluate_all("fields => fields.map((field) => field.value)")


def expect_saved(page, count):
    expect(page.locator("#zone-list li")).to_have_count(count)
    expect(page.locator("#zone-list .badge:not([hidden]), #unsaved:not([hidden])")).to_have_count(0)


def saved(folder, rig):
    """The corners of the folder's shapes, in this rig's frame."""
    run = FinishedRun(folder)
    back = Sim2.fit(stands(run.rig), stands(rig))
    return {name: back.points(shapely.get_coordinates(shape)) for name, shape in run.shapes().items()}


def pin(folder, rig, move):
    """To where `move` takes this rig."""
    rows = "".join(f"{name},{z.real},{z.imag}\n" for name, z in zip(rig.names, move(stands(rig)), strict=True))
    (points := folder.parent / "pins.csv").write_text(f"camera,x_m,y_m\n{rows}")
    birdsight.pin(folder, points)


@cache
def pacing():
    """Ten minutes of somebody who crosses the middle of `square`'s floor every two seconds."""
    times_s = np.arange(3000) / 5
    return film(square(), times_s, [walk(times_s, *((2 * turn, (-1) ** turn, 0) for turn in range(301)))])


@contextmanager
def in_thread(running):
    (thread := Thread(target=lambda: [None for _ in running])).start()
    try:
        yield
    finally:
        running.stop()
        thread.join()


@contextmanager
def live(folder, port=0):
    with birdsight.live_map(pacing(), folder, rig=square(), port=port) as running, in_thread(running):
        yield running.address
