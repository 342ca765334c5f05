"""The hand-written Jacobians of the EKF-SLAM and of single-frame calibration, against finite differences."""

from copy import deepcopy

import numpy as np
import pytest

from birdsight.core import ASSUMED_STATURE_M, Camera, Lens, Sim2, pose_from_angles
from birdsight.measurement import VIEW, draw_boxes, make_view
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.moving import state
from birdsight.registration.moving.association import BoxMeasurement
from birdsight.registration.moving.observations import Observation
from birdsight.registration.single_frame.observations import POINT, TEMPLATE, GroundPoints, _linearise
from birdsight.registration.single_frame.search import MODEL_NOISE_M, Problem

SIZE = (1280, 720)
CAMERA = Camera("c", SIZE, Lens.ideal(SIZE, 900), pose_from_angles((1, -2, 2.5), 70, 14, 3))
PEOPLE = np.array([(2.0, 4.0, 1.7), (5.5, 5.0, 1.6), (1.5, 7.0, 1.8)])


def differences(function, at, step=1e-5):
    nudges = step * np.eye(len(at))
    return np.stack([(function(at + each) - function(at - each)) / (2 * step) for each in nudges], axis=-1)


@pytest.fixture
def track():
    prior = state.known_prior(CAMERA).freeing(unknown.LENS)
    track = state.CameraTrack.at(prior, CAMERA.world_from_camera, np.eye(3), 0.0)
    track.mean[state.BEND], track.mean[state.RATES] = 0.2, (0.5, -0.3, 0.01, 0.2, 0.05, -0.04)
    track.mean[state.BIASES] = 0.02, -0.01, 0.03, 0.002, 0.05
    return track


def test_odometry(track):
    odometry = np.array([(3.0, 1.0, 20.0), (3.2, 1.1, 24.0)])
    numeric = differences(lambda mean: -state.odometry_model(odometry, mean, 0.2)[1], track.mean)
    np.testing.assert_allclose(state.odometry_model(odometry, track.mean, 0.2)[0], numeric, atol=1e-6)


def test_homography(track):
    turn_deg, lens = (
        np.array([1.0, -0.5, 0.3]),
        np.array([(900, 0, CAMERA.lens.cx), (0, 900, CAMERA.lens.cy), (0, 0, 1)]),
    )
    after = pose_from_angles((0, 0, 0), *(turn_deg + np.array([70, 14, 3])))
    homography = (lens @ after[:3, :3].T @ CAMERA.world_from_camera[:3, :3] @ np.linalg.inv(lens)).ravel()
    view = make_view(CAMERA.lens, SIZE, CAMERA.world_from_camera)
    before = track.mean.copy()

    def model(mean):
        return state.homography_model(homography, view, before, mean, 0.2)

    numeric = differences(lambda mean: -model(mean)[1], before)
    others = np.setdiff1d(np.arange(state.SIZE), [state.HEADING, state.PITCH, state.ROLL])  # those come from `before`
    np.testing.assert_allclose(model(before)[0][:, others], numeric[:, others], atol=1e-6)
    turns = state.picture_turns(homography[None], np.arange(2), view, before[None])
    np.testing.assert_allclose(turns[0], np.radians([*turn_deg, 0]), atol=1e-4)


def test_boxes(track):
    boxes = draw_boxes(state.view_of(track.prior, track.mean), PEOPLE)
    seen = Observation(boxes, None, np.ones((3, 2)), np.empty((3, 0)), np.zeros(3), None, None)

    def measured(pose_and_lens):
        moved = deepcopy(track)
        moved.mean[: state.VX] = pose_and_lens
        return BoxMeasurement(seen, moved, ASSUMED_STATURE_M)

    at, every = track.mean[: state.VX], np.arange(3)
    by_person, by_camera, _ = measured(at).linearise(every, PEOPLE)
    pairs = [
        (by_person, differences(lambda step: -measured(at).linearise(every, PEOPLE + step)[2], np.zeros(3))),
        (by_camera, differences(lambda mean: -measured(mean).linearise(every, PEOPLE)[2], at)),
    ]
    # The box model leaves out how a body's outline changes across the picture: 5 % for the lens's bend.
    for analytic, numeric in pairs:
        assert (np.linalg.norm(analytic - numeric, axis=(0, 1)) < 0.06 * np.linalg.norm(numeric, axis=(0, 1))).all()


@pytest.mark.parametrize("step", ["camera", "people", "frame"])
def test_covariances_follow_their_means(track, step):
    joint = track.state
    joint.add_people(PEOPLE, np.zeros((3, 3, 3)), np.empty(0, int), np.empty((3, 3, 0)))
    joint.covariance = np.cov(np.random.default_rng(0).normal(size=(len(joint.mean), 99)))

    def stepped(mean, covariance=joint.covariance):
        moved = deepcopy(track)
        moved.state.mean, moved.state.covariance = mean.copy(), covariance.copy()
        if step == "camera":
            moved.state.predict_camera(moved.rows, *moved.motion_model(0.2))
        elif step == "people":
            moved.state.predict_people(0.2)
        else:
            moved.state.move_frame(Sim2(0.6 + 0.8j, 2 - 1j))
        return moved.state

    jacobian = differences(lambda mean: stepped(mean).mean, joint.mean)
    large = 1e6 * joint.covariance  # beside which the process noise is nothing
    np.testing.assert_allclose(stepped(joint.mean, large).covariance, jacobian @ large @ jacobian.T, atol=1)


def test_gauge(track):
    joint, pivot = track.state, 3 - 2j
    joint.set_people(np.column_stack([PEOPLE, PEOPLE[:, :2] / 9]), np.eye(5))

    def moved(step):
        turn, copy = np.exp(1j * step[2]), deepcopy(joint)
        copy.move_frame(Sim2(turn, complex(*step[:2]) + (1 - turn) * pivot))
        return copy.mean

    np.testing.assert_allclose(joint.gauge_jacobian(pivot), differences(moved, np.zeros(3)), atol=1e-6)


def test_skeleton():
    view, person = make_view(CAMERA.lens, SIZE, CAMERA.world_from_camera), np.array([2.0, 4.0, 1.7, 0.6, 0.8])
    places = complex(*person[:2]) + ASSUMED_STATURE_M * (TEMPLATE[:, :2] @ (1, 1j)) * complex(*person[3:])
    pixels = CAMERA.project(np.column_stack([places.real, places.imag, person[2] * TEMPLATE[:, 2]]))[None]

    def equations(at):
        found = np.zeros((1, 6, 6))
        _linearise(view, np.zeros(1, int), pixels, np.ones(pixels.shape[:2], bool), at[None], 1.0, found)
        return found[0, :5]

    numeric = differences(lambda at: -equations(at)[:, 5], person)
    np.testing.assert_allclose(equations(person)[:, :5], numeric, rtol=1e-3, atol=0.05)


def test_a_layout_s_information_is_the_hessian_of_its_cost():
    pose, points, camera = Sim2(np.exp(2j), 8 + 3j), np.zeros(6, POINT), np.repeat([0, 1], 3)
    points["mean"] = np.tile(PEOPLE, (2, 1))
    points["mean"][3:, :2] = pose.inverse.points(PEOPLE[:, :2])
    points["covariance"], points["facing"] = np.diag([0.01, 0.09, 0.005]), np.repeat([4, 6 / pose.turn], 3)
    seen = GroundPoints(np.zeros(2, VIEW), camera, points, np.zeros((6, 6)), ASSUMED_STATURE_M, camera)
    layout = Problem.of(seen).fit((0, 1), np.array([Sim2(), pose]).T.copy())
    own, rotation = np.diag([0.01, 0.09]) + MODEL_NOISE_M**2 * np.eye(2), Sim2(pose.turn).points(np.eye(2))
    whitening = np.linalg.cholesky(np.linalg.inv(own + rotation.T @ own @ rotation))

    def residuals(step):
        moved = Sim2(pose.turn * np.exp(1j * step[2]), pose.shift_m + complex(*step[:2]))
        apart = (moved.points(points["mean"][3:, :2]) - PEOPLE[:, :2]) @ whitening
        return np.append(apart, np.repeat(step[2] / np.sqrt(1 / 4 + 1 / 6), 3))

    jacobian = differences(residuals, np.zeros(3))
    np.testing.assert_allclose(layout.information[3:, 3:], jacobian.T @ jacobian, rtol=1e-3, atol=0.01)
    off = Problem.of(seen).fit((0, 1), np.array([Sim2(), Sim2(pose.turn * np.exp(0.03j), 8.2 + 3j)]).T.copy())
    np.testing.assert_allclose(off.poses, layout.poses, atol=1e-3)
