"""Footage → sightings: what is left to detect, who does it, and how the pieces join."""

import gc
import json
import logging
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import astuple, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birdsight._imports import require_extra
from birdsight.core import SPARSE_COLUMNS, Array, InputError, Sightings, stretches
from birdsight.distillation import Agreement, Student, from_arrays, to_arrays
from birdsight.inputs.detection import AppearanceLoader, DetectorSetup, LocalExecutor, Piece, Source, Task
from birdsight.inputs.lens_cues import lens_cues
from birdsight.inputs.resuming import (
    PIECE,
    ROUND,
    SETUP,
    Unfinished,
    files_fingerprint,
    method_fingerprint,
    result_fingerprint,
    rounds_fingerprint,
)
from birdsight.inputs.teaching import pays, taught
from birdsight.io import (
    GAP_FRAMES,
    GAP_S,
    NO_SIGHTINGS,
    Footage,
    Index,
    LazySightings,
    Sampling,
    described,
    frame_bins,
    joined_stretches_s,
    with_own_odometry,
)
from birdsight.perception import SAMPLE_RATE_HZ, InputSize, audio_offsets, onsets
from birdsight.progress import progress_bar
from birdsight.settings import InputSettings
from birdsight.viewer import Stills

log = logging.getLogger(__name__)

LEAST_HELP = 0.2  # of a camera's footage
BACKGROUND_ROWS = 20_000  # of a camera that has more, only the boxes near its stills are cut out of the background
LIKELY_SCORE = 0.5  # footage with no box surer than this shows only furniture and shadows


class Detected(NamedTuple):
    sightings: LazySightings
    backgrounds: dict[str, Array | None]  # each camera's view without its people
    students: dict[str, Student]  # those that did any of the work
    shares: dict[str, dict[str, int]]  # of each camera: the pictures that each detector did, and the audit's counts


def detect_footage(
    cameras: Mapping[str, Footage],
    settings: InputSettings,
    progress: bool,
    unfinished: Unfinished | None = None,
    load_appearance: AppearanceLoader | None = None,
    students: Mapping[str, Student] | None = None,
    known: Mapping[str, Array] | None = None,
) -> Detected:
    """`students`, from earlier footage of these cameras, are tried first.

    Each camera's `known` stretches are left out, and then nothing need be left.
    """
    sampling = Sampling(settings.rate, *settings.span_s)
    sources = [Source.of(name, footage, sampling, (known or {}).get(name)) for name, footage in cameras.items()]
    for source in (each for each in sources if not each.length_s() and known is None):
        raise _nothing_chosen(source.footage)
    if not (sources := [each for each in sources if each.length_s()]):
        return Detected(LazySightings.of(NO_SIGHTINGS), {}, {}, {})
    if settings.cluster:
        require_extra("cluster", "distributed", "--cluster")
    method = method_fingerprint(settings) if unfinished else ""
    keys = {each: method and result_fingerprint(each, settings, method) for each in sources}
    rounds = Rounds(
        {name: each for name, each in (students or {}).items() if name in cameras}, unfinished, keys.values()
    )
    done = {each: Coverage(each, unfinished, keys[each], rounds.key) for each in sources}
    total_s = sum(source.length_s() for source in sources)
    if unfinished and (share := 1 - sum(each.left_s for each in done.values()) / total_s) > 1e-6:
        log.warning("Going on from %s: %.0f %% of the footage is detected already.", unfinished.folder, 100 * share)
    if any(each.gaps_s for each in done.values()):
        _complete(done, rounds, settings, load_appearance, progress)
        gc.collect()  # a compiled network is in a cycle, and a long run's objects put off its collection
    parts, backgrounds = [], {}
    for source, each in done.items():  # only now, when the networks have given their memory back
        seen, backgrounds[source.name] = each.assembled()
        if not seen.span_s and known is None:
            raise _nothing_chosen(source.footage)
        parts += [seen] if seen.span_s else []
    sightings = LazySightings.joined(parts or [LazySightings.of(NO_SIGHTINGS)])
    if max(each.best_score for each in done.values()) < LIKELY_SCORE:
        index = {name: each._replace(minutes=each.minutes * (1, 1, 0)) for name, each in sightings.index.items()}
        sightings = replace(sightings.mapped(lambda part: part.keep_boxes(np.zeros(len(part), bool))), index=index)
    cameras = {name: cameras[name] for name in sightings.cameras}
    hints_s = clock_hints(list(cameras.values()), sampling) if known is None else None
    cues = {name: lens_cues(backgrounds[name], each.focal_35mm, each.image_size) for name, each in cameras.items()}
    sightings = sightings.mapped(partial(with_own_odometry, cameras=cameras))
    sightings = sightings.about(clock_hints_s=hints_s, described=described(cameras), lens_cues=cues)
    shares = {source.name: dict(each.shares) for source, each in done.items()}
    used = {name: student for name, student in rounds.latest.items() if shares.get(name, {}).get("student")}
    return Detected(sightings, backgrounds, used, shares)


def _complete(
    done: Mapping[Source, "Coverage"],
    rounds: "Rounds",
    settings: InputSettings,
    load: AppearanceLoader | None,
    progress: bool,
) -> None:
    """Students do what they can, and are taught again on what they fail. The general detector does the rest."""
    if settings.cluster:
        from birdsight.inputs.cluster import ClusterExecutor, connected
    total_s = sum(source.length_s() for source in done)
    with connected(settings.cluster) if settings.cluster else nullcontext() as client:
        with progress_bar("Getting ready", progress):
            executor = ClusterExecutor(client, settings, load) if client else LocalExecutor(settings, load)
            for source, setup in executor.setups([source for source, each in done.items() if not each.setup]):
                done[source].add_setup(setup)

        def detect(tasks: Sequence[Task]) -> None:
            with progress_bar("Finding people", progress and bool(tasks), total_s) as advance:
                for source, piece in executor.pieces(tasks):
                    done[source].add(piece)
                    advance(total_s - sum(each.left_s for each in done.values()))

        def left() -> dict[str, list[Task]]:
            return {source.name: each.tasks() for source, each in done.items() if each.left_s}

        while settings.distill and settings.method == "default" and not rounds.has_ended:
            students = rounds.students
            detect(
                [
                    replace(task, student=students[name])
                    for name, own in left().items()
                    if name in students
                    for task in own
                ]
            )
            # After a round that hardly helped a camera, another would do no better.
            hopeful = {name: own for name, own in left().items() if rounds.has_helped(name, own)}
            with progress_bar("Teaching", progress and pays(hopeful)):
                useful = {source.name for source, each in done.items() if each.has_student_pieces}
                earlier = {name: each for name, each in rounds.latest.items() if name in useful}
                rounds.begin(taught(hopeful, executor.detector, earlier) if pays(hopeful) else {}, left())
        detect([task for each in done.values() for task in each.tasks()])


class Rounds:
    """The students that are at work, and what each camera had left when they began. A resumed run takes them up."""

    def __init__(self, given: Mapping[str, Student], unfinished: Unfinished | None, results: Iterable[str]) -> None:
        self.students, self.latest, self.key = given, dict(given), rounds_fingerprint(results, given)
        self._unfinished, self._number, self._left_s = unfinished, 0, dict[str, float]()
        for arrays in sorted(
            unfinished.read(f"{self.key}-{ROUND}") if unfinished else (), key=lambda each: each["number"]
        ):
            self._number, self._left_s = int(arrays.pop("number")), json.loads(str(arrays.pop("left_s")))
            self.students = from_arrays(arrays)
            self.latest |= self.students

    @property
    def has_ended(self) -> bool:
        return self._number > 0 and not self.students

    def has_helped(self, camera: str, left: Sequence[Task]) -> bool:
        """Before any teaching, there is hope for all."""
        return _length_s(left) <= (1 - LEAST_HELP) * self._left_s.get(camera, math.inf)

    def begin(self, students: Mapping[str, Student], left: Mapping[str, Sequence[Task]]) -> None:
        self.students, self._number = students, self._number + 1
        self._left_s = {name: _length_s(own) for name, own in left.items()}
        self.latest |= students
        if self._unfinished:
            state = {"number": self._number, "left_s": json.dumps(self._left_s)}
            self._unfinished.write(f"{self.key}-{ROUND}", to_arrays(students) | state)


def _length_s(tasks: Sequence[Task]) -> float:
    return float(sum(np.ptp(task.span_s) for task in tasks))


def clock_hints(cameras: Sequence[Footage], sampling: Sampling) -> Array | None:
    """The first column is from the files' start times, and any others are from their sound."""
    if len(cameras) < 2:
        return None
    started_s = np.array([footage.clock_zero_s for footage in cameras], float)
    known = np.isfinite(started_s)
    started_s = started_s - started_s[known].min() if known.sum() > 1 else np.full(len(cameras), np.nan)
    heard = [onsets(footage.sound(sampling, SAMPLE_RATE_HZ)) for footage in cameras]
    hints_s = np.column_stack([started_s, audio_offsets(heard)])
    return hints_s if np.isfinite(hints_s).any() else None


class Coverage:
    """Which of one camera's footage is detected. With `unfinished`, the pieces are kept there, under `key`."""

    def __init__(self, source: Source, unfinished: Unfinished | None, key: str, rounds_key: str) -> None:
        self.source, self._unfinished, self._key = source, unfinished, key
        self._rounds_key, self.has_student_pieces = rounds_key, False
        self.shares = Counter(general_detector=0, student=0, audited=0, audited_boxes=0, agreed_boxes=0)
        self.setup: DetectorSetup | None = None
        for arrays in unfinished.read(f"{key}-{SETUP}") if unfinished else ():
            (size, stacked, row_bias), clocks = json.loads(str(arrays["json"]))
            self.setup = DetectorSetup(InputSize(tuple(size), stacked, row_bias), tuple(map(tuple, clocks)))
        self.gaps_s: list[tuple[float, float]] = list(map(tuple, source.wanted_s.tolist()))
        self.left_s, self.best_score = source.length_s(), 0.0
        self._taken: list[tuple[float, float, Piece | Path]] = []  # those that have frames
        self._index, self._stills = list[Index](), dict[int, tuple[float, Array]]()
        self._blind_s = list[Array]()
        self._fingerprint: Callable[[Any], str] = lru_cache(1)(files_fingerprint)
        for path, arrays in unfinished.files(f"{key}-{PIECE}") if unfinished else ():
            is_current = not arrays["audit"].size or arrays["rounds"] == rounds_key
            if is_current and arrays["files"] == self._files(*arrays["span_s"]):
                self._take(self._piece(arrays), path)

    def tasks(self) -> list[Task]:
        return [Task(self.source, self.setup, *gap_s) for gap_s in self.gaps_s if self.setup]

    def add_setup(self, setup: DetectorSetup) -> None:
        self.setup = setup
        if self._unfinished:
            self._unfinished.write(f"{self._key}-{SETUP}", {"json": json.dumps(astuple(setup))})

    def add(self, piece: Piece) -> None:
        if self._unfinished:
            columns = {field.name: getattr(piece.seen, field.name, None) for field in fields(Sightings)}
            arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
            arrays |= {name: np.array(arrays[name].tolist(), bytes) for name in SPARSE_COLUMNS if name in arrays}
            stills = {"stills_s": list(piece.stills), "stills": list(piece.stills.values())}
            others = {"span_s": (piece.start_s, piece.end_s), "audit": piece.audit or (), "rounds": self._rounds_key}
            files = {"files": self._files(piece.start_s, piece.end_s), "blank_s": piece.blank_s}
            self._take(piece, self._unfinished.write(f"{self._key}-{PIECE}", arrays | stills | others | files))
        else:
            self._take(piece, piece)

    def assembled(self) -> tuple[LazySightings, Array | None]:
        """When no gap is left: the sightings, and the view without its people."""
        taken, name, stills = sorted(self._taken, key=lambda each: each[0]), self.source.name, Stills()
        starts_s, ends_s = np.reshape([each[:2] for each in taken], (-1, 2)).T

        def read(start_s: float, end_s: float) -> Iterator[Sightings]:
            for _, _, kept in taken[np.searchsorted(ends_s, start_s, "right") : np.searchsorted(starts_s, end_s)]:
                piece = (
                    self._piece(self._unfinished.load(kept)) if self._unfinished and isinstance(kept, Path) else kept
                )
                assert isinstance(piece, Piece) and piece.seen is not None
                yield piece.seen.between(start_s, end_s)

        if not taken:
            return LazySightings.of(NO_SIGHTINGS), None
        index = Index.joined(self._index)
        index = index._replace(stretches_s=stretches.merged(index.stretches_s, GAP_FRAMES / self.source.rate_hz))
        seen = LazySightings(next(read(*taken[0][:2])).between(0, 0), {name: index}, read)
        blind_s = joined_stretches_s(self._blind_s)
        if len(blind_s := blind_s[np.diff(blind_s)[:, 0] > GAP_S]):
            seen = seen.about(blind_s={name: blind_s})
        for slot in sorted(self._stills):
            stills.keep(*self._stills[slot])
        is_short = index.minutes[:, 1].sum() <= BACKGROUND_ROWS
        return seen, stills.background(seen.whole() if is_short else seen.near([s for s, _ in self._stills.values()]))

    def _files(self, start_s: float, end_s: float) -> str:
        return self._fingerprint(self.source.near(start_s, end_s).footage)

    def _piece(self, arrays: dict[str, Any]) -> Piece:
        (start_s, end_s), stills_s = arrays.pop("span_s").tolist(), arrays.pop("stills_s").tolist()
        stills, counts = dict(zip(stills_s, arrays.pop("stills"), strict=True)), arrays.pop("audit").tolist()
        blank_s = tuple(arrays.pop("blank_s").tolist())
        del arrays["rounds"], arrays["files"]
        arrays |= {name: arrays[name].astype(object) for name in SPARSE_COLUMNS if name in arrays}
        seen = Sightings((self.source.name,), **arrays) if arrays else None
        return Piece(start_s, end_s, seen, stills, Agreement(*counts) if counts else None, blank_s)

    def _take(self, piece: Piece, kept: Piece | Path) -> None:
        """One that fits no gap is of a second run in the same folder, which did the same work."""
        place = bisect_right(self.gaps_s, (piece.start_s, math.inf)) - 1
        if place < 0 or piece.end_s > (gap_s := self.gaps_s[place])[1] or piece.start_s == gap_s[1]:
            return
        beside_s = (gap_s[0], piece.start_s), (piece.end_s, gap_s[1])
        self.gaps_s[place : place + 1] = [each for each in beside_s if each[0] < each[1]]
        left_s = self.left_s - self.source.length_s(piece.start_s, piece.end_s)
        self.left_s = left_s if left_s > 1e-3 else 0.0
        self.has_student_pieces |= bool(piece.audit)
        audited, boxes, agreed, _ = piece.audit or Agreement()
        self.shares.update(audited=audited, audited_boxes=boxes, agreed_boxes=agreed)
        if piece.seen is not None:
            self.shares["student" if piece.audit else "general_detector"] += len(piece.seen.frame_time_s)
            self.best_score = max(self.best_score, piece.seen.score.max(initial=0))
            self._taken.append((piece.start_s, piece.end_s, kept))
            empty_s = np.setdiff1d(piece.blank_s, piece.seen.time_s[piece.seen.score >= LIKELY_SCORE])
            self._blind_s.append(stretches.merged(empty_s[:, None] + np.array([0, 1 / self.source.rate_hz]), GAP_S))
            self._index.append(Index.of(frame_bins(piece.seen, self.source.name), True))
        for still in piece.stills.items():
            slot = self.source.still_slot(still[0])
            self._stills[slot] = min(self._stills.get(slot, still), still, key=lambda each: each[0])


def _nothing_chosen(footage: Footage) -> InputError:
    span = "–".join(f"{round(time_s, 2):.15g}" for time_s in footage.span_s)
    return InputError(f"{footage.path} has no frame to use between --start and --end. It runs {span} s.")
