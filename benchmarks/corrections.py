"""On real recordings: whether corrections find their people in a new run, and what a blurred film leaves sharp.

python benchmarks/corrections.py

The first run has the true rig. The new one calibrates itself from every other instant, so that its frame, ids and
details differ. The truth says who each track is. Each anchor is also sought with its person taken out of the new run.
"""

from collections import Counter
from pathlib import Path

import numpy as np

import birdsight
from birdsight import io
from birdsight.core import frame_change
from birdsight.store.anchors import PATH_S, Anchor
from birdsight.viewer import Blur

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SCENES = {"terrace": "detections.csv", "wildtrack": "detections_0-144s.csv"}
SAME_M, HEAD_SHARE = 0.5, 0.2


def owners(tracks, truth):
    """For each row, the true id of whoever is labelled near it, or -1."""
    found = np.full(len(tracks), -1)
    for time_s in np.unique(truth.time_s):
        rows, there = np.flatnonzero(abs(tracks.time_s - time_s) < 0.26), truth[truth.time_s == time_s]
        apart_m = np.linalg.norm(tracks.xy_m[rows, None] - there.xy_m, axis=2)
        found[rows] = np.where(apart_m.min(axis=1, initial=np.inf) < SAME_M, there.id[apart_m.argmin(axis=1)], -1)
    return found


def commonest(ids):
    return Counter(ids[ids >= 0].tolist()).most_common(1)[0][0] if (ids >= 0).any() else None


def anchors(scene):
    seen, truth = io.read_sightings(DATA / scene / SCENES[scene]), io.read_tracks(DATA / scene / "truth.csv")
    first = birdsight.run(seen, rig=DATA / scene / "rig.json")
    instants_s = np.unique(seen.frame_time_s)[:: 2 if scene == "terrace" else 1]  # WILDTRACK has but two a second
    new = birdsight.run(seen.keep_frames(np.isin(seen.frame_time_s, instants_s)))
    who, who_now = owners(first.tracks, truth), owners(frame_change(new.rig, first.rig).tracks(new.tracks), truth)
    counts = {"whole tracks": Counter(), "ten seconds": Counter()}
    for person in np.unique(first.tracks.id):
        own = first.tracks.id == person
        tens = [own & (first.tracks.time_s // PATH_S == each) for each in np.unique(first.tracks.time_s[own] // PATH_S)]
        for kind, rows in [("whole tracks", own), *(("ten seconds", each) for each in tens)]:
            if (true := commonest(who[rows])) is None:
                continue
            trace = Anchor.of(first.tracks[rows], first.tracks, first.rig).on(new.rig)
            during = (new.tracks.time_s >= trace.times_s[0] - 0.3) & (new.tracks.time_s <= trace.times_s[-1] + 0.3)
            ids = trace.find(new.tracks)
            found = {commonest(who_now[during & (new.tracks.id == each)]) for each in ids} - {None}
            counts[kind]["not found" if not ids else "found" if found <= set(who[rows]) else "somebody else"] += 1
            theirs = [*ids, *new.tracks.id[during & (who_now == true)]]
            counts[kind]["found though absent"] += bool(trace.find(new.tracks[~np.isin(new.tracks.id, theirs)]))
    for kind, count in counts.items():
        print(f"{scene}, {kind}: {dict(count)}")


def blur():
    """With the boxes of every third picture. Added noise tells where a picture stays as it was."""
    scene, rng, heads, sharp, shares = DATA / "terrace", np.random.default_rng(0), 0, 0, []
    seen, drawn = io.read_sightings(scene / "detections.csv"), io.read_sightings(scene / "boxes_25fps.csv")
    for name, footage in io.find_footage([(None, scene / "videos")], None).items():
        own, labels = seen.of_cameras([name]), drawn.of_cameras([name])
        hiding = Blur(own.keep_frames(np.arange(len(own.frame_time_s)) % 3 == 0).between, np.empty((0, 4)))
        noise = rng.integers(0, 2, (*footage.image_size[::-1], 3), np.uint8) * 8
        for time_s, picture in footage.frames(io.Sampling()):
            stays = (hiding.applied(picture ^ noise, time_s) == picture ^ noise).all(axis=2)
            shares.append(stays.mean())
            for x1, y1, x2, y2 in labels.boxes[abs(labels.time_s - time_s) < 0.02].clip(0):
                head = stays[int(y1) : int(y1 + HEAD_SHARE * (y2 - y1)), int(x1) : int(x2)]
                heads, sharp = heads + bool(head.size), sharp + (head.size and head.mean() > 0.25)
    print(f"terrace: {sharp} of {heads} drawn heads are over a quarter sharp; {np.mean(shares):.0%} of all pixels are")


if __name__ == "__main__":
    for each in SCENES:
        anchors(each)
    blur()
