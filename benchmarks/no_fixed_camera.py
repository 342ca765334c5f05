"""Robots and head-worn cameras with no fixed camera among them, scored by ../shared/score.py.

    python benchmarks/no_fixed_camera.py FIRST_SEED COUNT [CASE...]

The cases are `odometry` and `no-odometry`, on `robots` of ../shared/cases/scenes.py with its lenses and mounts, and
`worn` and `worn-boxes`, on the simulator's `worn` with nothing given. The last has no background motion. A pose is
wrong if it is off by 1 m or 10°, and held if both errors are within its camera's verdict.
"""

import logging
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hard_scenes import scenes, score

import birdsight
from birdsight import io
from birdsight.evaluation import path_errors
from birdsight.pipeline import save_scene
from birdsight.simulation import simulate


def trial(case, seed, scene, out):
    source, options = scene / "detections.csv", {"moving": "all"}
    if case.startswith("worn"):
        save_scene(worn := simulate("worn", seed), scene)
        source = source if case == "worn" else replace(worn.sightings, picture_motion=None, person_id=None)
    else:
        rng = np.random.default_rng(seed)
        scenes.write_scene(scenes.robots(rng), rng, scene)
        options |= {"rig": scene / "given.json", "odometry": scene / "odometry.csv" if case == "odometry" else None}
    began_s = time.process_time()
    rig = birdsight.run(source, out=out, **options).rig
    row = {"CPU_s": time.process_time() - began_s, "placed_percent": 0.0}
    if len(rig.placed) < 2:
        return row
    scores, true = score.score_cameras(scene, out / "cameras.csv"), io.read_scene(scene).rig
    row |= {name: scores[name] for name in ("placed_percent", "mean_m", "mean_deg") if name in scores}
    errors = path_errors(rig, true, np.unique(true.move_times_s))
    bounds = np.array([(camera.verdict.position_m, camera.verdict.heading_deg) for camera in rig.cameras], float)
    placed = np.isfinite(errors[..., 0])
    row["wrong_percent"] = 100 * (errors > (1, 10)).any(axis=2)[placed].mean()
    row["held_percent"] = 100 * (errors <= bounds).all(axis=2)[placed].mean()
    if case == "odometry":
        birdsight.convert(out, out.parent / "boxes.csv", to="boxes")
        boxes = score.score_boxes(scene, out.parent / "boxes.csv")
        row |= {name: boxes[name] for name in ("ids", "IDF1", "purity_percent")}
    return row


def main(first, count, *cases):
    logging.disable(logging.WARNING)
    for case in cases or ("odometry", "no-odometry", "worn", "worn-boxes"):
        rows = []
        for seed in range(int(first), int(first) + int(count)):
            with TemporaryDirectory() as folder:
                rows.append(trial(case, seed, Path(folder, "scene"), Path(folder, "out")))
            print(f"  {case} {seed}:", *(f"{name} {value:.3g}" for name, value in rows[-1].items()), flush=True)
        means = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            own = [row for row in rows if name in row]
            is_of_poses = name in ("mean_m", "mean_deg", "wrong_percent", "held_percent")
            weights = [row["placed_percent"] if is_of_poses else 1 for row in own]
            means[name] = np.average([row[name] for row in own], weights=weights)
        print(f"{case}:", *(f"{name} {value:.3g}" for name, value in means.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
