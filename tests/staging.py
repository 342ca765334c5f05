"""Small scenes in which a test says exactly who walks where, and what each camera misses."""

from dataclasses import replace

import numpy as np

from birdsight.core import Camera, Lens, Rig, Sightings
from birdsight.core.geometry import pose_from_angles

SIZE = (1280, 720)
# A body as rings of points: their heights and radii, in statures.
_RINGS = np.array([(0, 0.1), (0.55, 0.14), (0.8, 0.14), (0.94, 0.055), (1, 0.01)])
_AROUND = np.exp(2j * np.pi * np.arange(12) / 12)
_BODY = np.array([(radius * at.real, radius * at.imag, height) for height, radius in _RINGS for at in _AROUND])


def camera(name, x, y, towards=(0, 0), height_m=3.0):
    away = complex(*towards) - complex(x, y)
    pitch_deg = np.degrees(np.arctan2(height_m - 0.9, abs(away)))
    pose = pose_from_angles((x, y, height_m), np.angle(away, deg=True), pitch_deg, 0)
    return Camera(name, SIZE, Lens.ideal(SIZE, 800), pose)


def square(count=4):
    """Cameras a, b, c and d, off the corners of a floor that reaches 4 m from the origin."""
    return Rig(tuple(map(camera, "abcd"[:count], (-7, 7, 7, -7), (-7, -7, 7, 7))))


def walk(times_s, *stops):
    """(T, 2) places on straight lines between stops (time_s, x, y); NaN before the first and after the last."""
    at, *axes = np.transpose(stops)
    return np.column_stack([np.interp(times_s, at, axis, left=np.nan, right=np.nan) for axis in axes])


def circle(times_s, radius_m=3.0, phase=0.0, speed_m_s=1.0):
    angle = phase + times_s * speed_m_s / radius_m
    return radius_m * np.column_stack([np.cos(angle), np.sin(angle)])


def film(rig, times_s, people, *, statures_m=1.7, score=0.95, noise=0.01, seed=0):
    """Everybody's whole box in every camera that has them in its picture. `person_id` counts `people` from 0."""
    rng, places = np.random.default_rng(seed), np.stack(people, axis=1)
    feet = np.concatenate([places, np.zeros((*places.shape[:2], 1))], axis=2)
    points = feet[:, :, None] + np.broadcast_to(statures_m, len(people))[:, None, None] * _BODY
    rows = []
    for each in rig.cameras:
        pixels = np.full((*points.shape[:3], 2), np.nan)
        for start_s, end_s, pose in each.stays():
            now = (times_s >= start_s) & (times_s < end_s)
            pixels[now] = replace(each, world_from_camera=pose).project(points[now])
        boxes = np.concatenate([pixels.min(axis=2), pixels.max(axis=2)], axis=2).reshape(-1, 4)
        boxes = np.clip(boxes + rng.normal(0, noise, boxes.shape) * (boxes[:, 3:] - boxes[:, 1:2]), 0, SIZE * 2)
        boxes[~(boxes[:, 2:] - boxes[:, :2] > 10).all(axis=1)] = np.nan
        who = np.tile(np.arange(len(people)), len(times_s))
        rows.append((np.full(len(boxes), each.name), times_s.repeat(len(people)), boxes, who))
    names, time_s, boxes, who = map(np.concatenate, zip(*rows, strict=True))
    return Sightings.from_rows(names, time_s, boxes, np.broadcast_to(score, len(people))[who], SIZE, person_id=who)


def missing(sightings, person, cameras="abcd", start_s=-np.inf, end_s=np.inf):
    """Without one person's boxes in some cameras for a time."""
    there = np.isin(np.array(sightings.cameras)[sightings.camera], list(cameras))
    then = (sightings.time_s >= start_s) & (sightings.time_s < end_s)
    return sightings.keep_boxes(~((sightings.person_id == person) & there & then))


def dressed(sightings, clothes, cast=0.0, seed=0):
    """With an appearance: a row of `clothes` for each person, a colour cast for each camera, and noise."""
    rng = np.random.default_rng(seed)
    casts = rng.normal(0, cast, (len(sightings.cameras), clothes.shape[1]))
    looks = clothes[sightings.person_id] + casts[sightings.camera]
    return replace(sightings, appearance=looks + rng.normal(0, 0.4, looks.shape))


def ids_along(tracks, times_s, places, within_m=0.4):
    """(T,) the id of the nearest track to each place, or 0 if none is near."""
    ids = np.zeros(len(times_s), int)
    for now, (time_s, place) in enumerate(zip(times_s, places, strict=True)):
        present = tracks[np.abs(tracks.time_s - time_s) < 1e-6]
        apart_m = np.linalg.norm(present.xy_m - place, axis=1)
        if (apart_m < within_m).any():
            ids[now] = present.id[apart_m.argmin()]
    return ids


def turn_deg(heading_deg, wanted_deg):
    return np.abs((heading_deg - wanted_deg + 180) % 360 - 180)
