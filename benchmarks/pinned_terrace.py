"""terrace pinned by six floor points: its MODA against the fitted one, and its crossings and dwell against the truth's.

birdsight run ../shared/data/terrace/videos --out RUN
python benchmarks/pinned_terrace.py RUN [CAMERAS]    # each point is given in one camera, or in up to so many
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from shapely import LineString, box

import birdsight
from birdsight.evaluation.people import aligned

SHARED = Path(__file__).resolve().parents[2] / "shared"
SCENE = SHARED / "data" / "terrace"
DRAWS = 40


def moda(run, *options):
    command = [sys.executable, SHARED / "score.py", "tracks", SCENE, run / "tracks.csv", *options]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["MODA"]


def six_points(scene, rng, clicks):
    """Random spots of the floor, each clicked to the nearest pixel in up to so many of the cameras that see it."""
    spots = []
    while len(spots) < 6:
        x, y = rng.uniform(scene.area_m[:2], scene.area_m[2:])
        rows = []
        for camera in rng.permutation(scene.rig.cameras):
            u, v = pixel = camera.project(np.array([x, y, 0])).round()
            if (pixel > 0).all() and (pixel < camera.image_size).all():
                rows.append(f"{camera.name},{u},{v},{x},{y}")
        spots += ["\n".join(rows[:clicks])] if rows else []
    return "\n".join(["camera,u_px,v_px,x_m,y_m", *spots])


def shapes(area_m):
    """The area's quarters and its middle, and lines across it at a third, a half and two thirds."""
    x, y = (np.linspace(area_m[axis], area_m[axis + 2], 7) for axis in (0, 1))
    found = {f"quarter {i // 3}{j // 3}": box(x[i], y[j], x[i + 3], y[j + 3]) for i in (0, 3) for j in (0, 3)}
    found["middle"] = box(x[2], y[2], x[4], y[4])
    found |= {f"x = {x[i]:.2f}": LineString([(x[i], y[0]), (x[i], y[6])]) for i in (2, 3, 4)}
    return found | {f"y = {y[i]:.2f}": LineString([(x[0], y[i]), (x[6], y[i])]) for i in (2, 3, 4)}


def figures(tracks, drawn):
    stats = birdsight.stats(tracks, drawn)
    return np.r_[stats.zones["total_dwell_s"], stats.lines["crossings"]]


def main(run, clicks=1):
    scene, scores, found = birdsight.io.read_scene(SCENE), [], []
    drawn = shapes(scene.area_m)
    for seed in range(DRAWS):
        with tempfile.TemporaryDirectory() as name:
            (points := Path(name, "pins.csv")).write_text(six_points(scene, np.random.default_rng(seed), clicks))
            pinning = birdsight.pin(run, points, out=name)
            scores.append((moda(Path(name)), pinning.error_m))
            found.append(figures(name, drawn))
    pinned, errors_m = np.transpose(scores)
    fitted_moda = moda(run, "--fit", run / "rig.json")
    print(f"MODA with --fit {fitted_moda:.2f}; {(pinned >= fitted_moda - 1).sum()} pinned runs are within 1 of it")
    print(
        f"MODA pinned, {DRAWS} sets of points: median {np.median(pinned):.2f}, {pinned.min():.2f} to {pinned.max():.2f}"
    )
    print(f"error left: median {np.median(errors_m):.2f} m")
    print(
        f"{'dwell s, or crossings':22} {'truth':>7} {'median':>7} {'off %':>6} {'worst set %':>12} {'with --fit %':>13}"
    )
    own = birdsight.io.read_tracks(run / "tracks.csv")
    best = figures(aligned(own, scene.truth, scene.truth, birdsight.io.read_rig(run / "rig.json"), scene.rig), drawn)
    true, found = figures(scene.truth, drawn), np.array(found)
    rows = {name: [index] for index, name in enumerate(drawn)} | {"all quarters": range(4), "all lines": range(5, 11)}
    for name, columns in rows.items():
        truth, ours = true[list(columns)].sum(), found[:, list(columns)].sum(axis=1)
        off = 100 * (ours / truth - 1)
        print(
            f"{name:22} {truth:7.0f} {np.median(ours):7.0f} {np.median(off):+6.1f} {max(off, key=abs):+12.1f}", end=" "
        )
        print(f"{100 * (best[list(columns)].sum() / truth - 1):+13.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
