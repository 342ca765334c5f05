"""How accurate fusion and tracking are with default settings, judged by ../shared/score.py.

    python benchmarks/tracking_accuracy.py                  # every row
    python benchmarks/tracking_accuracy.py points room      # some rows
    python benchmarks/tracking_accuracy.py terrace --sightings out/sightings.parquet

The rows `terrace` and `picture_heading` detect the terrace videos, which takes minutes, unless `--sightings` names what
an earlier run found in them.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from tracking_ceiling import with_the_truths_help

import birdsight
from birdsight import io
from birdsight.fusion.schedule import RigPoses, make_schedule
from birdsight.mapper import Driver
from birdsight.simulation import simulate

SHARED = Path(__file__).resolve().parents[2] / "shared"
TERRACE, WILDTRACK = SHARED / "data" / "terrace", SHARED / "data" / "wildtrack"
CUTS_S = (110, 140, 170)
TRAINING_END_S = 101
WILDTRACK_LABELLED_M = [-1.9, -6, 8.7, 22.5]  # nearer to the scored rectangle's edges, most people have no label
SEEDS = range(1000, 1006)  # no setting was chosen on these


def judge(title, scene, tracks, *options, what="tracks", rig=None):
    io.write_tracks(tracks, scratch / "tracks.csv")
    if rig:
        io.write_rig(rig, scratch / "rig.json")
        options = (*options, "--fit", scratch / "rig.json")
    command = [sys.executable, SHARED / "score.py", what, scene, scratch / "tracks.csv", *options]
    scores = json.loads(subprocess.check_output(command))
    if title:
        print(f"{title:52}", *(f"{name} {score:g} " for name, score in scores.items() if "within" not in name))
    return scores


def relabelled(scene, keep, **about):
    """A copy of a scene with only the labels that `keep(time_s, x_m, y_m)` accepts."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copyfile(scene / "rig.json", folder / "rig.json")
    about = json.loads((scene / "scene.json").read_text()) | about
    (folder / "scene.json").write_text(json.dumps(about))
    for name in {"truth.csv", about.get("positions", "truth.csv")}:
        rows = list(csv.DictReader((scene / name).read_text().splitlines()))
        with (folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(row for row in rows if keep(*(float(row[key]) for key in ("time_s", "x_m", "y_m"))))
    return folder


@cache
def terrace_sightings():
    return io.read_sightings(arguments.sightings) if arguments.sightings else birdsight.detect(TERRACE / "videos")


def terrace():
    sightings = terrace_sightings()
    for online in (False, True):
        result = birdsight.run(sightings, online=online)
        judge("terrace from videos" + ", online" * online, TERRACE, result.tracks, rig=result.rig)
    for start_s in CUTS_S:

        def outside(time_s, *_, start_s=start_s):
            return (time_s < start_s) | (time_s >= start_s + 15)

        result = birdsight.run(sightings.keep_frames(outside(sightings.frame_time_s)))
        title = f"terrace from videos, 15 s cut out at {start_s} s"
        judge(title, relabelled(TERRACE, outside), result.tracks, rig=result.rig)


def boxes():
    tracks = birdsight.track(TERRACE / "detections.csv", TERRACE / "rig.json")
    judge("terrace detections.csv, true rig", TERRACE, tracks)


def wildtrack():
    sightings, rig = io.read_sightings(WILDTRACK / "detections_0-144s.csv"), io.read_rig(WILDTRACK / "rig.json")
    tracks, span, (x0, y0, x1, y1) = birdsight.track(sightings, rig), ("--span", "0", "144"), WILDTRACK_LABELLED_M
    judge("wildtrack boxes, true rig", WILDTRACK, tracks, *span)
    inner = relabelled(WILDTRACK, lambda _, x, y: x0 <= x <= x1 and y0 <= y <= y1, area_m=WILDTRACK_LABELLED_M)
    judge("  the same tracks, away from the unlabelled edges", inner, tracks, *span)
    ceiling, labelled = with_the_truths_help(sightings, rig, io.read_tracks(WILDTRACK / "truth.csv"))
    judge("  ceiling: the truth picks and groups the boxes", WILDTRACK, ceiling, *span)
    judge("  the truth only picks them", WILDTRACK, birdsight.track(sightings.keep_boxes(labelled), rig), *span)


def points():
    for scene, name in (("wildtrack", "points_mvdet.csv"), ("multiviewx", "points_tracktacular.csv")):
        judge(f"{scene} {name}", SHARED / "data" / scene, birdsight.track(SHARED / "data" / scene / name))


def multiviewx():
    scene = SHARED / "data" / "multiviewx-sample"
    result = birdsight.run(scene / "Image_subsets", fps=2, rig=scene / "rig.json")
    judge("multiviewx-sample from pictures, true rig", scene, result.tracks)


def simulated(preset, seeds, **options):
    scores = {"true rig": [], "nothing given": []}
    for seed in seeds:
        scene, folder = simulate(preset, seed, **options), Path(tempfile.mkdtemp(dir=scratch))
        io.write_tracks(scene.truth, folder / "truth.csv")
        io.write_rig(scene.rig, folder / "rig.json")
        (folder / "scene.json").write_text(json.dumps({"area_m": list(map(float, scene.area_m)), "score_from_s": 0}))
        scores["true rig"].append(judge("", folder, birdsight.track(scene.sightings, scene.rig)))
        result = birdsight.run(scene.sightings)
        if len(result.rig.placed) > 1:
            scores["nothing given"].append(judge("", folder, result.tracks, rig=result.rig))
    for given, runs in scores.items():
        columns = {name: [run[name] for run in runs] for name in ("MODA", "IDF1") if runs}
        summary = (f"{name} mean {np.mean(each):.1f}, least {min(each):.1f} " for name, each in columns.items())
        print(f"{f'simulated {preset}, {given}, {len(runs)} of {len(seeds)} seeds':52}", *summary)


def room():
    simulated("room", SEEDS, people=15)


def places():
    for preset in ("junction", "standing", "children", "robots", "corridor"):
        simulated(preset, SEEDS[:2])


def joint_heading():
    shelf = SHARED / "data" / "shelf"
    tracks = birdsight.track(shelf / "detections.csv", shelf / "rig.json")
    judge("shelf headings, true rig", shelf, tracks, what="headings")


def picture_heading():
    """Below the commands, since they always add the walking direction, which is the truth here."""
    sightings, poses = terrace_sightings(), RigPoses(io.read_rig(TERRACE / "rig.json"))
    taught, driver = Driver(), Driver()
    for each, part in ((taught, sightings.between(end_s=TRAINING_END_S)), (driver, sightings.between(TRAINING_END_S))):
        schedule = make_schedule(part, poses, causal=False)
        hindsight, fused = each.hindsight([each.step(*instant) for instant in schedule], schedule)
    taught.cues.add_facing(fused, schedule.whole)
    later = relabelled(TERRACE, lambda time_s, *_: time_s >= TRAINING_END_S - 1)
    judge("terrace headings from pictures alone", later, hindsight.tracks(walking=False), what="headings")


if __name__ == "__main__":
    jobs = (terrace, boxes, wildtrack, points, multiviewx, room, places, joint_heading, picture_heading)
    rows = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    parser.add_argument("--sightings", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"there is no row {unknown.pop()}")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for row in arguments.rows or rows:
            rows[row]()
