"""How wide terrace's labelled positions lie, against its labelled boxes triangulated through its published rig.

Only the bearing of each box's middle is used, which no assumption about feet or stature enters.

python benchmarks/terrace_labels.py [TRACKS]    # tracks in the true frame are measured in place of the labels
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight import io
from birdsight.core.geometry import fit_similarity

SCENE = Path(__file__).resolve().parents[2] / "shared" / "data" / "terrace"
BOXES_AHEAD_S, GATE_PX, GATE_M = 0.04, 45, 0.6


def bearings(camera, boxes, xy_m):
    """Each person that has a box, with the line a x + b y = c of the floor on which that box's middle lies."""
    boxes = boxes[(boxes[:, 0] > 3) & (boxes[:, 2:] < np.subtract(camera.image_size, 3)).all(axis=1)]
    feet, waist = (camera.project(np.c_[xy_m, np.full(len(xy_m), z)]) for z in (0, 1))
    middle = (boxes[:, :2] + boxes[:, 2:]) / 2
    apart_px = np.fmin(np.hypot(waist[:, :1] - middle[:, 0], feet[:, 1:] - boxes[:, 3]), GATE_PX)
    for person, box in zip(*linear_sum_assignment(apart_px), strict=True):
        if apart_px[person, box] < GATE_PX:
            x, y = camera.world_from_camera[:2, :3] @ camera.lens.rays(middle[box])
            yield person, np.array([-y, x, (-y, x) @ camera.world_from_camera[:2, 3]]) / np.hypot(x, y)


def main():
    scene, seen = io.read_scene(SCENE), io.read_sightings(SCENE / "boxes_25fps.csv")
    tracks, pairs = io.read_tracks(sys.argv[1]) if sys.argv[1:] else scene.truth, []
    for time_s in np.unique(scene.truth.time_s):
        xy_m, now = tracks.xy_m[abs(tracks.time_s - time_s) < 0.05], abs(seen.time_s - time_s + BOXES_AHEAD_S) < 0.01
        lines = [[] for _ in xy_m]
        for index, camera in enumerate(scene.rig.cameras):
            for person, line in bearings(camera, seen.boxes[now & (seen.camera == index)], xy_m):
                lines[person].append(line)
        for place, own in zip(xy_m, map(np.array, lines), strict=True):
            if len(own) >= 3:
                pairs.append((complex(*np.linalg.lstsq(own[:, :2], own[:, 2])[0]), complex(*place)))
    crossed, given = np.transpose([pair for pair in pairs if abs(pair[0] - pair[1]) < GATE_M])
    wider = 100 * (abs(fit_similarity(crossed, given)[0]) - 1)
    print(f"{len(given)} places lie {wider:.1f} % wider, and a median {np.median(abs(crossed - given)):.2f} m away")


if __name__ == "__main__":
    main()
