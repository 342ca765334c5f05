"""What the monitor takes for a fault, and what it lets pass."""

from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from birdsight import simulation
from birdsight.core import Rig
from birdsight.methods.scfusion.model import Grid, resized
from birdsight.methods.scfusion.monitor import DriftMonitor, ModelMismatchError, ReferenceView
from birdsight.methods.scfusion.peaks import PEAK, boxes_in_view

SIZE = (192, 112)


@pytest.fixture(scope="module")
def view():
    """A model of one camera, and its pictures."""
    scene = simulation.simulate("demo", 0, duration_s=1.5)
    small = [resized(picture, SIZE) for _, picture in simulation.pictures(scene, "c0")]
    backgrounds, rig = [np.median(small, 0).astype(np.uint8)], Rig((scene.rig["c0"],))
    return SimpleNamespace(grid=Grid.over(scene.area_m, 0.15), rig=rig, backgrounds=backgrounds), small


def warped(roll_deg=0.0, zoom=1.0):
    return lambda picture: cv2.warpAffine(picture, cv2.getRotationMatrix2D((96, 56), roll_deg, zoom), SIZE)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda picture: picture, ""),
        (lambda picture: (0.8 * picture).astype(np.uint8), ""),
        (lambda picture: cv2.rectangle(picture.copy(), (70, 0), (130, 112), (30, 30, 30), cv2.FILLED), ""),
        (lambda picture: picture // 3, "darker"),
        (lambda picture: (picture * (1, 0.9, 0.4)).astype(np.uint8), "darker"),
        (lambda picture: np.roll(picture, 5, axis=1), "has moved"),
        (warped(roll_deg=6), "has moved"),
        (warped(zoom=1.15), "has moved"),
        (lambda picture: picture[::-1].copy(), "another place"),
    ],
    ids=["same", "cloud", "somebody close", "dusk", "lamps", "turned", "rolled", "zoomed", "elsewhere"],
)
def test_the_reference_view_shows_other_light_and_a_moved_camera(view, change, fault):
    model, small = view
    known = ReferenceView(model.rig["c0"], model.backgrounds[0])
    for said in map(known.fault, map(change, small)):
        assert fault in said and bool(said) == bool(fault)


def test_a_fault_counts_once_it_lasts(view):
    model, small = view
    monitor = DriftMonitor(model, None, blocking=True)
    for time_s in range(35):
        monitor.check_views(time_s, {0: small[0] // (3 if time_s % 6 or time_s > 30 else 1)})
    with pytest.raises(ModelMismatchError, match="at the end, camera c0 is much darker"):
        monitor.finish()
    with pytest.raises(ModelMismatchError, match="at 36 s, camera c0 is much darker"):
        for time_s in range(35, 40):
            monitor.check_views(time_s, {0: small[0] // 3})


def test_the_detector_is_asked_seldom_until_it_contradicts_the_model(view):
    model, small = view
    camera, peaks, asked = model.rig["c0"], np.zeros(3, PEAK), []
    peaks["xy_m"] = model.grid.places(np.array([(0.3, 0.5), (0.5, 0.7), (0.7, 0.3)]) * model.grid.rows)

    def detect(_):
        asked.append(True)
        return boxes_in_view(camera, peaks["xy_m"])[1], np.ones(3)

    with closing(DriftMonitor(model, detect, blocking=True)) as monitor:
        for time_s in range(100):
            monitor.check_people(time_s, [(camera, small[0])], peaks)
        assert len(asked) == 6  # at 0, 2 and 6 s, and every 30 s from then on
        with pytest.raises(ModelMismatchError, match="it and the general detector agree on only"):
            for time_s in range(100, 135):
                monitor.check_people(time_s, [(camera, small[0])], peaks[:0])
