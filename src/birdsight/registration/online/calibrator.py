"""Keeps a live map's rig: what is known of each camera, when to survey again, and which answers to take.

One try at placing, refining and checking a live map's cameras. It may run in another thread or process.
The latest sightings that can place cameras. Its size is bounded, and hours with nobody about do not empty it.
How one rig differs from another.
"""

import logging
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from birdsight.core import (
    ASSUMED_STATURE_M,
    MOST_CAMERAS,
    Array,
    Camera,
    InputError,
    Mount,
    Rig,
    Sightings,
    Sim2,
    fit_similarity,
)
from birdsight.registration.fixed.calibration import calibrate_fixed, on_reference_clock
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.given import mount_fits_people, stature_scale
from birdsight.registration.fixed.tracklets import SHORTEST_STEP_S, Tracklets, confident
from birdsight.registration.graph import own_views
from birdsight.registration.moving.calibration import MOST_MOVING, first_guesses, without_place
from birdsight.registration.moving.observations import outlined, shaky_cameras
from birdsight.registration.verdicts import Refusal

log = logging.getLogger(__name__)

PIECE_S = 2.5
RECENT_S = 30.0  # are kept even if nobody walks, since people who stand can place cameras too
KEPT_S = 120.0
BOXES_PER_CAMERA, FEWEST_BOXES = 4000, 60_000
PAUSE_S = 3.0  # what is left of a stretch that is cut out; no tracklet survives it
LIKELY_SCORE, SAME_BOX = 0.5, 0.25  # a likely box has moved if an edge has by this share of its height


class Piece(NamedTuple):
    start_s: float  # of footage
    end_s: float
    sightings: Sightings
    lively: bool  # somebody walks


class Window:
    def __init__(self) -> None:
        self.pieces: deque[Piece] = deque()
        self.footage_s = 0.0
        self._open: list[Sightings] = []
        self._opened_s = 0.0
        self._origins_s: dict[str, float] = {}  # clocks may differ, so each counts from the footage when it joined
        self._kept_s: dict[str, float] = {}

    def add(self, sightings: Sightings) -> Piece | None:
        """Gives the piece that these sightings complete, if they do."""
        keep, before_s = np.zeros(len(sightings.frame_time_s), bool), self.footage_s
        frames = zip(sightings.frame_camera.tolist(), sightings.frame_time_s.tolist(), strict=True)
        for frame, (camera, time_s) in enumerate(frames):
            name = sightings.cameras[camera]
            self.footage_s = max(self.footage_s, time_s - self._origins_s.setdefault(name, time_s - before_s))
            if time_s >= self._kept_s.get(name, -np.inf) + SHORTEST_STEP_S:
                keep[frame], self._kept_s[name] = True, time_s
        if keep.any():
            if not self._open:
                self._opened_s = max(before_s, self.footage_s - float(np.ptp(sightings.frame_time_s)))
            self._open.append(replace(sightings, pose_features=None, person_id=None).keep_frames(keep))
        if not self._open or self.footage_s < self._opened_s + PIECE_S:
            return None
        joined, self._open = Sightings.concatenate(self._open), []
        piece = Piece(self._opened_s, self.footage_s, joined, _somebody_walks(joined))
        self.pieces.append(piece)
        self._trim()
        return piece

    def _trim(self) -> None:
        kept: deque[Piece] = deque()
        room_s, room = KEPT_S, max(BOXES_PER_CAMERA * len(self.pieces[-1].sightings.cameras), FEWEST_BOXES)
        for piece in reversed(self.pieces):
            if min(room_s, room) > 0 and (piece.lively or piece.end_s > self.footage_s - RECENT_S):
                kept.appendleft(piece)
                room_s, room = room_s - piece.lively * (piece.end_s - piece.start_s), room - len(piece.sightings)
        self.pieces = kept


def spliced(pieces: Sequence[Piece]) -> Sightings:
    """Each gap is cut out of all clocks alike, so that they differ as they did. The last piece keeps its times."""
    parts, shift_s, next_s = [], 0.0, pieces[-1].end_s
    for piece in reversed(pieces):
        shift_s, next_s = shift_s + max(next_s - piece.end_s - PAUSE_S, 0), piece.start_s
        parts.append(replace(piece.sightings, frame_time_s=piece.sightings.frame_time_s + shift_s))
    joined = Sightings.concatenate(parts)
    return joined.of_cameras([joined.cameras[camera] for camera in np.unique(joined.frame_camera)])


def _somebody_walks(sightings: Sightings) -> bool:
    """Whether a camera's last frame has a likely box where its first has none."""
    starts, bounds = sightings.frame_starts, np.flatnonzero(np.diff(sightings.frame_camera, prepend=-1, append=-1))
    for first, last in zip(bounds[:-1], bounds[1:] - 1, strict=True):
        before, rows = sightings.boxes[starts[first] : starts[first + 1]], slice(starts[last], starts[last + 1])
        after: Array = sightings.boxes[rows][~(sightings.score[rows] < LIKELY_SCORE)]
        apart = abs(after[:, None] - before).max(axis=2).min(axis=1, initial=np.inf)
        if (apart > SAME_BOX * (after[:, 3] - after[:, 1])).any():
            return True
    return False


SAME_CLOCK_S = 0.1  # a few seconds of footage cannot tell a smaller change
MARKS = 200  # boxes of each camera, by which a better rig is laid on the floor of the last


class Question(NamedTuple):
    pieces: Sequence[Piece]
    known: Rig  # every camera, with the last pose that it had
    young: Mapping[str, Camera]  # placed from little footage, as they were before that
    moving: frozenset[str]
    stated: Sequence[Camera]  # with mounts that are their own word, and not the user's


class Answer(NamedTuple):
    fixed: Rig  # those of the pieces, in the frame of the known ones. One that has not changed is the same object
    moving: frozenset[str]
    guesses: dict[str, list[Estimate]]  # of the moving ones' lenses and mounts
    stature_m: float  # that people have, by the heights of the cameras
    unsuited: frozenset[str]  # stated mounts that the people contradict. With any, nothing else is answered
    cost_s: float


def survey(question: Question) -> Answer:
    began_s, seen = time.perf_counter(), spliced(question.pieces)
    moving = question.moving | shaky_cameras(seen)
    if unsuited := frozenset(
        c.name for c in question.stated if c.name in seen.cameras and not mount_fits_people(c, seen)
    ):
        return Answer(Rig(()), moving, {}, ASSUMED_STATURE_M, unsuited, 0.0)
    names = [name for name in seen.cameras if name not in moving]
    with threadpool_limits(1, "blas"):
        fixed = _placed(seen.of_cameras(names), question) if names else Rig(())
        riders = [without_place(question.known[name]) for name in seen.cameras if name in moving]
        guesses, scale = _guesses(seen, fixed.placed, riders) if riders else ({}, 1.0)
    return Answer(fixed, moving, guesses, scale * ASSUMED_STATURE_M, frozenset(), time.perf_counter() - began_s)


def _placed(seen: Sightings, question: Question) -> Rig:
    known, young = question.known, question.young
    placed = {camera.name for camera in known.placed}
    present = placed & set(seen.cameras)
    if not placed:
        return _as_of_now(on_reference_clock(calibrate_fixed(seen, known)), known, seen)
    if not present:
        return Rig(tuple(replace(known[name], verdict=Refusal.OTHER_GROUP.verdict()) for name in seen.cameras))
    held = bool(present - young.keys())
    if present & young.keys() and (held or placed == present):
        given = replace(known, cameras=tuple(young.get(camera.name, camera) for camera in known.cameras))
        found = _as_of_now(calibrate_fixed(seen, given), given, seen)
        if present <= {camera.name for camera in found.placed}:
            return found if held else _in_frame_of(known, found, seen)
    return _as_of_now(calibrate_fixed(seen, known), known, seen)


def _as_of_now(found: Rig, known: Rig, seen: Sightings) -> Rig:
    """Each camera's last pose, and its clock with no drift: a minute of footage cannot tell that for days ahead."""
    cameras = []
    for camera in found.cameras:
        before, pose, now_s = known[camera.name], camera.pose_at(np.inf), seen.times_of(camera.name)[-1]
        offset_s = float(camera.reference_time(now_s) - now_s)
        if pose is None:
            verdict = Refusal.STALE.verdict() if camera.moves else camera.verdict
            camera = replace(before, world_from_camera=None, verdict=verdict)
        elif pose is before.world_from_camera and abs(before.reference_time(now_s) - now_s - offset_s) < SAME_CLOCK_S:
            camera = before
        else:
            camera = replace(camera, world_from_camera=pose, moves=(), time_offset_s=offset_s, clock_drift_ppm=0.0)
        cameras.append(camera)
    return replace(found, cameras=tuple(cameras))


def _in_frame_of(known: Rig, found: Rig, seen: Sightings) -> Rig:
    """The people stay where they were, so that zones do. The scale may change, and the reference clock is kept."""
    places = []
    for camera in known.placed:
        rows = np.flatnonzero(seen.camera == seen.cameras.index(camera.name))
        boxes = seen.boxes[rows[confident(seen.score[rows])]][:: 1 + len(rows) // MARKS]
        feet = np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])
        places.append([each.lift(feet) @ (1, 1j) for each in (found[camera.name], camera)])
    new_m, old_m = (both := np.concatenate(places, axis=1))[:, np.isfinite(both).all(axis=0)]
    turn, shift_m = fit_similarity(new_m, old_m, scaled=False)
    for _ in range(3):  # feet near the horizon land anywhere
        turn, shift_m = fit_similarity(
            new_m, old_m, 1 / (0.01 + abs(turn * new_m + shift_m - old_m) ** 2), scaled=False
        )
    late_s = known.reference.time_offset_s - found[known.reference.name].time_offset_s
    cameras = (
        replace(each.moved(turn, shift_m), time_offset_s=each.time_offset_s + late_s) if each.placed else each
        for each in found.cameras
    )
    return replace(found, cameras=tuple(cameras))


def _guesses(
    seen: Sightings, fixed: Sequence[Camera], riders: Sequence[Camera]
) -> tuple[dict[str, list[Estimate]], float]:
    def measured(sightings: Sightings) -> tuple[dict[str, Tracklets], float]:
        tracklets = {name: Tracklets.of(sightings, index) for index, name in enumerate(sightings.cameras)}
        try:
            return tracklets, stature_scale([*fixed, *riders], tracklets)
        except InputError:  # a few odd boxes must not end a live map
            return tracklets, 1.0

    tracklets, scale = measured(seen)
    guesses = {camera.name: first_guesses(camera, tracklets[camera.name], scale, fixed, seen) for camera in riders}
    if seen.joints is not None:
        views = {name: each[0].view for name, each in guesses.items() if each}
        scale = measured(outlined(seen, views | {camera.name: own_views([camera]) for camera in fixed}))[1]
    return guesses, scale


def same_pose(one: Camera, other: Camera) -> bool:
    """By value, since a rig may come from another process."""
    ours, theirs = one.world_from_camera, other.world_from_camera
    return ours is theirs if ours is None or theirs is None else np.array_equal(ours, theirs)


# These count footage in which somebody walks.
FIRST_TRY_S, LONGEST_WAIT_S, BACK_OFF = 5.0, 30.0, 0.25  # a wait is this share of the time since the cameras changed
PATIENCE_S = 20.0  # after this, a map starts with any two cameras; after three times as long, with one
YOUTH_S = 90.0  # for which a camera is placed afresh as footage comes; after that it is only checked
STILL_WORTH = 0.2  # of footage in which people only stand
REST = 9.0  # times as long as a check took passes before the next, so that checks take a tenth of a core at most


class Surveyor:
    def __init__(self, rig: Rig | None, moving: Collection[str] | bool, executor: Executor | None) -> None:
        """`moving` is True if all cameras move. Without an executor, a survey runs at once."""
        self.rig = Rig(())  # every camera met so far. A moving one has no pose
        self.moving: set[str] = set() if isinstance(moving, bool) else set(moving)
        self.follow_newcomers, self._all_move = False, moving is True
        self.answer: Answer | None = None
        self.trouble = ""
        self._executor, self._window = executor, Window()
        self._cameras: dict[str, Camera] = {}
        self._last_placed: dict[str, Camera] = {}  # a camera that is doubted may agree again
        self._young: dict[str, tuple[Camera, float]] = {}  # as it was before it was placed, and when that was
        self._stated: dict[str, Camera] = {}  # introduced with a mount
        self._unsuited: set[Mount | None] = set()
        self._walked_s = self._changed_s = self._tried_s = 0.0
        self._pending: Future[Answer] | None = None
        self._outdated, self._rested_at = False, 0.0
        if rig:
            self.adopt(rig)

    def adopt(self, rig: Rig) -> None:
        """What it places is taken to be sure. Cameras that it leaves out stay as they are."""
        for camera in rig.cameras:
            if camera.travels or self._all_move:
                self.moving.add(camera.name)
            if camera.name in self.moving:
                camera = without_place(replace(camera, verdict=None))
            elif camera.moves:
                camera = replace(camera, world_from_camera=camera.pose_at(np.inf), moves=())
            self._cameras[camera.name] = camera
            self._forget(camera.name)
        self._changed(rig, restart=False)

    def move_frame(self, change: Sim2 | None) -> None:
        """Before a rig in another frame is adopted. With no `change`, no pose can be kept."""
        for name, camera in (self._cameras | self._last_placed).items():
            if camera.placed:
                before = self._young.setdefault(name, (without_place(camera), self._walked_s))[0]
                self._cameras[name] = camera.moved(*change) if change and self._cameras[name].placed else before
        self._young = {name: each for name, each in self._young.items() if self._cameras[name].placed}
        self._last_placed, self._changed_s = {}, self._walked_s

    def introduce(self, camera: Camera, moves: bool) -> None:
        """What is known of the camera already is kept."""
        known = before = self._cameras.get(camera.name)
        moving = len(self.moving)
        if known is None and len(self._cameras) >= MOST_CAMERAS:
            raise InputError(f"Camera {camera.name} is one too many: one map can have {MOST_CAMERAS}.")
        if known and tuple(known.image_size) != tuple(camera.image_size):
            self._window, known = Window(), None  # it is another camera now
            self._forget(camera.name)
        if camera.mount in self._unsuited:
            camera = replace(camera, mount=None)
        if known is None or not known.placed:
            if camera.mount and camera.mount != (known and known.mount):
                self._stated[camera.name] = replace(camera, world_from_camera=None)
            old = known or camera
            known = replace(old, lens=camera.lens or old.lens, mount=camera.mount or old.mount, world_from_camera=None)
        self._cameras[camera.name] = known
        if moves or self._all_move or self.follow_newcomers or camera.name in self.moving:
            self._set_moving(camera.name)
        if before is None or len(self.moving) > moving or not _same(before, self._cameras[camera.name]):
            self._changed(self.rig)

    def offer(self, sightings: Sightings) -> None:
        for name, (width, height) in zip(sightings.cameras, sightings.image_sizes.tolist(), strict=True):
            if name not in self._cameras or tuple(self._cameras[name].image_size) != (width, height):
                self.introduce(Camera(name, (width, height)), moves=False)
        if (piece := self._window.add(sightings)) and len(piece.sightings):
            self._walked_s += (piece.end_s - piece.start_s) * (1 if piece.lively else STILL_WORTH)
        if not self._pending and self._is_due():
            self._tried_s, self._outdated, self._pending = self._walked_s, False, self._asked()
        if self._pending and self._pending.done():
            done, self._pending = self._pending, None
            try:
                self._take(done.result())
            except InputError as error:
                if self._executor is None:
                    raise
                self.trouble = str(error)
                log.warning("The cameras could not be placed. %s", error)

    def _is_due(self) -> bool:
        settled = self._walked_s - self._changed_s > YOUTH_S
        if not self._window.pieces or (self._executor and settled and time.monotonic() < self._rested_at):
            return False
        wait_s = np.clip(BACK_OFF * (self._tried_s - self._changed_s), FIRST_TRY_S / 2, LONGEST_WAIT_S)
        if not (self._young or self.moving or len(self.rig.placed) < len(self._cameras)):
            wait_s = LONGEST_WAIT_S if self._tried_s else 2 * FIRST_TRY_S  # a kept rig may be out of date
        return bool(self._walked_s >= max(self._tried_s + wait_s, self._changed_s + FIRST_TRY_S))

    def _asked(self) -> Future[Answer]:
        known = replace(self.rig, cameras=tuple((self._cameras | self._last_placed).values()))
        young = {name: before for name, (before, _) in self._young.items()}
        question = Question(tuple(self._window.pieces), known, young, frozenset(self.moving), (*self._stated.values(),))
        if self._executor:
            return self._executor.submit(survey, question)
        answered: Future[Answer] = Future()
        answered.set_result(survey(question))
        return answered

    def _take(self, answer: Answer) -> None:
        self._rested_at, self.trouble = time.monotonic() + REST * answer.cost_s, ""
        if self._outdated:
            return
        self.answer, before = answer, dict(self._cameras)
        for name in answer.moving - self.moving:
            self._set_moving(name)
        for name in answer.unsuited:
            self._unsuited.add(self._stated.pop(name).mount)
            self._cameras[name] = replace(self._young.pop(name, (self._cameras[name],))[0], mount=None)
        if self._tried_s > self._changed_s + YOUTH_S:
            self._stated.clear()  # they have suited for long enough
        found = answer.fixed
        if not self.rig.placed and not self._last_placed and not self._worth_starting(found):
            found = Rig(tuple(each for each in found.cameras if not each.placed))
        for camera in found.cameras:
            self._note(camera, alone=len(found.placed) < 2)
        if any(not _same(camera, before[name]) for name, camera in self._cameras.items()):
            links = {link.cameras: link for link in (*self.rig.links, *found.links)}
            scale = found.scale if found.placed else self.rig.scale
            self._changed(replace(self.rig, links=tuple(links.values()), scale=scale), restart=False)

    def _worth_starting(self, found: Rig) -> bool:
        needed_s = 0 if len(found.placed) == len(found.cameras) else PATIENCE_S * (1 if len(found.placed) > 1 else 3)
        return self._walked_s - self._changed_s >= needed_s

    def _note(self, camera: Camera, alone: bool) -> None:
        name, before = camera.name, self._cameras[camera.name]
        last = self._last_placed.pop(name, before)
        if not camera.placed and last.placed:
            self._last_placed[name] = last
            self._changed_s = self._walked_s if before.placed else self._changed_s
        elif camera.placed and not same_pose(camera, last):
            unplaced = replace(last, world_from_camera=None, verdict=None)
            self._young.setdefault(name, (unplaced, self._walked_s))
        if name in self._young and camera.placed and not alone and self._tried_s > self._young[name][1] + YOUTH_S:
            self._forget(name)
        self._cameras[name] = before if _same(camera, before) else camera

    def _forget(self, name: str) -> None:
        for doubts in (self._young, self._last_placed, self._stated):
            doubts.pop(name, None)

    def _set_moving(self, name: str) -> None:
        if name not in self.moving and len(self.moving) >= MOST_MOVING:
            raise InputError(f"Camera {name} moves, and one map can have {MOST_MOVING} that do.")
        self.moving.add(name)
        camera = self._young.pop(name, (self._last_placed.pop(name, self._cameras[name]),))[0]
        self._cameras[name] = without_place(replace(camera, verdict=None))

    def _changed(self, like: Rig, restart: bool = True) -> None:
        self.rig = replace(like, cameras=tuple(self._cameras[name] for name in sorted(self._cameras)))
        self._outdated = True
        self._changed_s = self._walked_s if restart else self._changed_s


def _same(one: Camera, other: Camera) -> bool:
    fields = ("image_size", "lens", "mount", "time_offset_s", "verdict")
    return same_pose(one, other) and all(getattr(one, name) == getattr(other, name) for name in fields)
