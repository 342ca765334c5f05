"""Self-calibration on scenes whose generator shares nothing with birdsight, and whether its bounds hold there.

    python benchmarks/hard_scenes.py FOLDER FIRST_SEED COUNT [SCENE...]

The scenes are those of ../shared/cases/scenes.py, kept in FOLDER. Errors are after a rotation and shift, with no
scaling. A camera is wrong if it is placed and off by 1 m or 10°. `classroom+` is given one camera's height, and
`late-knock+` its rig from before the knock. Set VERBOSE=1 for a line on each seed.
"""

import logging
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import birdsight
from birdsight import io

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path += [str(SHARED), str(SHARED / "cases")]
import scenes  # noqa: E402
import score  # noqa: E402

MAKERS = {make.__name__.replace("_", "-"): make for make in scenes.SCENES if make is not scenes.robots}


def camera_errors(rig, true):
    """Each placed camera's errors in metres and degrees; the same with scaling; and the scale's error in percent."""
    poses = np.array([(camera.world_from_camera, true[camera.name].world_from_camera) for camera in rig.placed])
    (found, truth), (ahead, true_ahead) = ((poses[:, :, 0, k] + 1j * poses[:, :, 1, k]).T for k in (3, 2))
    if len(found) < 2:
        return np.zeros(1), np.zeros(1), np.zeros(1), np.nan
    (turn, shift), (scaled, scaled_shift) = (score.similarity(found, truth, each) for each in (False, True))
    degrees = abs(np.angle(turn * ahead / true_ahead, deg=True))
    layout_m = abs(scaled * found + scaled_shift - truth)
    return abs(turn * found + shift - truth), degrees, layout_m, 100 * (1 / abs(scaled) - 1)


def judged_rig(rig, true):
    metres, degrees, layout_m, scale = camera_errors(rig, true) if rig.placed else (np.zeros(1),) * 3 + (np.nan,)
    bounds = np.array([(c.verdict.position_m, c.verdict.heading_deg) for c in rig.placed] or [(None, None)], float).T
    bound = getattr(rig.scale, "error_percent", None) or np.nan
    return {
        "placed %": 100 * len(rig.placed) / len(rig.cameras),
        "wrong": np.count_nonzero((metres >= 1) | (degrees >= 10)),
        "layout m": layout_m.mean(),
        "degrees": degrees.mean(),
        "scale %": scale,
        "bound %": bound,
        "scale held %": 100 * (abs(scale) <= bound) if np.isfinite(scale + bound) else np.nan,
        "cameras held %": 100 * np.mean(~(layout_m > bounds[0]) & ~(degrees > bounds[1])),
    }


def trial(folder, name, seed):
    logging.disable(logging.WARNING)
    scene = Path(folder, f"{name.rstrip('+')}-{seed}")
    if not (scene / "rig.json").exists():
        rng = np.random.default_rng(seed)
        scenes.write_scene(MAKERS[name.rstrip("+")](rng), rng, scene)
    true = io.read_rig(scene / "rig.json")
    options = {
        "pole": {"rig": scene / "given.json"},
        "classroom+": {"camera_height": ("a", 2.8)},
        "late-knock+": {"rig": true},
    }.get(name, {})
    began_s = time.process_time()
    result = birdsight.run(scene / "detections.csv", **options)
    row = judged_rig(result.rig, true) | {"CPU s": time.process_time() - began_s}
    placed = {camera.name for camera in result.rig.placed}
    if name == "procession":
        rooms = placed, *(set(c.verdict.group) for c in result.rig.cameras if not c.placed)
        row["rooms right %"] = 100 * all(room in ({*"abc"}, {*"def"}) for room in rooms)
    elif len(placed) > 1:
        with TemporaryDirectory() as out:
            io.write_rig(result.rig, rig := Path(out, "rig.json"))
            io.write_tracks(result.tracks, tracks := Path(out, "tracks.csv"))
            span = [3540, 3600] if name.startswith("late-knock") else None
            scores = score.score_tracks(scene, tracks, None if "rig" in options else rig, span, scaled=False)
        row |= {key: scores[key] for key in ("MODA", "IDF1")}
    if os.environ.get("VERBOSE"):
        reasons = {c.name: c.verdict.reason[:28] for c in result.rig.cameras if c.verdict.reason}
        print(
            f"  {name} {seed}:", *(f"{key[:7]} {value:.2f}," for key, value in row.items()), reasons or "", flush=True
        )
    return row


def summary(rows):
    cells = []
    for key in dict.fromkeys(key for row in rows for key in row):
        values = np.array([abs(row[key]) if key == "scale %" else row.get(key, np.nan) for row in rows])
        if len(values := values[np.isfinite(values)]):
            worst = values.min() if key in ("MODA", "IDF1") else values.max()
            if key == "wrong" or "held" in key or key in ("placed %", "rooms right %"):
                cells.append(f"{key} {values.sum() if key == 'wrong' else values.mean():.0f}")
            else:
                cells.append(f"{key} {np.median(values):.2f} ({worst:.2f})")
    return ", ".join(cells)


def main(folder, first, count, *names):
    print("Medians, with the worst in brackets.")
    seeds, everything = range(int(first), int(first) + int(count)), []
    with ProcessPoolExecutor(2) as pool:
        names = names or [*MAKERS, "classroom+", "late-knock+"]
        for name, futures in [(name, [pool.submit(trial, folder, name, seed) for seed in seeds]) for name in names]:
            everything += (rows := [future.result() for future in futures])
            print(f"{name}: {summary(rows)}", flush=True)
    print(f"all: {summary(everything)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
