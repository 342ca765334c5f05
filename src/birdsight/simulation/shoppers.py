"""The simulated shop's floor, and its people: a script for each party, acted out under the crowd's social forces.

Parties arrive as a Poisson process whose rate follows the hour and the weekday. A script is a list of legs, each a
place to walk to and a time to stand there. The till is a single first-come, first-served queue with balking and
reneging. Places are complex numbers x + iy, and times are seconds since the shop opened.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from birdsight.core import Array
from birdsight.measurement import Record, cached_njit
from birdsight.simulation.crowd import (
    ADULT_STATURE_M,
    ARRIVED_M,
    BESIDE_M,
    RELAX_S,
    STEP_S,
    Crowd,
    gait_step,
    repulsion,
    walkable,
)

# ruff: noqa: NPY002  The compiler has only NumPy's global generator.

WIDTH_M, DEPTH_M, DOOR_M, DOOR_LINE_M = 13.0, 11.5, (1.4, 3.6), 0.7
SHELVES_M = ((2.6, 5.5, 3.4, 9.5), (6.0, 5.5, 6.8, 9.5), (9.4, 5.5, 10.2, 9.5))
COUNTER_M = (11.8, 0.0, 12.1, 2.6)
AISLES_M = {
    "fruit": (0.0, 5.5, 2.6, 9.5),
    "bakery": (3.4, 5.5, 6.0, 9.5),
    "drinks": (6.8, 5.5, 9.4, 9.5),
    "household": (10.2, 5.5, WIDTH_M, 9.5),
}
ZONES_M = AISLES_M | {
    "queue": (5.0, 0.0, 10.3, 2.7),
    "till": (10.3, 0.0, 11.8, 2.7),
    "counter": (12.1, 0.0, WIDTH_M, 2.6),
    "shop": (0.0, DOOR_LINE_M, WIDTH_M, DEPTH_M),
}
PATHS_M = np.array(
    [
        (-1.5, -1.6, 6.5, -0.4),  # the pavement
        (DOOR_M[0] + 0.25, -1.6, DOOR_M[1] - 0.25, 2.0),
        (0.3, 1.1, 11.55, 5.25),
        (0.3, 2.9, 12.7, 5.25),
        (12.35, 1.1, 12.7, 3.5),
        (0.3, 9.75, 12.7, 11.2),
        *((x0 + 0.25, 4.0, x1 - 0.25, 11.0) for x0, _, x1, _ in AISLES_M.values()),
    ]
)
STREETS, SILL, HALL = (-1.0 - 1.0j, 6.0 - 1.0j), 2.5 - 0.7j, 2.5 + 2.0j
FRONT_M, BACK_M = 4.3, 10.5  # y of the two cross aisles
TAIL, HEAD, TILL, SPACING_M, LONGEST_QUEUE = 4.2 + 1.7j, 9.6 + 1.7j, 11.25 + 1.7j, 0.7, 6

OPEN_S = 12 * 3600
PARTIES_AN_HOUR = 104
BY_HOUR = (0.35, 0.6, 0.9, 1.1, 1.4, 1.25, 0.9, 0.85, 1.15, 1.55, 1.3, 0.65)
BY_WEEKDAY = (0.85, 0.8, 0.9, 1.0, 1.2, 1.35, 0.9)
PARTY_SIZES = (0.72, 0.22, 0.06)  # the shares who come alone, in twos and in threes
APPEAL = (0.75, 0.65, 0.55, 0.35)  # the chance of stopping in each aisle
SHORTEST_STOP_S, STOP_S, BUYS, SERVICE_S, PATIENCE_S = 8.0, 28.0, 0.65, (12.0, 14.0), (25.0, 130.0)
NEAR_M, NEAR_S, BLOCKED_S = 1.3, 2.5, 30.0  # somebody whose place is taken makes do, or squeezes through
SLOTS = 64

WALK, QUEUE, SERVE, ASIDE = range(4)
LEG = np.dtype(
    [("goal", "c16"), ("stay_s", "f8"), ("face", "f8"), ("kind", "i8"), ("reached_s", "f8"), ("left_s", "f8")]
)
# A person's own script is the legs `first` to `last` of their party's `leader`, at whose side they keep.
PERSON = np.dtype(
    [(name, "f8") for name in ("comes_s", "pace_m_s", "stature_m", "patience_s", "side")]
    + [(name, "i8") for name in ("leader", "first", "last", "slot")]
    + [("is_staff", "?")]
)
WALKER = np.dtype(
    [("who", "i8"), ("leg", "i8"), ("joined_s", "f8"), ("far_s", "f8"), ("face", "f8"), ("gait", "f8", 3)]
)

Leg = tuple[complex, float, float, int]


def _to(*places: complex) -> list[Leg]:
    return [(place, 0.0, 0.0, WALK) for place in places]


def _browsing(rng: Generator, aisles: int, stop_s: float) -> list[Leg]:
    """Up one aisle and down another, from the front of the shop and back to it."""
    legs, up = [], True
    for aisle in rng.permutation(len(AISLES_M))[:aisles]:
        x0, y0, x1, y1 = list(AISLES_M.values())[aisle]
        ends_m = (FRONT_M, BACK_M) if up else (BACK_M, FRONT_M)
        middle_m = (x0 + x1) / 2
        legs += _to(complex(middle_m + rng.uniform(-0.3, 0.3), ends_m[0] + rng.uniform(-0.3, 0.3)))
        stops = int(rng.random() < APPEAL[aisle]) * int(rng.integers(1, 3))
        for y_m in np.sort(rng.uniform(0, 0.8, 2) + np.add(y0, (0.9, 2.3)))[:: 1 if up else -1][:stops]:
            side = rng.choice([-1, 1])
            stay_s = SHORTEST_STOP_S + rng.exponential(stop_s)
            legs.append((complex(middle_m + 0.7 * side, min(y_m, y1 - 0.9)), stay_s, (side < 0) * np.pi, WALK))
        legs += _to(complex(middle_m + rng.uniform(-0.3, 0.3), ends_m[1] + rng.uniform(-0.3, 0.3)))
        up = not up
    return legs


def _entering(rng: Generator) -> list[Leg]:
    across_m = rng.uniform(-0.35, 0.35)
    return _to(STREETS[rng.integers(2)], SILL + across_m, HALL + across_m)


def _customer(rng: Generator) -> list[Leg]:
    legs = _entering(rng) + _browsing(rng, int(rng.choice([2, 4], p=(0.55, 0.45))), STOP_S)
    if rng.random() < BUYS:
        service_s = SERVICE_S[0] + rng.exponential(SERVICE_S[1])
        legs += _to(TAIL + 0.1 + 2.0j, TAIL)
        legs += [(HEAD, 0.0, 0.0, QUEUE), (TILL, service_s, 0.0, SERVE), (3.9j, 0.0, 0.0, ASIDE)]
    return legs + _to(3.3 + 3.7j) + _entering(rng)[::-1]


def _staff(rng: Generator, rounds: bool) -> list[Leg]:
    """The cashier stays behind the counter. The other fills shelves, and comes back to it between rounds."""
    gate, post = 12.55 + 3.6j, 12.55 + (2.1j if rounds else 1.3j)
    legs = _entering(rng) + _to(3.3 + 3.9j)
    for _ in range(OPEN_S // 120 if rounds else 1):
        legs += [*_to(gate), (post, rng.uniform(60, 240) if rounds else OPEN_S, np.pi, WALK), *_to(gate + 0.4j)]
        legs += _browsing(rng, 2, 3 * STOP_S) if rounds else []
    return legs + _to(3.3 + 3.9j) + _entering(rng)[::-1]


@dataclass(frozen=True, eq=False)
class Script:
    """A day's people, in the order in which they come. Acting it out fills in when each leg was reached and left."""

    people: Array  # of PERSON
    legs: Array  # of LEG

    @classmethod
    def drawn(cls, rng: Generator, weekday: int) -> "Script":
        rates = PARTIES_AN_HOUR * BY_WEEKDAY[weekday] * np.array(BY_HOUR) * rng.lognormal(0, 0.1, len(BY_HOUR))
        comes_s = np.sort(3600 * (np.repeat(np.arange(len(rates)), n := rng.poisson(rates)) + rng.random(n.sum())))
        parties = [(60.0, _staff(rng, False), 1, True), (90.0, _staff(rng, True), 1, True)]
        for time_s in comes_s[(comes_s > 150) & (comes_s < OPEN_S - 1200)]:
            parties.append((time_s, _customer(rng), 1 + int(rng.choice(3, p=PARTY_SIZES)), False))
        people: list[tuple[float | int, ...]] = []
        legs: list[tuple[complex | float | int, ...]] = []
        for time_s, own, size, is_staff in parties:
            pace_m_s, patience_s = rng.normal(0.95, 0.12), PATIENCE_S[0] + rng.exponential(PATIENCE_S[1])
            script = len(people), len(legs), len(legs) + len(own) - 1, -1, is_staff
            for side in (0, 1, -1)[:size]:
                stature_m = float(np.clip(rng.normal(*ADULT_STATURE_M), 1.48, 1.98))
                people.append((time_s, float(np.clip(pace_m_s, 0.65, 1.3)), stature_m, patience_s, side, *script))
            legs += [(*leg, np.nan, np.nan) for leg in own]
        return cls(np.array(people, PERSON), np.array(legs, LEG))


class Acting:
    """Acts a script out from the opening on, a stretch at a time."""

    def __init__(self, script: Script, rng: Generator, opens_s: float) -> None:
        self._script, self._rng, self._opens_s, self._step = script, rng, opens_s, 0
        self._walkers, self._motion = np.zeros(SLOTS, WALKER), np.zeros((2, SLOTS), complex)
        self._walkers["who"] = -1
        self._last = np.full(SLOTS, -1, np.int32), np.zeros((SLOTS, 5), np.float32)

    def next(self, duration_s: float) -> Crowd:
        """Its first step is the last of the stretch before."""
        steps, start_s = round(duration_s / STEP_S), self._opens_s + self._step * STEP_S
        person, state = np.full((steps + 1, SLOTS), -1, np.int32), np.zeros((steps + 1, SLOTS, 5), np.float32)
        person[0], state[0] = self._last
        seed, people, legs = int(self._rng.integers(2**31)), self._script.people, self._script.legs
        place, velocity = self._motion
        _act(seed, self._step, PATHS_M, people, legs, self._walkers, place, velocity, person[1:], state[1:])
        self._step, self._last = self._step + steps, (person[-1], state[-1])
        used = np.flatnonzero((person >= 0).any(axis=0)).max(initial=0) + 1
        return Crowd(start_s, person[:, :used], state[:, :used], people["stature_m"])


@cached_njit
def _queue(walkers: Array, people: Array, legs: Array, joined_s: float) -> tuple[int, bool]:
    """How many parties joined before that time, and whether one has the till."""
    ahead, is_taken = 0, False
    for other in walkers:
        if other["who"] >= 0 and people[other["who"]]["side"] == 0:
            ahead += legs[other["leg"]]["kind"] == QUEUE and other["joined_s"] < joined_s
            is_taken = is_taken or legs[other["leg"]]["kind"] == SERVE
    return ahead, is_taken


@cached_njit
def _lead(walker: Record, walkers: Array, people: Array, legs: Array, place: complex, time_s: float) -> complex:
    """Moves on through the script, and gives the wanted velocity."""
    person, leg, onward = people[walker["who"]], legs[walker["leg"]], 0
    way = leg["goal"] - place
    if leg["kind"] == QUEUE:
        ahead, is_taken = _queue(walkers, people, legs, walker["joined_s"])
        way -= ahead * SPACING_M
        if ahead == 0 and not is_taken and abs(way) < ARRIVED_M:
            onward = 1
        elif ahead >= LONGEST_QUEUE or time_s - walker["joined_s"] > person["patience_s"]:
            onward = 2
    elif math.isnan(leg["reached_s"]):
        if abs(way) > NEAR_M or not leg["stay_s"] or leg["goal"].imag < FRONT_M:
            walker["far_s"] = time_s
        if abs(way) < ARRIVED_M * (1 if leg["stay_s"] else 1.5):
            leg["reached_s"] = time_s
        elif time_s - walker["far_s"] > NEAR_S:
            leg["reached_s"], leg["goal"], way = time_s, place, 0j
    else:
        is_closing = person["is_staff"] and time_s > OPEN_S - 240
        if time_s - leg["reached_s"] >= leg["stay_s"] or is_closing:
            onward = 1
            if is_closing and leg["goal"].real > COUNTER_M[2] and leg["goal"].imag < COUNTER_M[3]:
                legs[person["last"] - 4]["goal"] = legs[walker["leg"] + 1]["goal"]
                onward = person["last"] - 4 - walker["leg"]
    if onward:
        leg["left_s"], walker["leg"] = time_s, walker["leg"] + onward
        walker["joined_s"] = walker["far_s"] = time_s
        if walker["leg"] <= person["last"] and legs[walker["leg"]]["kind"] == ASIDE:
            legs[walker["leg"]]["goal"] += place.real - 0.2
    if abs(way) < 1.5 * ARRIVED_M and (leg["stay_s"] or leg["kind"] == QUEUE):
        walker["face"] = leg["face"] if abs(way) < ARRIVED_M else walker["face"]
        return complex(way if abs(way) > 0.12 else 0j)
    gait = walker["gait"]
    gait[2] += -0.04 * gait[2] + 0.1 * (np.random.random() - 0.5)
    return complex(person["pace_m_s"] * way / (abs(way) + 1e-6) * complex(1 + 0.3 * gait[2], 0.7 * gait[2]))


@cached_njit
def _act(
    seed: int,
    first_step: int,
    paths: Array,
    people: Array,
    legs: Array,
    walkers: Array,
    place: Array,
    velocity: Array,
    who: Array,
    state: Array,
) -> None:
    np.random.seed(seed)
    present = np.array([walker["who"] >= 0 for walker in walkers])
    coming = int(np.sum(np.array([person["slot"] >= 0 for person in people])))
    for step in range(len(who)):
        time_s = (first_step + step + 1) * STEP_S
        while coming < len(people) and people[coming]["comes_s"] <= time_s and not present.all():
            slot, person = int(np.argmin(present)), people[coming]
            person["slot"], present[slot], velocity[slot] = slot, True, 0j
            walkers[slot]["who"], walkers[slot]["leg"], coming = coming, person["first"], coming + 1
            walkers[slot]["joined_s"] = walkers[slot]["far_s"] = time_s
            place[slot] = legs[person["first"]]["goal"] + 0.5j * person["side"]
        used = len(present) - int(np.argmax(present[::-1])) if present.any() else 0
        for slot in range(used):
            if not present[slot]:
                continue
            walker, person = walkers[slot], people[walkers[slot]["who"]]
            leader, is_free = people[person["leader"]]["slot"], False
            if walkers[leader]["who"] != person["leader"] or walkers[leader]["leg"] > person["last"]:
                present[slot], walker["who"] = False, -1
                continue
            if person["side"] == 0:
                wanted = _lead(walker, walkers, people, legs, place[slot], time_s)
            else:
                heading = walkers[leader]["gait"][0]
                ahead = complex(math.cos(heading), math.sin(heading))
                beside = place[leader] + BESIDE_M * 1j * person["side"] * ahead
                gap = (beside if walkable(paths, beside) else place[leader] - BESIDE_M * ahead) - place[slot]
                is_standing = not math.isnan(legs[walkers[leader]["leg"]]["reached_s"])
                is_content = abs(gap) < 0.25 or (is_standing and abs(place[leader] - place[slot]) < 1.0)
                wanted = 0j if is_standing and is_content else velocity[leader] + (0j if is_content else gap)
                wanted *= min(1.0, 1.3 * person["pace_m_s"] / (abs(wanted) + 1e-6))
                walker["face"], is_free = walkers[leader]["face"], abs(gap) > 2.5  # else a shelf could trap them
            push = repulsion(slot, place[:used], velocity[:used], present[:used])
            leg = legs[min(walkers[leader]["leg"], person["last"])]
            is_blocked = leg["kind"] != QUEUE and time_s - walkers[leader]["joined_s"] > BLOCKED_S
            push *= 0.3 if is_blocked or not math.isnan(leg["reached_s"]) else 1.0
            is_free = is_free or (is_blocked and math.isnan(leg["reached_s"]))
            velocity[slot] += STEP_S * ((wanted - velocity[slot]) / RELAX_S + push)
            velocity[slot] *= min(1.0, 1.4 * person["pace_m_s"] / (abs(velocity[slot]) + 1e-6))
            if (
                not is_free
                and not walkable(paths, place[slot] + velocity[slot] * STEP_S)
                and walkable(paths, place[slot])
            ):
                along_x = walkable(paths, place[slot] + velocity[slot].real * STEP_S)
                velocity[slot] = velocity[slot].real if along_x else 1j * velocity[slot].imag
            place[slot] += velocity[slot] * STEP_S
            walker["face"] = gait_step(
                walker["gait"], walker["face"], place[slot], velocity[slot], person["stature_m"], state[step, slot]
            )
            who[step, slot] = walker["who"]
