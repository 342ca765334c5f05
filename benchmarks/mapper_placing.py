"""How soon and how well `Mapper` places cameras with no rig, and follows those that move.

python benchmarks/mapper_placing.py [terrace] [simulated] [checks] [knocks] [robots] [--terrace out/sightings.parquet]

--terrace gives the sightings of terrace's videos, which are detected anew without it.
"""

import argparse
import time
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import pairwise

import numpy as np
from registration_moving import mounted, show
from registration_real import DATA, load

import birdsight
from birdsight.core import Move, Rig, Tracks
from birdsight.evaluation import score_paths, score_rig, score_tracks
from birdsight.registration.fixed.pose_changes import degrees_between
from birdsight.registration.online.calibrator import same_pose
from birdsight.simulation import simulate


def instants(sightings):
    """Each frame of the first camera, with the others' since its last."""
    ends_s = sightings.times_of(sightings.cameras[0]) + 0.001
    return ((end_s - 0.002, sightings.between(start_s, end_s)) for start_s, end_s in pairwise([-np.inf, *ends_s]))


def placed_as_it_goes(title, sightings, scene, from_s):
    mapper, people, first = birdsight.Mapper(), [], {}
    for time_s, instant in instants(sightings):
        people.append(mapper.update(instant))
        if not first and mapper.rig and len(mapper.rig.placed) == len(scene.rig.cameras):
            first = {"all_placed_s": time_s, "layout_then_m": score_rig(mapper.rig, scene.rig)["layout_m"]}
    if not mapper.rig:
        return show(title, {"placed": 0})
    scoring = {"fit": (mapper.rig, scene.rig), "area_m": scene.area_m, "span_s": (from_s, np.inf)}
    scores = score_tracks(Tracks.concatenate(people), scene.truth, **scoring)
    last = {"placed": len(mapper.rig.placed), "layout_at_end_m": score_rig(mapper.rig, scene.rig)["layout_m"]}
    show(title, first | last | {name: scores[name] for name in ("MOTA", "IDF1")})


def terrace(args):
    scene = load("terrace")[1]
    sightings = birdsight.io.read_sightings(args.terrace) if args.terrace else birdsight.detect(DATA / "terrace/videos")
    times_s, present = np.unique(scene.positions[0], return_counts=True)
    placed_as_it_goes(f"terrace (the third person enters at {times_s[present >= 3][0]:g} s)", sightings, scene, 101)


def simulated(args):
    for preset in ("room", "junction", "corridor", "children"):
        for seed in range(args.first_seed, args.first_seed + args.scenes):
            scene = simulate(preset, seed)
            placed_as_it_goes(f"{preset} {seed}", scene.sightings, scene, 45)


class AtOnce(Executor):
    """So that the figures do not depend on the machine's speed."""

    def submit(self, function, *arguments):
        done = Future()
        done.set_result(function(*arguments))
        return done


def watched(sightings, rig):
    """Each time at which a mapper that checks a given rig changes it, with the new rig."""
    mapper = birdsight.Mapper(rig, survey=AtOnce())
    for time_s, instant in instants(sightings):
        before = mapper.rig
        mapper.update(instant)
        if mapper.rig is not before:
            yield time_s, mapper.rig


def checks(args):
    cases = {name: (load(name)[0], load(name)[1].rig) for name in ("terrace", "wildtrack", "shelf")}
    for preset in ("room", "junction", "corridor", "standing", "robots"):
        scene = simulate(preset, args.first_seed)
        cases[preset] = scene.sightings, scene.rig
    for name, (sightings, rig) in cases.items():
        rigs = [found for _, found in watched(sightings, rig)]
        moved = {c.name for found in rigs for c in found.cameras if not same_pose(c, rig[c.name])}
        print(f"{name}, true rig: {len(moved)} of {len(rig.cameras)} cameras were moved or left out", flush=True)


def knocks(args):
    for preset in ("room", "junction", "children"):
        for seed in range(args.first_seed, args.first_seed + args.scenes):
            scene = simulate(preset, seed, knock=True, duration_s=120)
            knocked = scene.rig.cameras[-1]
            (move,), scores = knocked.moves, {}
            for time_s, rig in watched(scene.sightings, Rig((*scene.rig.cameras[:-1], replace(knocked, moves=())))):
                if not same_pose(camera := rig[knocked.name], knocked):
                    scores.setdefault("noticed_after_s", time_s - move.time_s)
                    scores["off_deg"] = (
                        degrees_between(camera.world_from_camera, move.world_from_camera) if camera.placed else np.nan
                    )
            show(f"{preset} {seed}, knocked", scores)


def robots(args):
    for title, joints, wheels in (("joints", True, False), ("boxes and odometry", False, True)):
        scores = []
        for seed in range(args.first_seed, args.first_seed + args.scenes):
            scene = simulate("swarm", seed, joints=joints)
            parked, *driving = mounted(scene.rig).cameras
            given = replace(scene.rig, cameras=(scene.rig[parked.name], *driving))  # so that the tracks need no fit
            mapper, people = birdsight.Mapper(given, moving=[camera.name for camera in driving]), []
            moves, began_s = {camera.name: [] for camera in driving}, time.process_time()
            for time_s, instant in instants(scene.with_odometry if wheels else scene.sightings):
                people.append(mapper.update(instant))
                for camera in mapper.moving:
                    moves[camera.name].append(Move(time_s, camera.world_from_camera))
            core_share = (time.process_time() - began_s) / scene.scenario.duration_s
            paths = [replace(camera, moves=tuple(moves[camera.name])) for camera in driving]
            found = replace(given, cameras=(given.cameras[0], *paths))
            tracks = score_tracks(Tracks.concatenate(people), scene.truth, area_m=scene.area_m)
            cameras = score_paths(found, scene.rig, scene.sightings.times_of(parked.name))
            scores.append(cameras | {"MODA": tracks["MODA"], "IDF1": tracks["IDF1"], "core_share": core_share})
        show(f"robots, {title}", {name: np.nanmean([each.get(name, np.nan) for each in scores]) for name in scores[0]})


if __name__ == "__main__":
    parts = {each.__name__: each for each in (terrace, simulated, checks, knocks, robots)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--terrace")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scenes", type=int, default=3)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
