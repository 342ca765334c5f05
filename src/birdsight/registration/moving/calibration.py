"""Adds the moving cameras to the rig of the fixed ones, with their verdicts.

One pass of the filter through a recording, forwards or backwards in time.
The moving cameras' lenses, clocks and paths through a recording, in the frame of the fixed ones.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import (
    ASSUMED_STATURE_M,
    Array,
    Camera,
    Mount,
    Move,
    Rig,
    Scale,
    Sightings,
    Sim2,
    Verdict,
    pose_angles,
)
from birdsight.measurement import make_view
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, opencv_lens
from birdsight.registration.fixed.given import KnownLength, rescaling, stature_scale
from birdsight.registration.fixed.single_view import single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.graph import floor_pose, on_own_floor, own_views, with_path
from birdsight.registration.moving import state as rider
from birdsight.registration.moving.ekf_slam import Swarm
from birdsight.registration.moving.observations import Cues, outlined
from birdsight.registration.moving.state import HEADING, Rider, X, Y
from birdsight.registration.verdicts import Refusal

AGREE_M, AGREE_RAD = 0.9, np.radians(6)


@dataclass(frozen=True, eq=False)
class Course:
    """One camera at each of its F frames."""

    states: Array  # (F, SIZE) NaN where it is not placed
    spreads: Array  # (F, 2) standard deviations, in metres and radians
    adrift: Array  # (F,) no fixed camera held the map

    @property
    def placed(self) -> Array:
        placed: Array = np.isfinite(self.states[:, 0])
        return placed

    def merged(self, other: "Course") -> "Course":
        """Where both are placed but disagree, neither is believed, unless just one was adrift."""
        both = self.placed & other.placed
        apart = other.states - self.states
        apart[:, HEADING] = (apart[:, HEADING] + np.pi) % (2 * np.pi) - np.pi
        ours, theirs = (each.spreads[:, 0] ** 2 + 1e-6 + 1e3 * each.adrift for each in (self, other))
        share = np.where(both, ours / (ours + theirs), other.placed)[:, None]
        states = np.where(both[:, None], self.states + share * apart, np.where(share > 0, other.states, self.states))
        torn = (np.hypot(apart[:, X], apart[:, Y]) > AGREE_M) | (abs(apart[:, HEADING]) > AGREE_RAD)
        states[both & torn & (self.adrift == other.adrift)] = np.nan
        return Course(
            states, np.fmin(self.spreads, other.spreads), np.where(share[:, 0] > 0.5, other.adrift, self.adrift)
        )


class Sweep:
    def __init__(
        self, sightings: Sightings, fixed: Sequence[Camera], stature_m: float, backwards: bool = False
    ) -> None:
        self.sign, self.stature_m = -1 if backwards else 1, stature_m
        self.cues = Cues.of(_reversed(sightings) if backwards else sightings)
        seen = self.cues.sightings
        self._fixed_time_s = np.full(len(seen.frame_time_s), np.nan)
        self._views: dict[int, Array] = {}
        self._fixed: dict[int, Rider] = {}
        for camera in fixed:
            assert camera.lens is not None
            index = seen.cameras.index(camera.name)
            frames = np.flatnonzero(seen.frame_camera == index)[:: self.sign]
            times_s = camera.reference_time(self.sign * seen.frame_time_s[frames])
            for start_s, end_s, pose in camera.stays():
                during = slice(*np.searchsorted(times_s, (start_s, end_s)))
                self._fixed_time_s[frames[during]] = self.sign * times_s[during]
                self._views |= dict.fromkeys(frames[during].tolist(), make_view(camera.lens, camera.image_size, pose))
            self._fixed[index] = Rider.of_fixed(camera)

    def courses(self, starts: Mapping[str, Estimate], longest_s: float = np.inf) -> dict[str, Course]:
        """`longest_s` counts from when all of them have seen people."""
        seen, time_s = self.cues.sightings, self._fixed_time_s.copy()
        riders = {seen.cameras.index(name): Rider(start) for name, start in starts.items()}
        frames = {camera: np.flatnonzero(seen.frame_camera == camera) for camera in riders}
        for camera, own in frames.items():
            time_s[own] = self.sign * riders[camera].start.common_time(self.sign * seen.frame_time_s[own])
        peopled = np.diff(seen.frame_starts) > 1
        used = np.flatnonzero(time_s < max(time_s[own[peopled[own].argmax()]] for own in frames.values()) + longest_s)
        swarm = Swarm(riders, self._fixed, self.stature_m, self.cues.identities[1].shape[1])
        # Of simultaneous frames, the fixed cameras' come first: they say where the people are.
        for frame in used[np.lexsort((np.isnan(self._fixed_time_s[used]), time_s[used]))].tolist():
            swarm.see(
                int(seen.frame_camera[frame]), self.cues.shot(frame), float(time_s[frame]), self._views.get(frame)
            )
        swarm.finish()
        courses = {seen.cameras[camera]: _course(swarm, camera, time_s[own]) for camera, own in frames.items()}
        return {
            name: Course(each.states[:: self.sign], each.spreads[:: self.sign], each.adrift[:: self.sign])
            for name, each in courses.items()
        }


def _course(swarm: Swarm, camera: int, times_s: Array) -> Course:
    states, spreads = np.full((len(times_s), rider.SIZE), np.nan), np.full((len(times_s), 2), np.nan)
    for journey in swarm.journeys[camera][::-1]:
        frames, sure = np.searchsorted(times_s, journey.time_s), journey.sure()
        states[frames[sure]], spreads[frames[sure]] = journey.smoothed()[sure], np.array(journey.spreads)[sure]
    adrift = times_s > (np.inf if swarm.adrift_since_s is None else swarm.adrift_since_s)
    for start_s, end_s, (turn, shift_m) in swarm.drifts:
        during = (times_s > start_s) & (times_s < end_s)
        share, place = (times_s[during] - start_s) / (end_s - start_s), states[during, X] + 1j * states[during, Y]
        place += share * (turn * place + shift_m - place)  # the drift is taken to have grown evenly
        states[during, X], states[during, Y], adrift[during] = place.real, place.imag, True
        states[during, HEADING] += share * np.angle(turn)
    return Course(states, spreads, adrift)


def _reversed(sightings: Sightings) -> Sightings:
    if sightings.picture_motion is not None:
        onward = np.roll(sightings.picture_motion, -1, axis=0).reshape(-1, 3, 3)
        known = np.isfinite(onward).all(axis=(1, 2))
        onward[known] = np.linalg.pinv(onward[known])
        sightings = replace(sightings, picture_motion=onward.reshape(-1, 9))
    rows = sightings.to_rows()
    return Sightings.from_rows(**rows | {"time_s": -rows["time_s"]})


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


MOST_MOVING = 20
LENSES_TRIED = 3
BETTER, LEAST_SHARE = 0.2, 0.5  # shares of its frames, for a camera that nobody said moves
STILL_M, STILL_DEG = 0.25, 0.8  # standard deviations within which the path of a fixed camera strays
BOUND = 2.0  # standard deviations
WORTH_TELLING_S = 2.0


def with_moving(
    sightings: Sightings,
    rig: Rig,
    told: Mapping[str, Camera],
    known: KnownLength | None,
    moving: Collection[str],
    suspects: Mapping[str, float],
) -> Rig:
    """`suspects` have the share of their frames in which they could be placed as fixed cameras."""
    tracklets = {name: Tracklets.of(sightings, index) for index, name in enumerate(sightings.cameras)}
    suspects = {name: share for name, share in suspects.items() if len(tracklets[name]) and tracklets[name].has_walkers}
    fixed = [camera for camera in rig.cameras if camera.stays() and camera.name not in suspects]
    unplaced = {name: without_place(told.get(name, rig[name])) for name in sorted({*moving, *suspects})}
    if not moving and len(unplaced) + bool(fixed) < 2:
        return rig
    scale = stature_scale([*fixed, *unplaced.values()], tracklets)
    starts = {name: first_guesses(each, tracklets[name], scale, fixed, sightings) for name, each in unplaced.items()}
    paths = _paths(sightings, fixed, unplaced, {name: each for name, each in starts.items() if each}, scale, suspects)

    # Cameras of another place follow each other well, so only the time in which a fixed camera holds them counts.
    shares = {name: path.held_share if fixed else path.placed_share for name, path in paths.items() if _moves(path)}
    cleared = {name for name, share in suspects.items() if shares.get(name, 0) < max(share + BETTER, LEAST_SHARE)}
    if not fixed and len(unplaced) - len(cleared) < 2:  # one camera alone is always on a map of its own
        cleared = set(suspects)
    if cleared & paths.keys() and moving:  # they may have misled the others
        return with_moving(sightings, rig, told, known, moving, {n: s for n, s in suspects.items() if n not in cleared})
    if cleared == unplaced.keys():
        return rig
    found = {name: _on_path(camera, paths.get(name), name in suspects) for name, camera in unplaced.items()}
    cameras = [rig[name] if name in cleared else found.get(name, rig[name]) for name in rig.names]
    links = tuple(link for link in rig.links if not set(link.cameras) & (found.keys() - cleared))
    joined = replace(rig, cameras=tuple(cameras), links=links)
    given_frame = any(told[camera.name].placed for camera in fixed if camera.name in told)
    if not fixed:
        joined = _scaled(joined, known, any(camera.mount for camera in unplaced.values()))
    return joined if given_frame or not joined.placed else _under_reference(joined)


def _paths(
    sightings: Sightings,
    fixed: list[Camera],
    moving: Mapping[str, Camera],
    starts: Mapping[str, list[Estimate]],
    scale: float,
    suspects: Collection[str],
) -> dict[str, Path]:
    if sightings.joints is not None:
        views = {name: each[0].view for name, each in starts.items()} | {each.name: own_views([each]) for each in fixed}
        sightings = outlined(sightings, views)
        tracklets = {name: Tracklets.of(sightings, index) for index, name in enumerate(sightings.cameras)}
        scale = stature_scale([*fixed, *moving.values()], tracklets)
    return follow(sightings, fixed, starts, scale * ASSUMED_STATURE_M, suspects)


def _moves(path: Path) -> bool:
    """A camera that stands still must pass the fixed cameras' stricter tests."""
    poses = np.array([move.world_from_camera for move in path.moves if move.world_from_camera is not None])
    if not len(poses):
        return False
    metres, radians = (np.linalg.norm(poses[:, :3, column].std(axis=0)) for column in (3, 2))
    return bool(metres > STILL_M or math.degrees(radians) > STILL_DEG)


def without_place(camera: Camera) -> Camera:
    """A pose that was given counts only for its height and tilt."""
    pose, mount = camera.world_from_camera, camera.mount
    if pose is not None and camera.verdict is None:
        mount = Mount(float(pose[2, 3]), *pose_angles(pose)[1:])
    return replace(camera, world_from_camera=None, moves=(), mount=mount)


def first_guesses(
    camera: Camera, tracklets: Tracklets, scale: float, fixed: Sequence[Camera], sightings: Sightings
) -> list[Estimate]:
    """Lenses, mounts and clocks to try. A fixed camera's lens comes first if its pictures have the same size."""
    if not len(tracklets):
        return []
    start = initial_estimate(tracklets, camera.moved(1 / scale, 0j))
    fits = single_view_fits(start)[:LENSES_TRIED]
    alike = [each.lens.fx for each in fixed if each.lens and each.image_size == camera.image_size]
    if alike and camera.lens is None:
        fits = single_view_fits(start, float(np.median(alike)) / start.long_side) + fits
    fits = [fit.moved(Sim2(scale)) for fit in fits]
    drift = camera.clock_drift_ppm * 1e-6
    offsets_s = [camera.time_offset_s + drift * tracklets.middle_s]
    if sightings.clock_hints_s is not None:
        first = fixed[0] if fixed else Camera(sightings.cameras[0], camera.image_size)
        own, theirs = (sightings.clock_hints_s[sightings.cameras.index(each.name)] for each in (camera, first))
        hinted_s = (first.time_offset_s + own - theirs)[::-1]  # sound is surer than a start time
        offsets_s = [*(hint for hint in hinted_s.tolist() if abs(hint - offsets_s[0]) > 0.1), *offsets_s]
    return [replace(fit, offset_s=offset_s, drift=drift) for fit in fits for offset_s in offsets_s]


def _on_path(camera: Camera, path: Path | None, undeclared: bool) -> Camera:
    if path is None:
        return replace(camera, verdict=Refusal.NOBODY.verdict())
    start = path.camera
    reason = "was found to move" if undeclared else "moves"
    reason += f", and is placed in {100 * path.placed_share:.0f} % of its frames that show people"
    advice = ""
    if path.adrift_s > WORTH_TELLING_S:
        reason += f". For {path.adrift_s:.0f} s no fixed camera held the map, which can drift then"
        advice = "keep one camera still, where it sees people whom the others see, or give odometry"
    placed = Verdict(
        "placed", round(BOUND * path.spread[0], 3), round(BOUND * math.degrees(path.spread[1]), 2), reason, advice
    )
    lens = camera.lens or (opencv_lens(start.view[0]) if path.placed_share else None)
    camera = replace(camera, lens=lens, time_offset_s=start.offset_s - start.drift * start.tracklets.middle_s)
    return with_path(camera, path.moves, placed, Refusal.SHARES_NOBODY.verdict())


def _scaled(rig: Rig, known: KnownLength | None, has_mounts: bool) -> Rig:
    if has_mounts:
        return replace(rig, scale=Scale("given rig"))
    positions_m = {camera.name: camera.stays()[0][2][:3, 3] for camera in rig.placed}
    factor, scale = rescaling(known, positions_m, ASSUMED_STATURE_M)
    return replace(rig, cameras=tuple(camera.moved(factor, 0j) for camera in rig.cameras), scale=scale)


def _under_reference(rig: Rig) -> Rig:
    change = floor_pose(rig.reference.stays()[0][2]).inverse
    return replace(rig, cameras=tuple(camera.moved(*change) for camera in rig.cameras))
