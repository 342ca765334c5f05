"""The moving cameras' lenses, clocks and paths through a recording, in the frame of the fixed ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import Camera, Move, Sightings
from birdsight.registration import estimate as unknown
from birdsight.registration.estimate import Estimate
from birdsight.registration.moving import rider
from birdsight.registration.moving.rider import Rider
from birdsight.registration.moving.sweep import Course, Sweep
from birdsight.registration.paths import on_own_floor

LEARNING_S = 90.0  # of the recording tell a lens and a mount
ENOUGH_S = 15.0  # a camera that is placed for less of that gets another try, with its next lens or clock
MOST_TRIES = 4
JUST_BEFORE_S = 1e-4  # a pose begins this long before its frame, so that rounding cannot part them


@dataclass(frozen=True, eq=False)
class Path:
    camera: Estimate  # its lens, mount and clock
    moves: list[Move]
    placed_share: float  # of its frames that show people
    held_share: float  # the same, without those in which no fixed camera held the map
    spread: tuple[float, float]  # the usual standard deviations, in metres and radians
    adrift_s: float  # placed with neither a fixed camera nor odometry to hold the map


def follow(
    sightings: Sightings,
    fixed: Sequence[Camera],
    starts: Mapping[str, Sequence[Estimate]],
    stature_m: float,
    suspects: Collection[str],
) -> dict[str, Path]:
    """`starts` are each camera's possible lenses, mounts and clocks, likeliest first.

    `suspects` may not move, nor even be of this place. They get one try, and no path unless that goes well.
    """
    if not starts:
        return {}
    forwards = Sweep(sightings, fixed, stature_m)
    best = {name: options[0] for name, options in starts.items()}
    if suspects or any(len(options) > 1 or options[0].free[unknown.Z] for options in starts.values()):
        best, placed_s = _learnt(
            forwards, {name: each[: 1 if name in suspects else None] for name, each in starts.items()}
        )
        enough_s = {name: min(ENOUGH_S, np.ptp(sightings.times_of(name)) / 3) for name in suspects}
        if not (best := {name: start for name, start in best.items() if placed_s[name] >= enough_s.get(name, 0)}):
            return {}
    courses = forwards.courses(best := {name: start.fixing(unknown.LENS) for name, start in best.items()})
    # A camera is found only a while after it could be. Only fixed cameras give two passes one frame.
    if fixed and any(course.placed.any() for course in courses.values()):
        backwards = Sweep(sightings, fixed, stature_m, backwards=True).courses(best)
        courses = {name: course.merged(backwards[name]) for name, course in courses.items()}
    return {name: _path(best[name], course, forwards.cues.sightings) for name, course in courses.items()}


def _learnt(sweep: Sweep, starts: Mapping[str, Sequence[Estimate]]) -> tuple[dict[str, Estimate], dict[str, float]]:
    """Each camera's best start, and for how long that placed it."""
    best, placed_s = {name: options[0] for name, options in starts.items()}, dict.fromkeys(starts, 0.0)
    for attempt in range(MOST_TRIES):
        trying = {
            name: each[attempt] for name, each in starts.items() if placed_s[name] < ENOUGH_S and attempt < len(each)
        }
        for name, course in sweep.courses(best | trying, LEARNING_S).items() if trying else ():
            if (seconds := course.placed.sum() * _step_s(sweep.cues.sightings, name)) > placed_s[name]:
                start, states = (best | trying)[name], course.states[course.placed]
                usual = np.median(states[len(states) // 2 :], axis=0)
                best[name] = replace(start, view=Rider(start).view(usual)).posed(on_own_floor(rider.pose_of(usual)))
                placed_s[name] = seconds
    return best, placed_s


def _path(start: Estimate, course: Course, sightings: Sightings) -> Path:
    placed, times_s = course.placed, start.common_time(sightings.times_of(start.name)) - JUST_BEFORE_S
    frames = np.flatnonzero(placed | np.append(True, placed[:-1]))
    moves = [Move(float(times_s[k]), rider.pose_of(course.states[k]) if placed[k] else None) for k in frames]
    own = sightings.frame_camera == sightings.cameras.index(start.name)
    peopled, adrift = np.diff(sightings.frame_starts)[own] > 0, course.adrift & placed
    share, held_share = (float(each[peopled].sum() / max(peopled.sum(), 1)) for each in (placed, placed & ~adrift))
    if sightings.odometry is not None:
        adrift &= np.isnan(sightings.odometry[own, 0])
    metres, radians = np.median(course.spreads[placed], axis=0).tolist() if placed.any() else (np.inf, np.inf)
    return Path(start, moves, share, held_share, (metres, radians), _step_s(sightings, start.name) * int(adrift.sum()))


def _step_s(sightings: Sightings, name: str) -> float:
    return float(np.median(np.diff(sightings.times_of(name))))
