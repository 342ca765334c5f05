import cv2
import numpy as np
import pytest

from birdsight.core import Camera
from birdsight.core.geometry import fit_similarity, moved_pose, pose_angles, pose_from_angles
from birdsight.simulation.presets import random_lens

SIZE = (1280, 720)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("model", "field_deg"), [("pinhole", 30), ("pinhole", 85), ("fisheye", 140)])
def test_lenses_agree_with_opencv_and_invert(seed, model, field_deg):
    rng = np.random.default_rng(seed)
    optics, pixels = random_lens(rng, SIZE, field_deg, model), rng.random((50, 2)) * SIZE
    points = optics.rays(pixels) * rng.uniform(0.5, 40, (50, 1))
    matrix = np.array([[optics.fx, 0, optics.cx], [0, optics.fy, optics.cy], [0, 0, 1]])
    theirs = cv2.fisheye.projectPoints if model == "fisheye" else cv2.projectPoints
    expected = theirs(points[:, None], np.zeros(3), np.zeros(3), matrix, np.array(optics.distortion))[0][:, 0]
    assert optics.project(points) == pytest.approx(expected, abs=1e-6)
    assert expected == pytest.approx(pixels, abs=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_angles_lifting_and_moves_of_the_frame_invert(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform((-180, 30, -40), (180, 89, 40))
    camera = Camera("c", SIZE, random_lens(rng, SIZE, 50), pose_from_angles(rng.uniform(1, 5, 3), *angles))
    assert pose_angles(camera.world_from_camera) == pytest.approx(angles)
    pixels = rng.random((20, 2)) * SIZE
    floor = camera.lift(pixels)
    assert camera.project(np.pad(floor, ((0, 0), (0, 1)))) == pytest.approx(pixels, abs=0.01)
    turn, shift_m = rng.normal(size=(2, 2)) @ (1, 1j)
    moved = Camera("c", SIZE, camera.lens, moved_pose(camera.world_from_camera, turn, shift_m))
    assert fit_similarity(floor @ (1, 1j), moved.lift(pixels) @ (1, 1j)) == pytest.approx((turn, shift_m))


def test_pitch_looks_down_and_roll_dips_the_right_side():
    pose = pose_from_angles((0, 0, 2), 90, 20, 10)
    assert pose[2, 2] < 0 < pose[1, 2]
    assert pose[2, 0] < 0 < pose[0, 0]
