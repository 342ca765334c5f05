"""The faults of real detectors beside the simulator's, measured in the same way.

    python benchmarks/detector_faults.py [../shared]

The truth is replayed as simulated bodies through the true rig. That says how much of each person each camera could
see, and where an exact box would lie. Lengths are in percent of the box's height.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight import io
from birdsight.simulation import DETECTORS
from birdsight.simulation.crowd import Pedestrians
from birdsight.simulation.detection import detect
from birdsight.simulation.silhouettes import project_people

RECORDINGS = (
    ("terrace", "detections.csv", "confident", (0.4, 1, 3)),
    ("wildtrack", "detections_0-144s.csv", "unscored", (0.5, 1, 3)),
)
NO_WALLS = np.empty((0, 5))
SAME_PERSON_IOU = 0.3


def replay(truth, times_s):
    """The truth at those times, as figures who face the way they walk."""
    parts = []
    for person in np.unique(truth.id):
        own = truth[truth.id == person]
        after = np.clip(np.searchsorted(own.time_s, times_s), 1, max(len(own) - 1, 1))
        if len(own) < 2:
            continue
        gap_s = own.time_s[after] - own.time_s[after - 1]
        known = np.flatnonzero((times_s >= own.time_s[0]) & (times_s <= own.time_s[-1]) & (gap_s < 1.1))
        path = own.xy_m @ (1, 1j)
        place, later, earlier = (np.interp(times_s[known] + shift, own.time_s, path) for shift in (0, 0.5, -0.5))
        parts.append((known, np.full(len(known), person), place, later - earlier))
    instant, person, place, velocity = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(instant, kind="stable")
    xy_m, velocity = np.column_stack([place.real, place.imag])[order], velocity[order]
    strides = np.random.default_rng(0).random(len(order))
    return Pedestrians(
        instant[order], person[order], xy_m, np.angle(velocity), strides, abs(velocity), 0 * strides + 1.75
    )


def overlaps(a, b):
    """Intersection over union, and over the area of `b`."""
    common = np.clip(np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]), 0, None).prod(axis=2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b))
    return np.nan_to_num(common / (area_a[:, None] + area_b - common)), np.nan_to_num(common / area_b)


def match(silhouettes, sightings, camera):
    """Each figure's box or -1, and the other boxes: those that lie on somebody, and those that do not."""
    box_of, doubled, false = np.full(len(silhouettes.whole), -1), [], []
    starts = sightings.frame_starts
    for instant, frame in enumerate(np.flatnonzero(sightings.frame_camera == camera)):
        rows, boxes = np.flatnonzero(silhouettes.people.instant == instant), np.arange(starts[frame], starts[frame + 1])
        iou, within = overlaps(silhouettes.whole[rows], sightings.boxes[boxes])
        iou = np.maximum(iou, overlaps(silhouettes.seen[rows], sightings.boxes[boxes])[0])
        worth = (iou > SAME_PERSON_IOU) * (iou + 0.3 * sightings.score[boxes] + 0.1 * silhouettes.in_view[rows, None])
        i, j = linear_sum_assignment(worth, maximize=True)
        i, j = i[worth[i, j] > 0], j[worth[i, j] > 0]
        box_of[rows[i]] = boxes[j]
        for spare in np.setdiff1d(np.arange(len(boxes)), j):
            (doubled if within[:, spare].max(initial=0) > 0.6 else false).append(boxes[spare])
    return box_of, np.array(doubled, int), np.array(false, int)


def compare(rig, figures, sightings):
    """By camera, after each figure's stature and place have been fitted to its boxes: labels are coarser than boxes."""
    for _ in range(3):
        silhouettes = [project_people(camera, figures, NO_WALLS) for camera in rig.cameras]
        matches = [match(own, sightings, index) for index, own in enumerate(silhouettes)]
        box_of, whole = np.array([m[0] for m in matches]), np.array([own.whole for own in silhouettes])
        height = whole[..., 3] - whole[..., 1]
        error = np.where(box_of[..., None] >= 0, sightings.boxes[box_of] - whole, np.nan) / height[..., None]
        clear = (np.array([own.in_view for own in silhouettes]) > 0.9) & (box_of >= 0)
        feet = np.column_stack([figures.xy_m, 0 * figures.stature_m])
        slope = [[c.project(feet + step) - c.project(feet) for step in np.eye(3)[:2] / 100] for c in rig.cameras]
        slope = np.nan_to_num(100 * np.moveaxis(slope, 1, -1) * (clear / height)[..., None, None])
        off = np.nan_to_num(np.stack([error[..., ::2].mean(axis=-1), error[..., 3]], axis=-1))
        normal = np.einsum("cnki,cnkj->nij", slope, slope) + 0.02 * np.eye(2)
        step_m = np.linalg.solve(normal, np.einsum("cnki,cnk->ni", slope, off)[..., None])[..., 0]
        stature_m = figures.stature_m.copy()
        for person in np.unique(figures.person[clear.any(axis=0)]):
            stature_m[figures.person == person] *= 1 - np.median(error[clear & (figures.person == person), 1])
        figures = replace(figures, xy_m=figures.xy_m + step_m, stature_m=stature_m)
    return silhouettes, matches, 100 * error, clear


def spread(errors):
    return 1.48 * np.nanmedian(np.abs(errors - np.nanmedian(errors)))


def lasting(errors, figures, times_s, lag_s):
    """The correlation of (C, N) errors with the same person's `lag_s` later."""
    row = {key: index for index, key in enumerate(zip(figures.person, times_s[figures.instant].round(2), strict=True))}
    later = np.array([row.get((person, round(time_s + lag_s, 2)), -1) for person, time_s in row])
    first, second = errors[:, later >= 0], errors[:, later[later >= 0]]
    plus, minus = spread(first + second) ** 2, spread(first - second) ** 2
    return (plus - minus) / (plus + minus)


def faults(rig, truth, sightings, lags_s):
    times_s = sightings.frame_time_s[sightings.frame_camera == 0]
    figures = replay(truth, times_s)
    silhouettes, matches, error, clear = compare(rig, figures, sightings)
    in_view, in_frame, whole, seen = (
        np.array([getattr(own, name) for own in silhouettes]) for name in ("in_view", "in_frame", "whole", "seen")
    )
    box_of, doubled, false = np.array([m[0] for m in matches]), *(np.hstack([m[k] for m in matches]) for k in (1, 2))
    found, height = box_of >= 0, whole[..., 3] - whole[..., 1]
    views = [(in_frame > 0.5) & (in_view >= low) & (in_view < low + 0.201) for low in np.arange(0, 1, 0.2)]
    exact = np.where((clear & (clear.sum(axis=0) >= 2))[..., None], error, np.nan)
    half_hidden = found & (in_frame > 0.9) & (in_view < 0.7)
    cut = 100 * (seen - whole)[..., 3] / height
    feet_hidden = found & (cut < -25)
    share = height / sightings.image_sizes.min(axis=1)[:, None]
    sizes = [(in_view > 0.8) & (share >= low) & (share < high) for low, high in ((0, 0.1), (0.1, 0.2), (0.2, 2))]
    return {
        "found, by fifths of the body in view": [100 * found[view].mean() for view in views],
        "found, by size (under 10, 20 % and more)": [100 * found[s].mean() if s.sum() > 50 else np.nan for s in sizes],
        "found, a fifth to half in the frame": [100 * found[(in_view > 0.2) & (in_frame < 0.5)].mean()],
        "bias of left, top, right, bottom": np.nanmedian(exact, axis=(0, 1)),
        "jitter of those": [spread(exact[..., edge]) for edge in range(4)],
        "jitter when half hidden": [spread(error[half_hidden][:, edge]) for edge in range(4)],
        "edges off by over 10, clear": 100 * (np.abs(error[clear]) > 10).mean(axis=0),
        f"top's correlation after {lags_s} s": [lasting(exact[..., 1], figures, times_s, lag) for lag in lags_s],
        "bottom's": [lasting(exact[..., 3], figures, times_s, lag) for lag in lags_s],
        "shrinks to hidden legs (quartiles)": np.percentile(error[feet_hidden][:, 3] / cut[feet_hidden], [25, 50, 75]),
        "doubled, per 100 found": [100 * len(doubled) / found.sum()],
        "false or unlabelled, per frame": [len(false) / len(sightings.frame_time_s)],
        "scores, clear (10, 50, 90 %)": np.percentile(sightings.score[box_of[clear]], [10, 50, 90]),
        "scores, half hidden": np.percentile(sightings.score[box_of[half_hidden]], [10, 50, 90]),
        "scores, doubled": np.percentile(sightings.score[doubled], [10, 50, 90]),
        "scores, false": np.percentile(sightings.score[false], [10, 50, 90]),
    }


def simulated(rig, truth, real, detector):
    """The simulator's boxes of the same people, through the same cameras and at the same times."""
    rng, times_s = np.random.default_rng(1), real.frame_time_s[real.frame_camera == 0]
    figures = replay(truth, times_s)
    figures = replace(figures, strides=0.9 * times_s[figures.instant] + 0.37 * figures.person)
    parts = [
        detect(rng, detector, camera, project_people(camera, figures, NO_WALLS), times_s) for camera in rig.cameras
    ]
    for index, part in enumerate(parts):
        part["frame"] += index * len(times_s)
    return replace(real, **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def main():
    data = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared") / "data"
    for name, file, detector, lags_s in RECORDINGS:
        scene, real = io.read_scene(data / name), io.read_sightings(data / name / file)
        ours = simulated(scene.rig, scene.truth, real, DETECTORS[detector])
        print(f"{name:44}{'real':>7}{'simulated, ' + detector:>52}")
        rows = [faults(scene.rig, scene.truth, sightings, lags_s) for sightings in (real, ours)]
        for figure in rows[0]:
            print(f"  {figure:42}", *("".join(f"{value:7.2f}" for value in row[figure]).ljust(38) for row in rows))


if __name__ == "__main__":
    main()
