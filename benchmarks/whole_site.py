"""One id for each person on a whole site, with default settings.

    python benchmarks/whole_site.py FOLDER JOB...

- boxes: who is in each box of aic-a, auditorium and lab6.
- procession, cyclists, stage: generated scenes. SEEDS gives the first seed and their number, by default "100 10".
- ward: rank 1 of 70 people between cameras, through the network and the metric.
- strip: plaza's halves with a strip cut out between them, against the run on the whole view.
- ghosts: the ids in terrace and ufes, from their videos.
- wildtrack: its false points, sorted by the evidence.
"""

import json
import os
import shutil
import sys
import time
import zipfile
from collections import Counter, defaultdict
from itertools import permutations, product
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree
from whole_runs import SHARED

import birdsight
from birdsight import io
from birdsight.core import box_iou, unpacked

sys.path += [str(SHARED), str(SHARED / "cases")]
import scenes
import score

DATA = SHARED / "data"
FIRST_SEED, SEEDS = map(int, os.environ.get("SEEDS", "100 10").split())


def rounded(scores):
    return {key: round(float(value), 2) for key, value in scores.items()}


def box_scores(scene, out):
    (out / "boxes.csv").unlink(missing_ok=True)
    birdsight.convert(out, out / "boxes.csv", "boxes")
    return rounded(score.score_boxes(scene, out / "boxes.csv"))


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def boxes(folder):
    for name in ("aic-a", "auditorium", "lab6"):
        birdsight.run(DATA / name / "detections.csv", out=fresh(folder / name))
        print(name, box_scores(DATA / name, folder / name), flush=True)


def generated(name, folder):
    for seed in range(FIRST_SEED, FIRST_SEED + SEEDS):
        scene, rng = folder / f"{name}-{seed}", np.random.default_rng(seed)
        scenes.write_scene(getattr(scenes, name)(rng), rng, scene)
        yield scene, birdsight.run(scene / "detections.csv", out=fresh(scene / "run"))


def summary(name, rows):
    for key in rows[0]:
        print(
            f"{name} {key}: median {np.median(own := [row[key] for row in rows]):.2f}, {min(own):.2f} to {max(own):.2f}"
        )


def procession(folder):
    rows = []
    for scene, _ in generated("procession", folder):
        places = [(each.name, *each.world_from_camera[:2, 3]) for each in io.read_rig(scene / "rig.json").cameras]
        scenes.write_table(scene / "pins.csv", "camera,x_m,y_m", places)
        birdsight.pin(scene / "run", scene / "pins.csv")
        found = score.score_tracks(scene, scene / "run/tracks.csv", None, None)
        rows.append(
            {key: found[key] for key in ("MODA", "IDF1")}
            | {"purity": box_scores(scene, scene / "run")["purity_percent"]}
        )
    summary("procession", rows)


def cyclists(folder):
    found = [(box_scores(scene, scene / "run"), result) for scene, result in generated("cyclists", folder)]
    summary("cyclists", [{"IDF1": each["IDF1"], "ids": len(set(result.tracks.id))} for each, result in found])


def stage(folder):
    rows = []
    for scene, result in generated("stage", folder):
        box_scores(scene, scene / "run")
        ours, theirs = (
            {tuple(row.values())[:6]: int(row["id"]) for row in score.read_rows(file)}
            for file in (scene / "run/boxes.csv", scene / "identities.csv")
        )
        ours, theirs = (
            {(key[0], *np.float64(key[1:]).round(1)): each for key, each in own.items()} for own in (ours, theirs)
        )
        errors_m = []
        for person in range(7):
            ids = [ours[key] for key, each in theirs.items() if each == person and key in ours]
            errors_m.append(
                np.abs(result.tracks.z_m[result.tracks.id == np.bincount(ids).argmax()] - 0.5 * (person > 3)).mean()
            )
        rows.append({"worst person's mean error of z": max(errors_m)})
    summary("stage", rows)


def ward(_):
    from birdsight.perception.appearance import colours
    from birdsight.perception.reid import ReidNetwork, reid_checkpoint
    from birdsight.settings import DEFAULT_REID
    from birdsight.tracking.reidentification import Gallery, Samples

    archive, network = zipfile.ZipFile(DATA / "ward/crops.zip"), ReidNetwork(reid_checkpoint(DEFAULT_REID), "cpu")
    files = (np.frombuffer(archive.read(name), np.uint8) for name in sorted(archive.namelist()) if name.endswith("jpg"))
    crops = [(each := cv2.imdecode(file, cv2.IMREAD_COLOR_RGB), np.array([0, 0, *each.shape[1::-1]])) for file in files]
    began_s, embeddings = time.process_time(), unpacked(np.array([network(*each) for each in crops], object))
    print(f"{1000 * (time.process_time() - began_s) / len(crops):.1f} ms a crop")
    visit, people = np.arange(len(crops)) // 8, np.arange(70)
    for name, rows in {
        "network": embeddings,
        "colours": np.vstack([colours(each, box[None]) for each, box in crops]),
    }.items():
        gallery, right = Gallery(Samples(visit, visit // 70, rows), 210, np.array([people[1:], people[:-1]])), []
        for one, other in permutations((0, 70, 140), 2):
            ratios = gallery.log_ratio(one + people.repeat(70), other + np.tile(people, 70)).reshape(70, 70)
            right.append(np.mean(ratios.argmax(axis=1) == people))
        print(f"ward, {name}: rank 1 is {100 * np.mean(right):.1f} %")


def identified(out):
    (out / "boxes.csv").unlink(missing_ok=True)
    birdsight.convert(out, out / "boxes.csv", "boxes")
    rows = score.read_rows(out / "boxes.csv")
    numbers = np.array([[float(cell) for cell in list(row.values())[1:]] for row in rows])
    return np.array([row["camera"] for row in rows]), numbers[:, 0], numbers[:, 1:5], numbers[:, 5].astype(int)


def strip(folder):
    """STRIP is its width in pixels. A piece of track on one side is whoever most of its boxes are in the whole view."""
    half, halves = int(os.environ.get("STRIP", 160)) // 2, io.find_footage([(None, DATA / "plaza/videos")], None, "")
    cuts = {"whole/view": np.s_[:], f"cut-{half}/left": np.s_[: 640 - half], f"cut-{half}/right": np.s_[640 + half :]}
    for name, columns in cuts.items():
        if not (file := folder / f"{name}.mp4").exists():
            both = zip(*(each.frames(io.Sampling(4)) for each in halves.values()), strict=False)
            io.write_video(file, ((at, np.hstack([left, right])[:, columns].copy()) for (at, left), (_, right) in both))
    for name in ("whole", f"cut-{half}"):
        kept = folder / f"{name}-run/sightings.parquet"
        birdsight.run(kept if kept.exists() else folder / name, out=kept.parent)
    (_, true_s, true_boxes, true), (camera, time_s, boxes, ids) = (
        identified(folder / f"{n}-run") for n in ("whole", f"cut-{half}")
    )
    boxes[camera == "right", ::2] += 640 + half
    votes = defaultdict(Counter)
    for side, at_s, box, own in zip(camera, time_s, boxes, ids, strict=True):
        now = np.flatnonzero(abs(true_s - at_s) < 0.05)
        if (overlap := box_iou(box[None], true_boxes[now])[0]).max(initial=0) > 0.5:
            votes[side, own][true[now[overlap.argmax()]]] += 1
    left, right = (
        {own: c.most_common(1)[0][0] for (at, own), c in votes.items() if at == side and c.total() > 3}
        for side in ("left", "right")
    )
    crossed, links = set(left.values()) & set(right.values()), left.keys() & right.keys()
    good = [left[own] for own in links if left[own] == right[own]]
    print(f"{2 * half} px: {len(good)} of {len(links)} links are right; {len(set(good))} of {len(crossed)} crossings")


def ghosts(folder):
    for name, distill in product(("terrace", "ufes"), (True, False)):
        result = birdsight.run(DATA / name / "videos", out=fresh(folder / f"{name}-{distill}"), distill=distill)
        people = [result.tracks[result.tracks.id == each] for each in np.unique(result.tracks.id)]
        still = sum(each.xy_m.std(axis=0).max() < 0.5 for each in people)
        print(f"{name}, {distill=}: {len(people)} ids, of which {still} never walk", flush=True)


def wildtrack(_):
    """With the true rig. The first rule that fits a false point sorts it."""
    scene = DATA / "wildtrack"
    tracks, truth = (
        birdsight.track(scene / "detections_0-144s.csv", scene / "rig.json"),
        io.read_tracks(scene / "truth.csv"),
    )
    walks = {
        each: np.ptp(np.percentile(tracks.xy_m[tracks.id == each], [10, 90], axis=0), axis=0).max() > 2
        for each in set(tracks.id)
    }
    views = {each: tracks.cameras[tracks.id == each].mean() for each in walks}
    tracks, counts = tracks.inside(json.loads((scene / "scene.json").read_text())["area_m"]), Counter()
    labelled = KDTree(truth.xy_m)
    for time_s in np.unique(tracks.time_s):
        own, true_m = tracks[tracks.time_s == time_s], truth.xy_m[abs(truth.time_s - time_s) < 0.05]
        apart_m = np.linalg.norm(own.xy_m[:, None] - true_m, axis=2)
        found, matched = score.match(apart_m, 0.5)
        for row in np.delete(np.arange(len(own)), found):
            rules = {
                "misplaced: within 1 m of a label that was missed": (np.delete(apart_m[row], matched) < 1).any(),
                "twin: within 1 m of a found person, with fewer than two views": apart_m[row].min() < 1
                and own.cameras[row] < 2,
                "unlabelled: walks over 2 m": walks[own.id[row]],
                "unlabelled: stands where two views agree": views[own.id[row]] >= 1.5,
                "unlabelled: stands where nobody is ever labelled": labelled.query(own.xy_m[row])[0] > 0.5,
                "ghost: stands in one view, where others are labelled": True,
            }
            counts[next(name for name, fits in rules.items() if fits)] += 1
    print(*(f"{count} {name}" for name, count in sorted(counts.items())), sep="\n")


JOBS = [boxes, procession, cyclists, stage, ward, strip, ghosts, wildtrack]

if __name__ == "__main__":
    (kept := Path(sys.argv[1])).mkdir(exist_ok=True)
    for job in sys.argv[2:]:
        {each.__name__: each for each in JOBS}[job](kept)
