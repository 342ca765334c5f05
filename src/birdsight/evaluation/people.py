"""Scores of how well a run found, followed and oriented the people.

A self-calibrated run has a frame and a clock of its own. It is first aligned with the truth by its cameras, and that
similarity is refined on the people by iterative closest point (ICP), with one-to-one pairs and a shrinking gate. With
no fixed camera the map drifts, so its cameras lay each instant on the truth by itself.
"""

from dataclasses import replace

import numpy as np

from birdsight.core import Array, InputError, Rig, Sim2, Tracks, nearest
from birdsight.evaluation import metrics
from birdsight.evaluation.cameras import MatchedCameras, drift, true_time_s
from birdsight.evaluation.metrics import by_instant, closest_pairs, places, scored_instants

ICP_GATES_M = (1.5, 1.0, 1.0, 0.5, 0.5)  # down to the detection gate; ±30 % moved MODA by 0.21 at most on five scenes
FEWEST_PAIRS = 10  # with fewer, the cameras' alignment stands
LONGEST_STEP_S = 1.0  # between two instants that are interpolated

ALWAYS = (-np.inf, np.inf)
WALKING_M_S = 0.5  # a third of the usual pace: slower people's direction is no heading


def score_tracks(
    found: Tracks,
    truth: Tracks,
    *,
    area_m: tuple[float, float, float, float] | None = None,
    span_s: tuple[float, float] = ALWAYS,
    positions: tuple[Array, Array] | None = None,
    fit: tuple[Rig, Rig] | None = None,
) -> dict[str, float]:
    """The detection and tracking scores, over the labelled instants with `span_s[0] <= time < span_s[1]`.

    Found people outside `area_m` are dropped. `positions` are denser labels (times, places) for the detection scores.
    `fit` is the run's own rig and the true one, for a run that is not in the truth's frame.
    """
    found, truth = _numbered(found, "The result"), _within(_numbered(truth, "The truth"), span_s)
    labels = truth if positions is None else _within(_anonymous(*positions), span_s)
    if fit:
        found = aligned(found, labels, truth, *fit)
    detected, tracked = scored_instants(labels, found), scored_instants(truth, found)
    if area_m is not None:
        detected, tracked = (
            [replace(at, found=at.found.inside(area_m)) for at in each] for each in (detected, tracked)
        )
    identity = {"IDF1": metrics.idf1(tracked), "HOTA": metrics.hota(tracked)}
    scores = metrics.detection(detected) | metrics.clear_mot(tracked) | identity
    return {name: float(score) for name, score in scores.items()}


def score_headings(
    found: Tracks, truth: Tracks, *, span_s: tuple[float, float] = ALWAYS, fit: tuple[Rig, Rig] | None = None
) -> dict[str, float]:
    """Errors of the people found within the detection gate. A truth with no headings gives its walking directions."""
    found, truth = _numbered(found, "The result"), _numbered(truth, "The truth")
    if np.isnan(truth.heading_deg).all():
        truth = replace(truth, heading_deg=_walking_direction_deg(truth))
    truth = _within(truth, span_s)
    if fit:
        found = aligned(found, truth, truth, *fit)
    turns_deg = []
    for at in scored_instants(truth, found):
        rows, columns = closest_pairs(at.distances_m(), metrics.DETECTION_GATE_M)
        turns_deg.append(at.found.heading_deg[columns] - at.true.heading_deg[rows])
    errors_deg = np.abs((np.concatenate(turns_deg) + 180) % 360 - 180)
    errors_deg = errors_deg[~np.isnan(errors_deg)]
    scores = {"found_percent": 100 * len(errors_deg) / max(int(np.isfinite(truth.heading_deg).sum()), 1)}
    if len(errors_deg):
        scores |= {"mean_deg": float(errors_deg.mean()), "median_deg": float(np.median(errors_deg))}
        scores |= {f"within_{limit}_deg": 100 * float(np.mean(errors_deg < limit)) for limit in (5, 10, 15)}
    return scores


def aligned(found: Tracks, labels: Tracks, truth: Tracks, found_rig: Rig, true_rig: Rig) -> Tracks:
    """Moved by one rotation, shift and scale: first that of the cameras, then refined on the `labels`."""
    matched = MatchedCameras.of(found_rig, true_rig)
    if not matched.names:
        raise InputError("The run places none of the scene's cameras, so its map cannot be laid on the truth.")
    found = replace(found, time_s=true_time_s(found.time_s, found_rig, true_rig, matched.names[0]))
    if found_rig.reference.name != true_rig.reference.name:
        found = _with_instants(found, np.union1d(labels.time_s, truth.time_s))
    if all(found_rig[name].travels for name in matched.names):
        times_s, instant = np.unique(found.time_s, return_inverse=True)
        move, found = Sim2(), Sim2(*(each[instant] for each in drift(found_rig, true_rig, times_s))).tracks(found)
    else:
        fixed = [name for name in matched.names if not found_rig[name].travels]
        move = MatchedCameras.of(found_rig.of_cameras(fixed), true_rig).true_from_found()
    instants = [(places(at.true), places(at.found)) for at in scored_instants(labels, found)]
    for gate_m in ICP_GATES_M:
        source, target = [], []
        for true, given in instants:
            rows, columns = closest_pairs(np.abs(true[:, None] - move(given)), gate_m)
            source.append(given[columns])
            target.append(true[rows])
        if sum(map(len, source)) >= FEWEST_PAIRS:
            move = Sim2.fit(np.concatenate(source), np.concatenate(target))
    return move.tracks(found)


def _with_instants(found: Tracks, wanted_s: Array) -> Tracks:
    """With the wanted instants that it lacks interpolated: a run that keeps another camera's clock has other frames."""
    times_s, instants = by_instant(found)
    parts = [found]
    for time_s in wanted_s[nearest(times_s, wanted_s, metrics.SAME_INSTANT_S) < 0]:
        after = np.searchsorted(times_s, time_s)
        if 0 < after < len(times_s) and (step_s := times_s[after] - times_s[after - 1]) <= LONGEST_STEP_S:
            _, rows, next_rows = np.intersect1d(instants[after - 1].id, instants[after].id, return_indices=True)
            early, late = instants[after - 1][rows], instants[after][next_rows]
            share = (times_s[after] - time_s) / step_s
            xy_m = share * early.xy_m + (1 - share) * late.xy_m
            parts.append(replace(early, time_s=np.full(len(rows), time_s), xy_m=xy_m))
    joined = Tracks.concatenate(parts)
    return joined[np.argsort(joined.time_s, kind="stable")]


def _numbered(tracks: Tracks, owner: str) -> Tracks:
    """Sorted, with ids from 0."""
    tracks = tracks[np.lexsort((tracks.id, tracks.time_s))]
    twice = np.flatnonzero((np.diff(tracks.time_s) == 0) & (np.diff(tracks.id) == 0))
    if len(twice):
        raise InputError(f"{owner} gives id {tracks.id[twice[0]]} to two people at {tracks.time_s[twice[0]]:g} s.")
    return replace(tracks, id=np.unique(tracks.id, return_inverse=True)[1])


def _anonymous(time_s: Array, xy_m: Array) -> Tracks:
    rows = np.argsort(time_s, kind="stable")
    rows = rows[~np.isnan(xy_m[rows, 0])]
    return Tracks(time_s[rows], rows, xy_m[rows], np.full(len(rows), np.nan), np.full(len(rows), np.nan))


def _within(truth: Tracks, span_s: tuple[float, float]) -> Tracks:
    truth = truth[(truth.time_s >= span_s[0]) & (truth.time_s < span_s[1])]
    if not len(truth):
        stretch = "" if span_s == ALWAYS else f" from {span_s[0]:g} s to {span_s[1]:g} s".replace("inf s", "its end")
        raise InputError(f"The truth has nobody{stretch}, so there is nothing to score.")
    return truth


def _walking_direction_deg(truth: Tracks) -> Array:
    """From a second before to a second after; NaN for those who stand, or are not labelled at both."""
    keys = list(zip(truth.id.tolist(), np.round(truth.time_s * 1000).tolist(), strict=True))
    place = dict(zip(keys, places(truth).tolist(), strict=True))
    step_m = np.array([place.get((who, ms + 1000), np.nan) - place.get((who, ms - 1000), np.nan) for who, ms in keys])
    return np.where(np.abs(step_m) > 2 * WALKING_M_S, np.angle(step_m, deg=True), np.nan)
