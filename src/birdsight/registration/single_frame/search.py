"""Extrinsic calibration from one instant, with people as the correspondences.

For each pair of cameras, two observations are taken for one person and the rest vote on the rotation (Hough voting).
A beam search then adds one camera after another along a maximum spanning tree. Each layout of cameras is refined by
alternating data association with Gauss-Newton steps on the Schur complement, and ranked by its Bayesian evidence in
the Laplace approximation. Scores are log likelihood ratios, in nats, against the cameras seeing different people.
"""

import math
from dataclasses import replace
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, InputError, Move, Rig, Sightings, Sim2, Verdict, moved_pose
from birdsight.measurement import (
    STATURE_SPREAD_M,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    invert_symmetric,
    kernel,
    project,
)
from birdsight.registration.fixed.tracklets import confident
from birdsight.registration.graph import instants, own_pose, own_views, traverse, with_path
from birdsight.registration.single_frame.observations import POINT, GroundPoints
from birdsight.registration.verdicts import Refusal

# A point in the world, or a person who is the product of several. `next` is a person's first point, a point's next,
# or -1. The log determinant is that of the information.
GAUSSIAN = np.dtype(
    [*POINT.descr, ("information", "f8", (3, 3)), ("log_determinant", "f8"), ("camera", "i8"), ("next", "i8")],
    align=True,
)
PRIOR_INFORMATION = STATURE_SPREAD_M**-2  # each point holds it, and a person must hold it once
PAIR_GATE = 25.0  # χ²: five standard deviations
WEAK_PRIOR = (30.0**-2, 30.0**-2, 2.0**-2)  # in m and rad; keeps a camera that shares one person or none regular

# These bound the search's cost.
MOST_CAMERAS, BINS = 30, 48
ANCHORS = 10  # of the first camera's best-placed people, one is shared if any are
BEAM, TRIES = 6, 8  # layouts kept, and poses fitted for a pair or for a new camera
BEAM_DEPTH = 7.0  # nats below the best: a thousandth as likely
ROTATIONS = np.exp(2j * np.pi * np.arange(BINS) / BINS)

# Tuned on simulated csrd scenes, shelf and terrace.
LIKELY_SHARE = 0.5  # of the usual top score: at one instant, every person counts
MODEL_NOISE_M, SEED_NOISE_M = 0.06, 0.5  # what the body model leaves unexplained, and the error of a voted pose
DOF = 6.0  # of Student's t
OVERLAP_PRIOR = 3.5  # nats: cameras that are run together usually share people
# Nats for each person in a camera's view whom it does not see: in the open, and among walls, which cost some too.
MISS_IN_THE_OPEN, MISS_AMONG_WALLS, WALLS = 1.5, 0.15, 3.0
SAME_M, SAME_RAD = 1.0, 0.2  # two poses are one
SURE = 0.6  # the chance that a camera must have of being about where the best layout puts it
WIDEST_HEADING_RAD = 0.2  # as a standard deviation

Seeds = dict[tuple[int, int], list[tuple[float, Sim2]]]


class Layout(NamedTuple):
    score: float
    order: tuple[int, ...]  # of the cameras in it. The first holds the frame
    poses: Array  # (2, C) turn and shift from each camera's own floor
    information: Array  # (3 * len(order),) squared, of x, y and heading

    def from_first(self) -> list[Sim2]:
        """The poses of its cameras, by index, on the floor of the first of those."""
        poses = [Sim2(*pose) for pose in self.poses.T.tolist()]
        return [poses[min(self.order)].inverse @ poses[camera] for camera in sorted(self.order)]


class Problem(NamedTuple):
    """One instant's GroundPoints, with room to work in."""

    points: Array
    starts: Array
    views: Array
    alike: Array
    stature_m: float
    people_per_m2: float
    area_m2: float  # in which a camera could stand
    world: Array  # (N,) GAUSSIAN
    people: Array  # (N + 1,) GAUSSIAN; the last row is spare
    assignment: Assignment

    @classmethod
    def of(cls, seen: GroundPoints) -> "Problem":
        count, area_m2 = len(seen.camera), seen.area_m2
        density = max(count, 1) / max(area_m2[np.diff(seen.starts) > 0].sum(), 1)
        room = np.zeros(count, GAUSSIAN), np.zeros(count + 1, GAUSSIAN), Assignment.of(count, count)
        return cls(seen.points, seen.starts, seen.views, seen.alike, seen.stature_m, density, 3 * area_m2.max(), *room)

    def fit(self, order: tuple[int, ...], poses: Array) -> Layout:
        """The last camera of the order is the new one, whose pose is rough."""
        poses, information = poses.copy(), np.zeros((3 * len(order), 3 * len(order)))
        return Layout(_fit(self, np.array(order), poses, information), order, poses, information)


def place_each_instant(sightings: Sightings, given: Rig | None) -> Rig:
    """At each frame of the first camera, all cameras on the floor of the first that is placed then."""
    known = {camera.name: camera for camera in (given.cameras if given else ()) if camera.lens}
    poses = {name: pose for name, camera in known.items() if (pose := own_pose(camera)) is not None}
    if lacking := [name for name in sightings.cameras if name not in poses]:
        raise InputError(
            f"One instant cannot tell a lens, and the rig gives no lens and mount for {', '.join(lacking)}. "
            "Give them with --rig, or use --moving all, which finds them over time."
        )
    if len(sightings.cameras) > MOST_CAMERAS:
        raise InputError(f"There are {len(sightings.cameras)} cameras, and single instants can have {MOST_CAMERAS}.")
    cameras = [replace(known[name], world_from_camera=poses[name]) for name in sightings.cameras]
    views, sightings = own_views(cameras), sightings.keep_boxes(confident(sightings.score, LIKELY_SHARE))
    paths: list[list[Move]] = [[] for _ in cameras]
    for time_s, rows in instants(sightings, cameras):
        placed = place_cameras(ground_points(sightings, rows, views))
        for index, name in enumerate(sightings.cameras):
            to_first = placed[min(placed)].inverse @ placed[index] if index in placed else None
            paths[index].append(Move(time_s, to_first and moved_pose(poses[name], *to_first)))
    verdicts = Verdict("placed", reason="placed from single instants"), Refusal.SHARES_NOBODY.verdict()
    return Rig(tuple(with_path(camera, path, *verdicts) for camera, path in zip(cameras, paths, strict=True)))


def ground_points(sightings: Sightings, rows: Array, views: Array) -> GroundPoints:
    cues = (None if column is None else column[rows] for column in (sightings.joints, sightings.appearance))
    return GroundPoints.of(views, sightings.frame_camera[sightings.frame[rows]], sightings.boxes[rows], *cues)


def place_cameras(points: GroundPoints) -> dict[int, Sim2]:
    """The cameras that can be placed together, in the frame of one of them. None or at least two."""
    layouts = _beam_search(Problem.of(points))
    best, chances = layouts[0], np.exp(np.array([layout.score for layout in layouts]) - layouts[0].score)
    order = list(best.order)
    turns, shifts = np.array([layout.poses for layout in layouts])[:, :, order].transpose(1, 0, 2)
    turn, shift_m = turns[:, None] / turns[..., None], (shifts[:, None] - shifts[..., None]) / turns[..., None]
    alike = (abs(turn - turn[0]) < SAME_RAD) & (abs(shift_m - shift_m[0]) < SAME_M + SAME_RAD / 2 * abs(shift_m[0]))
    present = np.array([[camera in layout.order for camera in order] for layout in layouts])
    agreed = np.tensordot(chances, alike & present[:, None] & present[..., None], 1) > SURE * chances.sum()
    spread = np.linalg.inv(best.information)[2::3, 2::3]
    agreed &= np.diag(spread) + np.diag(spread)[:, None] - 2 * spread < WIDEST_HEADING_RAD**2
    kept = np.array(order)[agreed[agreed.sum(axis=1).argmax()]].tolist()
    return {camera: Sim2(best.poses[0, camera], best.poses[1, camera]) for camera in kept} if len(kept) > 1 else {}


def _beam_search(problem: Problem) -> list[Layout]:
    """Best first."""
    count = len(problem.views)
    seeds, strength = relative_poses(problem), np.zeros((count, count))
    for pair, found in seeds.items():
        strength[pair] = np.logaddexp(found[0][0], 0) + 1e-3
    root = int(strength.max(axis=1).argmax())
    layouts = [Layout(0.0, (root,), np.outer((1, 0j), np.ones(count)), np.eye(3))]
    children = [child for _, child in traverse(strength, root, "strongest")]
    for camera in children + children[:-1]:  # one that was left out may fit those that came after it
        grown = [each for layout in layouts for each in _with_camera(layout, camera, seeds, problem)]
        layouts = _distinct(layouts + grown, BEAM)
    # The first cameras were placed by few others. Now that all are there, each gets a second look.
    for camera in layouts[0].order[:2] if len(layouts[0].order) > 2 and len(layouts) > 1 else ():
        without = layouts[0]._replace(order=tuple(each for each in layouts[0].order if each != camera))
        layouts = _distinct(layouts + _with_camera(without, camera, seeds, problem), BEAM)
    return layouts


def relative_poses(problem: Problem) -> Seeds:
    """For each pair of cameras that see anybody: the second's scored poses on the first's floor, best first."""
    rows, points = [slice(*bounds) for bounds in pairwise(problem.starts)], problem.points
    spans = {camera: _spans(points[each]) for camera, each in enumerate(rows) if each.stop > each.start}
    seeds, poses = {}, np.outer((1, 0j), np.ones(len(rows)))
    for a, b in combinations(spans, 2):
        alike, layouts = problem.alike[rows[a], rows[b]].copy(), []
        votes, turns, shifts = _vote(points[rows[a]], points[rows[b]], spans[a], spans[b], alike, problem.people_per_m2)
        for seed in np.argsort(-votes)[:TRIES]:
            if votes[seed] > votes.max() - BEAM_DEPTH:
                poses[:, a], poses[:, b] = (1, 0), (turns[seed], shifts[seed])
                layouts.append(problem.fit((a, b), poses))
        seeds[a, b] = [(each.score, Sim2(*each.poses[:, b].tolist())) for each in _distinct(layouts, TRIES)]
        seeds[b, a] = [(score, pose.inverse) for score, pose in seeds[a, b]]
    return seeds


def _with_camera(layout: Layout, camera: int, seeds: Seeds, problem: Problem) -> list[Layout]:
    if camera in layout.order:
        return []
    placed, poses = [Sim2(*pose) for pose in layout.poses.T.tolist()], layout.poses.copy()
    pairs = [(score, placed[other] @ pose) for other in layout.order for score, pose in seeds[other, camera]]
    pairs.sort(key=lambda pair: -pair[0])
    tried: list[Sim2] = []
    grown: list[Layout] = []
    for score, pose in pairs:
        if len(grown) == TRIES or score < pairs[0][0] - BEAM_DEPTH:
            break
        if not any(_same(pose, other) for other in tried):
            poses[:, camera] = pose
            found = problem.fit((*layout.order, camera), poses)
            grown.append(found._replace(score=found.score + OVERLAP_PRIOR * len(layout.order)))
            tried += [pose, Sim2(*found.poses[:, camera].tolist())]
    return grown


def _distinct(layouts: list[Layout], most: int) -> list[Layout]:
    """Non-maximum suppression."""
    kept: list[Layout] = []
    for layout in sorted(layouts, key=lambda layout: -layout.score):
        if len(kept) == most or (kept and layout.score < kept[0].score - BEAM_DEPTH):
            break
        alike = (other.from_first() for other in kept if set(other.order) == set(layout.order))
        if not any(all(map(_same, poses, layout.from_first())) for poses in alike):
            kept.append(layout)
    return kept


def _same(first: Sim2, second: Sim2) -> bool:
    return bool(abs(first[0] - second[0]) < SAME_RAD / 2 and abs(first[1] - second[1]) < SAME_M)


@kernel
def _spans(points: Array) -> Array:
    """(N, N, 4) between one camera's points: the distance, its variance, the direction in bins, the variance across."""
    found, noise = np.zeros((len(points), len(points), 4)), (2 * MODEL_NOISE_M) ** 2  # of two points in two views
    for i in range(len(points)):
        for k in range(len(points)):
            dx, dy = points[k].mean[0] - points[i].mean[0], points[k].mean[1] - points[i].mean[1]
            a, b, length2 = points[i].covariance, points[k].covariance, dx * dx + dy * dy + 1e-9
            xx, xy, yy = a[0, 0] + b[0, 0], a[0, 1] + b[0, 1], a[1, 1] + b[1, 1]
            along = (xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy) / length2
            found[i, k, 0], found[i, k, 1] = math.sqrt(length2), along + noise
            found[i, k, 2], found[i, k, 3] = math.atan2(dy, dx) * BINS / (2 * math.pi), xx + yy - along + noise
    return found


@inner
def _same_facing(first: complex, second: complex) -> float:
    """The score of two von Mises directions being one. Left and right get swapped, so it is never far below 0."""
    both = first + second
    joined = math.sqrt(both.real**2 + both.imag**2 + 4) + 2
    apart = math.sqrt(first.real**2 + first.imag**2 + 4) + math.sqrt(second.real**2 + second.imag**2 + 4)
    return max(joined - apart, -3.0)


@kernel
def _vote(first: Array, second: Array, spans: Array, others: Array, alike: Array, density: float) -> tuple[Array, ...]:
    """For each anchoring pair of points: its votes, and the turn and shift that lay the second camera on the first."""
    anchors, count = min(len(first), ANCHORS), len(second)
    cues = np.empty((len(first), count, BINS), np.float32)
    for k in range(len(first)):
        for m in range(count):
            taller = first[k].mean[2] - second[m].mean[2]
            for turn in range(BINS):
                facing = _same_facing(first[k].facing, ROTATIONS[turn] * second[m].facing)
                cues[k, m, turn] = alike[k, m] + facing - 8 * taller**2
    votes, turns = np.zeros(anchors * count), np.zeros(anchors * count, np.complex128)
    shifts, total, best = turns.copy(), np.zeros(BINS, np.float32), np.zeros(BINS, np.float32)
    for i in range(anchors):
        for j in range(count):
            for turn in range(BINS):
                total[turn] = cues[i, j, turn]
            for k in range(i + 1, len(first)):
                voted = False
                for m in range(count):
                    gap, along = spans[i, k, 0] - others[j, m, 0], spans[i, k, 1] + others[j, m, 1]
                    if gap * gap > 5 * along or m == j:
                        continue
                    across = spans[i, k, 3] + others[j, m, 3]
                    score = 1 - math.log(math.pi * density * math.sqrt(along * across) + 0.02) - gap * gap / along / 2
                    bins = 0.5 + math.sqrt(across) / spans[i, k, 0] * BINS / (2 * math.pi)
                    middle, reach = spans[i, k, 2] - others[j, m, 2] + 2 * BINS, min(2 * bins, BINS / 4)
                    for near in range(int(middle - reach) + 1, int(middle + reach) + 1):
                        turn = near % BINS
                        best[turn] = max(best[turn], score + cues[k, m, turn] - ((near - middle) / bins) ** 2 / 2)
                    voted = True
                if voted:
                    for turn in range(BINS):
                        total[turn] += best[turn]
                        best[turn] = 0
            peak, slot = 0, i * count + j
            for turn in range(BINS):
                if total[turn] > total[peak]:
                    peak = turn
            votes[slot], turns[slot] = total[peak], ROTATIONS[peak]
            shifts[slot] = complex(first[i].mean[0], first[i].mean[1])
            shifts[slot] -= ROTATIONS[peak] * complex(second[j].mean[0], second[j].mean[1])
    return votes, turns, shifts


@inner
def _log_determinant(m: Array) -> float:
    a, b, c, d, e, f = m[0, 0], m[0, 1], m[0, 2], m[1, 1], m[1, 2], m[2, 2]
    return math.log(max(a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d), 1e-30))


@inner
def _to_world(point: Record, turn: complex, shift_m: complex, noise_m: float, world: Record) -> None:
    place, cos, sin, own = (
        turn * complex(point.mean[0], point.mean[1]) + shift_m,
        turn.real,
        turn.imag,
        point.covariance,
    )
    world.mean[0], world.mean[1], world.mean[2] = place.real, place.imag, point.mean[2]
    round_part, long_part = (own[0, 0] + own[1, 1]) / 2, complex((own[0, 0] - own[1, 1]) / 2, own[0, 1]) * turn * turn
    covariance = world.covariance
    covariance[0, 0] = round_part + long_part.real + noise_m**2
    covariance[1, 1] = round_part - long_part.real + noise_m**2
    covariance[0, 1], covariance[2, 2] = long_part.imag, own[2, 2]
    covariance[0, 2], covariance[1, 2] = cos * own[0, 2] - sin * own[1, 2], sin * own[0, 2] + cos * own[1, 2]
    invert_symmetric(covariance, world.information)
    world.log_determinant, world.facing, world.next = -_log_determinant(covariance), turn * point.facing, -1


@inner
def _product(person: Record, point: Record, stature_m: float, both: Record) -> float:
    """Fills `both` with their product. Gives the log of its mass: how densely the person would put the point there."""
    excess = stature_m - person.mean[2]
    chi2, pulls = -PRIOR_INFORMATION * excess**2, both.covariance
    for a in range(3):
        pull = 0.0
        for b in range(3):
            both.information[a, b] = person.information[a, b] + point.information[a, b]
            pull += point.information[a, b] * (point.mean[b] - person.mean[b])
        chi2 += pull * (point.mean[a] - person.mean[a])
        pulls[0, a] = pull
    x, y, s = pulls[0, 0], pulls[0, 1], pulls[0, 2] - PRIOR_INFORMATION * excess
    both.information[2, 2] -= PRIOR_INFORMATION
    invert_symmetric(both.information, both.covariance)
    for a in range(3):
        step = both.covariance[a, 0] * x + both.covariance[a, 1] * y + both.covariance[a, 2] * s
        both.mean[a] = person.mean[a] + step
        chi2 -= step * (x if a == 0 else y if a == 1 else s)
    both.log_determinant, both.facing = _log_determinant(both.information), person.facing + point.facing
    sharpness = person.log_determinant + point.log_determinant - both.log_determinant - math.log(PRIOR_INFORMATION)
    return float(sharpness / 2 - math.log(2 * math.pi) - (DOF / 2 + 1) * math.log(1 + max(chi2, 0.0) / DOF))


@inner
def _gain(problem: Problem, person: Record, row: int, both: Record) -> float:
    world, point = problem.world, problem.world[row]
    dx, dy = point.mean[0] - person.mean[0], point.mean[1] - person.mean[1]
    xx, yy = point.covariance[0, 0] + person.covariance[0, 0], point.covariance[1, 1] + person.covariance[1, 1]
    xy = point.covariance[0, 1] + person.covariance[0, 1]
    if yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy > PAIR_GATE * (xx * yy - xy * xy):
        return 0.0
    alike, views, other = 0.0, 0, person.next
    while other >= 0:
        alike, views, other = alike + problem.alike[row, other], views + 1, world[other].next
    place = _product(person, point, problem.stature_m, both) - math.log(problem.people_per_m2)
    return place + _same_facing(person.facing, point.facing) + alike / views


@inner
def _associate(problem: Problem, first: int, end: int, count: int) -> tuple[int, float]:
    """Assigns one camera's points to the first `count` people. Gives their new count, and the score."""
    world, people, assignment = problem.world, problem.people, problem.assignment
    both, pairs, score = people[len(people) - 1], 0, 0.0
    for row in range(first, end):
        for index in range(count):
            pairs = add_pair(assignment.pairs, pairs, row - first, index, _gain(problem, people[index], row, both))
    assign(assignment, pairs, end - first, count)
    for row in range(first, end):
        index = assignment.choice[row - first]
        if index < 0:
            people[count], index, count = world[row], count, count + 1
        else:
            score += _gain(problem, people[index], row, both)
            world[row].next, people[index] = people[index].next, both
        people[index].next = row
    return count, score


@kernel
def _fit(problem: Problem, order: Array, poses: Array, information: Array) -> float:
    """Refines the poses, fills in their information, and gives the layout's score."""
    world, people, starts, score, count = problem.world, problem.people, problem.starts, 0.0, 0
    equations, jacobians = np.zeros((len(information), len(information) + 1)), np.zeros((len(order), 3, 3))
    for annealing in (1.0, 0.4, 0.0):
        score, count = 0.0, 0
        for rank, camera in enumerate(order):
            noise_m = MODEL_NOISE_M + annealing * SEED_NOISE_M * (rank == len(order) - 1)
            for row in range(starts[camera], starts[camera + 1]):
                _to_world(problem.points[row], poses[0, camera], poses[1, camera], noise_m, world[row])
                world[row].camera = rank
            count, gain = _associate(problem, starts[camera], starts[camera + 1], count)
            score += gain
        for a in range(len(equations)):
            for b in range(len(equations) + 1):
                equations[a, b] = (a == b) * (1e9 if a < 3 else WEAK_PRIOR[a % 3])
        for index in range(count):
            if world[people[index].next].next >= 0:
                _add_person(people[index], world, order, poses, jacobians, equations)
        for a in range(len(equations)):
            for b in range(len(equations)):
                information[a, b] = equations[a, b]
        score -= _solve(equations) / 2
        for rank, camera in enumerate(order):
            turn = min(max(equations[3 * rank + 2, -1], -0.3), 0.3)
            poses[0, camera] *= complex(math.cos(turn), math.sin(turn))
            poses[1, camera] += complex(equations[3 * rank, -1], equations[3 * rank + 1, -1])
    for rank, camera in enumerate(order):
        missed = _missed(problem.views[camera], poses[0, camera], poses[1, camera], rank, world, people, count)
        score += math.log(math.exp(-MISS_IN_THE_OPEN * missed) + math.exp(-WALLS - MISS_AMONG_WALLS * missed))
    # Each camera could have stood anywhere and faced any way.
    return score + (len(order) - 1) * math.log(math.sqrt(2 * math.pi) / problem.area_m2)


@inner
def _add_person(person: Record, world: Array, order: Array, poses: Array, jacobians: Array, equations: Array) -> None:
    """Adds one person's block of the Schur complement, and its right-hand side."""
    row, concentration = person.next, 1e-9
    while row >= 0:
        point, at = world[row], 3 * world[row].camera
        arm, own = complex(person.mean[0], person.mean[1]) - poses[1, order[point.camera]], jacobians[point.camera]
        for a in range(3):
            own[a, 0], own[a, 1] = point.information[a, 0], point.information[a, 1]
            own[a, 2] = own[a, 1] * arm.real - own[a, 0] * arm.imag
        for b in range(3):
            equations[at, at + b] += own[0, b]
            equations[at + 1, at + b] += own[1, b]
            equations[at + 2, at + b] += own[1, b] * arm.real - own[0, b] * arm.imag
            for a in range(3):
                equations[at + b, -1] += own[a, b] * (person.mean[a] - point.mean[a])
        equations[at + 2, at + 2] += abs(point.facing)
        equations[at + 2, -1] += (person.facing * point.facing.conjugate()).imag / (abs(person.facing) + 1e-9)
        row, concentration = point.next, concentration + abs(point.facing)
    row, spread = person.next, person.covariance
    while row >= 0:
        other, at, own = person.next, 3 * world[row].camera, jacobians[world[row].camera]
        while other >= 0:
            to, theirs = 3 * world[other].camera, jacobians[world[other].camera]
            for a in range(3):
                for b in range(3):
                    mixed = spread[a, 0] * theirs[0, b] + spread[a, 1] * theirs[1, b] + spread[a, 2] * theirs[2, b]
                    for c in range(3):
                        equations[at + c, to + b] -= own[a, c] * mixed
            equations[at + 2, to + 2] -= abs(world[row].facing) * abs(world[other].facing) / concentration
            other = world[other].next
        row = world[row].next


@inner
def _solve(equations: Array) -> float:
    """Gauss-Jordan, into the last column. Gives the log determinant, less that of the first camera."""
    size, log_determinant = len(equations), 0.0
    for a in range(size):
        pivot = max(equations[a, a], 1e-6)
        log_determinant += math.log(pivot) * (a >= 3)
        for c in range(a, size + 1):
            equations[a, c] /= pivot
        for b in range(size):
            factor = equations[b, a] * (b != a)
            for c in range(a, size + 1):
                equations[b, c] -= factor * equations[a, c]
    return log_determinant


@inner
def _missed(view: Record, turn: complex, shift_m: complex, rank: int, world: Array, people: Array, count: int) -> float:
    """How many of the other cameras' people are well inside this one's picture, but have no box there."""
    missed = 0.0
    for index in range(count * (view.width > 0)):
        row, views = people[index].next, 0
        while row >= 0 and world[row].camera != rank:
            row, views = world[row].next, views + 1
        if row < 0:
            own = (complex(people[index].mean[0], people[index].mean[1]) - shift_m) * turn.conjugate()
            u, v = project(view, own.real, own.imag, 1.0)[:2]
            missed += (0.03 < u / view.width < 0.97 and 0 < v < view.height) * (1.0 if views > 1 else 0.6)
    return missed
