"""The simulator's entry points: a scene with exact truth from a preset and a seed, and single skeletons."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from birdsight.core import (
    JOINT_NAMES,
    MOST_CAMERAS,
    Array,
    Camera,
    InputError,
    Mount,
    Move,
    Rig,
    Sightings,
    Tracks,
    pose_angles,
    pose_from_angles,
)
from birdsight.simulation.crowd import ADULT_STATURE_M, PART, Crowd, Pedestrians, body_points
from birdsight.simulation.detection import DETECTORS, JITTER, noisy_joints, sightings_of, wheel_odometry
from birdsight.simulation.presets import PRESETS, Scenario, SimulatedCamera, driven, hall, random_lens
from birdsight.simulation.silhouettes import project_people
from birdsight.simulation.wearers import picture_motion, worn

POSE_MODEL = "modest"  # the detector whose scores are like a pose model's
MOST_PEOPLE = 2000
MOST_PERSON_SECONDS = 1e6  # 500 people for half an hour

PICTURE_SIZE = (1024, 768)
HEIGHTS_M = (0.3, 6.0)
FURTHEST_M = 28.0
TOGETHER = 8  # people at one instant, who may hide each other
RESTLESS = 0.5  # share who turn their heads, lean and move their arms, as people at work do
GUESSING = 0.25  # share of pose models that give every joint, hidden or not


@dataclass(frozen=True, eq=False)
class Scene:
    rig: Rig
    truth: Tracks  # everybody inside `area_m`, at frames of the first camera, whose clock is the scene's
    sightings: Sightings  # `person_id` is the truth's id, or -1 for a box that holds nobody
    scenario: Scenario
    crowd: Crowd
    seed: int

    @property
    def area_m(self) -> tuple[float, float, float, float]:
        return self.scenario.area_m

    @property
    def with_odometry(self) -> Sightings:
        """The sightings, and what any robots' wheels tell them."""
        rng, cameras = np.random.default_rng(self.seed), self.scenario.cameras
        wheels = [wheel_odometry(rng, each.camera, self.sightings.times_of(each.camera.name)) for each in cameras]
        drives = any(each.route and each.wearer is None for each in cameras)
        return replace(self.sightings, odometry=np.concatenate(wheels) if drives else None)


def simulate(
    preset: str,
    seed: int = 0,
    *,
    duration_s: float | None = None,
    people: int | None = None,
    cameras: int | None = None,
    detector: str | None = None,
    joints: bool = False,
    knock: bool = False,
) -> Scene:
    """`duration_s` is how long all cameras record together. With `knock`, the last camera is turned partway."""
    _check(preset, seed, cameras, detector)
    layout_rng, crowd_rng, detector_rng = np.random.default_rng([seed, zlib.crc32(preset.encode())]).spawn(3)
    scenario = PRESETS[preset](layout_rng) if cameras is None else hall(layout_rng, cameras)
    scenario = replace(
        scenario,
        duration_s=scenario.duration_s if duration_s is None else duration_s,
        people=scenario.people if people is None else people,
    )
    _check_size(scenario)
    scenario = replace(scenario, cameras=tuple(driven(each, scenario.duration_s) for each in scenario.cameras))
    drawn = POSE_MODEL if scenario.labelled else str(layout_rng.choice(list(DETECTORS)))
    if knock and scenario.cameras[-1].wearer is not None:
        raise InputError("A camera on somebody's head cannot be knocked.")
    if knock:
        scenario = replace(scenario, cameras=(*scenario.cameras[:-1], _knocked(layout_rng, scenario)))
    times_s = [each.camera.reference_time(each.own_times_s(scenario.duration_s)) for each in scenario.cameras]
    crowd = Crowd.on(scenario, min(times[0] for times in times_s), max(times[-1] for times in times_s), crowd_rng)
    scenario = worn(scenario, crowd, layout_rng)
    sightings = sightings_of(detector_rng, scenario, crowd, DETECTORS[detector or drawn], joints or scenario.labelled)
    if scenario.cameras[0].wearer is not None:
        motions = [picture_motion(layout_rng, each.camera, scenario.area_m) for each in scenario.cameras]
        sightings = replace(sightings, picture_motion=np.concatenate(motions))
    rig = Rig(tuple(each.camera for each in scenario.cameras))
    return Scene(rig, _truth(scenario, crowd, times_s[0][:: scenario.truth_every]), sightings, scenario, crowd, seed)


def _check(preset: str, seed: int, cameras: int | None, detector: str | None) -> None:
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    if detector is not None and detector not in DETECTORS:
        raise InputError(f"There is no simulated detector {detector!r}. Choose from {', '.join(DETECTORS)}.")
    if seed < 0:
        raise InputError("The seed cannot be negative.")
    if cameras is not None and preset != "hall":
        raise InputError(f"Only the hall takes a number of cameras; {preset} has its own.")
    if cameras is not None and not 1 <= cameras <= MOST_CAMERAS:
        raise InputError(f"The hall takes 1 to {MOST_CAMERAS} cameras, not {cameras}.")


def _check_size(scenario: Scenario) -> None:
    fewest = sum(each.wearer is not None for each in scenario.cameras)
    if not fewest <= scenario.people <= MOST_PEOPLE:
        raise InputError(f"A scene takes {fewest} to {MOST_PEOPLE} people, not {scenario.people}.")
    longest_s = MOST_PERSON_SECONDS / max(scenario.people, 10)
    if not 0 < scenario.duration_s <= longest_s:
        raise InputError(
            f"A scene with {scenario.people} people must last more than 0 s and at most {longest_s:.0f} s."
        )


def _knocked(rng: Generator, scenario: Scenario) -> SimulatedCamera:
    camera = scenario.cameras[-1].camera
    assert camera.world_from_camera is not None
    turn_deg = (rng.choice([-1, 1]) * rng.uniform(4, 12), rng.normal(0, 2), rng.normal(0, 1.5))
    place_m = camera.world_from_camera[:3, 3] + rng.normal(0, (0.03, 0.03, 0.005))
    pose = pose_from_angles(place_m, *np.add(pose_angles(camera.world_from_camera), turn_deg))
    move = Move(scenario.cameras[0].early_s + scenario.duration_s * rng.uniform(0.4, 0.6), pose)
    return replace(scenario.cameras[-1], camera=replace(camera, moves=(move,)))


def _truth(scenario: Scenario, crowd: Crowd, times_s: Array) -> Tracks:
    people = crowd.at(times_s)
    heading_deg = (np.degrees(people.heading_rad) + 180) % 360 - 180
    tracks = Tracks(times_s[people.instant], people.person, people.xy_m, heading_deg, people.speed_m_s)
    return tracks[np.lexsort((tracks.id, tracks.time_s))].inside(scenario.area_m)


@dataclass(frozen=True, eq=False)
class Skeletons:
    """N people before a camera that stands at the origin and looks along y."""

    camera: Camera  # its mount is what the user believes, a little off the true pose
    joints: Array  # (N, 17, 3)
    direction: Array  # (N,) complex
    place_m: Array  # (N,) complex


def skeletons(rng: Generator, count: int) -> Skeletons:
    """People of all builds and postures through one random lens and mount, for pre-training LocoNet."""
    field_deg, height_m = rng.uniform(40, 110), np.exp(rng.uniform(*np.log(HEIGHTS_M)))
    pitch_deg = np.degrees(np.arctan2(height_m - 0.9, rng.uniform(4, 12)))
    believed = Mount(height_m, pitch_deg + rng.normal(0, 1.5), rng.normal(0, 0.7))
    optics = random_lens(rng, PICTURE_SIZE, field_deg, "fisheye" if field_deg > 95 else "pinhole")
    camera = Camera("c", PICTURE_SIZE, optics, pose_from_angles((0, 0, height_m), 90, pitch_deg, 0), mount=believed)

    nearest_m = 1.2 + 0.4 * height_m
    range_m = nearest_m + (FURTHEST_M - nearest_m) * rng.random(count) ** 2
    place_m = range_m * np.exp(1j * np.radians(90 + field_deg * rng.uniform(-0.5, 0.5, count)))
    people = Pedestrians(
        instant=np.arange(count) // TOGETHER,
        person=np.arange(count),
        xy_m=np.column_stack([place_m.real, place_m.imag]),
        heading_rad=rng.uniform(-np.pi, np.pi, count),
        strides=rng.random(count),
        speed_m_s=rng.uniform(-0.7, 1.8, count).clip(0),
        stature_m=rng.normal(*ADULT_STATURE_M, count),
    )
    pixels = camera.project(_random_postures(rng, people))
    silhouettes = replace(project_people(camera, people, np.empty((0, 5))), pixels=pixels)
    joints = noisy_joints(rng, camera, silhouettes, np.zeros(count))
    stature_px = (optics.fy * people.stature_m / np.hypot(range_m, height_m))[:, None, None]
    if rng.random() < GUESSING:
        guessed = pixels + 2 * stature_px * JITTER[:, None] * rng.standard_normal(pixels.shape)
        in_frame = ((guessed >= 0) & (guessed <= PICTURE_SIZE)).all(axis=2)
        joints[:-1][in_frame] = np.column_stack([guessed[in_frame], np.ones(in_frame.sum())])
    return Skeletons(camera, joints[:-1], np.exp(1j * people.heading_rad), place_m)


def _random_postures(rng: Generator, people: Pedestrians) -> Array:
    """(N, 17, 3) joints in the world. The simulator's own people all have one build and look straight ahead."""
    count = len(people.person)
    at_origin = replace(people, xy_m=np.zeros((count, 2)), heading_rad=np.zeros(count))
    points = body_points(at_origin)[:, : len(JOINT_NAMES)]
    floor, up = points[..., 0] + 1j * points[..., 1], points[..., 2]
    restless = (rng.random((count, 1)) < RESTLESS) * rng.uniform(0.3, 1.3, (count, 1))

    def drawn(spread: float, columns: int = 1) -> Array:
        amounts: Array = restless * rng.normal(0, spread, (count, columns))
        return amounts

    face, hips = slice(0, PART["left_shoulder"]), slice(PART["left_hip"], PART["left_knee"])
    elbows, wrists = slice(PART["left_elbow"], PART["left_wrist"]), slice(PART["left_wrist"], PART["left_hip"])
    floor[:, face] *= (1 + drawn(0.12)) * np.exp(1j * drawn(0.5))
    floor[:, hips] *= 1 + np.abs(drawn(0.2))
    up[:, PART["nose"]] += drawn(0.02)[:, 0]
    raised_m = np.abs(drawn(0.15, 2))
    for part, reach in ((elbows, 0.6), (wrists, 2.0)):
        floor[:, part] += reach * (raised_m.clip(max=0.25) + 1j * drawn(0.06, 2))
        up[:, part] += reach * raised_m * rng.random((count, 2))
    above_hips_m = (up - up[:, hips].mean(axis=1, keepdims=True)).clip(0)
    floor += above_hips_m * (np.abs(drawn(0.2)) + 1j * drawn(0.05))
    floor += drawn(0.012, len(JOINT_NAMES)) + 1j * drawn(0.012, len(JOINT_NAMES))
    up += drawn(0.015, len(JOINT_NAMES))
    floor = floor * np.exp(1j * people.heading_rad[:, None]) + (people.xy_m @ (1, 1j))[:, None]
    return np.dstack([floor.real, floor.imag, up])
