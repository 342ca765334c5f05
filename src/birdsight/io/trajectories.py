"""Tracks out, for programs that count evenly spaced frames: MOTChallenge text and PedPy."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from birdsight.core import UNIX_TIME_S, Array, InputError, Sightings, Tracks, TrackSource
from birdsight.io.files import SIGNATURE, file_name, write_text

log = logging.getLogger(__name__)

LONGEST_GAP_S = 1.0  # a person is not made up across a longer gap, unless the rows are usually further apart
SNAP_FRAMES = 0.25  # a track's end this near a frame is at that frame
MOST_ROWS = 50_000_000  # more than a gigabyte of text: the rate is a mistake
# Two such squares overlap by half at 1 m apart, so box metrics at their usual IoU match as the floor's do at 1 m.
MOT_SQUARE_M = 3.0


@dataclass(frozen=True, eq=False)
class ResampledTracks:
    fps: float
    zero_s: float  # the time of frame 0
    frame: Array
    id: Array
    xy_m: Array
    z_m: Array


def longest_gap_s(tracks: Tracks) -> float:
    return max(LONGEST_GAP_S, 2.5 / _own_rate(np.unique(tracks.time_s))) + 1e-6


def stretches(tracks: Tracks) -> list[Array]:
    """The rows of each stretch in which one person is seen throughout, on one level."""
    rows = tracks[order := np.lexsort((tracks.time_s, tracks.id))]
    ends = (
        (np.diff(rows.id) != 0) | (np.diff(rows.time_s) > longest_gap_s(tracks)) | (rows.level[1:] != rows.level[:-1])
    )
    return np.split(order, np.flatnonzero(ends) + 1)


def whole_stretches(tracks: TrackSource) -> Iterator[Tracks]:
    """The rows of each of the `stretches`. Those who are there as a piece ends wait for the next."""
    held = Tracks.concatenate([])
    for piece in tracks.pieces():
        rows, open_rows = Tracks.concatenate([held, piece]), [np.empty(0, int)]
        since_s = rows.time_s[-1] - longest_gap_s(rows)
        for own in stretches(rows):
            if rows.time_s[own[-1]] >= since_s and rows.time_s[-1] < (tracks.span_s or (0, 0))[1]:
                open_rows.append(own)
            else:
                yield rows[own]
        held = rows[np.sort(np.concatenate(open_rows))]
    yield from (held[own] for own in stretches(held)) if len(held) else ()


def resampled_pieces(tracks: TrackSource, fps: float | None) -> Iterator[ResampledTracks]:
    """In order of time, on the frames of the first piece."""
    first, rows, start = next(pieces := tracks.pieces()), 0, -math.inf
    zero_s, before = None, first[:0]
    for piece, after in pairwise(chain([first], pieces, [first[:0]])):
        gap_s = longest_gap_s(piece)
        early, late = (
            before.between(piece.time_s[0] - gap_s, math.inf),
            after.between(-math.inf, piece.time_s[-1] + gap_s),
        )
        frames = resampled(Tracks.concatenate([early, piece, late]), fps, zero_s)
        fps, zero_s, rows = frames.fps, frames.zero_s, rows + len(frames.id)
        _check_rows(rows, fps)
        end = (piece.time_s[-1] / 2 + after.time_s[0] / 2 - zero_s) * fps if len(after) else math.inf
        own = (frames.frame >= start) & (frames.frame < end)
        yield ResampledTracks(fps, zero_s, frames.frame[own], frames.id[own], frames.xy_m[own], frames.z_m[own])
        before, start = piece, end


def _check_rows(rows: float, fps: float) -> None:
    if not 0 < fps < math.inf or rows > MOST_ROWS:
        raise InputError(f"--fps must be above 0 and give at most {MOST_ROWS:,} rows, not {fps:g}.")


def resampled(tracks: Tracks, fps: float | None, zero_s: float | None = None) -> ResampledTracks:
    """Rows that lie on a frame keep their place exactly. By default, the rate is the one on which most do."""
    instants_s = np.unique(tracks.time_s)
    own_fps = _own_rate(instants_s)
    if zero_s is None:
        zero_s = 0.0 if 0 <= instants_s[0] < UNIX_TIME_S else float(math.floor(instants_s[0]))
    if fps is None:
        fps = own_fps
        zero_s = round(instants_s[0] - math.floor((instants_s[0] - zero_s) * fps + 1e-3) / fps, 6) + 0.0
    _check_rows(len(tracks) * fps / own_fps, fps)
    pieces = []
    for rows in stretches(tracks):
        at = (tracks.time_s[rows] - zero_s) * fps
        snap = SNAP_FRAMES * min(1, fps / own_fps)
        frames = np.arange(math.ceil(at[0] - snap), math.floor(at[-1] + snap) + 1)
        xy_m = np.column_stack([np.interp(frames, at, axis) for axis in tracks.xy_m[rows].T])
        pieces.append((frames, np.full(len(frames), tracks.id[rows[0]]), xy_m, np.interp(frames, at, tracks.z_m[rows])))
    return ResampledTracks(fps, zero_s, *(np.concatenate(column) for column in zip(*pieces, strict=True)))


def write_mot(tracks: TrackSource, fps: float | None, path: Path, world_columns: bool) -> None:
    """TrackEval reads a row's world x as its class, so one file cannot have both a box and a place."""
    first_id = int(any(piece.id.min() == 0 for piece in tracks.pieces()))
    if first_id:
        log.warning("MOTChallenge counts ids from 1, so each is 1 more than in the tracks.")
    square = f"%.3f,%.3f,{MOT_SQUARE_M:g},{MOT_SQUARE_M:g},1,-1,-1,-1"
    line = "%d,%d," + ("-1,-1,-1,-1,1,%.3f,%.3f,%g" if world_columns else square) + "\n"

    def lines(frames: ResampledTracks) -> str:
        order = np.lexsort((frames.id, frames.frame))
        xy_m = frames.xy_m[order] - (0 if world_columns else MOT_SQUARE_M / 2)
        place_m = (*xy_m.T, frames.z_m[order].round(2)) if world_columns else xy_m.T
        return _lines(line, frames.frame[order] + 1, frames.id[order] + first_id, *place_m)

    first = next(pieces := resampled_pieces(tracks, fps))
    log.warning("Frame 1 is at %.10g s, and there are %g frames a second.", first.zero_s, first.fps)
    write_text(map(lines, chain([first], pieces)), path)


def write_mot_boxes(pieces: Iterable[Sightings], folder: Path, fps: Mapping[str, float | None]) -> None:
    """NAME.txt for each camera, with frames on its own clock. By default, the rate is that of the sightings."""
    folder.mkdir(exist_ok=True)
    clocks, last = dict[str, tuple[float, float]](), dict[str, int]()
    for sightings, index, name in ((each, *camera) for each in pieces for camera in enumerate(each.cameras)):
        assert sightings.person_id is not None
        if not len(times_s := sightings.times_of(name)):
            continue
        if name not in clocks:
            clocks[name] = 0.0 if 0 <= times_s[0] < UNIX_TIME_S else times_s[0], fps[name] or _own_rate(times_s)
            log.warning("%s: frame 1 is at %.10g s, and there are %g frames a second.", name, *clocks[name])
        (zero_s, rate), own = clocks[name], sightings.camera == index
        frame = np.floor((sightings.time_s[own] - zero_s) * rate + 0.5 + 1e-3).astype(np.int64) + 1
        # At a lower rate than the boxes', several share a frame.
        _, rows = np.unique(np.column_stack([frame, sightings.person_id[own]]), axis=0, return_index=True)
        rows, last[name] = rows[frame[rows] > last.get(name, -math.inf)], frame.max(initial=last.get(name, -(2**62)))
        boxes, others = sightings.boxes[own][rows], (frame[rows], sightings.person_id[own][rows])
        cells = *others, *(boxes[:, :2] + 1).T, *(boxes[:, 2:] - boxes[:, :2]).T, sightings.score[own][rows]
        with (folder / f"{file_name(name)}.txt").open("a", encoding="utf-8", newline="\n") as file:
            file.write(_lines("%d,%d,%.2f,%.2f,%.2f,%.2f,%.3f,-1,-1,-1\n", *cells))


def write_pedpy(tracks: TrackSource, fps: float | None, path: Path) -> None:
    def lines(frames: ResampledTracks) -> str:
        return _lines("%d\t%d\t%.3f\t%.3f\t%g\n", frames.id, frames.frame, *frames.xy_m.T, frames.z_m.round(2))

    first = next(pieces := resampled_pieces(tracks, fps))
    heading = f"# {SIGNATURE}\n# frame 0 is at {first.zero_s} s\n# framerate: {first.fps} fps\n# id frame x/m y/m z/m\n"
    write_text(chain([heading], map(lines, chain([first], pieces))), path)


def _own_rate(instants_s: Array) -> float:
    if len(instants_s) < 2:
        return 1.0
    steps_s = np.diff(instants_s)
    shortest_s = np.percentile(steps_s, 10)
    usual_s = steps_s[steps_s < 1.5 * shortest_s].mean()
    return float(f"{np.round(steps_s / usual_s).sum() / steps_s.sum():.7g}")


def _lines(line: str, *columns: Array) -> str:
    return "".join([line % row for row in zip(*(column.tolist() for column in columns), strict=True)])
