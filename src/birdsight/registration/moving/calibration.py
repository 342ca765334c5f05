"""Adds a recording's moving cameras to the rig of its fixed ones: their lenses, clocks, paths and verdicts.

The EKF-SLAM first looks for each camera's clock, and tries its possible lenses, on the start of the recording. It then
runs through all of it, and beside fixed cameras also backwards in time. The factor graph smooths what it found.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from birdsight.core import (
    ASSUMED_STATURE_M,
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
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, opencv_lens
from birdsight.registration.fixed.given import stature_scale
from birdsight.registration.fixed.known import Known
from birdsight.registration.fixed.single_view import single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.graph import floor_pose, on_own_floor, own_views, with_path
from birdsight.registration.moving.factor_graph import SAME_CLOCK_S
from birdsight.registration.moving.observations import boxes_from_joints, driven_cameras
from birdsight.registration.moving.passes import FilterPass, Trajectory
from birdsight.registration.moving.state import pose_of, view_of
from birdsight.registration.moving.worn import Worn, worn_priors
from birdsight.registration.verdicts import Refusal

JUST_BEFORE_S = 1e-4  # a pose begins this long before its frame, so that rounding cannot part them
WORTH_TELLING_S, WORTH_TELLING_M = 2.0, 2.0  # of drift, in a verdict
# These bound the cost. A camera that is placed for less than ENOUGH_S of a try gets another, with its next prior.
MOST_MOVING, MOST_LENSES, MOST_TRIES, TRY_S, ENOUGH_S = 20, 3, 4, 90.0, 15.0
# Tuned on simulated robots, and on terrace with panning cameras.
SELDOM = 0.3  # a camera that is placed in a smaller share of its frames may have a wrong clock
BETTER, LEAST_SHARE = 0.2, 0.5  # shares of its frames, for a camera that nobody said moves

Priors = dict[str, list[Estimate]]  # each camera's possible lenses, mounts and clocks, likeliest first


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
    frames = seen.frame_camera == seen.cameras.index(camera.name)
    # Without the background's motion, a worn camera loses its heading at each turn, and meetings are found by chance.
    pictured = seen.picture_motion is not None and np.isfinite(seen.picture_motion[frames, 0]).mean() > 0.5
    if pictured and (seen.odometry is None or np.isnan(seen.odometry[frames]).all()):
        fits = worn_priors(start) or fits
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
    worn = {name for name, prior in best.items() if isinstance(prior, Worn)}  # the filter leaves them on their own
    priors = {name: each for name, each in priors.items() if name not in worn}
    driven, declared = driven_cameras(sightings), [name for name in priors if name not in suspects]

    def synchronise(names: Collection[str]) -> bool:
        """Whether any of their clocks was changed."""
        has_others = names and len(declared) + bool(fixed) > 1
        found = forwards.clock_offsets_s({name: best[name] for name in declared}, names) if has_others else {}
        for name, by_s in found.items():
            best[name] = replace(best[name], offset_s=best[name].offset_s + by_s)
            priors[name] = [replace(each, offset_s=best[name].offset_s) for each in priors[name]]
        return bool(found)

    synchronise(driven & {*declared})  # odometry would keep a robot placed even on a wrong clock
    if set(suspects) - worn or any(len(each) > 1 or each[0].free[unknown.Z] for each in priors.values()):
        placed_s = dict.fromkeys(priors, 0.0) | dict.fromkeys(worn, np.inf)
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

    def steady() -> dict[str, Estimate]:
        return {name: prior if name in worn else prior.fixing(unknown.LENS) for name, prior in best.items()}

    paths = forwards.run(steady()) if best else {}
    if synchronise([name for name in declared if name not in driven and paths[name].placed.mean() < SELDOM]):
        paths = forwards.run(steady())
    # A camera is found only a while after it could be. Only fixed cameras give two passes one frame.
    if fixed and any(path.placed.any() for path in paths.values()) and paths.keys() - driven - worn:
        backwards = FilterPass(sightings, fixed, stature_m, -1).run(steady())
        paths = {name: path if name in worn else path.fused(backwards[name]) for name, path in paths.items()}
    # Beside fixed cameras and from bare boxes, the filter's two passes put people closer to the truth than the graph.
    is_bare = sightings.odometry is None and sightings.joints is None and sightings.picture_motion is None
    if paths and not (fixed and is_bare):
        forwards.smoothed(best, paths)
    return best, paths


def _on_path(camera: Camera, prior: Estimate, path: Trajectory, sightings: Sightings, undeclared: bool) -> Camera:
    placed, own_s, share = path.placed, sightings.times_of(camera.name), path.share(path.placed)
    # A clock that was found is a little off, and must not give an instant the pose of the frame before.
    lead_s = (
        min(SAME_CLOCK_S, np.median(np.diff(own_s)) / 2) if prior.offset_s != camera.time_offset_s else JUST_BEFORE_S
    )
    times_s, frames = prior.common_time(own_s) - lead_s, np.flatnonzero(placed | np.append(True, placed[:-1]))
    bounds = 2 * path.spreads * (1, 180 / np.pi)  # 95 %; one camera alone has none
    bounded = placed & np.isfinite(bounds[:, 0])
    moves = [
        Move(
            float(times_s[k]),
            pose_of(path.means[k]) if placed[k] else None,
            *bounds[k, : 2 * bounded[k]].round(3).tolist(),
        )
        for k in frames
    ]
    reason, advice, adrift = "was found to move" if undeclared else "moves", "", path.adrift & placed
    reason += f", and is placed in {100 * share:.0f} % of its frames that show people"
    if sightings.odometry is not None:  # which holds a map too
        adrift &= np.isnan(sightings.odometry[sightings.frame_camera == sightings.cameras.index(camera.name), 0])
    if (adrift_s := np.median(np.diff(own_s)) * adrift.sum()) > WORTH_TELLING_S:
        reason += f". For {adrift_s:.0f} s no fixed camera held the map, which can drift then"
        advice = "keep one camera still, where it sees people whom the others see, or give odometry"
    if (bounds[bounded, 0] > WORTH_TELLING_M).any():
        reason += f". While it shares nobody, it may be up to {bounds[bounded, 0].max():.0f} m off"
    verdict = Verdict("placed", reason=reason, advice=advice)
    if bounded.any():
        metres, degrees = np.sqrt(np.mean(bounds[bounded] ** 2, axis=0)).tolist()
        verdict = replace(verdict, position_m=round(metres, 3), heading_deg=round(degrees, 2))
    lens = camera.lens or (opencv_lens(prior.view[0]) if share else None)
    camera = replace(camera, lens=lens, time_offset_s=prior.offset_s - prior.drift * prior.tracklets.middle_s)
    refusal = Refusal.WORN_APART if worn_priors(prior) else Refusal.NEVER_FOUND
    return with_path(camera, moves, verdict, refusal.verdict())
