"""Adds a recording's moving cameras to the rig of its fixed ones: their lenses, clocks, paths and verdicts.

The EKF-SLAM first tries each camera's possible lenses and clocks on the start of the recording. It then runs through
all of it, and beside fixed cameras also backwards in time. The factor graph smooths what it found.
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
from birdsight.registration.fixed.tracklets import SHORTEST_STEP_S, Tracklets
from birdsight.registration.graph import floor_pose, on_own_floor, own_views, with_path
from birdsight.registration.moving.bounds import placed_frames
from birdsight.registration.moving.ekf_slam import FIXED, NO_MAP, EkfSlam
from birdsight.registration.moving.factor_graph import CLOCK, FactorGraph, Path
from birdsight.registration.moving.observations import Observations, boxes_from_joints, driven_cameras
from birdsight.registration.moving.state import HEADING, SIZE, VX, Step, X, Y, known_prior, pose_of, view_of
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

    means: Array  # (F, SIZE)
    spreads: Array  # (F, 2) standard deviations, in metres and radians
    maps: Array  # (F,) the map that it was placed on, or NO_MAP
    placed: Array  # (F,) on the map that users see
    adrift: Array  # (F,) no fixed camera held that
    peopled: Array  # (F,) the frame shows people
    rate_spread: Array

    @classmethod
    def of(cls, steps: Sequence[Step], times_s: Array, peopled: Array) -> "Trajectory":
        """Frames that have no step are not placed."""
        own_s, means, spreads, maps, placed, rates, adrift = map(np.array, zip(*steps, strict=True))
        row = np.minimum(np.searchsorted(own_s, times_s), len(steps) - 1)
        means[:, HEADING], placed = np.unwrap(means[:, HEADING]), placed[row] & (own_s[row] == times_s)
        shown = placed & ((maps == FIXED) | adrift)[row]
        maps = np.where(placed, maps[row], NO_MAP)
        return cls(means[row], spreads[row], maps, shown, adrift[row], peopled, np.median(rates, axis=0))

    def reversed(self) -> "Trajectory":
        return Trajectory._make([*(each[::-1] for each in self[:-1]), self.rate_spread])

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
        both, apart = self.placed & other.placed, (other.means - self.means)[:, :VX]
        apart[:, HEADING] = (apart[:, HEADING] + np.pi) % (2 * np.pi) - np.pi
        ours, theirs = (each.spreads[:, 0] ** 2 + 1e-6 + 1e3 * each.adrift for each in (self, other))
        share = np.where(both, ours / (ours + theirs), other.placed)
        disagree = (np.hypot(apart[:, X], apart[:, Y]) > AGREE_M) | (abs(apart[:, HEADING]) > AGREE_RAD)
        placed = (self.placed | other.placed) & ~(both & disagree & (self.adrift == other.adrift))
        if not placed.any():
            return self._replace(maps=np.full(len(placed), NO_MAP), placed=placed)
        is_theirs, means = share > 0.5, self.means.copy()
        means[:, :VX] += _between((share[:, None] * apart)[placed], np.flatnonzero(placed), len(placed))
        adrift = np.where(is_theirs, other.adrift, self.adrift)
        maps = np.where(
            placed,
            np.where(is_theirs & adrift, other.maps + self.maps.max(), np.where(is_theirs, FIXED, self.maps)),
            NO_MAP,
        )
        spreads = np.where(is_theirs[:, None], other.spreads, self.spreads)
        return Trajectory(means, spreads, maps, placed, adrift, self.peopled, self.rate_spread)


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
        paths = {
            seen.cameras[camera]: Trajectory.of(slam.paths[camera], time_s[own], boxes[own] > 0)
            for camera, own in frames.items()
            if slam.paths[camera]
        }
        return paths if sign > 0 else {name: path.reversed() for name, path in paths.items()}

    def smoothed(self, priors: dict[str, Estimate], paths: dict[str, Trajectory]) -> None:
        """Replaces the cameras' priors and paths by what the factor graph makes of them."""
        seen, parts = self.observations.sightings, []
        for name, path in paths.items():
            time_s = priors[name].common_time(seen.times_of(name))
            kept, frames = _thinned(time_s), np.flatnonzero(seen.frame_camera == seen.cameras.index(name))
            own = (each[kept] for each in (frames, time_s, path.means, path.spreads, path.maps))
            parts.append(Path._make([priors[name], *own, path.rate_spread]))
        for index, camera in self._fixed.items():
            frames = np.flatnonzero((seen.frame_camera == index) & np.isfinite(self._fixed_time_s))
            frames = frames[_thinned(self._fixed_time_s[frames])]
            time_s, means = self._fixed_time_s[frames], np.zeros((len(frames), SIZE))
            for start_s, end_s, pose in camera.stays():
                means[(time_s >= start_s) & (time_s < end_s), :6] = *pose[:3, 3], *np.radians(pose_angles(pose))
            held = np.zeros((len(frames), 2)), np.full(len(frames), FIXED)
            parts += [Path(known_prior(camera), frames, time_s, means, *held, None)] if len(frames) else []
        graph = FactorGraph(self.observations, parts, self.stature_m)
        graph.optimise()
        adrift = np.zeros(len(seen.frame_time_s), bool)
        for name, path in paths.items():
            adrift[seen.frame_camera == seen.cameras.index(name)] = path.adrift
        placed, spreads = placed_frames(graph, adrift[graph.frames])
        for index, (name, path) in enumerate(paths.items()):
            own, kept = graph.camera == index, _thinned(priors[name].common_time(seen.times_of(name)))
            means, row = path.means.copy(), np.searchsorted(kept, np.arange(len(path.means)), "right") - 1
            means[:, :6] += _between(graph.values.poses[own] - means[kept, :6], kept, len(means))
            drifts = path.adrift if self._fixed else np.ones(len(means), bool)
            paths[name] = path._replace(means=means, spreads=spreads[own][row], placed=placed[own][row], adrift=drifts)
            offset_s = priors[name].offset_s + round(float(graph.values.constants[index, CLOCK]), 3)
            priors[name] = replace(priors[name], view=graph.lens_view(index), offset_s=offset_s)


def _thinned(time_s: Array) -> Array:
    """The rows of some frames that are far enough apart to say something new."""
    step_s = float(np.median(np.diff(time_s))) if len(time_s) > 1 else 1.0
    return np.arange(0, len(time_s), math.ceil(SHORTEST_STEP_S / step_s))


def _between(corrections: Array, frames: Array, count: int) -> Array:
    """Those of some frames' poses, interpolated for all."""
    corrections[:, HEADING] = np.unwrap(corrections[:, HEADING])
    return np.column_stack([np.interp(np.arange(count), frames, column) for column in corrections.T])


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
    steady = {name: prior.fixing(unknown.LENS) for name, prior in best.items()}
    paths = forwards.run(steady) if best else {}
    # A camera is found only a while after it could be. Only fixed cameras give two passes one frame.
    if fixed and any(path.placed.any() for path in paths.values()) and paths.keys() - driven_cameras(sightings):
        backwards = FilterPass(sightings, fixed, stature_m, -1).run(steady)
        paths = {name: path.fused(backwards[name]) for name, path in paths.items()}
    if paths:
        forwards.smoothed(best, paths)
    return best, paths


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
    verdict = Verdict("placed", reason=reason, advice=advice)
    if len(spreads := path.spreads[placed & np.isfinite(path.spreads[:, 0])]):  # one camera alone has no bounds
        metres, radians = (2 * np.sqrt(np.mean(spreads**2, axis=0))).tolist()  # 95 %
        verdict = replace(verdict, position_m=round(metres, 3), heading_deg=round(math.degrees(radians), 2))
    lens = camera.lens or (opencv_lens(prior.view[0]) if share else None)
    camera = replace(camera, lens=lens, time_offset_s=prior.offset_s - prior.drift * prior.tracklets.middle_s)
    return with_path(camera, moves, verdict, Refusal.NEVER_FOUND.verdict())
