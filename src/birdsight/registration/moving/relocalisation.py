"""Relocalisation of a camera on another map, by multiple hypotheses.

Single-frame calibration against a map's people suggests poses. Each is then tracked in a filter of its own, without
touching the map, until a sequential probability ratio test accepts or rejects it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from birdsight.core import Array, moved_pose
from birdsight.measurement import VIEW
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.graph import on_own_floor
from birdsight.registration.moving.association import BoxMeasurement, Marginals
from birdsight.registration.moving.observations import Observation
from birdsight.registration.moving.state import (
    HEADING,
    LOST,
    POSE,
    SETTLING_S,
    SIZE,
    VELOCITY,
    VX,
    VY,
    CameraTrack,
    Step,
    pose_of,
)
from birdsight.registration.moving.worn import WEARER_SPREAD_M, wearer
from birdsight.registration.single_frame.observations import MOST_POINTS, POINT, GroundPoints, appearance_scores
from birdsight.registration.single_frame.search import Problem, relative_poses

SEARCH_EVERY_S, MOST_HYPOTHESES, MOST_STEPS = 0.55, 3, 300  # these bound the cost
# Tuned on simulated robots, and on terrace with panning cameras.
SEED_COVARIANCE = np.diag([0.4, 0.4, 0.06]) ** 2  # of a suggested x, y and heading
START, REJECT, ACCEPT, MARGIN = -6.0, -10.0, 10.0, 7.0  # nats, with the cost of the search taken off
FRESH_M, FRESH_S = 0.5, 2.0  # people who have walked this far are new evidence, and so are those who stood this long
SAME_M, SAME_RAD = 1.2, 0.15  # two hypotheses are one


@dataclass(eq=False)
class Hypothesis:
    track: CameraTrack
    score: float
    map: int
    matched: bool = False  # in any frame after the one that suggested it
    steps: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Relocaliser:
    prior: Estimate
    stature_m: float
    hypotheses: list[Hypothesis] = field(default_factory=list)
    searched_s: float = -np.inf
    searches: int = 0

    def update(self, own: CameraTrack, seen: Observation, maps: Mapping[int, Marginals]) -> Hypothesis | None:
        """The one that is sure, if any. Each search is of the first map, and of the others in turn."""
        time_s = own.time_s
        self.hypotheses = kept = [each for each in self.hypotheses if each.map in maps]
        for each in kept:
            self._track(each, seen, time_s, maps[each.map])
        alive = [each for each in kept if each.score > REJECT and each.track.within(LOST)]
        peopled = [label for label, others in maps.items() if len(others.mean) > 1]
        if time_s >= self.searched_s + SEARCH_EVERY_S and len(seen.boxes) + own.is_worn > 1 and peopled:
            self.searched_s, self.searches = time_s, self.searches + 1
            for label in dict.fromkeys([peopled[0], peopled[-1 - self.searches % max(len(peopled) - 1, 1)]]):
                alive += self._search(own, seen, maps[label], label)
        kept.clear()
        for each in sorted(alive, key=lambda each: -each.score - 2 * each.matched):
            same = (each.map == other.map and same_place(each.track, other.track) for other in kept)
            if len(kept) < MOST_HYPOTHESES and not any(same):
                kept.append(each)
        rivals = [each.score + MARGIN for each in kept[1:] if each.map == kept[0].map]
        if kept and kept[0].matched and kept[0].score >= max([ACCEPT, *rivals]):
            self.hypotheses = []
            return kept[0]
        return None

    def _track(self, hypothesis: Hypothesis, seen: Observation, time_s: float, others: Marginals) -> None:
        track, step_s = hypothesis.track, time_s - hypothesis.track.time_s
        hypothesis.steps = [*hypothesis.steps[-MOST_STEPS:], Step.of(track, hypothesis.map, track.placed)]
        track.predict(seen, time_s)
        if len(seen.boxes) or track.is_worn:
            boxes = BoxMeasurement(seen, track, self.stature_m)
            track.state.set_people(others.mean, others.covariance)
            boxes.update(track.state, matches := boxes.associate(track.state, others.table), step_s)
            track.state.keep_people(np.zeros(len(others.mean), bool))
            speed_m_s = np.linalg.norm(others.mean[:, VELOCITY], axis=1).sum() / max(len(others.mean), 1)
            hypothesis.score += matches.score * np.clip(speed_m_s * step_s / FRESH_M, min(step_s, 0.2) / FRESH_S, 1)
            hypothesis.matched |= len(matches.box) > 0

    def _search(self, track: CameraTrack, seen: Observation, others: Marginals, label: int) -> list[Hypothesis]:
        """A camera that nods is taken to have the tilt that it has found on its own map."""
        pose = on_own_floor(pose_of(track.mean)) if track.is_worn else self.prior.pose
        own = GroundPoints.of(self.prior.posed(pose).view, np.zeros(len(seen.boxes), int), seen.boxes, seen.joints)
        ours = np.zeros(int(track.is_worn), POINT)
        ours["mean"], ours["covariance"] = (
            wearer(np.array([(0, 0, pose[2, 3], np.pi / 2)]))[0],
            np.diag(WEARER_SPREAD_M**2),
        )
        ours, appearance = (
            np.concatenate([ours, own.points], dtype=POINT),
            np.pad(seen.appearance[own.row], ((len(ours), 0), (0, 0))),
        )
        if len(ours) < 2:
            return []
        best = np.argsort(others.covariance[:, 0, 0] + others.covariance[:, 1, 1])[: 2 * MOST_POINTS]
        people, table = np.zeros(len(best), POINT), others.table[best]
        people["mean"], people["covariance"] = others.mean[best, :3], others.covariance[best, :3, :3]
        people["facing"], camera = 4 * table["facing"], np.repeat([0, 1], [len(people), len(ours)])
        alike = appearance_scores(np.concatenate([table["appearance"], appearance]), camera)
        # The map is a first camera, which has no picture that people could be missing from.
        views = np.concatenate([np.zeros(1, VIEW), own.views], dtype=VIEW)
        points: Array = np.concatenate([people, ours], dtype=POINT)
        seeds = relative_poses(Problem.of(GroundPoints(views, camera, points, alike, self.stature_m, camera)))[0, 1]
        found = []
        for score, place in seeds[:MOST_HYPOTHESES]:
            seed = CameraTrack.at(self.prior, moved_pose(self.prior.pose, *place), SEED_COVARIANCE, track.time_s)
            seed.settled_s = track.time_s + SETTLING_S
            if track.is_worn:
                kept = np.setdiff1d(np.arange(SIZE), [*POSE, VX, VY])
                seed.mean[kept], seed.covariance[np.ix_(kept, kept)] = (
                    track.mean[kept],
                    track.covariance[np.ix_(kept, kept)],
                )
            found.append(Hypothesis(seed, score, label))
        return [each for each in found if each.score > START]


def same_place(first: CameraTrack, second: CameraTrack) -> bool:
    apart = first.mean - second.mean
    return bool(np.hypot(*apart[:2]) < SAME_M and abs(np.exp(1j * apart[HEADING]) - 1) < SAME_RAD)
