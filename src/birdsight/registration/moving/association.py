"""Data association for the EKF-SLAM, and the measurement model of a frame's boxes.

An error of the camera moves all of its boxes alike, so they are matched together, by joint compatibility (Neira and
Tardós, 2001). Here a beam search over likelihoods takes the place of branch and bound, and only the matches that most
of the beam shares are used. Scores are log likelihood ratios, in nats.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from birdsight.core import Array
from birdsight.measurement import CROWD_PER_M2, STATURE_SPREAD_M, lift
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import ERROR, POINT, box_jacobians
from birdsight.registration.moving import state as block
from birdsight.registration.moving.observations import Observation
from birdsight.registration.moving.state import DOF, PERSON_SIZE, PLACE, CameraTrack, JointState, view_of
from birdsight.registration.moving.worn import WEARER_SPREAD_M, wearer

# These bound the cost.
MOST_PEOPLE = 150  # the state costs their square, and more would place no camera better
CANDIDATES, LEAST_SCORE = 3, -4.0  # people for each box, and the log density that they must pass
BEAM, BEAM_DEPTH = 12, 6.0  # hypotheses kept, and nats below the best
NEAR_M = 2.5  # landmarks that are farther apart are not compared

# Tuned on simulated robots, and on terrace with panning cameras.
SEEN_BEFORE, SURE = 0.8, 0.7  # the prior that a box is of somebody on the map, and the posterior that decides a box
MATCH_DOF, MODEL_NOISE_M = 8.0, 0.08  # of the Student's t between a box and its person on the floor
RANGE_SPREAD_M = 10.0  # a weak prior on where a box's person stands
INDEPENDENT_S = 0.4  # boxes of one person that are closer in time err alike
APPEARANCE_SCORE, FACING_SCORE = (4.0, 0.7), (2.0, 0.6)  # for each unit of cosine, and what strangers get by chance
LATELY_S, GONE_S = 0.7, 1.1  # since a person was seen
MERGE_AFTER_S, MERGE_ODDS = 0.3, np.exp(0.5)  # until a velocity is known, and over all rivals
# How densely other people lie in place, stature and velocity, and how far two views of one person differ in those.
STRANGERS, APART = 0.15 / 0.25 / 5.0, np.array([0.15, 0.15, 0.06, 0.2, 0.2])


class Matches(NamedTuple):
    box: Array
    person: Array
    new: Array  # boxes of nobody on the map. Those that may be either are in neither list
    score: float  # for the camera seeing the map's people, against its seeing as many others


class Marginals(NamedTuple):
    """Some of the landmarks, each taken alone."""

    table: Array
    mean: Array
    covariance: Array


class BoxMeasurement:
    """One frame's boxes, seen through a fixed camera's view or by a camera of the state. A wearer comes last."""

    def __init__(self, seen: Observation, camera: Array | CameraTrack, stature_m: float) -> None:
        self.seen, self.columns, self._chain = seen, np.empty(0, int), np.empty((unknown.UNKNOWNS, 0))
        self._wearer, by_pose = np.empty((0, 3)), np.empty((0, 3, 0))
        if isinstance(camera, CameraTrack):
            self._wearer, by_pose = wearer(camera.mean[None][: camera.is_worn])
            self.columns, self._chain = camera.rows.start + np.arange(block.VX), _unknowns_by_state(camera.mean)
            camera = view_of(camera.prior, camera.mean)
        self.view, every = camera, np.arange(len(seen.boxes) + len(by_pose))
        self._wearer_by_camera = np.pad(by_pose, ((0, 0), (0, 0), (0, len(self.columns) - by_pose.shape[2])))
        self.appearance = np.pad(seen.appearance, ((0, len(by_pose)), (0, 0)))
        # The inverse model: (N, 3) places and statures, their covariances, and their (N, 3, K) Jacobian by the camera.
        lifted = lift(self.view, np.zeros(len(seen.boxes), int), seen.boxes, stature_m, STATURE_SPREAD_M)
        self.mean = np.concatenate([lifted.mean, self._wearer])
        by_person, by_camera, _ = self.linearise(every, self.mean)
        prior = np.diag(np.array([RANGE_SPREAD_M, RANGE_SPREAD_M, STATURE_SPREAD_M]) ** -2)
        self.covariance = np.linalg.inv(by_person.mT @ by_person + prior)
        self.by_camera = -self.covariance @ by_person.mT @ by_camera
        ray = (self.mean[:, :2] - self.view["position_m"][:, :2]) @ (1, 1j)
        self.facing = np.append(seen.facing, np.zeros(len(by_pose))) * ray / (abs(ray) + 1e-9)

    def linearise(self, boxes: Array, people: Array) -> tuple[Array, Array, Array]:
        """The edges' whitened (N, 4, 3) Jacobian by the person, (N, 4, K) by the camera, and (N, 4) residuals."""
        real = boxes[boxes < len(self.seen.boxes)]
        rows, weights = box_jacobians(self.view, self.seen.boxes[real], people[: len(real)]), self.seen.weights[real]
        rows[:, 3] *= np.where(rows[:, 3, ERROR] < 0, weights[:, 1], 1)[:, None]
        rows *= weights[:, :1, None]
        by_person, by_camera, residuals = rows[..., POINT:ERROR], rows[..., :POINT] @ self._chain, rows[..., ERROR]
        if len(real) < len(boxes):
            whitening = np.eye(4, 3) / WEARER_SPREAD_M
            by_person, by_camera = (
                np.concatenate([by_person, [whitening]]),
                np.concatenate([by_camera, -whitening @ self._wearer_by_camera]),
            )
            residuals = np.concatenate([residuals, (self._wearer - people[-1]) @ whitening.T])
        return by_person, by_camera, residuals

    def associate(self, state: JointState, table: Array, eligible: Array | bool = True) -> Matches:
        """With those of the state's people who are eligible. `table` has everybody's row of the landmark table."""
        mean, covariance, people, cue = self.mean, self.covariance, state.people, self._cues(table)
        # Given a person's stature, a box says where on the floor they are.
        by_stature = covariance[:, :2, 2:] / covariance[:, 2:, 2:]
        noise = covariance[:, :2, :2] - by_stature * covariance[:, 2:, :2] + MODEL_NOISE_M**2 * np.eye(2)
        by_camera = self.by_camera[:, :2] - by_stature * self.by_camera[:, 2:]
        gap = mean[:, None, :2] + by_stature.mT * (people[:, 2:3] - mean[:, None, 2:]) - people[:, :2]
        jacobian = np.concatenate([-by_camera, np.broadcast_to(np.eye(2), noise.shape), -by_stature], axis=2)
        columns = np.column_stack([np.tile(self.columns, (len(people), 1)), state.person_rows[:, :3]])
        known = state.covariance[columns[:, :, None], columns[:, None]]
        alone = _log_density(noise[:, None] + jacobian[:, None] @ known @ jacobian[:, None].mT, gap) + cue
        alone = np.where(eligible, alone, -np.inf)
        box, person = np.nonzero((alone > LEAST_SCORE) & ((-alone).argsort(axis=1).argsort(axis=1) < CANDIDATES))

        rows, joint = np.arange(2 * len(box)).reshape(-1, 2, 1), np.zeros((2 * len(box), len(state.mean)))
        joint[rows, columns[person, None]] = jacobian[box]
        together = joint @ state.covariance @ joint.T
        together[rows, rows.mT] += noise[box]
        return _joint_compatibility(box, person, gap[box, person].ravel(), together, cue[box, person], len(mean))

    def update(self, state: JointState, matches: Matches, step_s: float) -> None:
        if len(matches.box):
            by_person, by_camera, residuals = self.linearise(matches.box, state.people[matches.person, :3])
            jacobian = np.hstack([by_camera.reshape(residuals.size, -1), block_diag(*by_person)])
            columns = np.concatenate([self.columns, state.person_rows[matches.person, :3].ravel()])
            weight = np.sqrt(min(step_s / INDEPENDENT_S, 1))
            state.update(columns, weight * jacobian, weight * residuals.ravel(), DOF * weight**2)

    def _cues(self, table: Array) -> Array:
        """(N, M) scores from appearance and facing."""
        ours, theirs, turn = self.appearance, table["appearance"], np.outer(self.facing, table["facing"].conj())
        alike = APPEARANCE_SCORE[0] * ours @ theirs.T - APPEARANCE_SCORE[1] * np.outer(ours.any(1), theirs.any(1))
        return np.asarray(alike + FACING_SCORE[0] * turn.real - FACING_SCORE[1] * abs(turn))


class Landmarks:
    """The table of the state's people: when each camera last saw them, and how they looked."""

    def __init__(self, state: JointState, cameras: int, appearance_size: int) -> None:
        cues = ("appearance", "f4", (appearance_size,)), ("facing", "c16"), ("box_m2", "f8")
        self.table = np.zeros(0, [("id", "i8"), ("seen_s", "f8", (cameras,)), ("first_s", "f8"), *cues])
        self.state, self._born = state, 0

    def observe(self, camera: int, boxes: BoxMeasurement, peers: Array, time_s: float, step_s: float) -> Array:
        """Associates with the people of the (C,) peers, updates, and adds new people.

        Gives (P, C): which other cameras see each of its people.
        """
        eligible = np.isfinite(self.table["seen_s"][:, peers]).any(axis=1)
        matches, before = boxes.associate(self.state, self.table, eligible), self.state.mean[boxes.columns]
        boxes.update(self.state, matches, step_s)
        people = np.append(matches.person, len(self.table) + np.arange(len(matches.new)))
        if len(new := matches.new):
            mean = boxes.mean[new] + boxes.by_camera[new] @ (self.state.mean[boxes.columns] - before)
            self.state.add_people(mean, boxes.covariance[new], boxes.columns, boxes.by_camera[new])
            born = np.zeros(len(new), self.table.dtype)
            born["id"], born["seen_s"], born["first_s"] = self._born + np.arange(len(new)), -np.inf, time_s
            self._born += len(new)
            self.table = np.concatenate([self.table, born], dtype=born.dtype)
        rows, self.table["seen_s"][people, camera] = np.append(matches.box, new), time_s
        self.table["appearance"][people], self.table["facing"][people] = boxes.appearance[rows], boxes.facing[rows]
        self.table["box_m2"][people] = boxes.covariance[rows, 0, 0] + boxes.covariance[rows, 1, 1]
        shared = self.lately(time_s)[people] & (np.arange(len(peers)) != camera)
        self._merge_duplicates(camera, peers, time_s)
        return np.asarray(shared)

    def lately(self, time_s: float) -> Array:
        """(M, C) who has lately been seen by which camera."""
        return np.asarray(self.table["seen_s"] > time_s - LATELY_S)

    def seen_by(self, cameras: Array, time_s: float) -> Marginals:
        known, state = self.lately(time_s)[:, cameras].any(axis=1), self.state
        rows = state.person_rows[known]
        return Marginals(self.table[known], state.mean[rows], state.covariance[rows[:, :, None], rows[:, None]])

    def prune(self, time_s: float) -> None:
        keep = self.table["seen_s"].max(axis=1, initial=-np.inf) > time_s - GONE_S
        self._keep(keep & (np.cumsum(keep) <= MOST_PEOPLE))

    def forget(self, cameras: Array | list[int]) -> None:
        """What these have seen. Those whom only they saw go."""
        self.table["seen_s"][:, cameras] = -np.inf
        self.prune(-np.inf)

    def _merge_duplicates(self, camera: int, peers: Array, time_s: float) -> None:
        """Joins each of the camera's people to the one whom another camera clearly sees in their place."""
        state, seen_s = self.state, self.table["seen_s"]
        lately, place = self.lately(time_s).astype(float), state.people[:, PLACE] @ (1, 1j)
        near = (abs(place - place[:, None]) < NEAR_M) & (lately @ peers > 0)
        a, b = np.nonzero((lately[:, [camera]] > 0) & (lately @ lately.T == 0) & near)
        if not len(a):
            return
        rows, minus = np.hstack([state.person_rows[a], state.person_rows[b]]), np.kron([1, -1], np.eye(PERSON_SIZE))
        spread = minus @ state.covariance[rows[:, :, None], rows[:, None]] @ minus.T + np.diag(APART**2)
        gap = state.mean[rows] @ minus.T
        chi2 = (gap * np.linalg.solve(spread, gap[..., None])[..., 0]).sum(axis=1)
        odds = np.exp(-chi2 / 2) / np.sqrt(np.linalg.det(2 * np.pi * spread)) / STRANGERS
        # Two of other cameras' people are no rivals if they may be one themselves.
        rivals = ((a == a[:, None]) & (lately[b] @ lately[b].T > 0)) | (b == b[:, None])
        settled = np.maximum(self.table["first_s"][a], self.table["first_s"][b]) <= time_s - MERGE_AFTER_S
        sure = np.flatnonzero(settled & (odds > 1) & (odds > MERGE_ODDS * (rivals @ odds - odds)))
        sure = sure[np.argsort(-odds[sure])]
        if len(sure := sure[np.unique(a[sure], return_index=True)[1]]):
            jacobian = block_diag(*[minus / APART[:, None]] * len(sure))
            state.update(rows[sure].ravel(), jacobian, -(gap[sure] / APART).ravel(), np.inf)
            older, younger = np.minimum(a, b)[sure], np.maximum(a, b)[sure]
            seen_s[older] = np.maximum(seen_s[older], seen_s[younger])
            self._keep(~np.isin(np.arange(len(seen_s)), younger))

    def _keep(self, keep: Array) -> None:
        self.state.keep_people(keep)
        self.table = self.table[keep]


def _joint_compatibility(box: Array, person: Array, gap: Array, covariance: Array, cue: Array, boxes: int) -> Matches:
    """From P candidates, sorted by box, with their (2P,) innovations on the floor and the covariance of those."""
    scores, chosen, gaps, spreads = np.zeros(1), np.zeros((1, len(box)), bool), gap[None], covariance[None]
    cue = cue + np.log(SEEN_BEFORE / (1 - SEEN_BEFORE) / CROWD_PER_M2)
    for first, count in zip(*np.unique(box, return_index=True, return_counts=True)[1:], strict=True):
        rows, candidates = np.arange(2 * count).reshape(count, 2), slice(first, first + count)
        own, spread = gaps[:, rows], spreads[:, rows[:, :, None], rows[:, None]]
        matched = scores[:, None] + _log_density(spread, own) + cue[candidates]
        matched[chosen @ (person[:, None] == person[candidates])] = -np.inf
        options = np.column_stack([matched, scores]).ravel()
        best = np.argsort(-options)[:BEAM]
        parent, pick = np.divmod(best[options[best] > options[best[0]] - BEAM_DEPTH], count + 1)
        scores, chosen, taken = options[parent * (count + 1) + pick], chosen[parent], pick < count
        chosen[taken, first + pick[taken]] = True
        # Each hypothesis conditions the remaining innovations on its match.
        pick, rest = np.minimum(pick, count - 1), slice(2 * count, None)
        cross = spreads[parent[:, None], rows[pick], rest] * taken[:, None, None]
        gain = np.linalg.solve(spread[parent, pick], cross)
        gaps = gaps[parent, rest] - np.einsum("ka,kab->kb", own[parent, pick], gain)
        spreads = spreads[parent, rest, rest] - cross.mT @ gain
    total = np.logaddexp.reduce(scores)
    chance = np.exp(scores - total) @ chosen
    new = np.flatnonzero(np.bincount(box, chance, boxes) < 1 - SURE)
    return Matches(box[chance > SURE], person[chance > SURE], new, float(total + boxes * np.log(1 - SEEN_BEFORE)))


def _log_density(spread: Array, gap: Array) -> Array:
    """Student's, from (..., 2, 2) and (..., 2)."""
    xx, xy, yy, x, y = spread[..., 0, 0], spread[..., 0, 1], spread[..., 1, 1], gap[..., 0], gap[..., 1]
    determinant = np.maximum(xx * yy - xy * xy, 1e-9)
    chi2 = abs(yy * x * x - 2 * xy * x * y + xx * y * y) / determinant
    return np.asarray(-np.log(2 * np.pi * np.sqrt(determinant)) - (MATCH_DOF / 2 + 1) * np.log1p(chi2 / MATCH_DOF))


def _unknowns_by_state(mean: Array) -> Array:
    """The Jacobian of the bundle adjustment's unknowns by a camera's pose and lens."""
    chain = np.zeros((unknown.UNKNOWNS, block.VX))
    chain[[unknown.X, unknown.Y, unknown.Z, unknown.HEADING], [block.X, block.Y, block.Z, block.HEADING]] = 1
    chain[[unknown.LOG_FOCAL, unknown.BEND], [block.LOG_FOCAL, block.BEND]] = 1
    chain[:2, block.PITCH] = -np.sin(mean[block.HEADING]), np.cos(mean[block.HEADING])
    chain[:3, block.ROLL] = block.pose_of(mean)[:3, 2]
    return chain
