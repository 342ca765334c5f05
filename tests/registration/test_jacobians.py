"""The hand-written derivatives of the fixed cameras' fits, against central differences."""

from dataclasses import replace

import numpy as np
import pytest

from birdsight.core import ASSUMED_STATURE_M
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import ERROR, POINT, Observations, Prior, adjust, box_jacobians
from birdsight.registration.fixed.estimate import UNKNOWNS, set_unified_lens
from birdsight.registration.fixed.given import given_estimate
from birdsight.registration.fixed.ground_plane import estimates_of, ground_points
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import associate, cluster
from birdsight.registration.fixed.voting import affine_jacobian, affine_map
from birdsight.simulation import simulate


def differences(function, count, step=1e-6):
    """(..., count) of a function of a vector, at zero."""
    return np.stack([(function(step * axis) - function(-step * axis)) / (2 * step) for axis in np.eye(count)], axis=-1)


def column_errors(found, expected):
    found, expected = (each.reshape(-1, each.shape[-1]) for each in (found, expected))
    return np.linalg.norm(found - expected, axis=0) / (np.linalg.norm(expected, axis=0) + 1e-9)


@pytest.fixture(scope="module")
def cameras():
    """Two cameras with joints, near their true poses and with every unknown free."""
    scene, estimates = simulate("demo", 0, duration_s=6, joints=True), []
    for index, camera in enumerate(scene.rig.cameras[:2]):
        estimate = given_estimate(camera, Tracklets.of(scene.sightings, index)).freeing(list(range(UNKNOWNS)))
        set_unified_lens(estimate.view, camera.lens.fx, 0.1)
        estimates.append(estimate.stepped(np.full(UNKNOWNS, 0.002) * (np.arange(UNKNOWNS) != unknown.DRIFT)))
    return ground_points(estimates, 60)


@pytest.fixture(scope="module")
def people(cameras):
    person = cluster(cameras, {(0, 1): associate(*cameras, 0.5)})
    return Observations.of(cameras, person, np.ones(len(person), bool), lone_weight=1)


def test_a_box_s_jacobian_by_the_camera_and_the_person(cameras):
    estimate, boxes, place = cameras[0].estimate, cameras[0].detections.boxes, cameras[0].place
    points = np.column_stack([place.real, place.imag, cameras[0].stature_m])

    def predicted(step):
        return -box_jacobians(estimate.stepped(step[:POINT]).view, boxes, points + step[POINT:])[..., ERROR]

    errors = column_errors(box_jacobians(estimate.view, boxes, points)[..., :ERROR], differences(predicted, ERROR))
    assert np.delete(errors, unknown.BEND).max() < 0.015
    assert errors[unknown.BEND] < 0.06  # it leaves out how the bend stretches each ellipsoid


@pytest.mark.parametrize("fit", ["joint", "single view"])
def test_the_reduced_system_s_gradient_is_that_of_the_cost(cameras, people, fit):
    free = np.ones((2, UNKNOWNS), bool)
    if fit == "single view":
        cameras, count = cameras[:1], len(cameras[0])
        free = np.isin([np.arange(UNKNOWNS)], [*unknown.MOUNT, unknown.BOX_GIRTH])
        people = Observations.of(cameras, np.arange(count), np.ones(count, bool), lone_weight=1)
    assert people.is_joint.any() == (fit == "joint")
    solution = adjust(people, estimates_of(cameras), free, 0, 1.0)
    solution = replace(solution, statures=solution.statures + 0.01 * ASSUMED_STATURE_M)

    def cost(step):
        """With the points and statures following the cameras, as the Schur complement has them do."""
        step = step.reshape(-1, UNKNOWNS)
        moved, unmoved = solution.back_substituted(step), solution.back_substituted(0 * step)
        return replace(
            solution,
            estimates=[each.stepped(own) for each, own in zip(solution.estimates, step, strict=True)],
            clock_steps=step[:, unknown.CLOCK],
            points=solution.points + moved.points - unmoved.points,
            statures=solution.statures + moved.statures - unmoved.statures,
        ).cost

    _, scale, by_tracklet = solution._reduced
    found, expected = -(by_tracklet.sum(axis=0) + solution._prior.rhs), differences(cost, free.size)
    found, expected = (gradient[solution.free] * scale for gradient in (found, expected))  # in standard deviations
    assert abs(expected).max() > 3
    assert found == pytest.approx(expected, abs=0.12)


def test_the_prior_s_gradient(cameras):
    def prior(step):
        estimates = [each.estimate.stepped(own) for each, own in zip(cameras, step.reshape(2, -1), strict=True)]
        return Prior.of(estimates, np.concatenate([each.view for each in estimates]))

    expected = differences(lambda step: prior(step).cost, 2 * UNKNOWNS)
    assert -prior(np.zeros(2 * UNKNOWNS)).rhs == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_the_affine_map_s_jacobian(cameras):
    expected = differences(lambda step: cameras[0].warped(*affine_map(step, 1 + 2j), step[6]).place, 7)
    assert affine_jacobian(cameras[0], 1 + 2j) == pytest.approx(expected, abs=1e-6)
