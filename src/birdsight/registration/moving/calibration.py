"""Adds a recording's moving cameras to the rig of its fixed ones: their lenses, clocks, paths and verdicts.

The EKF-SLAM first tries each camera's possible lenses and clocks on the start of the recording. It then runs forwards
and backwards in time, and the two smoothed trajectories are fused.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from birdsight.core import (
    ASSUMED_STATURE_M,
    Array,
    Camera,
    InputError,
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
from birdsight.registration.fixed.given import stature_scale
from birdsight.registration.fixed.known import Known
from birdsight.registration.fixed.single_view import single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.graph import floor_pose, on_own_floor, own_views, with_path
from birdsight.registration.moving.ekf_slam import EkfSlam
from birdsight.registration.moving.observations import Observations, boxes_from_joints
from birdsight.registration.moving.state import HEADING, SIZE, X, Y, pose_of, smooth, view_of
from birdsight.registration.verdicts import Refusal

JUST_BEFORE_S = 1e-4  # a pose begins this long before its frame, so that rounding cannot part them
WORTH_TELLING_S = 2.0  # of drift, in a verdict
# These bound the cost. A camera that is placed for less than ENOUGH_S of a try gets another, with its next prior.
MOST_MOVING, MOST_LENSES, MOST_TRIES, TRY_S, ENOUGH_S = 20, 3, 4, 90.0, 15.0
# Tuned on simulated robots, and on terrace with panning cameras.
AGREE_M, AGREE_RAD = 0.9, np.radians(6)  # the two passes
BETTER, LEAST_SHARE = 0.2, 0.5  # shares of its frames, for a camera that nobody said moves
STILL_M, STILL_DEG = 0.25, 0.8  # standard deviations within which the path of a fixed camera strays

Priors = dict[str, list[Estimate]]  # each camera's possible lenses, mounts and clocks, likeliest first


class Trajectory(NamedTuple):
    """One camera at each of its F frames."""

    means: Array  # (F, SIZE) NaN where it is not placed
    spreads: Array  # (F, 2) standard deviations, in metres and radians
    adrift: Array  # (F,) no fixed camera held the map
    peopled: Array  # (F,) the frame shows people

    @property
    def placed(self) -> Array:
        return np.asarray(np.isfinite(self.means[:, 0]))

    def share(self, frames: Array) -> float:
        """Of those that show people."""
        return float(frames[self.peopled].sum() / max(self.peopled.sum(), 1))

    def moves(self) -> bool:
        """A camera that stands still must pass the fixed cameras' stricter tests."""
        if not self.placed.any():
            return False
        poses = np.array([pose_of(mean) for mean in self.means[self.placed]])
        metres, radians = (np.linalg.norm(poses[:, :3, column].std(axis=0)) for column in (3, 2))
        return bool(metres > STILL_M or math.degrees(radians) > STILL_DEG)

    def fused(self, other: "Trajectory") -> "Trajectory":
        """By inverse variance. Where both are placed but disagree, neither is believed, unless just one was adrift."""
        both, apart = self.placed & other.placed, other.means - self.means
        apart[:, HEADING] = (apart[:, HEADING] + np.pi) % (2 * np.pi) - np.pi
        ours, theirs = (each.spreads[:, 0] ** 2 + 1e-6 + 1e3 * each.adrift for each in (self, other))
        share = np.where(both, ours / (ours + theirs), other.placed)[:, None]
        means = np.where(both[:, None], self.means + share * apart, np.where(share > 0, other.means, self.means))
        disagree = (np.hypot(apart[:, X], apart[:, Y]) > AGREE_M) | (abs(apart[:, HEADING]) > AGREE_RAD)
        means[both & disagree & (self.adrift == other.adrift)] = np.nan
        adrift = np.where(share[:, 0] > 0.5, other.adrift, self.adrift)
        return Trajectory(means, np.fmin(self.spreads, other.spreads), adrift, self.peopled)


class FilterPass:
    """The filter through a recording, forwards in time with a `sign` of 1, and backwards with -1."""

    def __init__(self, sightings: Sightings, fixed: Sequence[Camera], stature_m: float, sign: int) -> None:
        self.observations = Observations.of_recording(sightings if sign > 0 else _reversed(sightings))
        self.sign, self.stature_m, seen = sign, stature_m, self.observations.sightings
        self._fixed = {seen.cameras.index(camera.name): camera for camera in fixed}
        self._fixed_time_s = np.full(len(seen.frame_time_s), np.nan)
        self._views: dict[int, Array] = {}
        for index, camera in self._fixed.items():
            assert camera.lens is not None
            frames = np.flatnonzero(seen.frame_camera == index)[::sign]
            times_s = camera.reference_time(sign * seen.frame_time_s[frames])
            for start_s, end_s, pose in camera.stays():
                during = slice(*np.searchsorted(times_s, (start_s, end_s)))
                self._fixed_time_s[frames[during]] = sign * times_s[during]
                self._views |= dict.fromkeys(frames[during].tolist(), make_view(camera.lens, camera.image_size, pose))

    def run(self, priors: Mapping[str, Estimate], longest_s: float = np.inf) -> dict[str, Trajectory]:
        """`longest_s` counts from when all of them have seen people."""
        seen, time_s, sign = self.observations.sightings, self._fixed_time_s.copy(), self.sign
        moving, boxes = {seen.cameras.index(name): each for name, each in priors.items()}, np.diff(seen.frame_starts)
        frames = {camera: np.flatnonzero(seen.frame_camera == camera) for camera in moving}
        for camera, own in frames.items():
            time_s[own] = sign * moving[camera].common_time(sign * seen.frame_time_s[own])
        used = np.flatnonzero(
            time_s < max(time_s[own[(boxes[own] > 1).argmax()]] for own in frames.values()) + longest_s
        )
        slam = EkfSlam(moving, self._fixed, self.stature_m, self.observations.appearance.shape[1])
        for frame in used[np.lexsort((np.isnan(self._fixed_time_s[used]), time_s[used]))].tolist():
            slam.step(int(seen.frame_camera[frame]), self.observations[frame], time_s[frame], self._views.get(frame))
        slam.finish()
        columns = {camera: (*_smoothed(slam, camera, time_s[own]), boxes[own] > 0) for camera, own in frames.items()}
        return {seen.cameras[camera]: Trajectory(*(each[::sign] for each in columns[camera])) for camera in moving}


def with_moving(
    sightings: Sightings,
    rig: Rig,
    told: Mapping[str, Camera],
    known: Known,
    moving: Collection[str],
    suspects: Mapping[str, float],
) -> Rig:
    """`suspects` have the share of their frames in which they could be placed as fixed cameras."""
    tracklets = {name: Tracklets.of(sightings, sightings.cameras.index(name)) for name in suspects}
    suspects = {name: share for name, share in suspects.items() if len(tracklets[name]) and tracklets[name].has_walkers}
    fixed = [camera for camera in rig.cameras if camera.stays() and camera.name not in suspects]
    if len(fixed) == 1 and fixed[0].verdict and fixed[0].verdict.heading_deg is None and fixed[0].name not in told:
        suspects = {}  # one view's floor is so rough that fixed cameras would seem to wander on it
    unplaced = {name: without_place(told.get(name, rig[name])) for name in sorted({*moving, *suspects})}
    if not moving and len(unplaced) + bool(fixed) < 2:
        return rig
    priors, paths = _trajectories(*find_priors(sightings, fixed, list(unplaced.values())), fixed, suspects)

    # Cameras of another place follow each other well, so only the time in which a fixed camera holds them counts.
    shares = {n: path.share(path.placed & ~(path.adrift & bool(fixed))) for n, path in paths.items() if path.moves()}
    cleared = {name for name, share in suspects.items() if shares.get(name, 0) < max(share + BETTER, LEAST_SHARE)}
    if not fixed and len(unplaced) - len(cleared) < 2:  # one camera alone is always on a map of its own
        cleared = set(suspects)
    if cleared & paths.keys() and moving:  # they may have misled the others
        return with_moving(sightings, rig, told, known, moving, {n: s for n, s in suspects.items() if n not in cleared})
    if cleared == unplaced.keys():
        return rig
    found = {
        n: replace(each, verdict=Refusal.NEVER_FOUND.verdict()) for n, each in unplaced.items() if n not in cleared
    }
    for name in found.keys() & paths.keys():
        found[name] = _on_path(found[name], priors[name], paths[name], sightings, name in suspects)
    links = tuple(link for link in rig.links if not found.keys() & link.cameras)
    rig = replace(rig, cameras=tuple(found.get(camera.name, camera) for camera in rig.cameras), links=links)
    if not fixed and any(camera.mount for camera in unplaced.values()):
        rig = replace(rig, scale=Scale("given rig"))
    elif not fixed:
        usable = Known(known.lengths).among([camera.name for camera in rig.placed])
        factor = usable.factor({each.name: each.stays()[0][2][:3, 3] for each in rig.placed}, ASSUMED_STATURE_M)
        rig = replace(rig, cameras=tuple(camera.moved(factor, 0j) for camera in rig.cameras), scale=usable.scale)
    if (
        not rig.placed
        or rig.scale.source == "pins"
        or any(told[camera.name].placed for camera in fixed if camera.name in told)
    ):
        return rig
    return floor_pose(rig.reference.stays()[0][2]).inverse.rig(rig)


def without_place(camera: Camera) -> Camera:
    """A pose that was given counts only for its height and tilt."""
    pose, mount = camera.world_from_camera, camera.mount
    if pose is not None and camera.verdict is None:
        mount = Mount(float(pose[2, 3]), *pose_angles(pose)[1:])
    return replace(camera, world_from_camera=None, moves=(), mount=mount)


def find_priors(
    sightings: Sightings, fixed: Sequence[Camera], moving: Sequence[Camera], *, strict: bool = True
) -> tuple[Priors, Sightings, float]:
    """With the sightings that the filter is to use, and people's stature. If `strict`, absurd heights are refused."""

    def measure(seen: Sightings) -> tuple[dict[str, Tracklets], float]:
        tracklets = {name: Tracklets.of(seen, index) for index, name in enumerate(seen.cameras)}
        try:
            return tracklets, stature_scale([*fixed, *moving], tracklets)
        except InputError:
            if strict:
                raise
            return tracklets, 1.0

    tracklets, scale = measure(sightings)
    priors = {c.name: _priors(c, tracklets[c.name], scale, fixed, sightings) for c in moving if len(tracklets[c.name])}
    priors = {name: each for name, each in priors.items() if each}
    if sightings.joints is not None:
        views = {name: each[0].view for name, each in priors.items()} | {each.name: own_views([each]) for each in fixed}
        scale = measure(sightings := boxes_from_joints(sightings, views))[1]
    return priors, sightings, scale * ASSUMED_STATURE_M


def _priors(camera: Camera, own: Tracklets, scale: float, fixed: Sequence[Camera], seen: Sightings) -> list[Estimate]:
    """A fixed camera's lens comes first if its pictures have the same size."""
    start = initial_estimate(own, camera.moved(1 / scale, 0j))
    fits, drift = single_view_fits(start)[:MOST_LENSES], camera.clock_drift_ppm * 1e-6
    alike = [each.lens.fx for each in fixed if each.lens and each.image_size == camera.image_size]
    if alike and camera.lens is None:
        fits = single_view_fits(start, float(np.median(alike)) / start.long_side) + fits
    offsets_s = [camera.time_offset_s + drift * own.middle_s]
    if seen.clock_hints_s is not None:
        first = fixed[0] if fixed else Camera(seen.cameras[0], camera.image_size)
        ours, theirs = (seen.clock_hints_s[seen.cameras.index(each.name)] for each in (camera, first))
        hinted_s = (first.time_offset_s + ours - theirs)[::-1]  # sound is surer than a start time
        offsets_s = [*(hint for hint in hinted_s.tolist() if abs(hint - offsets_s[0]) > 0.1), *offsets_s]
    return [replace(fit.moved(Sim2(scale)), offset_s=offset_s, drift=drift) for fit in fits for offset_s in offsets_s]


def _trajectories(
    priors: Priors, sightings: Sightings, stature_m: float, fixed: Sequence[Camera], suspects: Collection[str]
) -> tuple[dict[str, Estimate], dict[str, Trajectory]]:
    """`suspects` may not move, nor even be of this place. They get one try, and no trajectory unless that goes well."""
    forwards, best = FilterPass(sightings, fixed, stature_m, 1), {name: each[0] for name, each in priors.items()}
    if suspects or any(len(each) > 1 or each[0].free[unknown.Z] for each in priors.values()):
        placed_s = dict.fromkeys(priors, 0.0)
        for attempt in range(MOST_TRIES):
            left = {name: each[attempt : 1 if name in suspects else None] for name, each in priors.items()}
            trying = {name: each[0] for name, each in left.items() if each and placed_s[name] < ENOUGH_S}
            for name, path in forwards.run(tried := best | trying, TRY_S).items() if trying else ():
                if (seconds := path.placed.sum() * np.median(np.diff(sightings.times_of(name)))) > placed_s[name]:
                    usual = np.median(path.means[path.placed][path.placed.sum() // 2 :], axis=0)
                    learnt = replace(tried[name], view=view_of(tried[name], usual))
                    best[name], placed_s[name] = learnt.posed(on_own_floor(pose_of(usual))), seconds
        enough_s = {name: min(ENOUGH_S, np.ptp(sightings.times_of(name)) / 3) for name in suspects}
        best = {name: prior for name, prior in best.items() if placed_s[name] >= enough_s.get(name, 0)}
    best = {name: prior.fixing(unknown.LENS) for name, prior in best.items()}
    paths = forwards.run(best) if best else {}
    # A camera is found only a while after it could be. Only fixed cameras give two passes one frame.
    if fixed and any(path.placed.any() for path in paths.values()):
        backwards = FilterPass(sightings, fixed, stature_m, -1).run(best)
        paths = {name: path.fused(backwards[name]) for name, path in paths.items()}
    return best, paths


def _smoothed(slam: EkfSlam, camera: int, times_s: Array) -> tuple[Array, Array, Array]:
    """A Trajectory's means, spreads and adrift frames."""
    means, spreads = np.full((len(times_s), SIZE), np.nan), np.full((len(times_s), 2), np.nan)
    for steps in slam.finished[camera][::-1]:
        for step, mean in zip(steps, smooth(steps), strict=True):
            if step.placed:
                frame = np.searchsorted(times_s, step.time_s)
                means[frame], spreads[frame] = mean, step.spread
    adrift = times_s > (np.inf if slam.adrift_since_s is None else slam.adrift_since_s)
    for start_s, end_s, change in slam.drifts:
        during = (times_s > start_s) & (times_s < end_s)
        share = (times_s[during] - start_s) / (end_s - start_s)  # the drift is taken to have grown evenly
        means[during, :2] += share[:, None] * (change.points(means[during, :2]) - means[during, :2])
        means[during, HEADING] += share * np.angle(change.turn)
        adrift |= during
    return means, spreads, adrift


def _reversed(sightings: Sightings) -> Sightings:
    if sightings.picture_motion is not None:
        onward = np.roll(sightings.picture_motion, -1, axis=0).reshape(-1, 3, 3)
        known = np.isfinite(onward).all(axis=(1, 2))
        onward[known] = np.linalg.pinv(onward[known])
        sightings = replace(sightings, picture_motion=onward.reshape(-1, 9))
    rows = sightings.to_rows()
    return Sightings.from_rows(**rows | {"time_s": -rows["time_s"]})


def _on_path(camera: Camera, prior: Estimate, path: Trajectory, sightings: Sightings, undeclared: bool) -> Camera:
    placed, own_s, share = path.placed, sightings.times_of(camera.name), path.share(path.placed)
    times_s, frames = prior.common_time(own_s) - JUST_BEFORE_S, np.flatnonzero(placed | np.append(True, placed[:-1]))
    moves = [Move(float(times_s[k]), pose_of(path.means[k]) if placed[k] else None) for k in frames]
    reason, advice, adrift = "was found to move" if undeclared else "moves", "", path.adrift & placed
    reason += f", and is placed in {100 * share:.0f} % of its frames that show people"
    if sightings.odometry is not None:  # which holds a map too
        adrift &= np.isnan(sightings.odometry[sightings.frame_camera == sightings.cameras.index(camera.name), 0])
    if (adrift_s := np.median(np.diff(own_s)) * adrift.sum()) > WORTH_TELLING_S:
        reason += f". For {adrift_s:.0f} s no fixed camera held the map, which can drift then"
        advice = "keep one camera still, where it sees people whom the others see, or give odometry"
    metres, radians = (2 * np.median(path.spreads[placed], axis=0)).tolist() if placed.any() else (np.inf, np.inf)
    verdict = Verdict("placed", round(metres, 3), round(math.degrees(radians), 2), reason, advice)  # 95 % bounds
    lens = camera.lens or (opencv_lens(prior.view[0]) if share else None)
    camera = replace(camera, lens=lens, time_offset_s=prior.offset_s - prior.drift * prior.tracklets.middle_s)
    return with_path(camera, moves, verdict, Refusal.NEVER_FOUND.verdict())
