"""People who walk to goals, stop, give way, and come and go. Places are complex numbers x + iy."""

import math

import numpy as np

from birdsight.association.jit_cache import cached_njit
from birdsight.core import Array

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

# The compiler has only NumPy's global generator, whose state is its own and is seeded in `walk`.
# ruff: noqa: NPY002


@cached_njit
def _inside(paths: Array, path: int, place: complex) -> bool:
    return bool(paths[path, 0] <= place.real <= paths[path, 2] and paths[path, 1] <= place.imag <= paths[path, 3])


@cached_njit
def _walkable(paths: Array, place: complex) -> bool:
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
def _giving_way(slot: int, place: Array, velocity: Array, present: Array) -> complex:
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
def walk(
    seed: int,
    paths: Array,
    doors: Array,
    habits: Array,
    follows: Array,
    stature_m: Array,
    pace_m_s: Array,
    person: Array,
    state: Array,
) -> None:
    """Fills `person` and `state` as `Crowd` has them. A slot that `follows` keeps beside the slot before it."""
    np.random.seed(seed)
    stops, stop_s, leaves, away_s, returns, reach_m = habits[0], habits[1], habits[2], habits[3], habits[4], habits[5]
    steps, slots = person.shape
    place, velocity, goal = (
        np.zeros(slots, np.complex128),
        np.zeros(slots, np.complex128),
        np.zeros(slots, np.complex128),
    )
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
            velocity[slot] += STEP_S * (
                (wanted - velocity[slot]) / RELAX_S + _giving_way(slot, place, velocity, present)
            )
            velocity[slot] *= min(1.0, 1.4 * pace / (abs(velocity[slot]) + 1e-6))
            if not _walkable(paths, place[slot] + velocity[slot].real * STEP_S):
                velocity[slot] = 1j * velocity[slot].imag
            if not _walkable(paths, place[slot] + velocity[slot] * STEP_S):
                velocity[slot] = velocity[slot].real
            place[slot] += velocity[slot] * STEP_S
            speed = abs(velocity[slot])
            if speed > 0.3:
                plan[slot, FACE] = math.atan2(velocity[slot].imag, velocity[slot].real)
            turn = (plan[slot, FACE] - gait[slot, 0] + math.pi) % (2 * math.pi) - math.pi
            gait[slot, 0] += max(-TURN_RAD_S * STEP_S, min(TURN_RAD_S * STEP_S, 0.6 * turn))
            gait[slot, 1] += STEP_S * math.sqrt(1.3 * speed) / (STRIDE_STATURES * stature_m[who[slot]])
            person[step, slot] = who[slot]
            state[step, slot, 0], state[step, slot, 1] = place[slot].real, place[slot].imag
            state[step, slot, 2], state[step, slot, 3], state[step, slot, 4] = gait[slot, 0], gait[slot, 1], speed
