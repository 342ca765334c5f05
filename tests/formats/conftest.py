import numpy as np
import pytest

from birdsight.core import Camera, Lens, Rig
from birdsight.core.geometry import pose_from_angles


@pytest.fixture(scope="module")
def rig():
    """Every kind of lens, and names that need care."""
    rng = np.random.default_rng(0)
    lenses = {
        "<b>Tür</b>": ("pinhole", (-0.2, 0.05, 0.002, -0.001, 0.01)),
        "=1+1": ("fisheye", (0.02, -0.01, 0.003, -0.001)),
        'a "b"/c 50%': ("pinhole", (-0.1, 0.02, 0.001, 0.001, 0.0)),
        "010": ("pinhole", (0.0,) * 5),
    }
    cameras = []
    for index, (name, (model, terms)) in enumerate(lenses.items()):
        lens = Lens(model, *(rng.uniform(0.95, 1.05, 4) * (900, 900, 640, 360)).tolist(), terms)
        place = (-7 * np.cos(1.5 * index), -7 * np.sin(1.5 * index), 3)
        cameras.append(Camera(name, (1280, 720), lens, pose_from_angles(place, np.degrees(1.5 * index), 20, index)))
    return Rig(tuple(cameras))
