"""Camera and clock errors on the real recordings in ../shared/data.

    python benchmarks/registration_real.py [PART...] [--trials 8]

The parts are whole, windows, pairs, clocks, phases, strangers, moments, faults, rooms, pets, ufes and pitch. The last
two detect in videos, and keep the sightings in the folder KEPT, if that is set.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

import birdsight
from birdsight import io, track
from birdsight.core import Sightings
from birdsight.evaluation import camera_errors, score_rig, score_tracks
from birdsight.registration import calibrate

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FILES = {"terrace": "detections.csv", "wildtrack": "detections_0-144s.csv", "shelf": "detections.csv"}


def load(scene, name=None):
    return io.read_sightings(DATA / scene / (name or FILES[scene])), io.read_scene(DATA / scene)


def show(title, rig, scene, more=""):
    scores = " ".join(f"{name} {value:.3g}" for name, value in score_rig(rig, scene.rig).items())
    scores += f" scale_bound {getattr(rig.scale, 'error_percent', None)}"
    refused = "".join(f"; {each.name} {each.verdict.reason}" for each in rig.cameras if each.verdict.reason)
    print(f"{title}: {scores}{more}{refused}", flush=True)


def shifted(sightings, shifts_s):
    return replace(sightings, frame_time_s=sightings.frame_time_s + shifts_s[sightings.frame_camera])


def offsets(rig):
    return np.array([camera.time_offset_s if camera.placed else np.nan for camera in rig.cameras])


def whole(trials):
    for name in FILES:
        sightings, scene = load(name)
        start = time.process_time()
        rig = calibrate(sightings)
        seconds, errors = time.process_time() - start, camera_errors(rig, scene.rig)
        held = sum(error.position_m <= rig[each].verdict.position_m for each, error in errors.items())
        show(name, rig, scene, f"; bounds hold for {held}; offsets {offsets(rig).round(3)}; {seconds:.1f} s")


def windows(trials):
    sightings, scene = load("terrace")
    times_s, people = np.unique(scene.truth.time_s, return_counts=True)
    for start_s in np.linspace(0, 180, 2 * trials + 3):
        if people[(times_s >= start_s) & (times_s < start_s + 20)].mean() >= 3:
            show(f"20 s from {start_s:.0f}", calibrate(sightings.between(start_s, start_s + 20)), scene)


def clocks(trials):
    sightings, scene = load("terrace")
    scoring = {"area_m": scene.area_m, "span_s": (scene.score_from_s, np.inf), "positions": scene.positions}
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        start_s, end_s = rng.uniform(0, 60, 4)[sightings.frame_camera], rng.uniform(140, 200, 4)[sightings.frame_camera]
        trimmed = sightings.keep_frames((sightings.frame_time_s >= start_s) & (sightings.frame_time_s < end_s))
        shifts_s = np.append(0, rng.uniform(-300, 300, 3))
        runs = [trimmed, shifted(trimmed, shifts_s)]
        plain, found = rigs = [calibrate(each) for each in runs]
        moda = [
            score_tracks(track(each, rig), scene.truth, fit=(rig, scene.rig), **scoring)["MODA"]
            for each, rig in zip(runs, rigs, strict=True)
        ]
        errors_s = offsets(found) + shifts_s
        more = f"; from the shifts {errors_s.round(3)}, from the unshifted run {(errors_s - offsets(plain)).round(3)}"
        show(f"shifted clocks {seed}", found, scene, f"{more}; MODA {moda[1]:.1f}, unshifted {moda[0]:.1f}")


def phases(trials):
    sightings, scene = load("terrace", "boxes_25fps.csv")
    in_full_s = offsets(calibrate(sightings))
    print(f"at 25 frames a second, unshifted: offsets {in_full_s.round(3)}")
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        tick = (3 * sightings.frame_time_s + rng.random(4)[sightings.frame_camera]) // 1
        shifts_s = np.append(0, rng.uniform(-300, 300, 3))
        rig = calibrate(shifted(sightings.keep_frames(np.diff(tick, prepend=-1) != 0), shifts_s))
        errors_s = offsets(rig) + shifts_s
        more = f"; from the shifts {errors_s.round(3)}, from the full rate {(errors_s - in_full_s).round(3)}"
        show(f"own phases {seed}", rig, scene, more)


def strangers(trials):
    sightings, scene = load("terrace")
    sources = [("backwards", sightings, index) for index in range(4)]
    sources += [(name, load(name)[0], index) for name in ("wildtrack", "shelf") for index in (0, 2)]
    for name, source, index in sources[:trials]:
        rows = source.keep_frames(source.frame_camera == index).to_rows()
        rows["camera"] = np.full(len(rows["camera"]), "stranger")
        if name == "backwards":
            rows["time_s"] = rows["time_s"].max() - rows["time_s"]
        show(f"{name} {index}", calibrate(Sightings.concatenate([sightings, Sightings.from_rows(**rows)])), scene)


def distance_m(rig, names):
    return np.linalg.norm(np.subtract(*(rig[name].world_from_camera[:2, 3] for name in names)))


def pairs(_):
    """Every two cameras alone. Their distance is compared after removing the scale error that the whole rig has."""
    every = []
    for name in FILES:
        sightings, scene = load(name)
        whole, all_pairs = calibrate(sightings), list(combinations(sightings.cameras, 2))
        scale = np.mean([distance_m(whole, names) / distance_m(scene.rig, names) for names in all_pairs])
        rows = []
        for names in all_pairs:
            rig = calibrate(sightings.of_cameras(names))
            if len(rig.placed) == 2:
                ratio, bound = (
                    distance_m(rig, names) / distance_m(scene.rig, names),
                    getattr(rig.scale, "error_percent", 0),
                )
                rows.append((100 * (ratio / scale - 1), 100 * (ratio - 1), bound, distance_m(scene.rig, names)))
                print(f"  {name} {names}: %.1f %%, unscaled %.1f %%, bound %s %%, %.1f m" % rows[-1])
        errors, unscaled, bounds, _ = np.abs(rows).T
        held = "" if name == "terrace" else f"; the bound holds for {np.count_nonzero(unscaled <= bounds)}"
        errors_text = f"median {np.median(errors):.1f} %, worst {errors.max():.1f} %"
        print(f"{name}: {len(rows)} of {len(all_pairs)} placed, {errors_text}{held}")
        every += list(errors)
    print(f"all pairs: median {np.median(every):.1f} %")


def faults(_):
    """terrace's boxes and rig, each time with one fault."""
    sightings, scene = load("terrace")
    scoring = {"area_m": scene.area_m, "span_s": (scene.score_from_s, np.inf), "positions": scene.positions}
    camera, time_s, true = sightings.frame_camera, sightings.frame_time_s, scene.rig

    def trial(title, seen, given=None):
        rig = calibrate(seen, given)
        moda = score_tracks(track(seen, rig), scene.truth, fit=None if given else (rig, true), **scoring)["MODA"]
        clocks = [f"{c.verdict.status} {c.time_offset_s:.2f} s {c.clock_drift_ppm:.0f} ppm" for c in rig.cameras]
        show(title, rig, scene, f"; MODA {moda:.1f}; {', '.join(clocks)}")
        return rig

    def turned(camera, axis, degrees):
        pose = camera.world_from_camera.copy()
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
        return replace(camera, world_from_camera=pose)

    trial("c2 and c3 5 s late, true rig", shifted(sightings, np.array([0, 0, 5.0, 5.0])), true)
    for degrees in (0, 5, -5):
        given = replace(true, cameras=(turned(true["c0"], "x", degrees),))
        trial(f"c0 alone, tilted by {degrees}°", sightings.of_cameras(["c0"]), given)
    trial(
        "c1 tilted by 5°", sightings, replace(true, cameras=(true["c0"], turned(true["c1"], "x", 5), *true.cameras[2:]))
    )
    stepped = replace(sightings, frame_time_s=time_s + 2 * ((camera == 1) & (time_s > 130))).of_cameras(["c0", "c1"])
    trial("c0 and c1, whose clock steps by 2 s", stepped)
    for rate in (25 / 24, 1.003):
        trial(f"c2's times × {rate:.4f}", replace(sightings, frame_time_s=time_s * np.where(camera == 2, rate, 1)))
    flipped = np.where(
        (sightings.camera == 2)[:, None], (360, 288, 360, 288) - sightings.boxes[:, [2, 3, 0, 1]], sightings.boxes
    )
    trial("c2 upside down", replace(sightings, boxes=flipped).between(101, 161))
    flipped[:, 1::2] = sightings.boxes[:, 1::2]
    trial("c2 mirrored", replace(sightings, boxes=flipped))
    rows, knocked = np.flatnonzero((sightings.camera == 2) & (sightings.time_s < 80)), sightings.boxes.copy()
    corners = true["c2"].lens.rays(knocked[rows].reshape(-1, 2)) @ Rotation.from_euler("y", 8, degrees=True).as_matrix()
    knocked[rows] = true["c2"].lens.project(corners).reshape(-1, 4)
    earlier = replace(sightings, boxes=knocked, frame_time_s=time_s + 100).keep_boxes(np.isfinite(knocked).all(axis=1))
    trial("the rig of a recording with a knock", sightings, calibrate(earlier, true))


def rooms(_):
    for name in ("auditorium", "aic-a", "lab6"):
        rig = calibrate(io.read_sightings(DATA / name / "detections.csv"))
        print(name, *(f"{c.name}: {c.verdict.group or c.verdict.reason or c.verdict.status};" for c in rig.cameras))


def pets(_):
    folder = DATA / "pets-pair"
    true = io.read_rig(folder / "rig.json")
    for pictures in (None, {name: folder / "stills" / f"{name}.jpg" for name in true.names}):
        rig = birdsight.calibrate(folder / "detections.csv", background=pictures)
        focals = [f"{100 * (camera.lens.fx / true[camera.name].lens.fx - 1):+.1f} %" for camera in rig.placed]
        apart = 100 * (distance_m(rig, true.names) / distance_m(true, true.names) - 1) if rig.placed[1:] else np.nan
        print(f"pets-pair, pictures {bool(pictures)}: focal lengths {focals}, distance {apart:+.1f} %")
        print("  bound", rig.scale.error_percent, *(camera.verdict for camera in rig.cameras))


def detected(name):
    if not (file := Path(os.environ.get("KEPT", tempfile.mkdtemp()), f"{name}.parquet")).exists():
        birdsight.detect(DATA / name / "videos", out=file)
    return io.read_sightings(file)


def ufes(_):
    sightings, scene = detected("ufes"), SimpleNamespace(rig=io.read_rig(DATA / "ufes" / "rig.json"))
    show("ufes", calibrate(sightings), scene)
    for names in combinations(sightings.cameras, 2):
        show(f"ufes, {' and '.join(names)}", calibrate(sightings.of_cameras(names)), scene)


def pitch(_):
    """Every other known point is a pin, and the rest are scored."""
    sightings, (header, *rows) = detected("pitch"), (DATA / "pitch" / "pins.csv").read_text().splitlines()
    for half in (0, 1):
        (pins := Path(tempfile.mkdtemp(), "pins.csv")).write_text("\n".join([header, *rows[half::2]]))
        rig, errors = birdsight.calibrate(sightings, pins=pins), []
        for name, *numbers in (row.split(",") for row in rows[1 - half :: 2]):
            u, v, x, y = map(float, numbers)
            errors.append(np.linalg.norm(rig[name].project((x, y, 0)) - (u, v)) if rig[name].placed else np.inf)
        places = [(c.world_from_camera[:3, 3].round(1).tolist(), c.verdict) for c in rig.placed]
        print(f"pitch, half {half}: {len(rig.placed)} placed, median {np.median(errors):.1f} px, {rig.scale}, {places}")


def moments(trials):
    """Two seconds of the one person whom terrace begins with, and of shelf's standing people."""
    for name, starts_s in (("terrace", np.arange(trials) + 3.0), ("shelf", np.linspace(0, 10, trials))):
        sightings, scene = load(name)
        for start_s in starts_s:
            rig = calibrate(sightings.between(start_s, start_s + 2))
            show(f"{name}, 2 s from {start_s:.0f}", replace(rig, cameras=rig.placed), scene)


def main():
    parts = {
        each.__name__: each
        for each in (whole, windows, pairs, clocks, phases, strangers, moments, faults, rooms, pets, ufes, pitch)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--trials", type=int, default=8)
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args.trials)


if __name__ == "__main__":
    main()
