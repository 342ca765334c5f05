"""Cameras placed from single instants, and cameras that move. Errors are as seen from the first camera, unaligned.

python benchmarks/registration_moving.py [instants] [speed] [panning] [robots] [--terrace out/sightings.parquet]

--terrace gives the sightings of terrace's videos, which are detected anew without it.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from registration_real import DATA, load
from scipy.sparse.csgraph import connected_components

import birdsight
from birdsight.core import Mount, Move, Sightings
from birdsight.core.geometry import moved_pose, pose_angles
from birdsight.evaluation import path_errors, score_paths, score_tracks
from birdsight.perception.appearance import describe
from birdsight.registration import place_each_instant
from birdsight.registration.fixed.tracklets import confident
from birdsight.registration.graph import instants as each_instant
from birdsight.registration.graph import own_pose, own_views
from birdsight.registration.single_frame.search import LIKELY_SHARE, ground_points, place_cameras
from birdsight.simulation import pictures, simulate

PAN_DEG, PAN_PERIODS_S = 15, {"c1": 11.0, "c2": 17.0}


def show(title, scores):
    print(f"{title}:", " ".join(f"{name} {value:.3g}" for name, value in scores.items()), flush=True)


def mounted(rig):
    """Only the lenses and mounts."""

    def mount(pose):
        return Mount(pose[2, 3], *pose_angles(pose)[1:])

    cameras = [replace(c, world_from_camera=None, moves=(), mount=mount(c.world_from_camera)) for c in rig.cameras]
    return replace(rig, cameras=tuple(cameras))


def likely(sightings):
    return sightings.keep_boxes(confident(sightings.score, LIKELY_SHARE))


def with_appearance(scene):
    sightings, starts = scene.sightings, scene.sightings.frame_starts
    drawn = (picture for name in sightings.cameras for _, picture in pictures(scene, name))
    looks = [describe(picture, sightings.boxes[starts[k] : starts[k + 1]])[0] for k, picture in enumerate(drawn)]
    return replace(sightings, appearance=np.concatenate(looks))


def connected(sightings, rows, least):
    """The size of the largest group of cameras that are joined by sharing so many people."""
    seen = np.zeros((len(sightings.cameras), sightings.person_id.max() + 2))
    seen[sightings.camera[rows], sightings.person_id[rows]] = 1
    return np.bincount(connected_components(seen[:, :-1] @ seen[:, :-1].T >= least)[1]).max()


def people_errors(scene, rig, time_s, rows, points):
    """Metres and degrees of each person's boxes, averaged over the placed cameras, from the first of those."""
    poses = [[camera.pose_at(time_s) for camera in each.cameras] for each in (rig, scene.rig)]
    placed = [index for index, pose in enumerate(poses[0]) if pose is not None]
    if not placed:
        return []
    found, true = poses[0][placed[0]], poses[1][placed[0]]
    to_true = np.array(
        [(true @ np.linalg.inv(found) @ poses[0][k] @ np.linalg.inv(own_pose(rig.cameras[k]))) for k in placed]
    )
    figures, errors = scene.crowd.at(np.array([time_s])), []
    for person, xy_m, heading in zip(figures.person, figures.xy_m, figures.heading_rad, strict=True):
        own = (scene.sightings.person_id[rows][points.row] == person) & np.isin(points.camera, placed)
        if own.any():
            frames, each = to_true[np.searchsorted(placed, points.camera[own])], points.points[own]
            turn = frames[:, :2, :2]
            places = (turn @ each["mean"][:, :2, None])[..., 0] + frames[:, :2, 3]
            information = np.linalg.inv(turn @ each["covariance"][:, :2, :2] @ turn.transpose(0, 2, 1))
            place = np.linalg.solve(information.sum(axis=0), (information @ places[..., None]).sum(axis=0))[:, 0]
            facing = (each["facing"] * (turn[:, 0, 0] + 1j * turn[:, 1, 0])).sum()
            turn_deg = abs(np.angle(facing * np.exp(-1j * heading), deg=True)) if facing else np.nan
            errors.append((np.linalg.norm(place - xy_m), turn_deg))
    return errors


def instants(args):
    errors, people, wanted = [], [], np.zeros(2)
    for seed in range(args.first_seed, args.first_seed + 10):
        scene = simulate("csrd-o", seed, duration_s=48)
        scene = replace(scene, sightings=likely(scene.sightings))
        sightings = with_appearance(scene)
        rig = place_each_instant(sightings, mounted(scene.rig))
        errors.append(path_errors(rig, scene.rig, np.unique(sightings.frame_time_s)).reshape(-1, 2))
        for time_s, rows in each_instant(sightings, scene.rig.cameras):
            wanted += [connected(sightings, rows, least) - 1 for least in (1, 2)]
            people += people_errors(
                scene, rig, time_s, rows, ground_points(sightings, rows, own_views(scene.rig.cameras))
            )
    errors = np.concatenate(errors)
    placed = np.isfinite(errors[:, 0]).sum()
    scores = dict(zip(("cameras_m", "cameras_deg"), np.nanmean(errors, axis=0), strict=True))
    scores |= dict(zip(("people_m", "people_deg"), np.nanmean(people, axis=0), strict=True))
    scores["people_median_deg"] = np.nanmedian(people, axis=0)[1]
    scores |= {"placed_percent": 100 * placed / (0.8 * len(errors))}
    show("csrd-o", scores | {f"of_those_sharing_{k + 1}": 100 * placed / count for k, count in enumerate(wanted)})

    sightings, scene = load("shelf")
    show(
        "shelf",
        score_paths(place_each_instant(sightings, mounted(scene.rig)), scene.rig, np.unique(sightings.frame_time_s)),
    )
    scene = load("terrace")[1]
    sightings = birdsight.io.read_sightings(args.terrace) if args.terrace else birdsight.detect(DATA / "terrace/videos")
    times_s, present = np.unique(scene.positions[0], return_counts=True)
    show("terrace", score_paths(place_each_instant(sightings, mounted(scene.rig)), scene.rig, times_s[present >= 3]))


def speed(args):
    scene, seconds = simulate("csrd-o", args.first_seed, people=25), []
    sightings, views = likely(scene.sightings), own_views(scene.rig.cameras)
    for title, each in (
        ("joints", sightings),
        ("joints and appearance", with_appearance(replace(scene, sightings=sightings))),
    ):
        seconds = []
        for _, rows in each_instant(each, scene.rig.cameras):
            start = time.perf_counter()
            place_cameras(ground_points(each, rows, views))
            seconds.append(time.perf_counter() - start)
        show(
            f"5 cameras and 25 people, {title}",
            {"median_ms": 1e3 * np.median(seconds), "mean_ms": 1e3 * np.mean(seconds[1:])},
        )


def panned(sightings, rig, pan_deg=PAN_DEG):
    """The boxes as they would be if two cameras panned, and the rig that says so."""
    rows, cameras = sightings.to_rows(), {camera.name: camera for camera in rig.cameras}
    for name, period_s in PAN_PERIODS_S.items():
        camera, own, pose = rig[name], rows["camera"] == name, rig[name].world_from_camera

        def pose_at(time_s, pose=pose, period_s=period_s):
            turn, at = np.exp(1j * np.radians(pan_deg) * np.sin(2 * np.pi * time_s / period_s)), complex(*pose[:2, 3])
            return moved_pose(pose, turn, at - turn * at)

        x1, y1, x2, y2 = rows["boxes"][own].T
        edges = np.stack(
            [(x1, (y1 + y2) / 2), ((x1 + x2) / 2, y1), (x2, (y1 + y2) / 2), ((x1 + x2) / 2, y2)]
        ).transpose(2, 0, 1)
        turned = np.array([pose[:3, :3].T @ pose_at(time_s)[:3, :3] for time_s in rows["time_s"][own]])
        boxes = camera.lens.project(camera.lens.rays(edges) @ turned)[:, range(4), [0, 1, 0, 1]]
        clipped = np.clip(boxes, 0, np.tile(camera.image_size, 2))
        shown = clipped[:, 2] - clipped[:, 0] > 0.4 * (boxes[:, 2] - boxes[:, 0])
        rows["boxes"][own] = np.where(shown[:, None], clipped, np.nan)
        cameras[name] = replace(camera, moves=tuple(Move(t - 1e-4, pose_at(t)) for t in sightings.times_of(name)))
    return Sightings.from_rows(**rows), replace(rig, cameras=tuple(cameras.values()))


def panning(args):
    plain, scene = load("terrace")
    sightings, true = panned(plain, scene.rig)
    times_s = sightings.times_of("c0")
    scoring = {"area_m": scene.area_m, "span_s": (scene.score_from_s, np.inf), "positions": scene.positions}
    show(
        "terrace panning, true poses",
        {"MODA": score_tracks(birdsight.track(sightings, true), scene.truth, **scoring)["MODA"]},
    )
    cases = {
        "lenses and mounts given": (mounted(true), "c1,c2"),
        "nothing given": (None, "c1,c2"),
        "undeclared": (None, ()),
    }
    for title, (given, moving) in cases.items():
        result = birdsight.run(sightings, rig=given, moving=moving)
        degrees = path_errors(result.rig, true, times_s)[:, 1:3, 1]
        scores = {"placed_percent": 100 * np.isfinite(degrees).mean(), "mean_deg": np.nanmean(degrees)}
        scores["within_2_deg"] = 100 * (degrees < 2).sum() / np.isfinite(degrees).sum()
        moda = score_tracks(result.tracks, scene.truth, fit=(result.rig, scene.rig), **scoring)["MODA"]
        show(f"terrace panning, {title}", scores | {"MODA": moda})


def robots(args):
    cases = {
        "joints": (True, False),
        "joints and odometry": (True, True),
        "boxes and odometry": (False, True),
        "boxes": (False, False),
    }
    for title, (joints, wheels) in cases.items():
        scores = []
        for seed in range(args.first_seed, args.first_seed + args.scenes):
            scene = simulate("swarm", seed, joints=joints)
            parked, *driving = mounted(scene.rig).cameras
            given = replace(scene.rig, cameras=(scene.rig[parked.name], *driving))  # so that the tracks need no fit
            sightings = scene.with_odometry if wheels else scene.sightings
            result = birdsight.run(sightings, rig=given, moving=[camera.name for camera in driving])
            people = score_tracks(result.tracks, scene.truth, area_m=scene.area_m)
            cameras = score_paths(result.rig, scene.rig, sightings.times_of(parked.name))
            scores.append(cameras | {name: people[name] for name in ("MODA", "IDF1")})
        show(f"robots, {title}", {name: np.nanmean([each.get(name, np.nan) for each in scores]) for name in scores[0]})


def main():
    parts = {each.__name__: each for each in (instants, speed, panning, robots)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--terrace")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scenes", type=int, default=3)
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()
