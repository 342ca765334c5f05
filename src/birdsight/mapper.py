"""The one driver of fusion and tracking, and its users: the live `Mapper`, whole recordings, and floor points."""

import math
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from birdsight.core import (
    ASSUMED_STATURE_M,
    LONGEST_LAG_S,
    Array,
    Camera,
    InputError,
    Rig,
    Sightings,
    Sim2,
    Tracks,
    frame_change,
    nearest,
    run_starts,
    unpacked,
)
from birdsight.fusion import (
    Cues,
    FrameSet,
    Fused,
    Fuser,
    Labelled,
    RigPoses,
    Schedule,
    ghosts,
    make_schedule,
    same_people,
)
from birdsight.measurement import CROWD_PER_M2, DETECTION, INDEPENDENT_S, PREDICTION, STANDING_M_S
from birdsight.registration import LiveCameras
from birdsight.tracking import OfflineTracker, Samples, Tracker, Visited, check_area, within

LATEST_S = 1.0  # a camera's frame that is this much older than its last shows that its clock has gone back
TRUSTED_S = 5.0  # a track serves as one person's label for this long, and the cues are refitted this often
CLEAR_SHARE = 0.8  # of a person that must show, for the box to tell who they are
MOST_AT_ONCE = 8000  # boxes; learning from more would hold up an instant

# To find which box is whom, in finished tracks. Tuned.
PLACE_SLACK_M, STATURE_SLACK_M, STATURE_STEP_M, NO_BIRTHS_PER_M2 = 0.1, 0.1, 0.03, 1e-6

# Guesses at a detector of floor points.
POINT_NOISE_M = 0.04  # the least; the tracker learns how much more there is
POINT_RECALL = 0.9
POINT_ODDS = 5.0  # that a point with no score is somebody


class Crops(NamedTuple):
    """What one camera shows of an instant's floor points."""

    point: Array
    camera: Array
    visible: Array  # the share of each person that is neither cut nor hidden
    appearance: Array


class Points(NamedTuple):
    """One instant's floor points, which need no fusion."""

    fused: Fused
    appearance: Array | None
    motion_m: Array | None  # (M, 2) to each point's place at the instant before

    @classmethod
    def of(
        cls, xy_m: Array, log_odds: Array | float, crops: Sequence[Crops] = (), motion_m: Array | None = None
    ) -> "Points":
        detections, none = np.zeros(len(xy_m), DETECTION), np.empty(0, np.int64)
        detections["mean"][:, :2], detections["mean"][:, 2] = xy_m, ASSUMED_STATURE_M
        detections["covariance"] = np.diag([POINT_NOISE_M**2, POINT_NOISE_M**2, 1e4])  # they say nothing of stature
        detections["log_evidence"] = math.log(POINT_RECALL / CROWD_PER_M2) + log_odds
        detections["log_unseen"], detections["views"], detections["cameras"] = math.log(1 - POINT_RECALL), 2, 1
        *boxes, appearance = map(np.concatenate, zip(*crops, strict=True)) if crops else (none, none, none, None)
        return cls(Fused(detections, np.full(len(xy_m), -1), *boxes), appearance, motion_m)


class Step(NamedTuple):
    """What hindsight needs of one instant."""

    time_s: float
    fused: Fused
    keys: Array  # of the track that took each detection
    appearance: Array | None  # of floor points' crops; that of boxes stays in the sightings


class Driver:
    """Predict, fuse, update, for each instant in order of time. Afterwards, `hindsight` improves on the whole."""

    def __init__(self) -> None:
        self.fuser, self.cues, self.tracker, self._next_fit_s = Fuser(), Cues(), Tracker(), -math.inf

    def step(self, time_s: float, seen: FrameSet | Points, appearance: Array | None = None) -> Step:
        """The least that `hindsight` needs. It gives no ids and fits no cues."""
        tracker = self.tracker
        if isinstance(seen, Points):
            if seen.motion_m is not None:
                tracker.measure_motion(time_s, seen.fused.detections["mean"][:, :2], seen.motion_m)
            predicted, fused = tracker.predict(time_s), seen.fused
            predicted["log_unseen"] = math.log(1 - POINT_RECALL)
        else:
            predicted = tracker.predict(time_s)
            fused = self.fuser.fuse(seen, predicted, tracker.births_per_m2, tracker.weight)
        self.cues.add_reid(fused, appearance)
        return Step(time_s, fused, tracker.update(fused.detections, predicted, self.fuser.stature_m), appearance)

    def update(self, time_s: float, seen: FrameSet | Points) -> tuple[Tracks, Step]:
        """A step, and the people after it. The tracks label the boxes, and the cues learn from that."""
        step, frames = self.step(time_s, seen, seen.appearance), seen if isinstance(seen, FrameSet) else None
        if frames:
            self.cues.add_facing(step.fused, frames)
        people = self.tracker.people(step.fused.detections, partial(_crops, step.fused, step.appearance, frames))
        if _has_cues(step.appearance, frames):
            self.cues.collect(step.fused, step.appearance, frames, self.tracker.labels(step.keys))
            if time_s >= self._next_fit_s or self.cues.collected > MOST_AT_ONCE:
                self._next_fit_s = time_s + TRUSTED_S
                self.tracker.change_embedding(self.cues.learn(), self.cues.reid_spread)
        return people, step

    def hindsight(self, steps: Iterable[Step], schedule: Schedule | None = None) -> tuple[OfflineTracker, Fused]:
        """Links the steps into a draft, fits the cues anew to that, and links again.

        In between, the boxes of a `schedule` are fused again, with both sides of each instant and all that was learnt.
        """
        times, parts, keys, crops = zip(*steps, strict=True)
        times_s, frames = np.array(times), schedule.whole if schedule else None
        fused, instant = Fused.concatenate(parts)
        del parts  # these, and then the draft, are as large as what follows
        appearance = frames.appearance if frames else None if crops[0] is None else np.concatenate(crops)
        fused.detections["reid_weight"] = 0  # each is in the metric of its own time
        priors, self.cues = self.tracker.priors, Cues()
        draft = OfflineTracker(times_s, instant, fused.detections, np.concatenate(keys), priors, sweeps=1)
        if _has_cues(appearance, frames):
            self.cues.collect(fused, appearance, frames, draft.labels(TRUSTED_S))
            self.cues.learn()
            priors["reid_spread"] = self.cues.reid_spread
        key = draft.track
        if schedule:
            guidance = *draft.predictions(), draft.births_per_m2
            del fused, draft
            fused, instant, key = self._fuse_again(schedule, *guidance)
        self.cues.add_reid(fused, appearance)
        tracker = OfflineTracker(times_s, instant, fused.detections, key, priors)
        tracker.cues = _crops(fused, appearance, frames, True)
        return tracker, fused

    def _fuse_again(
        self, schedule: Schedule, predicted: Array, track: Array, bounds: Array, births_per_m2: Array
    ) -> tuple[Fused, Array, Array]:
        """The new detections, with the instant of each, and the draft's track that it grew from or a key of its own."""
        weights, parts = np.minimum(np.diff(schedule.times_s, prepend=-np.inf) / INDEPENDENT_S, 1.0), []
        for now, (_, seen) in enumerate(schedule):
            own = predicted[bounds[now] : bounds[now + 1]]
            parts.append(self.fuser.fuse(seen, own, births_per_m2[now], weights[now]))
        fused, instant = Fused.concatenate(parts)
        key, known = -1 - np.arange(len(instant)), fused.prediction >= 0
        key[known] = track[(bounds[instant] + fused.prediction)[known]]
        return fused, instant, key


def _crops(fused: Fused, appearance: Array | None, frames: FrameSet | None, with_colours: bool) -> list[Samples]:
    """Of the boxes that nobody hides: the network's embeddings, which few boxes have, and the colours."""
    embeddings = (
        None if frames is None or frames.sightings.embedding is None else frames.sightings.embedding[frames.rows]
    )
    if embeddings is None and not (with_colours and appearance is not None):
        return []
    clear, none = (fused.detection_of >= 0) & (fused.visible > CLEAR_SHARE), Samples(*np.empty((3, 0), np.int64))
    cues = [none, none]
    if embeddings is not None and len(rows := np.flatnonzero(clear & embeddings.astype(bool))):
        cues[0] = Samples(fused.detection_of[rows], fused.camera[rows], unpacked(embeddings[rows]))
    if appearance is not None and with_colours:
        rows = np.flatnonzero(clear & np.isfinite(appearance).all(axis=1))
        cues[1] = Samples(fused.detection_of[rows], fused.camera[rows], appearance[rows])
    return cues


def _has_cues(appearance: Array | None, frames: FrameSet | None) -> bool:
    return appearance is not None or (frames is not None and frames.sightings.pose_features is not None)


class Mapper:
    """A live map. It never looks ahead.

    A rig that places cameras is taken as it is, unless `moving` or `survey` is given. Otherwise the mapper places the
    cameras as people walk past, refines and checks them, and follows those that move. `moving` is their names, or
    "all". With an executor as `survey`, that slow work runs there and `update` never waits for it. `area` is an (N, 2)
    polygon in metres; people outside it are left out.
    """

    def __init__(
        self,
        rig: Rig | None = None,
        *,
        area: Array | None = None,
        moving: Collection[str] | str = (),
        survey: Executor | None = None,
    ) -> None:
        self.rig: Rig | None = None  # None until a camera is placed. It is replaced whenever it changes
        self._area = check_area(area)
        self._poses, self._driver = RigPoses(), Driver()
        self._last_frames_s: dict[str, float] = {}
        self._cameras: LiveCameras | None = None
        if moving or survey or not (rig and any(camera.stays() for camera in rig.cameras)):
            names = moving.split(",") if isinstance(moving, str) else moving
            self._cameras = LiveCameras(None, moving == "all" or names, survey)
        if rig:
            self.adopt(rig)

    @property
    def moving(self) -> tuple[Camera, ...]:
        """Where the cameras that it follows are now. One that is lost has no pose."""
        return self._cameras.moving if self._cameras else ()

    @property
    def waiting_for(self) -> str:
        """What the map lacks, in a sentence or two; empty when every camera is placed."""
        return self._cameras.waiting_for if self._cameras else ""

    def introduce(self, camera: Camera, *, moves: bool = False) -> None:
        """Tells a newcomer's lens and mount, and whether it moves."""
        if self._cameras is None:
            self._cameras = LiveCameras(self.rig, (), None)
        self._cameras.calibrator.introduce(camera, moves)

    def adopt(self, rig: Rig) -> None:
        """Goes on with another rig in the same frame. The people, and what was learnt of each camera, are kept."""
        if self._cameras:
            self._cameras.calibrator.adopt(rig)
            self._keep_up(self._cameras.calibrator.rig)
        else:
            self._poses.adopt(rig)
            self.rig = rig

    def change_frame(self, rig: Rig, change: Sim2 | None = None) -> None:
        """Goes on in the frame of another rig, to which `change` leads.

        Without a `change`, the cameras that both rigs place tell it. If none do, all ids are new.
        """
        if not change and self.rig:
            change = frame_change(self.rig, rig)
        if self._cameras:
            self._cameras.move_frame(change)
        if change:
            self._driver.tracker.change_frame(Sim2(*change))
            self._driver.fuser.rescale(abs(change[0]))
        else:
            self._driver.tracker.forget()
        self.adopt(rig)

    def update(self, sightings: Sightings) -> Tracks:
        """Takes the frames of one instant, or of several in a row, and returns the people at each."""
        self._check_order(sightings)
        sightings = sightings.in_order()
        if self._cameras:
            sightings, paths = self._cameras.offer(sightings)
            rig = self._cameras.calibrator.rig
            self._keep_up(rig)
            if not (rig.placed or paths):
                return Tracks.concatenate([])
            if self._cameras.moving:
                self._poses.adopt(replace(rig, cameras=(*rig.placed, *paths)))
        schedule, driver = make_schedule(sightings, self._poses, causal=True), self._driver
        people = [driver.update(time_s, seen)[0] for time_s, seen in schedule if time_s > driver.tracker.time_s]
        return within(self._poses.on_maps(Tracks.concatenate(people))[0], self._area)

    def _keep_up(self, rig: Rig) -> None:
        if rig is not self.rig and (self.rig or rig.placed or any(camera.placed for camera in self.moving)):
            self.rig = rig
            if rig.placed:
                self._poses.adopt(rig)

    def _check_order(self, sightings: Sightings) -> None:
        ends = np.flatnonzero(np.diff(sightings.frame_camera, append=-1))
        for camera, time_s in zip(
            sightings.frame_camera[ends].tolist(), sightings.frame_time_s[ends].tolist(), strict=True
        ):
            last_s = self._last_frames_s.get(name := sightings.cameras[camera], time_s)
            if time_s < last_s - LATEST_S:
                raise InputError(
                    f"Sightings must come in order of time, but camera {name}'s {time_s} s follows {last_s} s."
                )
            self._last_frames_s[name] = max(time_s, last_s)


def track_recording(sightings: Sightings, rig: Rig, *, online: bool = False, area: Array | None = None) -> Tracks:
    """`area` is an (N, 2) polygon in metres; people outside it are left out."""
    area = check_area(area)
    return within(track_site(sightings, [rig], online=online)[0], area)


def track_site(sightings: Sightings, rigs: Sequence[Rig], *, online: bool = False) -> list[Tracks]:
    """The people of a map, and of any groups beside it. An id means the same in all."""
    return track_window(sightings, rigs, online=online, by_visit=False)[0]


def track_window(
    sightings: Sightings, rigs: Sequence[Rig], *, online: bool, by_visit: bool
) -> tuple[list[Tracks], Visited | None]:
    """With `by_visit`, hindsight leaves the hand-over to the caller, and gives the visits that the ids then count."""
    poses, driver = RigPoses(*rigs), Driver()
    schedule = make_schedule(sightings.in_order(), poses, causal=online)
    if online or not len(schedule.whole.rows):
        people = [driver.update(*each)[0] for each in (schedule if online else ())]
        return poses.on_maps(Tracks.concatenate(people)), None
    tracker, fused = driver.hindsight(starmap(driver.step, schedule), schedule)
    driver.cues.add_facing(fused, schedule.whole)
    whole = Labelled(fused, schedule.whole, schedule.times_s[tracker.links.instant], tracker.visit)
    is_false = ghosts(whole)
    tracker.relabel(np.where(is_false, -1, np.arange(len(is_false))))
    tracker.relabel(same_people(whole._replace(visit=tracker.visit)))
    return poses.on_maps(tracker.tracks(by_visit=by_visit)), tracker.visited() if by_visit else None


def identify(sightings: Sightings, rig: Rig, tracks: Tracks) -> Array:
    """(N,) each box's id, or -1. The tracks are the predictions of one more fusion, so they may have been edited."""
    ids, poses, fuser = np.full(len(sightings), -1), RigPoses(rig), Fuser()
    if not len(tracks := tracks[np.isin(tracks.level, [level.name for level in rig.levels])]):
        return ids
    times_s, starts = np.unique(tracks.time_s, return_index=True)
    predicted, bounds = _predictions(tracks, poses.laid_apart(tracks)), np.append(starts, len(tracks))
    left, statures_m = np.ones(len(sightings.frame_time_s), bool), dict[int, float]()
    # An instant takes one frame of each camera, so a camera that is quicker than the others needs several rounds.
    while len((schedule := make_schedule(sightings.keep_frames(left), poses, causal=False)).whole.rows):
        rows = np.flatnonzero(left[sightings.frame])
        for (time_s, seen), now in zip(schedule, nearest(times_s, schedule.times_s, LONGEST_LAG_S), strict=True):
            if now < 0:
                continue
            own, people = predicted[bounds[now] : bounds[now + 1]].copy(), tracks.id[bounds[now] : bounds[now + 1]]
            own["mean"][:, :2] += own["velocity"] * (time_s - times_s[now])
            own["mean"][:, 2] = [statures_m.get(each, fuser.stature_m) for each in people.tolist()]
            fused = fuser.fuse(seen, own, NO_BIRTHS_PER_M2, 1.0)
            person = np.append(np.append(people, -1)[fused.prediction], -1)
            ids[rows[seen.rows]] = person[fused.detection_of]
            for each, found in zip(person.tolist(), fused.detections, strict=False):
                before_m, variance = statures_m.get(each, fuser.stature_m), found["covariance"][2, 2]
                statures_m[each] = before_m + (found["mean"][2] - before_m) * STATURE_STEP_M**2 / (
                    STATURE_STEP_M**2 + variance
                )
        left[sightings.frame[rows[schedule.whole.rows]]] = False
    return ids


def _predictions(tracks: Tracks, xy_m: Array) -> Array:
    predicted, order = np.zeros(len(tracks), PREDICTION), np.argsort(tracks.id, kind="stable")
    steps_s = np.diff(tracks.time_s[order])
    is_step = (np.diff(tracks.id[order]) == 0) & (steps_s < LATEST_S)
    velocity = np.diff(xy_m[order], axis=0)[is_step] / steps_s[is_step, None]
    predicted["velocity"][order[1:][is_step]] = predicted["velocity"][order[:-1][is_step]] = velocity
    predicted["mean"][:, :2], variance = (
        xy_m,
        np.nan_to_num(tracks.error_m, nan=PLACE_SLACK_M) ** 2 / 2 + PLACE_SLACK_M**2,
    )
    predicted["covariance"][:, 0, 0] = predicted["covariance"][:, 1, 1] = variance
    predicted["covariance"][:, 2, 2], predicted["velocity_variance"] = STATURE_SLACK_M**2, STANDING_M_S**2
    predicted["log_odds"], predicted["walked"] = 30.0, 1
    return predicted


def track_points(time_s: Array, xy_m: Array, *, online: bool = False, area: Array | None = None) -> Tracks:
    """Tracks from another detector's floor points. A row with no place marks an instant with nobody."""
    area, xy_m, driver = check_area(area), np.asarray(xy_m, float).reshape(-1, 2), Driver()
    times_s, instant = np.unique(np.asarray(time_s, float), return_inverse=True)
    rows = np.unique(np.column_stack([instant, xy_m])[np.isfinite(xy_m).all(axis=1)], axis=0)
    if not len(rows):
        return Tracks.concatenate([])
    places = np.split(rows[:, 1:], run_starts(rows[:, 0], len(times_s))[1:-1])
    instants = zip(times_s.tolist(), (Points.of(own, math.log(POINT_ODDS)) for own in places), strict=True)
    if online:
        return within(Tracks.concatenate([driver.update(*each)[0] for each in instants]), area)
    return within(driver.hindsight(starmap(driver.step, instants))[0].tracks(), area)
