"""Robots that drive among walls and people, and what their wheels tell them."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from birdsight.core import Array, Camera, Move
from birdsight.core.poses import pose_angles, pose_from_angles
from birdsight.simulation.cameras import lens
from birdsight.simulation.csrd import with_walls
from birdsight.simulation.stage import Habits, Recorder, Stage

SPEED_M_S = 1.0
ROCKING_DEG = 0.4  # of pitch and roll, on an uneven floor
WALLS_M = np.array([(-3.0, -2.0, -3.0, 1.0), (1.5, 1.5, 4.5, 1.5)])
PAN_DEG = 55.0  # a camera looks this far to the inside of its robot's way
SLIP, TURN_SLIP, CREEP_DEG_S = 0.03, 0.02, 0.3


def swarm(rng: Generator) -> Stage:
    """One robot is parked in a corner. Four drive round the floor, by winding ways and in both directions."""
    size, recorders = (960, 720), []
    for index in range(5):
        camera = Camera(f"robot{index}", size, lens(rng, size, 85), pose_from_angles((-8.5, -6, 0.8), 35, 0, 0))
        route = _Route(rng, index) if index else None
        recorders.append(Recorder(camera, 5, phase_s=round(rng.uniform(0, 0.2), 3) if index else 0, route=route))
    area_m = (-6.0, -3.5, 6.0, 3.5)
    people = int(rng.integers(10, 17))
    stage = Stage(tuple(recorders), area_m, np.array([area_m]), np.empty((0, 2)), people, 60, habits=Habits(leaves=0))
    return with_walls(stage, WALLS_M)


class _Route:
    def __init__(self, rng: Generator, index: int) -> None:
        self.sense, self.start = (-1) ** index, (index + rng.uniform(-0.3, 0.3)) / 4
        self.phases, self.height_m = rng.uniform(0, 2 * np.pi, 5), rng.uniform(0.6, 1.0)

    def __call__(self, times_s: Array) -> list[Array]:
        angle = self.sense * np.linspace(0, 2 * np.pi, 2001)
        loop = (8.6 * np.cos(angle) + 6j * np.sin(angle)) * (1 + 0.035 * np.sin(7 * angle + self.phases[0]))
        along_m = np.append(0, np.cumsum(abs(np.diff(loop))))
        at_m = (self.start * along_m[-1] + SPEED_M_S * times_s) % along_m[-1]
        place, way = (np.interp(at_m, along_m, values) for values in (loop, np.gradient(loop)))
        rocking = ROCKING_DEG * np.sin(times_s[:, None] * (2.1, 5.3, 1.7, 4.6) + self.phases[1:]).reshape(-1, 2, 2).sum(
            axis=2
        )
        return [
            pose_from_angles((at.real, at.imag, self.height_m), heading + self.sense * PAN_DEG, *tilt)
            for at, heading, tilt in zip(place, np.angle(way, deg=True), rocking, strict=True)
        ]


def driven(recorder: Recorder, duration_s: float) -> Recorder:
    """With a pose at each of its frames, if it has a route."""
    if recorder.route is None:
        return recorder
    times_s = recorder.camera.reference_time(recorder.own_times_s(duration_s))
    moves = tuple(map(Move, times_s.tolist(), recorder.route(times_s)))
    return replace(recorder, camera=replace(recorder.camera, world_from_camera=moves[0].world_from_camera, moves=moves))


def wheel_odometry(rng: Generator, camera: Camera, times_s: Array) -> Array:
    """(F, 3) x, y and heading in degrees, from the start and drifting; NaN for a camera that does not drive."""
    poses = [move.world_from_camera for move in camera.moves if move.world_from_camera is not None]
    if len(poses) != len(times_s):
        return np.full((len(times_s), 3), np.nan)
    place = np.array([complex(*pose[:2, 3]) for pose in poses])
    heading = np.unwrap(np.radians([pose_angles(pose)[0] for pose in poses]))
    slips = rng.normal(size=(3, 1)) * 0.7 + rng.normal(size=(3, len(place) - 1)) * 0.7
    turns = np.diff(heading) * (1 + TURN_SLIP * slips[0]) + np.radians(CREEP_DEG_S) * np.diff(times_s) * slips[1]
    believed = np.append(0, np.cumsum(turns))
    way = np.append(0, np.cumsum(np.diff(place) * (1 + SLIP * slips[2]) * np.exp(1j * (believed - heading)[:-1])))
    return np.column_stack([way.real, way.imag, np.degrees(believed)])
