from dataclasses import replace

import numpy as np
import pytest

from birdsight.evaluation import camera_errors
from birdsight.registration import calibrate
from birdsight.simulation import simulate


def test_phones_started_minutes_apart_agree_within_a_frame():
    scene = simulate("phones", 0, duration_s=40)
    errors = camera_errors(calibrate(scene.sightings), scene.rig)
    assert len(errors) == 4
    assert max(error.clock_s for error in errors.values()) < 0.05


def test_a_wrong_hint_is_overruled(yard):
    shifts_s, hints_s = np.array([0, 212.3, -40.11, 0]), np.array([[0], [-212.0], [3.0], [17.0]])
    times_s = yard.sightings.frame_time_s + shifts_s[yard.sightings.frame_camera]
    rig = calibrate(replace(yard.sightings, frame_time_s=times_s, clock_hints_s=hints_s))
    assert [camera.time_offset_s for camera in rig.cameras] == pytest.approx(-shifts_s, abs=0.05)
    assert rig["c3"].time_offset_s == 0


def test_drift_is_found_on_a_long_recording():
    scene = simulate("demo", 0, duration_s=1000, people=3)
    sightings = scene.sightings
    times_s = sightings.frame_time_s * np.array([1, 1 + 250e-6, 1, 1])[sightings.frame_camera]
    rig = calibrate(replace(sightings, frame_time_s=times_s), scene.rig)
    assert [camera.clock_drift_ppm for camera in rig.cameras] == pytest.approx([0, -250, 0, 0], abs=50)
