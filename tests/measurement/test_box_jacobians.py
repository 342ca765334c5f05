"""The box model's hand-written derivatives against finite differences."""

import numpy as np
import pytest

from birdsight.core import Lens, pose_from_angles
from birdsight.measurement import box_model
from birdsight.measurement.box_model import EDGE_COLUMNS, PIXEL, UNIFIED, body_edges, make_view, project
from birdsight.measurement.jit import kernel

SIZE, STEP = (1280, 720), 1e-4
LENSES = {
    "pinhole": Lens("pinhole", 800, 810, 630, 350, (-0.2, 0.05, 0.001, -0.002, 0.0)),
    "fisheye": Lens("fisheye", 500, 500, 640, 360, (0.03, -0.01, 0.0, 0.0)),
    "unified": Lens("fisheye", 500, 500, 640, 360, (0.0, 0.0, 0.0, 0.0)),
}
PLACES = [(6.0, 1.0), (9.0, -2.0), (14.0, 4.0)]


@kernel
def measure(view, x, y, z):
    """The projection of a point, and the box of a person of stature z."""
    edges = np.empty((4, EDGE_COLUMNS))
    body_edges(view[0], x, y, 0.0, z, edges)
    return project(view[0], x, y, z), edges


@pytest.fixture(params=LENSES)
def view(request):
    view = make_view(LENSES[request.param], SIZE, pose_from_angles((0, 0, 3.5), 5, 20, 8))
    if request.param == "unified":
        view["model"] = UNIFIED
    return view


def difference(function):
    return (function(STEP) - function(-STEP)) / (2 * STEP)


@pytest.mark.parametrize("place", PLACES)
def test_the_projections_jacobian(view, place):
    point = np.array([*place, 1.0])
    numeric = [difference(lambda by, a=axis: np.array(measure(view, *point + by * a)[0][:2])) for axis in np.eye(3)]
    assert pytest.approx(np.array(numeric), abs=0.01) == np.reshape(measure(view, *point)[0][2:], (2, 3)).T


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["X", "Y", "Z", "STATURE", "FOOT_RADIUS", "GIRTH"])
def test_the_boxs_jacobian(view, place, name):
    def pixels(by):
        moved = view.copy()
        moved["position_m"][0, 2] -= by * (name == "Z")
        moved["foot_radius_m"] += by * (name == "FOOT_RADIUS")
        moved["girth"] += by * (name == "GIRTH")
        body = np.array([*place, 1.7]) + by * (np.array(["X", "Y", "STATURE"]) == name)
        return measure(moved, *body)[1][:, PIXEL]

    edges = measure(view, *place, 1.7)[1]
    # An ellipsoid's size is taken to go with one over its distance, which leaves out how the lens stretches it.
    pixels_per_m = np.abs(edges[:, box_model.BY_X : box_model.BY_Z + 1]).max()
    tolerance = 1e-3 if name in ("FOOT_RADIUS", "GIRTH") else 0.04 * pixels_per_m
    assert edges[:, getattr(box_model, f"BY_{name}")] == pytest.approx(difference(pixels), abs=tolerance)
