"""Five nodes and two mappers under packet loss: four partitions, then one mapper is killed and started again."""

import time
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment
from swarm_network import Machines

from birdsight import io
from birdsight.core import Rig
from birdsight.simulation.crowd import Crowd
from birdsight.simulation.detection import DETECTORS, sightings_of
from birdsight.simulation.presets import hall
from birdsight.store.live_folder import LiveFolder

LOSS, CUT_S, HEALING_S, JUDGED_S, DEAD_S = 0.2, 10, 5, 5, 10
CUTS = (("b",), ("b", "c3", "c4"), ("a",), ("a", "c0", "c1"))  # what is apart from the rest
SAME_PERSON_M = 1.0


def write_scene(folder, seed, duration_s):
    """A hall of five cameras in a row, at 10 Hz, with 20 people in different clothes."""
    rng = np.random.default_rng(seed)
    scenario = hall(rng, 5)
    cameras = tuple(replace(each, rate_hz=10) for each in scenario.cameras)
    scenario = replace(scenario, cameras=cameras, duration_s=duration_s)
    seen = sightings_of(rng, scenario, Crowd.on(scenario, 0, duration_s, rng), DETECTORS["modest"], False)
    clothes = rng.normal(size=(seen.person_id.max() + 2, 56))
    seen = replace(seen, appearance=clothes[seen.person_id] + rng.normal(0, 1.5, (len(seen), 56)), person_id=None)
    for name in seen.cameras:
        io.write_sightings(seen.of_cameras([name]), folder / f"{name}.parquet")
    io.write_rig(Rig(tuple(each.camera for each in cameras)), folder / "rig.json")
    return seen.cameras


def faults(scratch, arguments):
    settle_s = 60 if arguments.no_rig else 10
    nodes = write_scene(scratch, arguments.seed, settle_s + len(CUTS) * (CUT_S + HEALING_S + JUDGED_S + 1) + 180)
    with Machines(["a", "b", *nodes], scratch) as machines:
        peers = "--connect", f"{machines.addresses['a']},{machines.addresses['b']}"

        def start_mapper(name, *options):
            machines.start(name, "live", "--listen", "0.0.0.0", *peers, "--out", scratch / name, "--port", 0, *options)
            machines.wait_for(name, "The map is at")

        start_mapper("a", *(() if arguments.no_rig else ("--rig", scratch / "rig.json")))
        start_mapper("b")
        start_s = time.time() + 15
        for name in nodes:
            machines.start(name, "node", scratch / f"{name}.parquet", *peers, "--play-at", start_s)
        for name in nodes:
            machines.wait_for(name, "Sending")
        time.sleep(max(start_s - time.time(), 0))
        machines.spoil(LOSS)
        time.sleep(settle_s)
        cuts_s = []
        for apart in CUTS:
            machines.spoil(LOSS, apart)
            time.sleep(CUT_S)
            machines.spoil(LOSS)
            cuts_s.append(time.time() - CUT_S)
            time.sleep(HEALING_S + JUDGED_S + 1)
        machines.kill("a")
        killed_s = time.time()
        time.sleep(DEAD_S)
        start_mapper("a")
        back_s = time.time()
        time.sleep(HEALING_S + JUDGED_S + 2)
    maps = {name: LiveFolder(scratch / name).tracks().between(0, np.inf) for name in "ab"}
    compared = agreement(maps["a"], maps["b"])
    print(f"Before any cut: {judged(compared, cuts_s[0] - JUDGED_S)}")
    for apart, cut_s in zip(CUTS, cuts_s, strict=True):
        survivor, healed_s = "ab"["a" in apart], cut_s + CUT_S
        gap_s = longest_gap_s(maps[survivor], cut_s, healed_s + HEALING_S + JUDGED_S)
        print(f"{', '.join(apart)} cut off: longest gap on {survivor} {gap_s:.2f} s; {healing(compared, healed_s)}")
    gap_s = longest_gap_s(maps["b"], killed_s, back_s + HEALING_S + JUDGED_S)
    print(f"a killed: longest gap on b {gap_s:.2f} s; once it is back, {healing(compared, back_s)}")
    for name, tracks in maps.items():
        twice = len(tracks) - len(np.unique(np.column_stack([tracks.time_s, tracks.id]), axis=0))
        print(f"{name}: {len(np.unique(tracks.id))} ids, {twice} used twice at once, {flaps(tracks)} flaps")


def longest_gap_s(tracks, start_s, end_s):
    times_s = np.unique(tracks.time_s)
    return np.diff([start_s, *times_s[(times_s > start_s) & (times_s < end_s)], end_s]).max()


def agreement(one, other):
    """For each person at each of one map's instants: the time, how far off the other has them, and if by the same id.

    People are paired by place alone. One who is on only one of the maps has no distance, and no id in common.
    """
    rows, other_times_s = [], np.unique(other.time_s)
    for time_s in np.unique(one.time_s):
        near_s = other_times_s[np.abs(other_times_s - time_s).argmin()]
        ours, theirs = one[one.time_s == time_s], other[other.time_s == near_s]
        theirs = theirs if abs(near_s - time_s) < 0.5 else theirs[:0]
        apart_m = np.minimum(np.linalg.norm(ours.xy_m[:, None] - theirs.xy_m, axis=2), SAME_PERSON_M)
        pairs = [(i, j) for i, j in zip(*linear_sum_assignment(apart_m), strict=True) if apart_m[i, j] < SAME_PERSON_M]
        rows += [(time_s, apart_m[i, j], ours.id[i] == theirs.id[j]) for i, j in pairs]
        rows += [(time_s, np.nan, False)] * (max(len(ours), len(theirs)) - len(pairs))
    return np.reshape(rows, (-1, 3))


def _scores(compared, start_s, span_s):
    _, apart_m, same = compared[(compared[:, 0] >= start_s) & (compared[:, 0] < start_s + span_s)].T
    return (np.nanpercentile(apart_m, 95), same.mean()) if np.isfinite(apart_m).any() else (np.inf, 0.0)


def judged(compared, start_s, span_s=JUDGED_S):
    apart_m, same = _scores(compared, start_s, span_s)
    return f"95 % within {apart_m:.2f} m, {same:.1%} of ids"


def healing(compared, healed_s):
    seconds = ((after_s, _scores(compared, healed_s + after_s, 0.5)) for after_s in np.arange(0, 10, 0.1))
    after_s = next((after_s for after_s, (apart_m, same) in seconds if apart_m <= 0.2 and same >= 0.95), np.inf)
    return f"agreed after {after_s:.1f} s; from 5 to 10 s, {judged(compared, healed_s + HEALING_S)}"


def flaps(tracks, within_s=3.0, step_m=0.4):
    """How often somebody's id changes from one instant to the next, and soon changes back."""
    instants, changes_s, count = np.split(np.arange(len(tracks)), np.flatnonzero(np.diff(tracks.time_s)) + 1), {}, 0
    for before, now in pairwise(tracks[rows] for rows in instants):
        apart_m = np.linalg.norm(before.xy_m[:, None] - now.xy_m, axis=2)
        stays = (before.id[:, None] == now.id) & (apart_m < step_m)
        apart_m[stays.any(axis=1)], apart_m[:, stays.any(axis=0)] = np.inf, np.inf
        for i, j in np.argwhere(apart_m < step_m):
            count += now.time_s[0] < changes_s.get((now.id[j], before.id[i]), -np.inf) + within_s
            changes_s[before.id[i], now.id[j]] = now.time_s[0]
    return count
