"""EKF-SLAM (Smith, Self and Cheeseman, 1990) with people as moving landmarks.

One state holds every moving camera (pose, rates, lens) and every person (place, stature, velocity). Each frame:
predict, associate by joint compatibility, update, and relocalise a lost camera. Fixed cameras hold the map's frame.
While none does, the map is adrift and a moving one fixes the gauge, until a fixed one is relocalised (loop closure).
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from birdsight.core import Array, Camera, Sim2, moved_pose
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.graph import floor_pose
from birdsight.registration.moving.association import BoxMeasurement, Landmarks
from birdsight.registration.moving.observations import Observation
from birdsight.registration.moving.relocalisation import SEED_COVARIANCE, Relocaliser, same_place
from birdsight.registration.moving.state import LEAST_OVERLAP, LOST, CameraTrack, JointState, Step, known_prior, pose_of

# Tuned on simulated robots.
HELD = 0.5, np.radians(3.5)  # when even the surest camera's spreads are wider, the fixed ones have let go
LONGEST_PAUSE_S = 3.0  # between a camera's frames
UNNOTICED_S = 1.5  # a camera goes astray this long before that shows
LONGEST_DRIFT_S = 20.0  # beside fixed cameras that see people, whom a drifted map would contradict


class EkfSlam:
    def __init__(
        self, moving: Mapping[int, Estimate], fixed: Mapping[int, Camera], stature_m: float, appearance_size: int
    ) -> None:
        """Cameras are known by small numbers."""
        priors = {**moving, **{number: known_prior(camera) for number, camera in fixed.items()}}
        self.relocalisers = {camera: Relocaliser(prior, stature_m) for camera, prior in priors.items()}
        self.has_fixed, self.stature_m, self.state = bool(fixed), stature_m, JointState(len(moving))
        self.landmarks = Landmarks(self.state, max(priors) + 1, appearance_size)
        self.tracks: dict[int, CameraTrack] = {}
        self.finished: dict[int, list[list[Step]]] = {camera: [] for camera in moving}
        self.time_s = self._fixed_saw_s = -np.inf
        self.adrift_since_s: float | None = None
        self.drifts: list[tuple[float, float, Sim2]] = []  # from when to when, and what put the map right again
        self._last_s = dict.fromkeys(priors, -np.inf)

    def step(self, camera: int, seen: Observation, time_s: float, fixed_view: Array | None) -> None:
        """Takes one frame. Of simultaneous ones, the fixed cameras' come first: they say where the people are."""
        if time_s > self.time_s:
            self._predict(time_s)
        step_s, self._last_s[camera] = time_s - self._last_s[camera], time_s
        if step_s > LONGEST_PAUSE_S:
            self.relocalisers[camera].hypotheses.clear()
        if fixed_view is None:
            self._step_moving(camera, seen, step_s)
            return
        if self.adrift_since_s is not None and (found := self._relocalise(camera, seen)):
            self._close_loop(found, fixed_view, self.adrift_since_s)
        if self.adrift_since_s is None:
            self.landmarks.observe(camera, BoxMeasurement(seen, fixed_view, self.stature_m), self.time_s, step_s)
        if len(seen.boxes):
            self._fixed_saw_s = time_s

    def add_track(self, camera: int, track: CameraTrack) -> CameraTrack:
        self.tracks[camera] = track.moved_into(self.state, list(self.finished).index(camera))
        return self.tracks[camera]

    def forget_past(self) -> None:
        """Keeps only what the next frames need, where nothing will be smoothed."""
        self.drifts.clear()
        self.finished = {camera: paths[-1:] for camera, paths in self.finished.items()}
        for track in (
            *self.tracks.values(),
            *(h.track for each in self.relocalisers.values() for h in each.hypotheses),
        ):
            track.steps.clear()

    def finish(self) -> None:
        for camera, track in list(self.tracks.items()):
            self._lose(camera, astray=track.overlap < LEAST_OVERLAP and bool(self.relocalisers[camera].hypotheses))

    def _predict(self, time_s: float) -> None:
        self.landmarks.prune(self.time_s)
        self._fix_gauge()
        drifted = self.adrift_since_s is not None and self._fixed_saw_s > self.adrift_since_s + LONGEST_DRIFT_S
        for camera, track in list(self.tracks.items()):
            if (lost := not track.within(LOST)) or drifted or time_s > track.time_s + LONGEST_PAUSE_S:
                self._lose(camera, astray=lost)
        if self.has_fixed and not self.tracks and self.adrift_since_s is not None:
            self.drifts.append((self.adrift_since_s, self.time_s, Sim2()))
            self.adrift_since_s = None
            self.landmarks.prune(np.inf)
        self.state.predict_people(min(time_s - self.time_s, LONGEST_PAUSE_S))
        self.time_s = time_s

    def _fix_gauge(self) -> None:
        """Where no fixed camera does, the moving one that shares the most people holds the frame."""
        lately = self.landmarks.lately(self.time_s)
        shared = {camera: np.sum(lately[lately[:, camera]].sum(axis=1) > self.has_fixed) for camera in self.tracks}
        held = self.has_fixed and self.adrift_since_s is None and any(t.within(HELD) for t in self.tracks.values())
        if any(shared.values()) and not held:
            self.adrift_since_s = self.time_s if self.adrift_since_s is None else self.adrift_since_s
            self.state.fix_gauge(self.tracks[max(shared, key=shared.__getitem__)].rows)
            for step in (step for track in self.tracks.values() for step in track.steps[-1:]):
                step.gain[:] = 0  # later errors are measured from another camera, and say nothing of the earlier

    def _step_moving(self, camera: int, seen: Observation, step_s: float) -> None:
        if track := self.tracks.get(camera):
            track.predict(seen, self.time_s)
        if track and track.overlap >= LEAST_OVERLAP:
            self.relocalisers[camera].hypotheses.clear()
        elif found := self._relocalise(camera, seen) or self._start_map(camera, seen):
            if track:
                self._lose(camera, astray=not same_place(track, found))
            track = self.add_track(camera, found)
        if track and len(seen.boxes):
            shared = self.landmarks.observe(camera, BoxMeasurement(seen, track, self.stature_m), self.time_s, step_s)
            track.adapt(shared, len(seen.boxes), step_s)

    def _relocalise(self, camera: int, seen: Observation) -> CameraTrack | None:
        return self.relocalisers[camera].update(seen, self.time_s, self.landmarks.of_others(camera, self.time_s))

    def _start_map(self, camera: int, seen: Observation) -> CameraTrack | None:
        """With nothing else on the map, it starts under a camera that sees two people, or where that last was."""
        if self.has_fixed or self.tracks or len(seen.boxes) < 2:
            return None
        self.landmarks.prune(np.inf)
        prior, earlier = self.relocalisers[camera].prior, self.finished[camera]
        place = floor_pose(pose_of(earlier[-1][-1].mean)) if earlier else Sim2()
        return CameraTrack.at(prior, moved_pose(prior.pose, *place), np.zeros((3, 3)), self.time_s)

    def _close_loop(self, found: CameraTrack, view: Array, since_s: float) -> None:
        """A fixed camera that is found on the drifting map puts that map right, as surely as it was found."""
        true = floor_pose(np.column_stack([view["rotation"][0], view["position_m"][0]]))
        change, self.adrift_since_s = true @ floor_pose(pose_of(found.mean)).inverse, None
        self.drifts.append((since_s, self.time_s, change))
        for camera, track in self.tracks.items():
            self._end_path(camera)
            self.tracks[camera] = replace(track, steps=[], settled_s=-np.inf, overlap=1.0, trusted=0)
        self.state.move_frame(change)
        jacobian = self.state.gauge_jacobian(true.shift_m)
        self.state.covariance += jacobian @ (SEED_COVARIANCE / 4) @ jacobian.T

    def _end_path(self, camera: int, astray: bool = False) -> None:
        track = self.tracks[camera]
        track.record(1.0)
        end_s = track.steps[min(track.trusted, len(track.steps) - 1)].time_s - UNNOTICED_S if astray else np.inf
        self.finished[camera].append([s if s.time_s < end_s else s._replace(placed=False) for s in track.steps])

    def _lose(self, camera: int, astray: bool) -> None:
        self._end_path(camera, astray)
        self.state.set_camera(self.tracks.pop(camera).rows, 0.0, 0.0)
        self.landmarks.table["seen_s"][:, camera] = -np.inf
