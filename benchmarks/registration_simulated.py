"""Camera errors and the honesty of their bounds, over many simulated scenes.

python benchmarks/registration_simulated.py [--scenes 200] [--first-seed 1000] [--workers 2] [--lenses] [PRESET...]
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from birdsight.core import Camera, Rig
from birdsight.evaluation import camera_errors, score_rig
from birdsight.registration import calibrate
from birdsight.simulation import simulate

PRESETS = ["demo", "robots", "room", "junction", "phones", "standing", "children", "corridor", "hall", "1080p"]
SHARED_BOXES = 50  # a camera shares people when another sees this many of its boxes' people at about the same time
HALL_CAMERAS = 12  # registration_scale.py has the hall of 50
COLUMNS = ("sharing", "placed", "position_m", "heading_deg", "position_bound_m", "heading_bound_deg", "clock_s")


def sharing_cameras(scene):
    sightings = scene.sightings
    time_s = (
        np.array([scene.rig[name].time_offset_s for name in sightings.cameras])[sightings.camera] + sightings.time_s
    )
    _, moment = np.unique(np.round(time_s * 2) * 1e4 + sightings.person_id, return_inverse=True)
    cameras_there = np.bincount(np.unique(moment * 1000 + sightings.camera) // 1000)
    shared = (cameras_there[moment] > 1) & (sightings.person_id >= 0)
    return np.bincount(sightings.camera, shared, len(sightings.cameras)) >= SHARED_BOXES


def measure(job):
    preset, seed, lenses = job
    scene = simulate(preset, seed, cameras=HALL_CAMERAS if preset == "hall" else None)
    start = time.process_time()
    given = tuple(Camera(camera.name, camera.image_size, camera.lens) for camera in scene.rig.cameras)
    rig = calibrate(scene.sightings, Rig(given) if lenses else None)
    seconds = time.process_time() - start
    errors = camera_errors(rig, scene.rig) if len(rig.placed) > 1 else {}
    rows = []
    for camera, sharing in zip(rig.cameras, sharing_cameras(scene), strict=True):
        row = [sharing, False, *[np.nan] * 5]
        if error := errors.get(camera.name):
            bounds = camera.verdict.position_m, camera.verdict.heading_deg
            row = [sharing, True, error.position_m, error.heading_deg, *bounds, error.clock_s]
        if row[2] > 1 or row[3] > 10 or (sharing and not row[1]) or camera.moves:
            print(
                f"  {preset} {seed} {camera.name}: {row[2]:.2f} m, {row[3]:.1f}°; {camera.verdict.reason}", flush=True
            )
        rows.append(row)
    scale = score_rig(rig, scene.rig).get("scale_error_percent", np.nan), rig.scale.error_percent
    return np.array(rows, float), np.array(scale, float), seconds


def summary(name, results):
    each = dict(zip(COLUMNS, np.concatenate([rows for rows, _, _ in results]).T, strict=True))
    sharing, placed = each["sharing"] > 0, each["placed"] > 0
    metres, degrees = each["position_m"], each["heading_deg"]
    scales = np.array([scale for _, scale, _ in results])
    cells = [
        name,
        len(results),
        sharing.sum(),
        f"{100 * placed[sharing].mean():.1f}",
        f"{100 * ((metres <= 0.3) & (degrees <= 2))[sharing].mean():.1f}",
        ((metres > 1) | (degrees > 10)).sum(),
        f"{np.nanmedian(metres):.2f}",
        f"{np.nanmedian(degrees):.2f}",
        f"{100 * (metres <= each['position_bound_m'])[placed].mean():.0f}",
        f"{100 * (degrees <= each['heading_bound_deg'])[placed].mean():.0f}",
        *(f"{median:.1f}" for median in np.nanmedian(scales, axis=0)),
        f"{100 * np.mean(~(scales[:, 0] > scales[:, 1])):.0f}",
        f"{np.nanmax(each['clock_s']):.3f}",
        f"{np.mean([seconds for _, _, seconds in results]):.1f}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--lenses", action="store_true", help="give the true lenses")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.scenes // len(args.presets))
    print(
        "| Preset | Scenes | Cameras that share people | Placed, % | Within 0.3 m and 2°, % | Off by 1 m or 10° "
        "| Median, m | Median, ° | Bound holds, m, % | Bound holds, °, % | Median scale error, % "
        "| Median scale bound, % | That holds, % | Worst clock, s | Seconds |"
    )
    everything = []
    with ProcessPoolExecutor(args.workers) as pool:
        for preset in args.presets:
            results = list(pool.map(measure, [(preset, seed, args.lenses) for seed in seeds]))
            summary(preset, results)
            everything += results
    summary("all", everything)


if __name__ == "__main__":
    main()
