"""The scenarios: each place, its cameras with the flaws of real ones, and how people behave there.

Every seed gives other cameras within a preset. The `csrd` ones follow §4.1 of the graph-registration paper.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from birdsight.core import Array, Camera, Lens, Move, pose_from_angles

OFF_CENTRE = 0.012  # standard deviation of the principal point, as a share of the picture's side

HALL_CAMERAS = 50
HALL_SPACING_M = 6.0

CSRD_SIZE = (1024, 768)
CSRD_FIELD_DEG = 65.0
CSRD_HEIGHT_M = 0.9  # the robots are of one make
INSTANT_S = 4.0  # time to walk five metres, so that each instant is another arrangement
INSTANTS = 55  # ten seeds make the paper's 550
WALL_HEIGHT_M = 2.5
CLEARANCE_M = 0.4  # between a wall and the middle of whoever passes it
NARROWEST_M = 0.8  # of a path

ROBOT_SPEED_M_S = 1.0
ROCKING_DEG = 0.4  # of pitch and roll, on an uneven floor
SWARM_WALLS_M = np.array([(-3.0, -2.0, -3.0, 1.0), (1.5, 1.5, 4.5, 1.5)])
PAN_DEG = 55.0  # a camera looks this far to the inside of its robot's way


@dataclass(frozen=True)
class Behaviour:
    stops: float = 0.35  # chance of standing still on reaching a goal
    stop_s: float = 4.0  # mean length of a stop
    leaves: float = 0.1  # chance that the next goal is a door, where one can be reached
    away_s: float = 6.0  # mean time until somebody comes in for one who left
    returns: float = 0.5  # chance that this is the same person
    reach_m: float = 12.0  # goals are no further than this along either axis
    speed_m_s: float = 1.2
    children: float = 0.0  # share of people
    pairs: float = 0.2  # share of people who keep beside somebody


@dataclass(frozen=True, eq=False)
class SimulatedCamera:
    """A true camera, and when it takes pictures."""

    camera: Camera
    rate_hz: float
    early_s: float = 0.0  # how long it has been recording when the last camera starts
    phase_s: float = 0.0  # its first timestamp
    route: Callable[[Array], list[Array]] | None = None  # a robot's poses at any times
    wearer: int | None = None  # the person on whose head it is

    def own_times_s(self, duration_s: float) -> Array:
        count = max(int(np.ceil((duration_s + self.early_s) * self.rate_hz - 1e-9)), 1)
        return np.round(self.phase_s + np.arange(count) / self.rate_hz, 4)

    def shots(self, duration_s: float) -> Iterator[tuple[Camera, Array, Array]]:
        """The camera at each of its poses, with its frames' times there on the scene's clock and on its own."""
        own_s = self.own_times_s(duration_s)
        times_s = self.camera.reference_time(own_s)
        for start_s, end_s, pose in self.camera.stays():
            frames = (times_s >= start_s) & (times_s < end_s)
            yield replace(self.camera, world_from_camera=pose), times_s[frames], own_s[frames]


@dataclass(frozen=True, eq=False)
class Scenario:
    cameras: tuple[SimulatedCamera, ...]  # by name; the first one's clock is the scene's
    area_m: tuple[float, float, float, float]  # the scored rectangle
    paths_m: Array  # (R, 4) overlapping rectangles x0, y0, x1, y1 that people keep to
    doors_m: Array  # (D, 2) places on the paths where people come and go
    people: int
    duration_s: float
    walls_m: Array = field(default_factory=lambda: np.empty((0, 5)))  # (W, 5) x0, y0, x1, y1, height
    behaviour: Behaviour = Behaviour()
    truth_every: int = 1  # the truth is given at every so many frames of the first camera
    labelled: bool = False  # for training: it always has joints, and is saved with its ids and videos
    alike: float = 0.0  # share of people who wear the same top and trousers as somebody else


def random_lens(
    rng: Generator,
    size: tuple[int, int],
    field_deg: float,
    model: Literal["pinhole", "fisheye"] = "pinhole",
    *,
    corrected: bool = False,
) -> Lens:
    """A lens that spans about `field_deg` along the picture's longer side. A phone's is `corrected` in software."""
    half_field, half_side = np.radians(field_deg * rng.uniform(0.93, 1.07)) / 2, max(size) / 2
    distortion: tuple[float, ...]
    if model == "fisheye":
        k1, k2 = rng.uniform(-0.04, 0.02), rng.uniform(-0.004, 0.004)
        distortion = (k1, k2, 0.0, 0.0)
        focal = half_side / (half_field * (1 + k1 * half_field**2 + k2 * half_field**4))
    else:
        k1 = rng.uniform(-0.03, 0.05) if corrected else rng.uniform(-0.24, -0.05)
        k2 = k1**2 * rng.uniform(0.55, 0.9)  # above 0.45 k1², the picture never folds back
        distortion = (k1, k2, rng.normal(0, 4e-4), rng.normal(0, 4e-4), 0.0)
        edge = np.tan(half_field)
        focal = half_side / (edge * (1 + k1 * edge**2 + k2 * edge**4))
    cx, cy = np.multiply(size, 0.5 + rng.normal(0, OFF_CENTRE, 2))
    return Lens(model, float(focal), float(focal * rng.normal(1, 0.002)), float(cx), float(cy), distortion)


def aimed_camera(
    rng: Generator,
    name: str,
    size: tuple[int, int],
    optics: Lens,
    at_m: tuple[float, float, float],
    towards_m: tuple[float, float, float],
    *,
    aim_deg: float = 3.0,
    roll_deg: float = 3.0,
) -> Camera:
    """A camera that points at a spot to within about `aim_deg`, rolled by up to `roll_deg`."""
    dx, dy, dz = np.subtract(towards_m, at_m)
    heading = np.degrees(np.arctan2(dy, dx)) + rng.normal(0, aim_deg)
    pitch = np.degrees(np.arctan2(-dz, np.hypot(dx, dy))) + rng.normal(0, aim_deg / 2)
    return Camera(name, size, optics, pose_from_angles(at_m, heading, pitch, rng.uniform(-roll_deg, roll_deg)))


def driven(simulated: SimulatedCamera, duration_s: float) -> SimulatedCamera:
    """With a pose at each of its frames, if it has a route."""
    if simulated.route is None:
        return simulated
    times_s = simulated.camera.reference_time(simulated.own_times_s(duration_s))
    moves = tuple(map(Move, times_s.tolist(), simulated.route(times_s)))
    return replace(
        simulated, camera=replace(simulated.camera, world_from_camera=moves[0].world_from_camera, moves=moves)
    )


def walls(height_m: float, *corners: tuple[float, float]) -> Array:
    """Walls along a line through the corners."""
    points = np.array(corners, float)
    return np.column_stack([points[:-1], points[1:], np.full(len(points) - 1, height_m)])


def _yard(
    rng: Generator, size: tuple[int, int], rate_hz: float, half_m: float, heights_m: tuple[float, float], people: int
) -> Scenario:
    """A square with a camera off each corner, and a gate in two of the walls round it."""
    cameras = []
    for index in range(4):
        at = (half_m * 2**0.5 + rng.uniform(1.5, 2.5)) * np.exp(1j * np.radians(45 + 90 * index + rng.uniform(-15, 15)))
        place = (at.real, at.imag, rng.uniform(*heights_m))
        camera = aimed_camera(rng, f"c{index}", size, random_lens(rng, size, 65), place, (0, 0, 0.5), aim_deg=2)
        cameras.append(SimulatedCamera(camera, rate_hz))
    far = half_m + 4
    side = walls(3, (-far, 1), (-far, far), (far, far), (far, 1))
    screen = walls(3, (far + 2, -4), (far + 2, 4))
    opposite = (-1, -1, -1, -1, 1)
    return Scenario(
        tuple(cameras),
        area_m=(-half_m - 0.3, -half_m - 0.3, half_m + 0.3, half_m + 0.3),
        paths_m=np.array([(-half_m, -half_m, half_m, half_m), (-far - 1, -0.7, far + 1, 0.7)]),
        doors_m=np.array([(-far - 0.8, 0), (far + 0.8, 0)]),
        walls_m=np.concatenate([side, side * opposite, screen, screen * opposite]),
        people=people,
        duration_s=90,
        behaviour=Behaviour(leaves=0.5),
    )


def demo(rng: Generator) -> Scenario:
    scenario = _yard(rng, (640, 360), 4, 3.5, (2.8, 3.6), people=5)
    behaviour = Behaviour(stops=0.15, stop_s=2, pairs=0)
    return replace(scenario, paths_m=scenario.paths_m[:1], doors_m=np.empty((0, 2)), behaviour=behaviour, duration_s=22)


def full_hd(rng: Generator) -> Scenario:
    return replace(_yard(rng, (1920, 1080), 30, 5.0, (3.0, 4.5), people=10), duration_s=120, truth_every=30)


def standing(rng: Generator) -> Scenario:
    scenario = _yard(rng, (1280, 720), 5, 3.0, (2.0, 3.2), people=int(rng.integers(6, 13)))
    return replace(scenario, behaviour=Behaviour(stops=0.9, stop_s=35, reach_m=2.5, speed_m_s=0.8, pairs=0.35))


def children(rng: Generator) -> Scenario:
    scenario = _yard(rng, (1280, 720), 5, 4.5, (2.2, 3.8), people=int(rng.integers(8, 17)))
    return replace(scenario, behaviour=replace(scenario.behaviour, children=rng.uniform(0.3, 0.6), pairs=0.3))


def phones(rng: Generator) -> Scenario:
    scenario = _yard(rng, (1920, 1080), 5, 3.5, (1.0, 2.2), people=int(rng.integers(3, 9)))
    early_s = rng.permutation(np.cumsum([0, *rng.uniform(30, 90, 3)]))
    cameras = []
    for index, simulated in enumerate(scenario.cameras):
        size = (1080, 1920) if index == 1 or (index > 1 and rng.random() < 0.5) else (1920, 1080)
        assert simulated.camera.world_from_camera is not None
        x, y, z = simulated.camera.world_from_camera[:3, 3]
        optics = random_lens(rng, size, 68, corrected=True)
        camera = aimed_camera(rng, f"phone{index}", size, optics, (x, y, z), (0, 0, 0.9), roll_deg=20)
        if index:
            camera = replace(camera, time_offset_s=early_s[0] - early_s[index], clock_drift_ppm=rng.normal(0, 30))
        cameras.append(SimulatedCamera(camera, rng.choice([30 / 6, 29.97 / 6, 30 / 5, 25 / 4, 24 / 5]), early_s[index]))
    return replace(scenario, cameras=tuple(cameras), duration_s=60)


def robots(rng: Generator) -> Scenario:
    """A walk round three sides of a block. Each robot shares people with the next, and the ends share nobody."""
    left = [((-9.5, -6), (-7, 2)), ((-4.5, 7.6), (-7.5, 0)), ((-9.6, 5.5), (0, 5))]
    stands = left + [((-x, y), (-towards_x, towards_y)) for (x, y), (towards_x, towards_y) in reversed(left)]
    size, cameras = (640, 480), []
    for index, (at, towards) in enumerate(stands):
        x, y = at + rng.uniform(-0.25, 0.25, 2)
        place, target = (x, y, rng.uniform(0.3, 1.0)), (*towards, 1.0)
        camera = aimed_camera(rng, f"robot{index}", size, random_lens(rng, size, 80), place, target, roll_deg=1.5)
        cameras.append(SimulatedCamera(camera, 5, phase_s=rng.uniform(0, 0.2) if index else 0))
    outer = walls(2.5, (-10, -7), (-10, 8), (10, 8), (10, -7))
    return Scenario(
        tuple(cameras),
        area_m=(-9, -3, 9, 7),
        paths_m=np.array([(-8.7, -6.5, -4.6, 6.7), (-8.7, 2.6, 8.7, 6.7), (4.6, -6.5, 8.7, 6.7)]),
        doors_m=np.array([(-5, -6.3), (5, -6.3)]),
        walls_m=np.concatenate([outer, walls(2.5, (-4, -7), (-4, 2), (4, 2), (4, -7))]),
        people=int(rng.integers(8, 19)),
        duration_s=90,
    )


def room(rng: Generator) -> Scenario:
    size, cameras = (1280, 720), []
    fisheyes = rng.choice([0.0, 0.5, 1.0])
    for index, (x, y) in enumerate([(0.15, 0.15), (7.85, 0.15), (7.85, 3.35), (0.15, 3.35)]):
        optics = (
            random_lens(rng, size, rng.uniform(110, 160), "fisheye")
            if rng.random() < fisheyes
            else random_lens(rng, size, 85)
        )
        target = (x + np.sign(4 - x) * rng.uniform(2.6, 3.4), y + np.sign(1.75 - y) * 1.9, rng.uniform(-0.6, 1.9))
        cameras.append(
            SimulatedCamera(aimed_camera(rng, f"c{index}", size, optics, (x, y, rng.uniform(2.2, 3.0)), target), 4)
        )
    inside = walls(3.1, (3.4, 0), (0, 0), (0, 3.5), (8, 3.5), (8, 0), (4.6, 0))
    return Scenario(
        tuple(cameras),
        area_m=(0, 0, 8, 3.5),
        paths_m=np.array([(0.35, 0.35, 7.65, 3.15), (3.65, -1.6, 4.35, 1.2)]),
        doors_m=np.array([(4, -1.4)]),
        walls_m=np.concatenate([inside, walls(3.1, (3.4, 0), (3.4, -2), (4.6, -2), (4.6, 0))]),
        people=int(rng.integers(3, 16)),
        duration_s=90,
        behaviour=Behaviour(stops=0.45, leaves=0.7, returns=0.8, speed_m_s=0.85, pairs=0.1),
    )


def junction(rng: Generator) -> Scenario:
    size, cameras, bearing = (768, 576), [], rng.uniform(0, 360)
    far = int(rng.integers(2, 4))
    for index in range(far + 3):
        if index < far:
            at = rng.uniform(36, 44) * np.exp(1j * np.radians(bearing + index * rng.uniform(70, 120)))
            height, field, aim = rng.uniform(5, 8), rng.uniform(24, 34), 0.8
        else:
            at = rng.uniform(12.5, 15) * np.exp(1j * np.radians(45 + 90 * index + rng.uniform(-12, 12)))
            height, field, aim = rng.uniform(1.6, 2.0), rng.uniform(45, 60), 3.0
        optics, place = random_lens(rng, size, field), (at.real, at.imag, height)
        cameras.append(
            SimulatedCamera(aimed_camera(rng, f"view{index}", size, optics, place, (0, 0, 0.5), aim_deg=aim), 7)
        )
    return Scenario(
        tuple(cameras),
        area_m=(-8, -8, 8, 8),
        paths_m=np.array([(-22, -3.5, 22, 3.5), (-3.5, -22, 3.5, 22), (-7, -7, 7, 7)]),
        doors_m=np.array([(-21.5, 2), (21.5, -2), (2, 21.5), (-2, -21.5)]),
        people=int(rng.integers(7, 15)),
        duration_s=100,
        behaviour=Behaviour(stops=0.2, leaves=0.35, away_s=3, returns=0.3, speed_m_s=1.3, pairs=0.3),
    )


def corridor(rng: Generator) -> Scenario:
    size, cameras = (1280, 720), []
    for index, (x, direction) in enumerate([(-11, 1), (-3, 1), (3, -1), (11, -1)]):
        place = (x + rng.uniform(-1, 1), rng.choice([-0.9, 0.9]), rng.uniform(2.4, 2.9))
        target = (place[0] + 6 * direction, 0, 0.5)
        cameras.append(
            SimulatedCamera(aimed_camera(rng, f"c{index}", size, random_lens(rng, size, 70), place, target), 5)
        )
    return Scenario(
        tuple(cameras),
        area_m=(-9, -1.1, 9, 1.1),
        paths_m=np.array([(-16, -0.7, 16, 0.7)]),
        doors_m=np.array([(-15.7, 0), (15.7, 0)]),
        walls_m=walls(3, (-16.5, -1.1), (16.5, -1.1), (16.5, 1.1), (-16.5, 1.1), (-16.5, -1.1)),
        people=int(rng.integers(4, 10)),
        duration_s=90,
        behaviour=Behaviour(stops=0, leaves=1, away_s=5, returns=0.1, reach_m=40, speed_m_s=1.35, pairs=0.1),
    )


def hall(rng: Generator, count: int = HALL_CAMERAS) -> Scenario:
    """Ceiling cameras that each look down at one cell of a grid, from any side."""
    size, cameras = (1280, 720), []
    columns = int(np.ceil(np.sqrt(2 * count)))
    columns = min(range(max(columns - 3, 1), columns + 4), key=lambda n: (-count % n, abs(n - columns)))
    for index in range(count):
        cell = HALL_SPACING_M * complex(index % columns + 0.5, index // columns + 0.5)
        at = cell + rng.uniform(4.0, 5.0) * np.exp(2j * np.pi * rng.random())
        place, name = (at.real, at.imag, rng.uniform(5.5, 6.5)), f"c{index:0{len(str(count - 1))}}"
        camera = aimed_camera(rng, name, size, random_lens(rng, size, 80), place, (cell.real, cell.imag, 0))
        cameras.append(SimulatedCamera(camera, 5))
    width, depth = HALL_SPACING_M * columns, HALL_SPACING_M * np.ceil(count / columns)
    return Scenario(
        tuple(cameras),
        area_m=(0.5, 0.5, width - 0.5, float(depth) - 0.5),
        paths_m=np.array([(-3, -3, width + 3, depth + 3)]),
        doors_m=np.array([(-2.5, -2.5), (width + 2.5, -2.5), (-2.5, depth + 2.5), (width + 2.5, depth + 2.5)]),
        people=4 * count,
        duration_s=60,
        behaviour=Behaviour(stops=0.25, leaves=0.05, returns=0.1, reach_m=12),
    )


def open_floor(rng: Generator) -> Scenario:
    """CSRD: five robots round 22×12 m."""
    half_m, stands = complex(11, 6), []
    for share in (rng.random() + np.arange(5) + rng.uniform(-0.3, 0.3, 5)) / 5:
        way = np.exp(2j * np.pi * share)
        edge = way / max(abs(way.real), abs(way.imag))
        at = complex(edge.real * (half_m.real + 0.7), edge.imag * (half_m.imag + 0.7))
        stands.append((at, float(np.angle(-at, deg=True)) + rng.uniform(-10, 10)))
    return _csrd_scenario(rng, half_m, stands, np.empty((0, 4)), people=int(rng.integers(10, 26)))


def walled_floor(rng: Generator) -> Scenario:
    """CSRD-O: the same, with a wall somewhere in each third of the floor."""
    scenario, walls_m = open_floor(rng), []
    for x_m in (-6, 0, 6):
        middle = np.array([x_m + rng.uniform(-1.5, 1.5), rng.uniform(-2.5, 2.5)])
        reach = rng.permutation([0, rng.uniform(1.5, 2.5)])
        walls_m.append([*middle - reach, *middle + reach])
    return _with_walls(scenario, np.array(walls_m))


def screened_floor(rng: Generator) -> Scenario:
    """CSRD-OR: four robots round 20×10 m. The last looks into the L of a screen, as only the third also does."""
    stands = [(-10.5 - 1j, 12), (-5 + 5.6j, -75), (1.5 - 6.5j, 95), (10.5 + 0j, 177)]
    jittered = [(at + complex(*rng.uniform(-0.2, 0.2, 2)), heading + rng.uniform(-3, 3)) for at, heading in stands]
    screen_m = np.array([(1.5, -4, 1.5, 4), (1.5, 4, 6, 4)])
    return _csrd_scenario(rng, complex(10, 5), jittered, screen_m, people=int(rng.integers(8, 15)))


def _csrd_scenario(
    rng: Generator, half_m: complex, stands: list[tuple[complex, float]], walls_m: Array, people: int
) -> Scenario:
    cameras = []
    for number, (at, heading_deg) in enumerate(stands, 1):
        pose = pose_from_angles((at.real, at.imag, CSRD_HEIGHT_M), heading_deg, 0, 0)
        optics = random_lens(rng, CSRD_SIZE, CSRD_FIELD_DEG, corrected=True)
        cameras.append(SimulatedCamera(Camera(f"ugv{number}", CSRD_SIZE, optics, pose), 1 / INSTANT_S))
    area_m = (-half_m.real, -half_m.imag, half_m.real, half_m.imag)
    scenario = Scenario(
        tuple(cameras),
        area_m,
        paths_m=np.array([area_m]) + np.multiply(CLEARANCE_M, (1, 1, -1, -1)),
        doors_m=np.empty((0, 2)),
        people=people,
        duration_s=INSTANTS * INSTANT_S,
        behaviour=Behaviour(stops=0.25, leaves=0, pairs=0.1),
        labelled=True,
        alike=0.2,
    )
    return _with_walls(scenario, walls_m)


def _with_walls(scenario: Scenario, walls_m: Array) -> Scenario:
    """(W, 4) walls along the axes. Each cuts the paths that it crosses into those on its four sides."""
    paths = [tuple(path) for path in scenario.paths_m]
    for left, near, right, far in walls_m + np.multiply(CLEARANCE_M, (-1, -1, 1, 1)):
        pieces = []
        for x0, y0, x1, y1 in paths:
            crossed = x0 < right and left < x1 and y0 < far and near < y1
            sides = [(x0, y0, left, y1), (right, y0, x1, y1), (x0, y0, x1, near), (x0, far, x1, y1)]
            pieces += sides if crossed else [(x0, y0, x1, y1)]
        wide = sorted({p for p in pieces if min(p[2] - p[0], p[3] - p[1]) >= NARROWEST_M})
        paths = [path for path in wide if not any(other != path and _holds(other, path) for other in wide)]
    heights_m = np.full(len(walls_m), WALL_HEIGHT_M)
    return replace(scenario, paths_m=np.array(paths), walls_m=np.column_stack([walls_m, heights_m]))


def _holds(outer: tuple[float, ...], inner: tuple[float, ...]) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def swarm(rng: Generator) -> Scenario:
    """One robot is parked in a corner. Four drive round the floor, by winding ways and in both directions."""
    size, cameras = (960, 720), []
    for index in range(5):
        camera = Camera(f"robot{index}", size, random_lens(rng, size, 85), pose_from_angles((-8.5, -6, 0.8), 35, 0, 0))
        route = _Route(rng, index) if index else None
        cameras.append(SimulatedCamera(camera, 5, phase_s=round(rng.uniform(0, 0.2), 3) if index else 0, route=route))
    area_m = (-6.0, -3.5, 6.0, 3.5)
    people = int(rng.integers(10, 17))
    scenario = Scenario(
        tuple(cameras), area_m, np.array([area_m]), np.empty((0, 2)), people, 60, behaviour=Behaviour(leaves=0)
    )
    return _with_walls(scenario, SWARM_WALLS_M)


class _Route:
    def __init__(self, rng: Generator, index: int) -> None:
        self.sense, self.start = (-1) ** index, (index + rng.uniform(-0.3, 0.3)) / 4
        self.phases, self.height_m = rng.uniform(0, 2 * np.pi, 5), rng.uniform(0.6, 1.0)

    def __call__(self, times_s: Array) -> list[Array]:
        angle = self.sense * np.linspace(0, 2 * np.pi, 2001)
        loop = (8.6 * np.cos(angle) + 6j * np.sin(angle)) * (1 + 0.035 * np.sin(7 * angle + self.phases[0]))
        along_m = np.append(0, np.cumsum(abs(np.diff(loop))))
        at_m = (self.start * along_m[-1] + ROBOT_SPEED_M_S * times_s) % along_m[-1]
        place, way = (np.interp(at_m, along_m, values) for values in (loop, np.gradient(loop)))
        waves = np.sin(times_s[:, None] * (2.1, 5.3, 1.7, 4.6) + self.phases[1:])
        rocking = ROCKING_DEG * waves.reshape(-1, 2, 2).sum(axis=2)
        return [
            pose_from_angles((at.real, at.imag, self.height_m), heading + self.sense * PAN_DEG, *tilt)
            for at, heading, tilt in zip(place, np.angle(way, deg=True), rocking, strict=True)
        ]


def head_worn(rng: Generator) -> Scenario:
    """Three to five people with cameras of different makes on their heads mingle with a few others."""
    size, cameras, area_m = (1280, 720), [], (-5.0, -4.0, 5.0, 4.0)
    for index in range(rng.integers(3, 6)):
        camera = Camera(f"head{index}", size, random_lens(rng, size, rng.uniform(80, 105)))
        cameras.append(SimulatedCamera(camera, 10, wearer=index))
    behaviour = Behaviour(stops=0.6, stop_s=5, leaves=0, speed_m_s=1.0, pairs=0)
    people = len(cameras) + int(rng.integers(3, 7))
    return Scenario(tuple(cameras), area_m, np.array([area_m]), np.empty((0, 2)), people, 60, behaviour=behaviour)


PRESETS: dict[str, Callable[[Generator], Scenario]] = {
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
    "swarm": swarm,
    "worn": head_worn,
    "csrd": open_floor,
    "csrd-o": walled_floor,
    "csrd-or": screened_floor,
}
