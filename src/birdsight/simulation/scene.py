"""A scene with exact truth, from a preset and a seed."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from birdsight.core import Array, InputError, Move, Rig, Sightings, Tracks
from birdsight.core.poses import pose_angles, pose_from_angles
from birdsight.core.rig import MOST_CAMERAS
from birdsight.simulation.crowd import Crowd
from birdsight.simulation.detection import sightings_of
from birdsight.simulation.driving import driven, wheel_odometry
from birdsight.simulation.faults import DETECTORS
from birdsight.simulation.presets import PRESETS, hall
from birdsight.simulation.stage import Recorder, Stage

POSE_MODEL = "modest"  # the detector whose scores are like a pose model's
MOST_PEOPLE = 2000
MOST_PERSON_SECONDS = 1e6  # 500 people for half an hour


@dataclass(frozen=True, eq=False)
class Scene:
    rig: Rig
    truth: Tracks  # everybody inside `area_m`, at frames of the first camera, whose clock is the scene's
    sightings: Sightings  # `person_id` is the truth's id, or -1 for a box that holds nobody
    stage: Stage
    crowd: Crowd
    seed: int

    @property
    def area_m(self) -> tuple[float, float, float, float]:
        return self.stage.area_m

    @property
    def with_odometry(self) -> Sightings:
        """The sightings, and what any robots' wheels tell them."""
        rng, recorders = np.random.default_rng(self.seed), self.stage.recorders
        wheels = [wheel_odometry(rng, each.camera, self.sightings.times_of(each.camera.name)) for each in recorders]
        return replace(
            self.sightings, odometry=np.concatenate(wheels) if any(each.route for each in recorders) else None
        )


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
    staging, walking, erring = np.random.default_rng([seed, zlib.crc32(preset.encode())]).spawn(3)
    stage = PRESETS[preset](staging) if cameras is None else hall(staging, cameras)
    stage = replace(
        stage,
        duration_s=stage.duration_s if duration_s is None else duration_s,
        people=stage.people if people is None else people,
    )
    _check_size(stage)
    stage = replace(stage, recorders=tuple(driven(recorder, stage.duration_s) for recorder in stage.recorders))
    drawn = POSE_MODEL if stage.labelled else str(staging.choice(list(DETECTORS)))
    if knock:
        stage = replace(stage, recorders=(*stage.recorders[:-1], _knocked(staging, stage)))
    times_s = [r.camera.reference_time(r.own_times_s(stage.duration_s)) for r in stage.recorders]
    crowd = Crowd.on(stage, min(times[0] for times in times_s), max(times[-1] for times in times_s), walking)
    sightings = sightings_of(erring, stage, crowd, DETECTORS[detector or drawn], joints or stage.labelled)
    rig = Rig(tuple(recorder.camera for recorder in stage.recorders))
    return Scene(rig, _truth(stage, crowd, times_s[0][:: stage.truth_every]), sightings, stage, crowd, seed)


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


def _check_size(stage: Stage) -> None:
    if not 0 <= stage.people <= MOST_PEOPLE:
        raise InputError(f"A scene takes 0 to {MOST_PEOPLE} people, not {stage.people}.")
    longest_s = MOST_PERSON_SECONDS / max(stage.people, 10)
    if not 0 < stage.duration_s <= longest_s:
        raise InputError(f"A scene with {stage.people} people must last more than 0 s and at most {longest_s:.0f} s.")


def _knocked(rng: Generator, stage: Stage) -> Recorder:
    camera = stage.recorders[-1].camera
    assert camera.world_from_camera is not None
    turn_deg = (rng.choice([-1, 1]) * rng.uniform(4, 12), rng.normal(0, 2), rng.normal(0, 1.5))
    place_m = camera.world_from_camera[:3, 3] + rng.normal(0, (0.03, 0.03, 0.005))
    pose = pose_from_angles(place_m, *np.add(pose_angles(camera.world_from_camera), turn_deg))
    move = Move(stage.recorders[0].early_s + stage.duration_s * rng.uniform(0.4, 0.6), pose)
    return replace(stage.recorders[-1], camera=replace(camera, moves=(move,)))


def _truth(stage: Stage, crowd: Crowd, times_s: Array) -> Tracks:
    figures = crowd.at(times_s)
    heading_deg = (np.degrees(figures.heading_rad) + 180) % 360 - 180
    tracks = Tracks(times_s[figures.instant], figures.person, figures.xy_m, heading_deg, figures.speed_m_s)
    return tracks[np.lexsort((tracks.id, tracks.time_s))].inside(stage.area_m)
