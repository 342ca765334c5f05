"""Pedestrians: a social force model (Helbing and Molnár, 1995) that moves an articulated body.

People walk to goals, stop, and come and go. Here the repulsion acts from where two would be nearest, not from where
they are. Places are complex numbers x + iy. A body is spheres at COCO's joints and a few more places. It is kept
apart from `measurement`'s human model, so that no fit is tested on its own assumptions.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from birdsight.core import JOINT_NAMES, Array
from birdsight.measurement import cached_njit
from birdsight.simulation.presets import Scenario

STEP_S = 0.1
RELAX_S = 0.5  # time to take up a new velocity
ARRIVED_M = 0.45
NOTICE_M = 2.0  # others further away are ignored
TOUCH_M = 0.48  # between the centres of two people shoulder to shoulder
BESIDE_M = 0.65
TURN_RAD_S = 3.5
STRIDE_STATURES = 0.83  # two steps, at 1.3 m/s
# Columns of a slot's plan: seconds left to stand or stay away, seconds left to reach the goal, where to face.
WAIT, PATIENCE, FACE, LEAVING = range(4)

WARM_UP_S = 15.0  # people spread out, and get out of step, before anybody films
ADULT_STATURE_M = (1.70, 0.09)  # mean and standard deviation, both sexes together
CHILD_STATURE_M = (1.0, 1.5)  # range

PARTS = (*JOINT_NAMES, "head", "chest", "belly", "left_toe", "right_toe")
PART = {name: index for index, name in enumerate(PARTS)}
PHASES = 64
# Per kind of part: its radius in statures, its share of the silhouette, and the part that it hangs from.
_KINDS = {
    "nose": (0.008, 0, "head"),
    "eye": (0.005, 0, "head"),
    "ear": (0.005, 0, "head"),
    "head": (0.062, 10, "chest"),
    "chest": (0.08, 16, "belly"),
    "belly": (0.075, 12, "chest"),
    "shoulder": (0.034, 5, "chest"),
    "elbow": (0.028, 3.5, "{}shoulder"),
    "wrist": (0.028, 2, "{}elbow"),
    "hip": (0.052, 8, "belly"),
    "knee": (0.037, 7.5, "{}hip"),
    "ankle": (0.036, 4, "{}knee"),
    "toe": (0.02, 1, "{}ankle"),
}
_NAMED = [(side + bar, *_KINDS[kind]) for side, bar, kind in (name.rpartition("_") for name in PARTS)]
RADIUS = np.array([radius for _, radius, _, _ in _NAMED])
SHARE = np.array([share for _, _, share, _ in _NAMED]) / 100
PARENT = np.array([PART[parent.format(side)] for side, _, _, parent in _NAMED])
# How far the left and right elbows are bent, and how freely the arms swing: loose, a bag, a phone, both hands busy.
ARM_STYLES = ((15, 15, 1.0), (20, 25, 1.2), (10, 15, 0.6), (15, 100, 0.5), (75, 75, 0.2))

# The compiler has only NumPy's global generator, whose state is its own and is seeded in `walk`.
# ruff: noqa: NPY002


@cached_njit
def _inside(paths: Array, path: int, place: complex) -> bool:
    return bool(paths[path, 0] <= place.real <= paths[path, 2] and paths[path, 1] <= place.imag <= paths[path, 3])


@cached_njit
def walkable(paths: Array, place: complex) -> bool:
    found = False
    for path in range(len(paths)):
        found = found or _inside(paths, path, place)
    return found


@cached_njit
def _between(low: float, high: float) -> float:
    """More often near the ends. The ways between evenly spread goals would crowd the middle."""
    return low + (high - low) * math.sin(np.random.random() * math.pi / 2) ** 2


@cached_njit
def _next_goal(paths: Array, doors: Array, place: complex, leaves: float, reach_m: float) -> tuple[complex, bool]:
    """A goal on a path that holds `place`, so that the way there is straight, and whether it is a door."""
    path, best = 0, -1.0
    for other in range(len(paths)):
        draw = np.random.random() * min(paths[other, 2] - paths[other, 0], paths[other, 3] - paths[other, 1])
        if draw > best and _inside(paths, other, place):
            path, best = other, draw
    if len(doors) and np.random.random() < leaves:
        first = int(np.random.random() * len(doors))
        for index in range(first, first + len(doors)):
            door = complex(doors[index % len(doors), 0], doors[index % len(doors), 1])
            if _inside(paths, path, door) and abs(door - place) > 1.2:
                return door, True
    x0, x1 = max(paths[path, 0], place.real - reach_m), min(paths[path, 2], place.real + reach_m)
    y0, y1 = max(paths[path, 1], place.imag - reach_m), min(paths[path, 3], place.imag + reach_m)
    return complex(_between(x0, x1), _between(y0, y1)), False


@cached_njit
def repulsion(slot: int, place: Array, velocity: Array, present: Array) -> complex:
    """The acceleration away from where each neighbour will be when the two are nearest."""
    push = 0j
    for other in range(len(place)):
        apart = place[slot] - place[other]
        if abs(apart.real) > NOTICE_M or abs(apart.imag) > NOTICE_M or other == slot or not present[other]:
            continue
        closing = velocity[slot] - velocity[other]
        soon_s = min(max(-(apart * closing.conjugate()).real / (abs(closing) ** 2 + 0.01), 0.0), 1.5)
        nearest = apart + closing * (soon_s - 0.03j)  # head on, both keep to the same side
        eagerness = 0.25 + abs(velocity[slot])
        push += nearest / (abs(nearest) + 0.02) * max(0.7 - abs(nearest), 0.0) * 6 * eagerness / (1 + soon_s)
        push += apart / (abs(apart) + 0.01) * max(TOUCH_M - abs(apart), 0.0) * 40
    return push


@cached_njit
def gait_step(gait: Array, face: float, place: complex, velocity: complex, stature_m: float, state: Array) -> float:
    """Turns and strides for one step, and notes the `state`. Gives the way to face: a walker's is their course."""
    speed = abs(velocity)
    if speed > 0.3:
        face = math.atan2(velocity.imag, velocity.real)
    turn = (face - gait[0] + math.pi) % (2 * math.pi) - math.pi
    gait[0] += max(-TURN_RAD_S * STEP_S, min(TURN_RAD_S * STEP_S, 0.6 * turn))
    gait[1] += STEP_S * math.sqrt(1.3 * speed) / (STRIDE_STATURES * stature_m)
    state[0], state[1], state[2], state[3], state[4] = place.real, place.imag, gait[0], gait[1], speed
    return face


@cached_njit
def walk(
    seed: int,
    paths: Array,
    doors: Array,
    behaviour: Array,
    follows: Array,
    stature_m: Array,
    pace_m_s: Array,
    person: Array,
    state: Array,
) -> None:
    """Fills `person` and `state` as `Crowd` has them. A slot that `follows` keeps beside the slot before it."""
    np.random.seed(seed)
    stops, stop_s, leaves, away_s, returns, reach_m = behaviour
    steps, slots = person.shape
    place = np.zeros(slots, np.complex128)
    velocity, goal = place.copy(), place.copy()
    plan, gait = np.zeros((slots, 4)), np.zeros((slots, 3))  # gait: heading, strides, wander
    present, who, newcomer = np.zeros(slots, np.bool_), np.zeros(slots, np.int64), slots
    for slot in range(slots):
        corner = complex(paths[slot % len(paths), 0], paths[slot % len(paths), 1])
        place[slot] = place[slot - 1] if follows[slot] else _next_goal(paths, doors, corner, 0.0, 1e6)[0]
        present[slot], who[slot], gait[slot, 1] = True, slot, np.random.random()
    for step in range(steps):
        for slot in range(slots):
            plan[slot, WAIT] -= STEP_S
            if not present[slot]:
                if plan[slot, WAIT] > 0 or (follows[slot] and not (present[slot - 1] and plan[slot - 1, WAIT] > -1)):
                    continue
                door = int(np.random.random() * len(doors))
                place[slot] = place[slot - 1] if follows[slot] else complex(doors[door, 0], doors[door, 1])
                present[slot], velocity[slot], plan[slot, PATIENCE], plan[slot, LEAVING] = True, 0j, 0.0, 0.0
                if np.random.random() > returns and newcomer < len(stature_m):
                    who[slot], newcomer = newcomer, newcomer + 1
            pace, wanted = pace_m_s[who[slot]], 0j
            if follows[slot] and present[slot - 1]:
                beside = BESIDE_M * 1j * complex(math.cos(gait[slot - 1, 0]), math.sin(gait[slot - 1, 0]))
                gap = place[slot - 1] - place[slot]
                gap += beside if abs(gap + beside) < abs(gap - beside) else -beside
                wanted = velocity[slot - 1] + gap * (1.0 if abs(gap) > 0.25 else 0.0)
                wanted *= min(1.0, 1.3 * pace / (abs(wanted) + 1e-6))
                plan[slot, FACE] = plan[slot - 1, FACE]
            elif follows[slot]:
                present[slot], plan[slot, WAIT] = False, 0.0
                continue
            elif plan[slot, WAIT] <= 0:
                plan[slot, PATIENCE] -= STEP_S
                arrived = abs(goal[slot] - place[slot]) < ARRIVED_M
                if arrived and plan[slot, LEAVING]:
                    present[slot], plan[slot, WAIT] = False, 1 - away_s * math.log(1 - np.random.random())
                    continue
                if arrived or plan[slot, PATIENCE] <= 0:
                    goal[slot], leaving = _next_goal(paths, doors, place[slot], leaves, reach_m)
                    plan[slot, LEAVING] = leaving
                    plan[slot, PATIENCE] = 3 + 1.6 * abs(goal[slot] - place[slot]) / pace
                    if (arrived or step == 0) and np.random.random() < stops:
                        plan[slot, WAIT] = -stop_s * math.log(1 - np.random.random())
                gait[slot, 2] += -0.04 * gait[slot, 2] + 0.2 * (np.random.random() - 0.5)  # nobody walks a ruled line
                way = goal[slot] - place[slot]
                wanted = pace * way / (abs(way) + 1e-6) * complex(1 + 0.3 * gait[slot, 2], gait[slot, 2] * 0.7)
            elif np.random.random() < STEP_S / 6:  # somebody who stands looks round every few seconds
                plan[slot, FACE] += 2.4 * (np.random.random() - 0.5)
            force = (wanted - velocity[slot]) / RELAX_S + repulsion(slot, place, velocity, present)
            velocity[slot] += STEP_S * force
            velocity[slot] *= min(1.0, 1.4 * pace / (abs(velocity[slot]) + 1e-6))
            if not walkable(paths, place[slot] + velocity[slot].real * STEP_S):
                velocity[slot] = 1j * velocity[slot].imag
            if not walkable(paths, place[slot] + velocity[slot] * STEP_S):
                velocity[slot] = velocity[slot].real
            place[slot] += velocity[slot] * STEP_S
            plan[slot, FACE] = gait_step(
                gait[slot], plan[slot, FACE], place[slot], velocity[slot], stature_m[who[slot]], state[step, slot]
            )
            person[step, slot] = who[slot]


@dataclass(frozen=True, eq=False)
class Pedestrians:
    """N people, each at one instant."""

    instant: Array  # (N,) index into the times asked for
    person: Array  # (N,)
    xy_m: Array  # (N, 2)
    heading_rad: Array
    strides: Array  # how many they have taken; the fraction is the phase of the gait
    speed_m_s: Array
    stature_m: Array


@dataclass(frozen=True, eq=False)
class Crowd:
    """S slots over T steps. Whoever leaves hands their slot to the next to come in."""

    start_s: float
    person: Array  # (T, S) -1 while the slot is empty
    state: Array  # (T, S, 5) x, y, heading, strides, speed
    stature_m: Array  # by person

    @classmethod
    def on(cls, scenario: Scenario, start_s: float, end_s: float, rng: Generator) -> "Crowd":
        behaviour, start_s = scenario.behaviour, start_s - WARM_UP_S
        steps = int((end_s - start_s) / STEP_S) + 3
        most = scenario.people * (2 + int(steps * STEP_S / 4))  # no visit is shorter than a few seconds
        adults = np.clip(rng.normal(*ADULT_STATURE_M, most), 1.48, 1.98)
        stature_m = np.where(rng.random(most) < behaviour.children, rng.uniform(*CHILD_STATURE_M, most), adults)
        pace_m_s = behaviour.speed_m_s * np.clip(rng.normal(1, 0.15, most), 0.6, 1.4)
        follows = (np.arange(scenario.people) % 2 == 1) & (rng.random(scenario.people) < 2 * behaviour.pairs)
        person, state = (
            np.full((steps, scenario.people), -1, np.int32),
            np.zeros((steps, scenario.people, 5), np.float32),
        )
        chances = (
            behaviour.stops,
            behaviour.stop_s,
            behaviour.leaves,
            behaviour.away_s,
            behaviour.returns,
            behaviour.reach_m,
        )
        paths, doors = scenario.paths_m.astype(float), scenario.doors_m.astype(float)
        seed = int(rng.integers(2**31))
        walk(seed, paths, doors, np.array(chances, float), follows, stature_m, pace_m_s, person, state)
        return cls(start_s, person, state, stature_m[: person.max(initial=-1) + 1])

    def at(self, times_s: Array, around_m: Array | None = None, within_m: float = np.inf) -> Pedestrians:
        """Everybody present at those times, by instant."""
        position = (times_s - self.start_s) / STEP_S
        step = position.astype(int)
        present = (self.person[step] >= 0) & (self.person[step] == self.person[step + 1])
        if around_m is not None:
            x, y = self.state[step, :, 0] - around_m[0], self.state[step, :, 1] - around_m[1]
            present &= x * x + y * y < within_m**2
        instant, slot = np.nonzero(present)
        before, share = step[instant], (position - step)[instant, None]
        state = self.state[before, slot] * (1 - share) + self.state[before + 1, slot] * share
        person = self.person[before, slot].astype(np.int64)
        heading, strides, speed = np.ascontiguousarray(state[:, 2:].T)
        return Pedestrians(instant, person, state[:, :2].copy(), heading, strides, speed, self.stature_m[person])


def _pose(phase: float, vigour: float, arms: tuple[float, float, float]) -> Array:
    """(parts, 3) in statures, with x ahead, y to the left and z up. `vigour` is 0 standing and 1 walking."""

    def limb(length: float, forward_deg: float, outward: float = 0.0) -> Array:
        return np.array([length * np.sin(np.radians(forward_deg)), outward, -length * np.cos(np.radians(forward_deg))])

    lean = np.array([0.02 * vigour, 0, 0])
    at = {"belly": np.array([0, 0, 0.62]), "chest": lean / 2 + (0, 0, 0.745), "head": lean + np.array([0.01, 0, 0.938])}
    at["nose"] = at["head"] + (0.062, 0, -0.018)
    for side, sign, elbow_deg in (("left_", 1, arms[0]), ("right_", -1, arms[1])):
        cycle = 2 * np.pi * phase + (sign < 0) * np.pi
        thigh = vigour * (5 + 20 * np.sin(cycle))
        shin = thigh - vigour * (6 + 52 * max(np.cos(cycle + 0.45), 0) ** 2)
        arm = -vigour * arms[2] * 18 * np.sin(cycle) - 3
        at[side + "eye"] = at["head"] + (0.05, sign * 0.019, 0.002)
        at[side + "ear"] = at["head"] + (0, sign * 0.045, -0.008)
        at[side + "shoulder"] = lean + np.array([0, sign * 0.1, 0.815])
        at[side + "elbow"] = at[side + "shoulder"] + limb(0.18, arm, sign * 0.025)
        at[side + "wrist"] = at[side + "elbow"] + limb(0.165, arm + elbow_deg, -sign * elbow_deg / 1500)
        at[side + "hip"] = np.array([0, sign * 0.052, 0.526])
        at[side + "knee"] = at[side + "hip"] + limb(0.245, thigh)
        at[side + "ankle"] = at[side + "knee"] + limb(0.245, shin, sign * 0.012 * (1 - 2 * vigour))
        at[side + "toe"] = at[side + "ankle"] + limb(0.092, 80 + 0.6 * min(shin, 10), sign * 0.015)
    pose = np.array([at[name] for name in PARTS])
    pose[:, 2] -= (pose[:, 2] - RADIUS).min()
    return pose


@cache
def _poses() -> Array:
    """(styles, PHASES + 1, parts, 3): the phases of a stride, and then standing."""
    moments = [*((phase / PHASES, 1.0) for phase in range(PHASES)), (0.0, 0.0)]
    return np.array([[_pose(phase, vigour, arms) for phase, vigour in moments] for arms in ARM_STYLES])


def girth(person: Array) -> Array:
    """How broad each person is for their stature. Multiples of an irrational number spread evenly."""
    broad: Array = 0.9 + 0.3 * (person * 0.6180339887 % 1)
    return broad


def body_points(people: Pedestrians) -> Array:
    """(N, parts, 3) in the world."""
    points = np.empty((len(people.person), len(PARTS), 3))
    phase = (people.strides * PHASES).astype(np.int64) % PHASES
    vigour = np.minimum(np.sqrt(np.maximum(people.speed_m_s - 0.05, 0) / 1.25), 1.15)
    style, broad = people.person % len(ARM_STYLES), girth(people.person)
    _place(_poses(), style, phase, vigour, broad, people.stature_m, people.xy_m, people.heading_rad, points)
    return points


@cached_njit
def _place(
    poses: Array,
    style: Array,
    phase: Array,
    vigour: Array,
    broad: Array,
    stature_m: Array,
    xy_m: Array,
    heading_rad: Array,
    points: Array,
) -> None:
    for row in range(len(points)):
        cos, sin = math.cos(heading_rad[row]), math.sin(heading_rad[row])
        for part in range(points.shape[1]):
            for axis in range(3):
                standing, walking = poses[style[row], PHASES, part, axis], poses[style[row], phase[row], part, axis]
                points[row, part, axis] = stature_m[row] * (standing + vigour[row] * (walking - standing))
            ahead, left = points[row, part, 0], points[row, part, 1] * broad[row]
            points[row, part, 0] = xy_m[row, 0] + cos * ahead - sin * left
            points[row, part, 1] = xy_m[row, 1] + sin * ahead + cos * left
