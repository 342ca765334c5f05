"""The kinds of place. Every seed gives other cameras within the kind."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from birdsight.core import Array
from birdsight.simulation import robots as csrd
from birdsight.simulation import robots as driving
from birdsight.simulation.stage import Habits, Recorder, Stage, aimed, lens

HALL_CAMERAS = 50
HALL_SPACING_M = 6.0


def _walls(height_m: float, *corners: tuple[float, float]) -> Array:
    """Walls along a line through the corners."""
    points = np.array(corners, float)
    return np.column_stack([points[:-1], points[1:], np.full(len(points) - 1, height_m)])


def _yard(
    rng: Generator, size: tuple[int, int], rate_hz: float, half_m: float, heights_m: tuple[float, float], people: int
) -> Stage:
    """A square with a camera off each corner, and a gate in two of the walls round it."""
    recorders = []
    for index in range(4):
        at = (half_m * 2**0.5 + rng.uniform(1.5, 2.5)) * np.exp(1j * np.radians(45 + 90 * index + rng.uniform(-15, 15)))
        place = (at.real, at.imag, rng.uniform(*heights_m))
        camera = aimed(rng, f"c{index}", size, lens(rng, size, 65), place, (0, 0, 0.5), aim_deg=2)
        recorders.append(Recorder(camera, rate_hz))
    far = half_m + 4
    side = _walls(3, (-far, 1), (-far, far), (far, far), (far, 1))
    screen = _walls(3, (far + 2, -4), (far + 2, 4))
    opposite = (-1, -1, -1, -1, 1)
    return Stage(
        tuple(recorders),
        area_m=(-half_m - 0.3, -half_m - 0.3, half_m + 0.3, half_m + 0.3),
        paths_m=np.array([(-half_m, -half_m, half_m, half_m), (-far - 1, -0.7, far + 1, 0.7)]),
        doors_m=np.array([(-far - 0.8, 0), (far + 0.8, 0)]),
        walls_m=np.concatenate([side, side * opposite, screen, screen * opposite]),
        people=people,
        duration_s=90,
        habits=Habits(leaves=0.5),
    )


def demo(rng: Generator) -> Stage:
    stage = _yard(rng, (640, 360), 4, 3.5, (2.8, 3.6), people=5)
    habits = Habits(stops=0.15, stop_s=2, pairs=0)
    return replace(stage, paths_m=stage.paths_m[:1], doors_m=np.empty((0, 2)), habits=habits, duration_s=22)


def full_hd(rng: Generator) -> Stage:
    return replace(_yard(rng, (1920, 1080), 30, 5.0, (3.0, 4.5), people=10), duration_s=120, truth_every=30)


def standing(rng: Generator) -> Stage:
    stage = _yard(rng, (1280, 720), 5, 3.0, (2.0, 3.2), people=int(rng.integers(6, 13)))
    return replace(stage, habits=Habits(stops=0.9, stop_s=35, reach_m=2.5, speed_m_s=0.8, pairs=0.35))


def children(rng: Generator) -> Stage:
    stage = _yard(rng, (1280, 720), 5, 4.5, (2.2, 3.8), people=int(rng.integers(8, 17)))
    return replace(stage, habits=replace(stage.habits, children=rng.uniform(0.3, 0.6), pairs=0.3))


def phones(rng: Generator) -> Stage:
    stage = _yard(rng, (1920, 1080), 5, 3.5, (1.0, 2.2), people=int(rng.integers(3, 9)))
    early_s = rng.permutation(np.cumsum([0, *rng.uniform(30, 90, 3)]))
    recorders = []
    for index, recorder in enumerate(stage.recorders):
        size = (1080, 1920) if index == 1 or (index > 1 and rng.random() < 0.5) else (1920, 1080)
        assert recorder.camera.world_from_camera is not None
        x, y, z = recorder.camera.world_from_camera[:3, 3]
        optics = lens(rng, size, 68, corrected=True)
        camera = aimed(rng, f"phone{index}", size, optics, (x, y, z), (0, 0, 0.9), roll_deg=20)
        if index:
            camera = replace(camera, time_offset_s=early_s[0] - early_s[index], clock_drift_ppm=rng.normal(0, 30))
        recorders.append(Recorder(camera, rng.choice([30 / 6, 29.97 / 6, 30 / 5, 25 / 4, 24 / 5]), early_s[index]))
    return replace(stage, recorders=tuple(recorders), duration_s=60)


def robots(rng: Generator) -> Stage:
    """A walk round three sides of a block. Each robot shares people with the next, and the ends share nobody."""
    left = [((-9.5, -6), (-7, 2)), ((-4.5, 7.6), (-7.5, 0)), ((-9.6, 5.5), (0, 5))]
    stands = left + [((-x, y), (-towards_x, towards_y)) for (x, y), (towards_x, towards_y) in reversed(left)]
    size, recorders = (640, 480), []
    for index, (at, towards) in enumerate(stands):
        x, y = at + rng.uniform(-0.25, 0.25, 2)
        place, target = (x, y, rng.uniform(0.3, 1.0)), (*towards, 1.0)
        camera = aimed(rng, f"robot{index}", size, lens(rng, size, 80), place, target, roll_deg=1.5)
        recorders.append(Recorder(camera, 5, phase_s=rng.uniform(0, 0.2) if index else 0))
    outer = _walls(2.5, (-10, -7), (-10, 8), (10, 8), (10, -7))
    return Stage(
        tuple(recorders),
        area_m=(-9, -3, 9, 7),
        paths_m=np.array([(-8.7, -6.5, -4.6, 6.7), (-8.7, 2.6, 8.7, 6.7), (4.6, -6.5, 8.7, 6.7)]),
        doors_m=np.array([(-5, -6.3), (5, -6.3)]),
        walls_m=np.concatenate([outer, _walls(2.5, (-4, -7), (-4, 2), (4, 2), (4, -7))]),
        people=int(rng.integers(8, 19)),
        duration_s=90,
    )


def room(rng: Generator) -> Stage:
    size, recorders = (1280, 720), []
    fisheyes = rng.choice([0.0, 0.5, 1.0])
    for index, (x, y) in enumerate([(0.15, 0.15), (7.85, 0.15), (7.85, 3.35), (0.15, 3.35)]):
        optics = lens(rng, size, rng.uniform(110, 160), "fisheye") if rng.random() < fisheyes else lens(rng, size, 85)
        target = (x + np.sign(4 - x) * rng.uniform(2.6, 3.4), y + np.sign(1.75 - y) * 1.9, rng.uniform(-0.6, 1.9))
        recorders.append(Recorder(aimed(rng, f"c{index}", size, optics, (x, y, rng.uniform(2.2, 3.0)), target), 4))
    inside = _walls(3.1, (3.4, 0), (0, 0), (0, 3.5), (8, 3.5), (8, 0), (4.6, 0))
    return Stage(
        tuple(recorders),
        area_m=(0, 0, 8, 3.5),
        paths_m=np.array([(0.35, 0.35, 7.65, 3.15), (3.65, -1.6, 4.35, 1.2)]),
        doors_m=np.array([(4, -1.4)]),
        walls_m=np.concatenate([inside, _walls(3.1, (3.4, 0), (3.4, -2), (4.6, -2), (4.6, 0))]),
        people=int(rng.integers(3, 16)),
        duration_s=90,
        habits=Habits(stops=0.45, leaves=0.7, returns=0.8, speed_m_s=0.85, pairs=0.1),
    )


def junction(rng: Generator) -> Stage:
    size, recorders, bearing = (768, 576), [], rng.uniform(0, 360)
    far = int(rng.integers(2, 4))
    for index in range(far + 3):
        if index < far:
            at = rng.uniform(36, 44) * np.exp(1j * np.radians(bearing + index * rng.uniform(70, 120)))
            height, field, aim = rng.uniform(5, 8), rng.uniform(24, 34), 0.8
        else:
            at = rng.uniform(12.5, 15) * np.exp(1j * np.radians(45 + 90 * index + rng.uniform(-12, 12)))
            height, field, aim = rng.uniform(1.6, 2.0), rng.uniform(45, 60), 3.0
        optics, place = lens(rng, size, field), (at.real, at.imag, height)
        recorders.append(Recorder(aimed(rng, f"view{index}", size, optics, place, (0, 0, 0.5), aim_deg=aim), 7))
    return Stage(
        tuple(recorders),
        area_m=(-8, -8, 8, 8),
        paths_m=np.array([(-22, -3.5, 22, 3.5), (-3.5, -22, 3.5, 22), (-7, -7, 7, 7)]),
        doors_m=np.array([(-21.5, 2), (21.5, -2), (2, 21.5), (-2, -21.5)]),
        people=int(rng.integers(7, 15)),
        duration_s=100,
        habits=Habits(stops=0.2, leaves=0.35, away_s=3, returns=0.3, speed_m_s=1.3, pairs=0.3),
    )


def corridor(rng: Generator) -> Stage:
    size, recorders = (1280, 720), []
    for index, (x, direction) in enumerate([(-11, 1), (-3, 1), (3, -1), (11, -1)]):
        place = (x + rng.uniform(-1, 1), rng.choice([-0.9, 0.9]), rng.uniform(2.4, 2.9))
        target = (place[0] + 6 * direction, 0, 0.5)
        recorders.append(Recorder(aimed(rng, f"c{index}", size, lens(rng, size, 70), place, target), 5))
    return Stage(
        tuple(recorders),
        area_m=(-9, -1.1, 9, 1.1),
        paths_m=np.array([(-16, -0.7, 16, 0.7)]),
        doors_m=np.array([(-15.7, 0), (15.7, 0)]),
        walls_m=_walls(3, (-16.5, -1.1), (16.5, -1.1), (16.5, 1.1), (-16.5, 1.1), (-16.5, -1.1)),
        people=int(rng.integers(4, 10)),
        duration_s=90,
        habits=Habits(stops=0, leaves=1, away_s=5, returns=0.1, reach_m=40, speed_m_s=1.35, pairs=0.1),
    )


def hall(rng: Generator, cameras: int = HALL_CAMERAS) -> Stage:
    """Ceiling cameras that each look down at one cell of a grid, from any side."""
    size, recorders = (1280, 720), []
    columns = int(np.ceil(np.sqrt(2 * cameras)))
    columns = min(range(max(columns - 3, 1), columns + 4), key=lambda n: (-cameras % n, abs(n - columns)))
    for index in range(cameras):
        cell = HALL_SPACING_M * complex(index % columns + 0.5, index // columns + 0.5)
        at = cell + rng.uniform(4.0, 5.0) * np.exp(2j * np.pi * rng.random())
        place, name = (at.real, at.imag, rng.uniform(5.5, 6.5)), f"c{index:0{len(str(cameras - 1))}}"
        camera = aimed(rng, name, size, lens(rng, size, 80), place, (cell.real, cell.imag, 0))
        recorders.append(Recorder(camera, 5))
    width, depth = HALL_SPACING_M * columns, HALL_SPACING_M * np.ceil(cameras / columns)
    return Stage(
        tuple(recorders),
        area_m=(0.5, 0.5, width - 0.5, float(depth) - 0.5),
        paths_m=np.array([(-3, -3, width + 3, depth + 3)]),
        doors_m=np.array([(-2.5, -2.5), (width + 2.5, -2.5), (-2.5, depth + 2.5), (width + 2.5, depth + 2.5)]),
        people=4 * cameras,
        duration_s=60,
        habits=Habits(stops=0.25, leaves=0.05, returns=0.1, reach_m=12),
    )


PRESETS: dict[str, Callable[[Generator], Stage]] = {
    "demo": demo,
    "robots": robots,
    "room": room,
    "junction": junction,
    "phones": phones,
    "standing": standing,
    "children": children,
    "corridor": corridor,
    "hall": hall,
    "1080p": full_hd,
    "swarm": driving.swarm,
    "csrd": csrd.open_floor,
    "csrd-o": csrd.walled_floor,
    "csrd-or": csrd.screened_floor,
}
