"""Scenes like the graph-registration paper's: robots with upright cameras stand round a floor and look inwards.

Robots that drive among walls and people, and what their wheels tell them.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from birdsight.core import Array, Camera, Move, pose_angles, pose_from_angles
from birdsight.simulation.stage import Habits, Recorder, Stage, lens

PICTURE_SIZE = (1024, 768)
FIELD_DEG = 65.0
MAST_M = 0.9  # the robots are of one make
INSTANT_S = 4.0  # time to walk five metres, so that each instant is another arrangement
INSTANTS = 55  # ten seeds make the paper's 550
WALL_HEIGHT_M = 2.5
CLEARANCE_M = 0.4  # between a wall and the middle of whoever passes it
NARROWEST_M = 0.8  # of a path


def open_floor(rng: Generator) -> Stage:
    """CSRD: five robots round 22×12 m."""
    half_m, stands = complex(11, 6), []
    for share in (rng.random() + np.arange(5) + rng.uniform(-0.3, 0.3, 5)) / 5:
        way = np.exp(2j * np.pi * share)
        edge = way / max(abs(way.real), abs(way.imag))
        at = complex(edge.real * (half_m.real + 0.7), edge.imag * (half_m.imag + 0.7))
        stands.append((at, float(np.angle(-at, deg=True)) + rng.uniform(-10, 10)))
    return _stage(rng, half_m, stands, np.empty((0, 4)), people=int(rng.integers(10, 26)))


def walled_floor(rng: Generator) -> Stage:
    """CSRD-O: the same, with a wall somewhere in each third of the floor."""
    stage, walls_m = open_floor(rng), []
    for x_m in (-6, 0, 6):
        middle = np.array([x_m + rng.uniform(-1.5, 1.5), rng.uniform(-2.5, 2.5)])
        reach = rng.permutation([0, rng.uniform(1.5, 2.5)])
        walls_m.append([*middle - reach, *middle + reach])
    return with_walls(stage, np.array(walls_m))


def screened_floor(rng: Generator) -> Stage:
    """CSRD-OR: four robots round 20×10 m. The last looks into the L of a screen, as only the third also does."""
    stands = [(-10.5 - 1j, 12), (-5 + 5.6j, -75), (1.5 - 6.5j, 95), (10.5 + 0j, 177)]
    jittered = [(at + complex(*rng.uniform(-0.2, 0.2, 2)), heading + rng.uniform(-3, 3)) for at, heading in stands]
    screen_m = np.array([(1.5, -4, 1.5, 4), (1.5, 4, 6, 4)])
    return _stage(rng, complex(10, 5), jittered, screen_m, people=int(rng.integers(8, 15)))


def _stage(rng: Generator, half_m: complex, stands: list[tuple[complex, float]], walls_m: Array, people: int) -> Stage:
    recorders = []
    for number, (at, heading_deg) in enumerate(stands, 1):
        pose = pose_from_angles((at.real, at.imag, MAST_M), heading_deg, 0, 0)
        optics = lens(rng, PICTURE_SIZE, FIELD_DEG, corrected=True)
        recorders.append(Recorder(Camera(f"ugv{number}", PICTURE_SIZE, optics, pose), 1 / INSTANT_S))
    area_m = (-half_m.real, -half_m.imag, half_m.real, half_m.imag)
    stage = Stage(
        tuple(recorders),
        area_m,
        paths_m=np.array([area_m]) + np.multiply(CLEARANCE_M, (1, 1, -1, -1)),
        doors_m=np.empty((0, 2)),
        people=people,
        duration_s=INSTANTS * INSTANT_S,
        habits=Habits(stops=0.25, leaves=0, pairs=0.1),
        labelled=True,
        alike=0.2,
    )
    return with_walls(stage, walls_m)


def with_walls(stage: Stage, walls_m: Array) -> Stage:
    """(W, 4) walls along the axes. Each cuts the paths that it crosses into those on its four sides."""
    paths = [tuple(path) for path in stage.paths_m]
    for left, near, right, far in walls_m + np.multiply(CLEARANCE_M, (-1, -1, 1, 1)):
        pieces = []
        for x0, y0, x1, y1 in paths:
            crossed = x0 < right and left < x1 and y0 < far and near < y1
            sides = [(x0, y0, left, y1), (right, y0, x1, y1), (x0, y0, x1, near), (x0, far, x1, y1)]
            pieces += sides if crossed else [(x0, y0, x1, y1)]
        wide = sorted({p for p in pieces if min(p[2] - p[0], p[3] - p[1]) >= NARROWEST_M})
        paths = [path for path in wide if not any(other != path and _holds(other, path) for other in wide)]
    heights_m = np.full(len(walls_m), WALL_HEIGHT_M)
    return replace(stage, paths_m=np.array(paths), walls_m=np.column_stack([walls_m, heights_m]))


def _holds(outer: tuple[float, ...], inner: tuple[float, ...]) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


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
