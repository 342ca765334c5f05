from dataclasses import replace

import numpy as np
import pytest

from birdsight.core import Rig, Tracks
from birdsight.core.geometry import moved_pose


@pytest.fixture
def spoiled():
    """The truth as a poor tracker might give it: shaky, with gaps, changing ids and a ghost."""

    def spoil(truth, seed, gaps=0.1, shake_m=0.15, ghost_m=100):
        rng = np.random.default_rng(seed)
        ids = truth.id * 1000 + ((truth.time_s + 7 * truth.id) // 23).astype(int)
        heading_deg = np.nan_to_num(truth.heading_deg) + rng.normal(0, 12, len(truth))
        heading_deg[rng.random(len(truth)) < 0.1] = np.nan
        xy_m = truth.xy_m + rng.normal(0, shake_m, truth.xy_m.shape)
        xy_m[truth.id == truth.id[0]] += ghost_m * (truth.time_s[truth.id == truth.id[0], None] > truth.time_s[0])
        return Tracks(truth.time_s, ids, xy_m, heading_deg, truth.speed_m_s)[rng.random(len(truth)) >= gaps]

    return spoil


@pytest.fixture
def elsewhere():
    """A rig and tracks in another frame, with each camera off by about `error_m`."""

    def move(rig, tracks, turn=-0.5 + 1j, shift=3 - 8j, error_m=0.0):
        rng = np.random.default_rng(0)
        cameras = []
        for camera in rig.cameras:
            wrong = np.exp(0.1j * rng.normal(0, error_m)), complex(*rng.normal(0, error_m, 2))
            pose = moved_pose(moved_pose(camera.world_from_camera, *wrong), turn, shift)
            cameras.append(replace(camera, world_from_camera=pose))
        places = turn * (tracks.xy_m @ (1, 1j)) + shift
        heading_deg = tracks.heading_deg + np.angle(turn, deg=True)
        return Rig(tuple(cameras)), replace(tracks, xy_m=np.c_[places.real, places.imag], heading_deg=heading_deg)

    return move
