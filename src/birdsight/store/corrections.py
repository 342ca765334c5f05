"""What a user has corrected in a map's tracks: corrections.json, and the tracks as they are with it.

The tracks' own file never changes. Each correction finds its people by anchors, and does nothing if it is in doubt.
Splits come first, then joins, then what is deleted or staff, so that any one can be undone without the others.
"""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from birdsight import io
from birdsight.core import InputError, Rig, Tracks, TrackSource
from birdsight.store.anchors import PATH_S, Anchor, Trace

CORRECTIONS, VERSION = "corrections.json", 1
MOST_CORRECTIONS = 1000
LEAST_NEW_ID = 1_000_000
ABSENT_S, FOLLOWED_S = 3600.0, 86400.0  # somebody's track is followed across such a gap, and so far each way
SLACK_S, SLACK_SHARE = 5.0, 0.25  # by which a new run may start a false track earlier, or end it later
DOUBLE_M = 1.5  # two tracks that are further apart at one instant are two people

Kind: TypeAlias = Literal["delete", "staff", "split", "join"]
NAMES: dict[Kind, str] = {"delete": "deletion", "staff": "mark as staff", "split": "split", "join": "join"}


class Correction(io.Document):
    key: str
    kind: Kind
    anchors: list[Anchor]  # a whole track's; or for a split or a join, those of the seconds before it and after it
    is_open: tuple[bool, bool] = (False, False)  # whether the track may have gone on before its anchor, and after it

    @property
    def cameras(self) -> set[str]:
        return {name for anchor in self.anchors for name in anchor.landmarks}

    @model_validator(mode="after")
    def _check_anchors(self) -> "Correction":
        if len(self.anchors) != 1 + (self.kind in ("split", "join")):
            raise ValueError(f"a {NAMES[self.kind]} cannot have {len(self.anchors)} anchors")
        return self


class _File(io.Document):
    format: Literal["birdsight.corrections"]
    version: int = Field(le=VERSION)
    origin: str
    corrections: list[Correction] = Field(max_length=MOST_CORRECTIONS)


def read_corrections(folder: Path) -> list[Correction]:
    path = folder / CORRECTIONS
    return io.read_document(path, _File, "a list of corrections").corrections if path.exists() else []


def change_corrections(folder: Path, change: Callable[[list[Correction]], list[Correction]]) -> list[Correction]:
    """No other page or program comes between the reading and the writing."""
    with io.locked(folder, ".birdsight-corrections"):
        if len(corrections := change(read_corrections(folder))) > MOST_CORRECTIONS:
            raise InputError(f"Not saved: a run takes {MOST_CORRECTIONS:,} corrections.")
        if corrections:
            file = _File(format="birdsight.corrections", version=VERSION, origin=io.SIGNATURE, corrections=corrections)
            io.write_document(file, folder / CORRECTIONS)
        else:
            (folder / CORRECTIONS).unlink(missing_ok=True)
        return corrections


class Pick(io.Document):
    """Somebody in the corrected tracks."""

    id: int = Field(ge=-(2**63), lt=2**63)
    time_s: FiniteFloat


class Found(NamedTuple):
    ids: list[int]  # none if it finds nobody
    span_s: tuple[float, float] = (-math.inf, math.inf)  # that it applies to


class Corrected:
    """One map's tracks with their corrections. Of a long one, a false track is sought when its time is first read.

    `on_lost` is told the kind and time of each correction that turns out to find nobody.
    """

    def __init__(
        self,
        tracks: TrackSource,
        rig: Rig,
        corrections: Sequence[Correction],
        on_lost: Callable[[str, float], None] = lambda *_: None,
    ) -> None:
        self.corrections, self._raw, self._rig, self._on_lost = list(corrections), tracks, rig, on_lost
        laid = {each.key: [anchor.on(rig) for anchor in each.anchors] for each in corrections}
        self._traces = {key: list(filter(None, traces)) for key, traces in laid.items() if all(traces)}
        self._found: dict[str, Found] = {}
        for astray in (each for each in corrections if each.key not in self._traces):
            self.found(astray)
        self._split = io.mapped_tracks(tracks, self._with_splits) if self._cuts else tracks
        self._joined = io.mapped_tracks(self._split, self._with_joins) if self._joins else self._split
        is_deleted = any(each.kind == "delete" for each in corrections)
        self.tracks = io.mapped_tracks(self._joined, self._without_deleted) if is_deleted else self._joined

    def staff(self, start_s: float = -math.inf, end_s: float = math.inf) -> set[int]:
        """Of those who are marked, at least all who are there in that stretch."""
        return {person for found in self._within("staff", start_s, end_s) for person in found.ids}

    def found(self, correction: Correction) -> Found:
        if correction.key not in self._found:
            traces = self._traces.get(correction.key)
            self._found[correction.key] = self._sought(correction, traces) if traces else Found([])
            if not self._found[correction.key].ids:
                self._on_lost(NAMES[correction.kind], self.time_s(correction))
        return self._found[correction.key]

    def time_s(self, correction: Correction) -> float:
        """When it begins to apply."""
        traces = self._traces.get(correction.key)
        return float(traces[-1].times_s[0]) if traces else correction.anchors[-1].path[0][0]

    def made(self, kind: Kind, picks: Sequence[Pick]) -> Correction:
        """A new one, which is known to work."""
        if len({pick.id for pick in picks}) != len(picks) or len(picks) != 1 + (kind == "join"):
            raise InputError(f"A {NAMES[kind]} needs {'two different people' if kind == 'join' else 'one person'}.")
        tracks, is_open = sorted(map(self._followed, picks), key=lambda own: own.time_s[0]), (False, False)
        if kind == "split":
            paths = _around(tracks[0], tracks[0], picks[0].time_s)
        elif kind == "join":
            _check_one_person(*tracks)
            paths = _around(tracks[0], tracks[1], tracks[1].time_s[0], is_overlapping=True)
        else:
            paths, (first_s, last_s) = tracks, self._raw.span_s or (0.0, 0.0)
            first_s, last_s = max(first_s, picks[0].time_s - FOLLOWED_S), min(last_s, picks[0].time_s + FOLLOWED_S)
            is_open = bool(tracks[0].time_s[0] < first_s + SLACK_S), bool(tracks[0].time_s[-1] > last_s - SLACK_S)
        if not all(map(len, paths)):
            raise InputError(
                f"Person {picks[0].id} has no path on one side of this moment. Move to where it should end."
            )
        anchors = [Anchor.of(path, self._joined, self._rig) for path in paths]
        new = Correction(key=secrets.token_hex(8), kind=kind, anchors=anchors, is_open=is_open)
        found = Corrected(self._raw, self._rig, [*self.corrections, new]).found(new)
        if not found.ids:
            raise InputError("Not saved: this track lies on another, so that it could not be told from it later.")
        if kind == "split" and found.ids[0] != found.ids[1]:
            raise InputError("Two tracks were joined here. Undo that join.")
        return new

    def _followed(self, pick: Pick) -> Tracks:
        def rows(start_s: float, end_s: float) -> Tracks:
            return Tracks.concatenate(piece[piece.id == pick.id] for piece in self.tracks.pieces(start_s, end_s))

        if not len(own := rows(start_s := pick.time_s - ABSENT_S, end_s := pick.time_s + ABSENT_S)):
            raise InputError(f"Person {pick.id} is not there at that time.")
        while (earlier_s := max(own.time_s[0] - ABSENT_S, pick.time_s - FOLLOWED_S)) < start_s:
            own, start_s = Tracks.concatenate([rows(earlier_s, start_s), own]), earlier_s
        while (later_s := min(own.time_s[-1] + ABSENT_S, pick.time_s + FOLLOWED_S)) > end_s:
            own, end_s = Tracks.concatenate([own, rows(end_s, later_s)]), later_s
        return own

    def _sought(self, correction: Correction, traces: Sequence[Trace]) -> Found:
        if correction.kind in ("split", "join"):
            tracks = self._raw if correction.kind == "split" else self._split
            before, after = (trace.find(tracks) for trace in traces)
            cut_s = float(traces[0].times_s[-1] + traces[1].times_s[0]) / 2
            if not (before and after):
                return Found([])
            if correction.kind == "join" and before[-1] != after[0]:
                near = tracks.between(traces[1].times_s[0] - PATH_S, traces[1].times_s[-1])
                if _furthest_m(near[near.id == before[-1]], near[near.id == after[0]]) > DOUBLE_M:
                    return Found([])
            return Found([before[-1], after[0]], (cut_s, math.inf))
        ids, (start_s, end_s) = traces[0].find(self._joined), self._reach_s(correction)
        if correction.kind == "delete":  # a new run may have made it a part of somebody's track
            edges_s = [each for each in (start_s - PATH_S, end_s) if math.isfinite(each)]
            if any(np.isin(ids, self._joined.between(each, each + PATH_S).id).any() for each in edges_s):
                return Found([])
        return Found(ids, (start_s, end_s))

    def _reach_s(self, correction: Correction) -> tuple[float, float]:
        first_s, last_s = self._traces[correction.key][0].times_s[[0, -1]].tolist()
        slack_s = max(SLACK_S, SLACK_SHARE * (last_s - first_s))
        before_s, after_s = (math.inf if is_open else slack_s for is_open in correction.is_open)
        return first_s - before_s, last_s + after_s

    def _within(self, kind: Kind, start_s: float, end_s: float) -> list[Found]:
        own = (each for each in self.corrections if each.kind == kind and each.key in self._traces)
        return [self.found(each) for each in own if (at := self._reach_s(each))[0] <= end_s and at[1] >= start_s]

    @cached_property
    def _cuts(self) -> list[tuple[float, int, int]]:
        """From when each id becomes which, in order of time. A new id is far above those that the tracker gives."""
        splits = [self.found(each) for each in self.corrections if each.kind == "split"]
        if not splits or not (span_s := self._raw.span_s):
            return []
        highest = max(self._raw.between(span_s[1] - 60, math.inf).id.max(), *(max([0, *each.ids]) for each in splits))
        first_id = max(LEAST_NEW_ID, 10 ** (len(str(highest)) + 1)) + 1
        numbered = enumerate(splits, start=first_id)
        return sorted((own.span_s[0], own.ids[0], new) for new, own in numbered if len(set(own.ids)) == 1)

    def _with_splits(self, rows: Tracks) -> Tracks:
        ids, there = rows.id.copy(), set(np.unique(rows.id).tolist()) if self._cuts else set()
        for cut_s, old, new in self._cuts:
            if new in there:
                raise InputError(f"A split needs the id {new}, which these tracks have already. Undo it in `view`.")
            if old in there:
                ids[(rows.id == old) & (rows.time_s >= cut_s)] = new
        return replace(rows, id=ids).in_order() if (ids != rows.id).any() else rows

    @cached_property
    def _joins(self) -> dict[int, int]:
        """The id that each later track takes."""
        taken: dict[int, int] = {}
        for found in (self.found(each) for each in self.corrections if each.kind == "join"):
            if len(set(ids := [taken.get(person, person) for person in found.ids])) == 2:
                taken = {old: ids[0] if new == ids[1] else new for old, new in taken.items()} | {ids[1]: ids[0]}
        return taken

    def _with_joins(self, rows: Tracks) -> Tracks:
        """Where the two overlap, the earlier track's rows stay."""
        if not (is_later := np.isin(rows.id, list(self._joins))).any():
            return rows
        ids = rows.id.copy()
        ids[is_later] = [self._joins[person] for person in ids[is_later].tolist()]
        rows = replace(rows, id=ids)[np.lexsort((is_later, ids, rows.time_s))]
        return rows[np.append(True, (np.diff(rows.time_s) != 0) | (np.diff(rows.id) != 0))]

    def _without_deleted(self, rows: Tracks) -> Tracks:
        gone = np.zeros(len(rows), bool)
        for ids, span_s in self._within("delete", *rows.span_s) if rows.span_s else ():
            first, end = np.searchsorted(rows.time_s, span_s)
            gone[first:end] |= np.isin(rows.id[first:end], ids)
        return rows[~gone] if gone.any() else rows


def _around(earlier: Tracks, later: Tracks, time_s: float, *, is_overlapping: bool = False) -> list[Tracks]:
    """The last seconds of the one before that time, and the first of the other from it, across any gaps."""
    before = earlier[earlier.time_s < time_s + PATH_S / 2 * is_overlapping]
    after = later[later.time_s >= time_s]
    return [before[before.time_s > before.time_s[-1:] - PATH_S], after[after.time_s < after.time_s[:1] + PATH_S]]


def _furthest_m(one: Tracks, other: Tracks) -> float:
    _, ours, theirs = np.intersect1d(one.time_s, other.time_s, return_indices=True)
    return float(np.linalg.norm(one.xy_m[ours] - other.xy_m[theirs], axis=1).max(initial=0))


def _check_one_person(one: Tracks, other: Tracks) -> None:
    if (apart_m := _furthest_m(one, other)) > DOUBLE_M:
        raise InputError(
            f"{one.id[0]} and {other.id[0]} are {apart_m:.1f} m apart at one moment, so they are two people. If they "
            "change places, split both there first."
        )
