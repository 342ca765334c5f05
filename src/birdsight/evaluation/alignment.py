"""A self-calibrated run, brought into the truth's frame and onto its clock."""

from dataclasses import fields, replace

import numpy as np

from birdsight.core import Array, InputError, Rig, Tracks
from birdsight.core.poses import fit_similarity
from birdsight.evaluation.cameras import Layouts, true_time_s
from birdsight.evaluation.instants import by_instant, closest_pairs, nearest_instants, places, side_by_side

REFINING_GATES_M = (1.5, 1.0, 1.0, 0.5, 0.5)
FEWEST_PAIRS = 10
LONGEST_STEP_S = 1.0  # between two instants that are interpolated


def fitted(found: Tracks, labels: Tracks, truth: Tracks, found_rig: Rig, true_rig: Rig) -> Tracks:
    """Moved by one rotation, shift and scale: first that of the cameras, then refined on the `labels`."""
    layouts = Layouts.of(found_rig, true_rig)
    if not layouts.names:
        raise InputError("The run places none of the scene's cameras, so its map cannot be laid on the truth.")
    found = replace(found, time_s=true_time_s(found.time_s, found_rig, true_rig, layouts.names[0]))
    if found_rig.reference.name != true_rig.reference.name:
        found = _with_instants(found, np.union1d(labels.time_s, truth.time_s))
    turn, shift_m = layouts.true_from_found()
    instants = [(places(at.true), places(at.found)) for at in side_by_side(labels, found)]
    for gate_m in REFINING_GATES_M:
        source, target = [], []
        for true, given in instants:
            rows, columns = closest_pairs(np.abs(true[:, None] - (turn * given + shift_m)), gate_m)
            source.append(given[columns])
            target.append(true[rows])
        if sum(map(len, source)) >= FEWEST_PAIRS:
            turn, shift_m = fit_similarity(np.concatenate(source), np.concatenate(target))
    moved = turn * places(found) + shift_m
    heading_deg = found.heading_deg + np.angle(turn, deg=True)
    return Tracks(
        found.time_s, found.id, np.column_stack([moved.real, moved.imag]), heading_deg, found.speed_m_s * abs(turn)
    )


def _with_instants(found: Tracks, wanted_s: Array) -> Tracks:
    """With the wanted instants that it lacks interpolated: a run that keeps another camera's clock has other frames."""
    times_s, instants = by_instant(found)
    parts = [found]
    for time_s in wanted_s[~nearest_instants(wanted_s, times_s)[1]]:
        after = np.searchsorted(times_s, time_s)
        if 0 < after < len(times_s) and (step_s := times_s[after] - times_s[after - 1]) <= LONGEST_STEP_S:
            _, rows, next_rows = np.intersect1d(instants[after - 1].id, instants[after].id, return_indices=True)
            early, late, share = (
                instants[after - 1][rows],
                instants[after][next_rows],
                (times_s[after] - time_s) / step_s,
            )
            parts.append(
                replace(early, time_s=np.full(len(rows), time_s), xy_m=share * early.xy_m + (1 - share) * late.xy_m)
            )
    joined = Tracks(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Tracks)))
    return joined[np.argsort(joined.time_s, kind="stable")]
