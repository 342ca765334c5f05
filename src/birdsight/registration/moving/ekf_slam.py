"""EKF-SLAM (Smith, Self and Cheeseman, 1990) on several maps, with people as moving landmarks.

One state holds every moving camera (pose, rates, lens) and every person (place, stature, velocity). Each frame:
predict, associate by joint compatibility, and update. Every camera is on a map, at first its own, and two maps merge
when they are found to share people. Fixed cameras hold the frame of theirs. On others, a moving one fixes the gauge.

A camera that its odometry carries never leaves its map. Its covariance grows, and the latest tracks of the people put
it right. Any other camera starts a new map when it is lost, and is relocalised from single frames.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import Array, Camera, Sim2, ahead, moved_pose
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.graph import floor_pose
from birdsight.registration.moving.association import BoxMeasurement, Landmarks
from birdsight.registration.moving.map_merging import MEMORY_S, TICK_S, VIEWPOINT, History, align, as_vector
from birdsight.registration.moving.observations import Observation
from birdsight.registration.moving.relocalisation import SEED_COVARIANCE, Hypothesis, Relocaliser, same_place
from birdsight.registration.moving.state import (
    HEADING,
    LEAST_OVERLAP,
    LOST,
    POSE,
    CameraTrack,
    JointState,
    Step,
    X,
    Y,
    pose_of,
)

FIXED, NO_MAP = 0, -1  # the numbers of the fixed cameras' map, and of none
MOST_ALIGNMENTS = 4  # at one tick; bounds the cost
# Tuned on simulated robots.
HELD = 0.5, np.radians(3.5)  # when even the surest camera's spreads are wider, the fixed ones have let go
PEERS_M, PEERS_REACH_M = 0.5, 5.0  # cameras that may differ by more over somebody so far away match no single boxes
LONGEST_PAUSE_S = 3.0  # between a camera's frames
UNNOTICED_S = 1.5  # a camera goes astray this long before that shows
LONGEST_DRIFT_S = 20.0  # beside fixed cameras that see people, whom a drifted map would contradict
TOGETHER_S = 2.0  # since two cameras of one group shared somebody
MERGE_SCORE, MERGE_MARGIN, MERGE_SPREAD_RAD = 7.0, 4.0, np.radians(5)
CORRECT_SCORE = 4.0  # for a motion that the covariance allows
CARRIED_DRIFT_M_S, FREE_DRIFT_M_S = 0.012, 0.12  # of a map that odometry holds together, and of one that nothing does
COMPATIBLE_CHI2, WIDE = 16.0, np.diag([3.0, 3.0, 0.5]) ** 2  # the 99.9 % quantile for x, y and heading; and no prior
IN_VIEW = 0.9  # of the picture's width


class EkfSlam:
    def __init__(
        self, moving: Mapping[int, Estimate], fixed: Mapping[int, Camera], stature_m: float, appearance_size: int
    ) -> None:
        """Cameras are known by small numbers."""
        cameras = max([*moving, *fixed]) + 1
        self.relocalisers = {camera: Relocaliser(prior, stature_m) for camera, prior in moving.items()}
        self.stature_m, self.state, self.time_s = stature_m, JointState(len(moving)), -np.inf
        self.landmarks, self.history = Landmarks(self.state, cameras, appearance_size), History.empty(appearance_size)
        self.tracks: dict[int, CameraTrack] = {}
        self.paths: dict[int, list[Step]] = {camera: [] for camera in moving}
        self.is_fixed = np.isin(np.arange(cameras), list(fixed))
        self.map_of = np.where(self.is_fixed, FIXED, NO_MAP)
        self.shown = FIXED  # the map that users see, beside the fixed cameras'
        self.loners: set[int] = set()  # cameras that keep maps of their own
        self.memory_s = MEMORY_S
        self._labels, self._turns = count(FIXED + 1), count()
        self._fixed_saw_s = self._adrift_s = self._tick = -np.inf
        self._last_s, self._shared_s = np.full(cameras, -np.inf), np.full((cameras, cameras), -np.inf)
        self._fixed_views: dict[int, Array] = {}

    def step(self, camera: int, seen: Observation, time_s: float, fixed_view: Array | None) -> None:
        """Takes one frame. Of simultaneous ones, the fixed cameras' come first: they say where the people are."""
        if time_s > self.time_s:
            self._predict(time_s)
        step_s, self._last_s[camera] = time_s - self._last_s[camera], time_s
        if fixed_view is None:
            self._step_moving(camera, seen, step_s)
            return
        self._fixed_views[camera] = fixed_view
        self._observe(camera, seen, fixed_view, step_s)
        if len(seen.boxes):
            self._fixed_saw_s = time_s

    def is_shown(self, camera: int) -> bool:
        return self.map_of[camera] in (FIXED, self.shown)

    def is_placed(self, camera: int) -> bool:
        track = self.tracks.get(camera)
        return bool(track and track.placed and self.is_shown(camera) and track.time_s > self.time_s - LONGEST_PAUSE_S)

    def spread(self, camera: int) -> tuple[float, float]:
        """Of its place and heading. With no fixed camera, as seen from the first other one of its map."""
        others = [
            other for other in sorted(self.tracks) if other != camera and self.map_of[other] == self.map_of[camera]
        ]
        if self.map_of[camera] == FIXED or not others:
            return self.tracks[camera].spread
        variances = np.diag(self._relative_covariance(camera, others[0], self.tracks[camera].place))
        return float(abs(variances[0] + variances[1]) ** 0.5), float(abs(variances[2]) ** 0.5)

    def drift_m_s(self, *sets: Array) -> float:
        """Of the maps of these (C,) sets of cameras against each other."""
        steady = self.is_fixed | [
            camera in self.tracks and self.tracks[camera].carried for camera in range(len(self.map_of))
        ]
        return CARRIED_DRIFT_M_S if all(steady[each].any() for each in sets) else FREE_DRIFT_M_S

    def add_track(self, camera: int, track: CameraTrack, label: int | None = None) -> CameraTrack:
        """On that map, or else on the one that is shown."""
        if label is None and self.shown == FIXED and not self.is_fixed.any():
            self.shown = next(self._labels)
        self.landmarks.forget([camera])
        self.tracks[camera] = track.moved_into(self.state, list(self.paths).index(camera))
        self.map_of[camera] = self.shown if label is None else label
        return self.tracks[camera]

    def take_over(self, before: "EkfSlam", numbers: Mapping[int, int]) -> None:
        """Another filter's tracks and their maps. `numbers` has each camera's number there, and here."""
        self._labels, self.shown, self._adrift_s = before._labels, before.shown, before._adrift_s
        if before.shown == FIXED and not self.is_fixed.any():
            self.shown = next(self._labels)
        for old, new in numbers.items():
            self._last_s[new] = before._last_s[old]
            self.add_track(new, before.tracks[old], None if before.map_of[old] == before.shown else before.map_of[old])
        old_rows, rows = (
            [row for camera in cameras for row in range(slam.tracks[camera].rows.start, slam.tracks[camera].rows.stop)]
            for slam, cameras in ((before, numbers), (self, numbers.values()))
        )
        self.state.covariance[np.ix_(rows, rows)] = before.state.covariance[np.ix_(old_rows, old_rows)]

    def move_frame(self, change: Sim2) -> None:
        self.state.move_frame(change)
        self.history.move(change, np.ones(len(self.map_of), bool))

    def forget_past(self) -> None:
        """Keeps only what the next frames need, where nothing will be smoothed."""
        self.paths = {camera: steps[-1:] for camera, steps in self.paths.items()}

    def finish(self) -> None:
        for camera, track in list(self.tracks.items()):
            self.drop(camera, astray=track.overlap < LEAST_OVERLAP and bool(self.relocalisers[camera].hypotheses))

    def drop(self, camera: int, astray: bool = False) -> None:
        self._record(camera)
        if astray:
            self._disown(camera)
        self.state.set_camera(self.tracks.pop(camera).rows, 0.0, 0.0)
        self.map_of[camera], self.relocalisers[camera].hypotheses = NO_MAP, []
        self._forget(self._only(camera))

    def _predict(self, time_s: float) -> None:
        self.landmarks.prune(self.time_s)
        if (tick := np.floor(self.time_s / TICK_S)) > self._tick:
            self._tick = tick
            self.history = self.history.added(int(tick), self.time_s, self.landmarks, self._viewpoints(int(tick)))
            self.history = self.history.between(tick - self.memory_s / TICK_S, np.inf)
            self._align_groups()
        self._fix_gauges()
        for camera, track in list(self.tracks.items()):
            if not track.carried and time_s > track.time_s + LONGEST_PAUSE_S:
                self.drop(camera)
            elif not track.carried and not track.within(LOST):
                self._disown(camera)
                self._forget(self._only(camera))
                self.map_of[camera] = next(self._labels)
                self.state.fix_gauge(track.rows, np.array([track.rows.start]))
        self._choose_shown()
        self.state.predict_people(min(time_s - self.time_s, LONGEST_PAUSE_S))
        self.time_s = time_s

    def _fix_gauges(self) -> None:
        """On each map that no fixed camera holds, the moving one that shares the most people holds the frame."""
        lately = self.landmarks.lately(self.time_s)
        shared = lately[lately.sum(axis=1) > 1].sum(axis=0)
        own = (self.map_of == FIXED) & ~self.is_fixed
        held = any(track.carried or track.within(HELD) for camera, track in self.tracks.items() if own[camera])
        if not held and self.shown == FIXED and shared[own].any():
            self.landmarks.forget(self.is_fixed)
            self.map_of[own] = self.shown = next(self._labels)
            self._adrift_s = self.time_s
        for label in set(self.map_of.tolist()) - {FIXED, NO_MAP}:
            cameras = self.map_of == label
            if shared[cameras].any() or label != self.shown or not self.is_fixed.any():
                anchor = max(
                    np.flatnonzero(cameras).tolist(), key=lambda each: (self.tracks[each].carried, shared[each])
                )
                self.state.fix_gauge(self.tracks[anchor].rows, self._members(cameras))

    def _choose_shown(self) -> None:
        last_s = self._last_s[(self.map_of == self.shown) & ~self.is_fixed].max(initial=-np.inf)
        if self.is_fixed.any():
            if last_s == -np.inf or self._fixed_saw_s > self._adrift_s + LONGEST_DRIFT_S:
                self.shown = FIXED
        elif last_s < self.time_s - LONGEST_DRIFT_S:
            seeing = set(self.map_of[self.landmarks.lately(self.time_s).any(axis=0)].tolist())
            self.shown = max(seeing, key=self._rank, default=self.shown)

    def _rank(self, label: int) -> tuple[bool, bool, int, int]:
        """Where two maps merge, the higher keeps its frame."""
        return label == FIXED, label == self.shown, int(np.sum(self.map_of == label)), -label

    def _step_moving(self, camera: int, seen: Observation, step_s: float) -> None:
        if track := self.tracks.get(camera):
            self._record(camera)
            track.predict(seen, self.time_s)
        else:
            track = self._start_map(camera, seen)
        label = int(self.map_of[camera])
        targets = {each for each in self.map_of.tolist() if each != NO_MAP and self._rank(each) > self._rank(label)}
        targets |= {label} if track.overlap < LEAST_OVERLAP else set()
        if track.carried:  # single frames are too weak to overrule odometry, and without joints to join a robot's map
            targets = (targets & {FIXED} if seen.joints is None else targets) - {label}
        maps = {
            each: self.landmarks.seen_by((self.map_of == each) & ~self._only(camera), self.time_s)
            for each in sorted(
                () if camera in self.loners else targets - set(self.map_of[list(self.loners)].tolist()),
                key=self._rank,
                reverse=True,
            )
        }
        if found := self.relocalisers[camera].update(track, seen, maps):
            track = self._relocalised(camera, found)
        if people := len(seen.boxes) + track.is_worn:
            track.adapt(self._observe(camera, seen, track, step_s), people, step_s)

    def _start_map(self, camera: int, seen: Observation) -> CameraTrack:
        """Under the camera, or where it last was. The first that odometry carries is shown at once."""
        prior, earlier = self.relocalisers[camera].prior, self.paths[camera]
        place = floor_pose(pose_of(earlier[-1].mean)) if earlier else Sim2()
        track = CameraTrack.at(prior, moved_pose(prior.pose, *place), np.zeros((3, 3)), self.time_s)
        track.odometry_s = self.time_s if seen.has_odometry else -np.inf
        is_first = track.carried and not (self.is_fixed.any() or self.tracks)
        return self.add_track(camera, track, None if is_first else next(self._labels))

    def _observe(self, camera: int, seen: Observation, view: Array | CameraTrack, step_s: float) -> int:
        """Gives the number of its people whom another camera sees too."""
        peers, track = self.map_of == self.map_of[camera], self.tracks.get(camera)
        for other in np.flatnonzero(peers & ~self._only(camera)).tolist():
            carried = [each for each in (track, self.tracks.get(other)) if each and each.carried]
            if carried and self._shared_s[camera, other] < self.time_s - TOGETHER_S:
                pivot = carried[0].place + PEERS_REACH_M * np.exp(1j * carried[0].mean[HEADING])
                peers[other] = np.trace(self._relative_covariance(camera, other, pivot)[:2, :2]) < PEERS_M**2
        shared = self.landmarks.observe(camera, BoxMeasurement(seen, view, self.stature_m), peers, self.time_s, step_s)
        self._shared_s[camera, shared.any(axis=0)] = self._shared_s[shared.any(axis=0), camera] = self.time_s
        return int(shared.any(axis=1).sum())

    def _relocalised(self, camera: int, found: Hypothesis) -> CameraTrack:
        """The camera takes its map along, unless it was found elsewhere on that."""
        track, label = self.tracks[camera], self.map_of[camera]
        group = self._only(camera) if found.map == label else self.map_of == label
        if found.map == label and not same_place(track, found.track):
            self._disown(camera)
        change = floor_pose(pose_of(found.track.mean)) @ floor_pose(pose_of(track.mean)).inverse
        self.state.fix_gauge(track.rows, self._members(group, with_people=False))
        self._merge(group, change, found.map, found.track.place, SEED_COVARIANCE / 4)
        if group.sum() == 1 and found.steps:
            steps, adrift = self.paths[camera], found.map == self.shown != FIXED
            while steps and steps[-1].time_s >= found.steps[0].time_s:
                steps.pop()
            steps += [step._replace(adrift=adrift) for step in found.steps]
        return self.add_track(camera, replace(found.track, trusted_s=-np.inf), found.map)

    def _align_groups(self) -> None:
        """Of cameras that share people, each group that odometry carries is compared with the rest of each map."""
        if not any(track.carried for track in self.tracks.values()):
            return
        together = (self._shared_s > self.time_s - TOGETHER_S) | (self.is_fixed & self.is_fixed[:, None])
        group_of = connected_components(together & (self.map_of == self.map_of[:, None]), directed=False)[1]
        seeing, jobs = self.landmarks.lately(self.time_s).sum(axis=0) > 0, {}
        seeing[list(self.loners)] = False
        for camera in (camera for camera, track in self.tracks.items() if track.carried and camera not in self.loners):
            group = group_of == group_of[camera]
            for label in sorted(set(self.map_of[seeing & ~group].tolist()) if seeing[group].any() else ()):
                others, is_own = (self.map_of == label) & ~group, label == self.map_of[camera]
                ours = group if is_own else self.map_of == self.map_of[camera]
                if not (is_own and (group & self.is_fixed).any()):
                    jobs[frozenset((ours.tobytes(), others.tobytes()))] = ours, others
        for _ in range(min(len(jobs), MOST_ALIGNMENTS)):
            if self._align(*list(jobs.values())[next(self._turns) % len(jobs)]):
                return

    def _align(self, ours: Array, theirs: Array) -> bool:
        """Whether it moved either of two sets of cameras."""
        ours, theirs = sorted(
            (ours, theirs), key=lambda each: (self._rank(self.map_of[each][0]), each[self.is_fixed].any(), each.sum())
        )
        # Of theirs, the one that has been seeing people for longest is the best witness.
        seen = np.bincount(self.history.people["camera"], minlength=len(ours)) + 1
        camera, other = int((seen * ours).argmax()), int((seen * theirs).argmax())
        pivot, label = self.tracks[camera].place, int(self.map_of[other])
        prior = self._relative_covariance(camera, other, pivot) if label == self.map_of[camera] else None
        found = align(
            self.history.of(ours), self.history.of(theirs), self._tick, pivot, self.drift_m_s(ours, theirs), prior
        )
        if found is None or found.margin < MERGE_MARGIN:
            return False
        gap = as_vector(found.change, pivot)
        if prior is not None and gap @ np.linalg.solve(prior + found.covariance, gap) < COMPATIBLE_CHI2:
            if found.score < CORRECT_SCORE:
                return False
        elif found.score < MERGE_SCORE or found.covariance[2, 2] > MERGE_SPREAD_RAD**2:
            return False
        else:
            self._merge(ours, found.change, label, pivot := found.change(pivot), WIDE)
            gap = np.zeros(3)
        columns, jacobian = self._relative_jacobian(camera, other, pivot)
        whitening = np.linalg.inv(np.linalg.cholesky(found.covariance))
        self.state.update(columns, whitening @ jacobian, whitening @ gap, np.inf)
        self._forget(ours)
        self._shared_s[camera, other] = self._shared_s[other, camera] = self.time_s
        return True

    def _merge(self, cameras: Array, change: Sim2, label: int, pivot: complex, covariance: Array) -> None:
        """Moves cameras on to a map. Their paths follow, the less the nearer to when they last shared with others."""
        since_s = self._shared_s[np.ix_(cameras, ~cameras)].max(initial=-np.inf)
        start = change.inverse(pivot)
        for camera in np.flatnonzero(cameras).tolist():
            for step in reversed(self.paths[camera]):
                if step.time_s <= since_s:
                    break
                share = 1 - (self.time_s - step.time_s) / (self.time_s - since_s)
                turn = share * np.angle(change.turn)
                place = (complex(*step.mean[:2]) - start) * np.exp(1j * turn) + start + share * (pivot - start)
                step.mean[[X, Y, HEADING]] = place.real, place.imag, step.mean[HEADING] + turn
            self.relocalisers[camera].hypotheses.clear()
        self._forget(cameras)
        self.state.move_frame(change, members := self._members(cameras))
        self.state.loosen(pivot, members, covariance)
        self.map_of[cameras] = label

    def _forget(self, cameras: Array) -> None:
        self.landmarks.forget(cameras)
        self.history = self.history.of(~cameras)

    def _record(self, camera: int) -> None:
        track, label = self.tracks[camera], int(self.map_of[camera])
        self.paths[camera].append(Step.of(track, label, track.placed, label == self.shown != FIXED))

    def _disown(self, camera: int) -> None:
        """Takes back the steps on its present map since shortly before it last shared enough people."""
        steps, since_s = self.paths[camera], self.tracks[camera].trusted_s - UNNOTICED_S
        for index in range(len(steps) - 1, -1, -1):
            if steps[index].time_s < since_s or steps[index].map != self.map_of[camera]:
                break
            steps[index] = steps[index]._replace(placed=False)

    def _only(self, camera: int) -> Array:
        return np.asarray(np.arange(len(self.map_of)) == camera)

    def _members(self, cameras: Array, with_people: bool = True) -> Array:
        """The first rows of their blocks, and of their people's."""
        people = np.isfinite(self.landmarks.table["seen_s"][:, cameras]).any(axis=1) & with_people
        own = [track.rows.start for camera, track in self.tracks.items() if cameras[camera]]
        return np.append(np.array(own, int), self.state.person_rows[people, 0])

    def _relative_jacobian(self, camera: int, other: int, pivot: complex) -> tuple[Array, Array]:
        """The columns and Jacobian of how far one camera's error moves and turns the pivot, less the other's."""
        columns, blocks = [], [np.empty((3, 0))]
        for sign, track in ((1, self.tracks.get(camera)), (-1, self.tracks.get(other))):
            if track:
                arm = pivot - track.place
                columns += [track.rows.start + row for row in POSE]
                blocks.append(sign * np.array([(1, 0, -arm.imag), (0, 1, arm.real), (0, 0, 1)]))
        return np.array(columns, int), np.hstack(blocks)

    def _relative_covariance(self, camera: int, other: int, pivot: complex) -> Array:
        columns, jacobian = self._relative_jacobian(camera, other, pivot)
        return np.asarray(jacobian @ self.state.covariance[columns[:, None], columns] @ jacobian.T)

    def _viewpoints(self, tick: int) -> Array:
        rows = []
        for camera in np.flatnonzero((self._last_s > self.time_s - TICK_S) & (self.map_of != NO_MAP)).tolist():
            if track := self.tracks.get(camera):
                view, place, way = track.prior.view[0], track.place, np.exp(1j * track.mean[HEADING])
            else:
                view = self._fixed_views[camera][0]
                place, way = complex(*view["position_m"][:2]), ahead(view["rotation"])
            rows.append((tick, camera, place, way, np.cos(np.arctan(IN_VIEW * view["width"] / 2 / view["fx"]))))
        return np.array(rows, VIEWPOINT)
