import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from drawing import NOTE_CAMERAS
from playwright.sync_api import expect, sync_playwright

from birdsight import Result
from birdsight.core import Camera, Lens, Rig, Scale, Sightings, Tracks
from birdsight.core.geometry import pose_from_angles
from birdsight.io import write_video
from birdsight.viewer import report_html
from birdsight.viewer.floor import Stills

# Chromium's own notes on refused requests, on a server that a test has stopped, and on a form with no user name.
EXPECTED_LOGS = re.compile("status of (40[0139]|507)|ERR_CONNECTION_|WebSocket|Password forms")

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def window():
    """One for all tests: opening it costs more than most of them."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium).new_context(reduced_motion="reduce")
        context.add_init_script(NOTE_CAMERAS)
        yield context.new_page()


@pytest.fixture
def second(window):
    """A window of another browser."""
    errors = []
    with window.context.browser.new_context(reduced_motion="reduce") as context:
        context.add_init_script(NOTE_CAMERAS)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors


@pytest.fixture
def visit(window):
    """Opens a page, paused. The test fails if the page throws, logs, or asks for anything from elsewhere."""
    addresses, complaints = [], []
    listeners = {
        "pageerror": lambda error: complaints.append(error),
        "console": lambda message: EXPECTED_LOGS.search(message.text) or complaints.append(message),
        "request": lambda request: request.url.startswith(tuple(addresses)) or complaints.append(request),
    }

    def open_page(address, offline=False, size=(1280, 720), ready="#clock:not(:empty)", **media):
        addresses.append(address.partition("?")[0])
        window.context.set_offline(offline)
        window.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        window.emulate_media(**{"reduced_motion": "reduce", "color_scheme": "light"} | media)
        window.goto(address)
        window.wait_for_selector(ready)
        return window

    for event, listener in listeners.items():
        window.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    window.goto("about:blank")
    assert not complaints


@pytest.fixture
def report(visit, tmp_path):
    def open_report(rig, tracks, **options):
        (tmp_path / "report.html").write_text(report_html(rig, tracks), "utf-8")
        return visit((tmp_path / "report.html").as_uri(), offline=True, **options)

    return open_report


@pytest.fixture(scope="package")
def filmed(tmp_path_factory):
    """Two cameras over a floor that is green east of x = 0 and blue west of it. Its people are red.

    Person 7 walks east through the origin at 5 s, and person 42 stands. The second camera's clock is 100 s ahead.
    """
    folder, size, times_s = tmp_path_factory.mktemp("footage"), (320, 240), np.arange(41) / 4
    near = Camera("<b>Tür</b>", size, Lens.ideal(size, 220), pose_from_angles((-5, -4, 4), 40, 32, 0))
    far = replace(near, name="far", world_from_camera=pose_from_angles((5, 4, 4), -140, 32, 0), time_offset_s=-100)
    time_s, ids = np.repeat(times_s, 2), np.tile([7, 42], len(times_s))
    xy_m = np.where(ids[:, None] == 7, np.c_[(time_s - 5) * 0.6, 0 * time_s], (1, 1.5))
    parts, backgrounds, inputs = [], {}, []
    for index, camera in enumerate((near, far)):
        east = camera.lift(np.dstack(np.meshgrid(*map(np.arange, size))) + 0.5)[..., :1] > 0
        pictures = np.repeat([np.where(east, (40, 200, 40), (40, 40, 200))], len(times_s), axis=0).astype(np.uint8)
        feet, heads = (camera.project(np.c_[xy_m, 0 * ids + z]) for z in (0, 1.7))
        boxes = np.c_[np.minimum(feet, heads), np.maximum(feet, heads)] + (-8, 0, 8, 0)
        for row, box in enumerate(boxes.round().astype(int)):
            cv2.rectangle(pictures[row // 2], box[:2], box[2:], (230, 0, 0), -1)
        parts.append(Sightings.from_arrays(camera.name, time_s - camera.time_offset_s, boxes, size))
        frames, stills = zip(times_s - camera.time_offset_s, pictures, strict=True), Stills()
        write_video(folder / f"{index}.mp4", stills.passing(frames))
        backgrounds[camera.name] = stills.background(parts[-1])
        inputs.append({"name": camera.name, "path": folder / f"{index}.mp4"})
    tracks = Tracks(time_s, ids, xy_m, 0.0 * ids, 0.6 * (ids == 7))
    rig = Rig((near, far), scale=Scale("assumed stature", 1.7))
    return Result(Sightings.concatenate(parts), rig, tracks, {"inputs": inputs}, backgrounds)


@pytest.fixture
def run(filmed, tmp_path):
    filmed.save(tmp_path / "run")
    return tmp_path / "run"
