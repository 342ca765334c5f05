"""The steps that calibrate fixed cameras, in order.

Tracklets, a single-view fit of each camera, incremental registration, and a global bundle adjustment. Last comes gauge
fixing, which puts the result in the map's frame and metres, with a verdict on each camera.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from birdsight.core import (
    GROUND,
    MOST_CAMERAS,
    Array,
    Camera,
    InputError,
    Level,
    Move,
    Rig,
    Sightings,
    Sim2,
    Verdict,
    ahead,
    corrected,
)
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed import given as validation
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, opencv_lens
from birdsight.registration.fixed.final_adjustment import WIDEST_M, finish
from birdsight.registration.fixed.global_adjustment import (
    Reconstruction,
    adjust_globally,
)
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points, parallel_map
from birdsight.registration.fixed.incremental import Candidate, IncrementalRegistration
from birdsight.registration.fixed.known import NOTHING_KNOWN, Known
from birdsight.registration.fixed.occlusion import platforms
from birdsight.registration.fixed.pose_changes import degrees_between
from birdsight.registration.fixed.second_chances import register_loners, register_segments
from birdsight.registration.fixed.single_view import finds_floor, single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.vanishing_points import focal_cues
from birdsight.registration.fixed.verification import ENOUGH_EVIDENCE, ENOUGH_INLIER_RATIO, Agreement
from birdsight.registration.verdicts import Refusal

ALONE_DEPTH_ERROR = 0.5  # tuned: one view tells its focal length, and so distances ahead, only from people's pace
SAME_POSE_M, SAME_POSE_DEG = 0.3, 1.0  # tuned: two fits of a camera that has not moved agree this well
MOST_FACTIONS, FAR_M = 3, 2.0  # the first bounds the cost, and a camera past the second has simply moved
SAME_TIMESTAMP_S = 0.001  # timestamps are often rounded to milliseconds


class Growth(NamedTuple):
    groups: list[list[GroundPoints]]  # the first is the map
    candidates: dict[str, Candidate]
    doubted: dict[str, Agreement]  # of the given cameras


def calibrate_fixed(sightings: Sightings, given: Rig | None = None, *, known: Known = NOTHING_KNOWN) -> Rig:
    """The clocks agree with each other and with the given ones, but are not yet the reference camera's.

    Given groups and levels share nobody, so each is checked by itself. A new camera is tried with each in turn.
    """
    parts: dict[tuple[str, Level], list[str]] = {}
    for camera in cameras_of(sightings, given):
        if camera.stays():
            parts.setdefault((camera.group, camera.level), []).append(camera.name)
    if not given or not parts.keys() - {("", GROUND)}:
        return calibrate_part(sightings, given, known)
    rig = replace(given, cameras=(), links=(), platforms=())
    waiting = set(sightings.cameras).difference(*parts.values())
    for part, own in parts.items():
        names = [*own, *waiting]
        rig = rig.with_cameras_of(
            calibrate_part(sightings.of_cameras(names), given.of_cameras(names), known).in_group(*part)
        )
        waiting -= {camera.name for camera in rig.placed}
    return rig


def calibrate_part(sightings: Sightings, given: Rig | None, known: Known, *, is_rough: bool = False) -> Rig:
    """Of cameras that may all share people."""
    _check(sightings, cameras_of(sightings, given), known)
    cameras = cameras_of(sightings, given and validation.without_stale_history(sightings, given))
    tracklets = {c.name: Tracklets.of(sightings, index).retimed(c.clock_corrections) for index, c in enumerate(cameras)}
    cameras = [validation.with_tilt_checked(cameras[0], tracklets[cameras[0].name])] if len(cameras) == 1 else cameras
    resected = (known.resected(initial_estimate(tracklets[camera.name], camera)) for camera in cameras)
    pinned = {each.name: each for each in resected if each}
    posed = [_as_camera(camera, pinned[camera.name]) for camera in cameras if camera.name in pinned]
    for camera in posed:
        validation.check_pinned(camera, tracklets[camera.name])
    # The fits assume a stature, so they work in a world that is scaled to it.
    factor = validation.stature_scale(posed or cameras, tracklets)
    pinned = {name: each.moved(Sim2(1 / factor)) for name, each in pinned.items()}
    model = _reconstruct(
        sightings, [camera.moved(1 / factor, 0j) for camera in cameras], tracklets, known, pinned, factor, is_rough
    )
    is_given = any(camera.stays() for camera in cameras)
    map_from_model = model.map_from_model if is_given or model.scale.source == "pins" else _fix_gauge(model)
    judged = (_with_verdict(camera, model, map_from_model, sightings.times_of(camera.name)) for camera in cameras)
    names = {camera.name for camera in model.cameras}
    links = sorted((link for link in model.links if set(link.cameras) <= names), key=lambda link: link.cameras)
    found = tuple(platform.moved(*map_from_model) for platform in platforms(model.cameras))
    if given and is_given:
        return Rig(tuple(judged), tuple(links), given.scale, platforms=given.platforms or found)
    return Rig(tuple(judged), tuple(links), model.scale, platforms=found)


def _as_camera(camera: Camera, estimate: Estimate) -> Camera:
    lens = camera.lens or opencv_lens(estimate.view[0])
    return replace(camera, lens=lens, world_from_camera=estimate.pose, moves=(), mount=None)


def cameras_of(sightings: Sightings, given: Rig | None) -> list[Camera]:
    """Each of the sightings' cameras, with whatever is given of it."""
    told, sizes = {camera.name: camera for camera in (given.cameras if given else ())}, sightings.image_sizes.tolist()
    return [told.get(name, Camera(name, tuple(size))) for name, size in zip(sightings.cameras, sizes, strict=True)]


def on_reference_clock(rig: Rig) -> Rig:
    if not rig.placed or not (rig.reference.time_offset_s or rig.reference.clock_drift_ppm):
        return rig
    offset_s, rate = rig.reference.time_offset_s, 1 + rig.reference.clock_drift_ppm * 1e-6

    def retimed(camera: Camera) -> Camera:
        return replace(
            camera,
            time_offset_s=(camera.time_offset_s - offset_s) / rate,
            clock_drift_ppm=(camera.clock_drift_ppm - rig.reference.clock_drift_ppm) / rate,
            moves=tuple(replace(move, time_s=(move.time_s - offset_s) / rate) for move in camera.moves),
        )

    return replace(rig, cameras=tuple(retimed(camera) if camera.placed else camera for camera in rig.cameras))


def _check(sightings: Sightings, cameras: list[Camera], known: Known) -> None:
    if len(cameras) > MOST_CAMERAS:
        raise InputError(f"There are {len(cameras)} cameras, and one map can have {MOST_CAMERAS}.")
    sightings.check_crowds()
    for camera in cameras:
        if camera.world_from_camera is not None and camera.lens is None:
            raise InputError(f"The given rig has a pose but no lens for camera {camera.name}. Give both, or neither.")
    for length in known.lengths:
        length.check(sightings.cameras)
    if known and any(camera.stays() or camera.mount for camera in cameras):
        raise InputError(f"The given rig already sets the scale, so the {known.scale.source} cannot. Leave one out.")


def _reconstruct(
    sightings: Sightings,
    cameras: list[Camera],
    tracklets: Mapping[str, Tracklets],
    known: Known,
    pinned: Mapping[str, Estimate],
    factor: float,
    is_rough: bool,
) -> Reconstruction:
    seeing = [camera for camera in cameras if len(tracklets[camera.name])]
    posed = {each.name: validation.given_estimate(each, tracklets[each.name]) for each in seeing if each.stays()}
    posed |= {
        name: each.freeing(unknown.CLOCK + unknown.BOX_SHAPE) for name, each in pinned.items() if len(each.tracklets)
    }

    def candidate(camera: Camera, kept: Collection[str]) -> Candidate:
        name, start = camera.name, initial_estimate(tracklets[camera.name], camera)
        fits = [posed[name]] if name in kept else single_view_fits(start)
        if fits and camera.lens is None and name not in pinned and (cues := sightings.lens_cues.get(name)):
            fits = single_view_fits(replace(start, focal_cues=found)) if (found := focal_cues(fits[0], cues)) else fits
        hints_s = () if sightings.clock_hints_s is None else sightings.clock_hints_s[sightings.cameras.index(name)]
        return Candidate(fits, np.array([posed[name].offset_s if name in posed else 0.0, 0.0, *hints_s]))

    def grown(faction: list[GroundPoints]) -> Growth:
        trusted, doubted = validation.split_by_trust(faction)
        doubted |= {each.name: Agreement.of(each, trusted) for each in given if each not in faction}
        made = parallel_map(partial(candidate, kept={each.name for each in trusted}), seeing)
        candidates = {each.fits[0].name: each for each in made if each.fits}
        can_start = candidates and (trusted or not (pinned or any(camera.stays() for camera in cameras)))
        return Growth(IncrementalRegistration(candidates).groups(trusted) if can_start else [], candidates, doubted)

    def displacement_m(growth: Growth) -> float:
        """Cameras turn far more often than they move, so the right faction leaves the others in their places."""
        found = {each.name: each.estimate.place for group in growth.groups[:1] for each in group}
        return sum(min(abs(found.get(name, np.inf) - each.place), FAR_M) for name, each in posed.items())

    given = ground_points(list(posed.values())) if posed else []
    groups, candidates, doubted = min(map(grown, validation.factions(given)[:MOST_FACTIONS]), key=displacement_m)
    refused = {name: Refusal.NOBODY for name in tracklets if name not in candidates}
    if not groups:  # nothing could tie the others to a given frame
        finish(model := Reconstruction([], refused), known, pinned, factor)
        return model
    group, *others = groups
    validation.refuse_mirrored(posed, estimates_of(group))
    group = register_loners(group, candidates, [other[0].name for other in others if len(other) == 1])
    group = validation.restore_given(group, posed, doubted)
    model = adjust_globally(group, {name: each.clock_guesses_s[0] for name, each in candidates.items()})
    if len(model.cameras) > 1 or posed:
        finish(model, known, pinned, factor, is_rough)
    if len(model.cameras) == 1 and not posed:
        left = {model.cameras[0].name: Refusal.UNSURE} if Refusal.UNSURE in model.refused.values() else {}
        finish(model := _alone(model.refused | left, candidates), known, pinned, factor)
    for index in reversed(range(len(model.cameras))):  # no lens model holds a mirror
        if model.cameras[index].name in candidates and candidates[model.cameras[index].name].mirrored:
            model.refuse(index, Refusal.MIRRORED)
    model.refused |= {name: Refusal.MIRRORED for name, each in candidates.items() if each.mirrored}
    model.other_poses = register_segments(model)
    model.other_groups = [tuple(sorted(camera.name for camera in other)) for other in others]
    refused |= {name: Refusal.STALE if name in doubted else _refusal(each) for name, each in candidates.items()}
    return replace(model, refused=refused | model.refused)


def _alone(refused: dict[str, Refusal], candidates: Mapping[str, Candidate]) -> Reconstruction:
    """No two cameras join, so the first that finds the floor by itself is the map."""
    for name, candidate in candidates.items():
        if finds_floor(candidate.fits[0]) and not candidate.mirrored:
            return Reconstruction(ground_points(candidate.fits[:1]), refused)
        refused[name] = Refusal.NO_FLOOR
    return Reconstruction([], refused)


def _refusal(candidate: Candidate) -> Refusal:
    promising = candidate.best_evidence > ENOUGH_EVIDENCE / 2 and candidate.best_inlier_ratio >= ENOUGH_INLIER_RATIO
    return Refusal.AMBIGUOUS if candidate.ambiguous else Refusal.TOO_LITTLE if promising else Refusal.SHARES_NOBODY


def _fix_gauge(model: Reconstruction) -> Sim2:
    """The first camera by name is over the origin and looks along +y."""
    if not model.cameras:
        return Sim2()
    first = _stays(min(model.estimates, key=lambda estimate: estimate.name), model)[0]
    return Sim2(1j * abs(model.map_from_model.turn) / ahead(first.pose)) @ Sim2(shift_m=-first.place)


def _stays(estimate: Estimate, model: Reconstruction) -> list[Estimate]:
    """The camera in each of its poses, in order of time."""
    stays = [estimate, *(each for each in model.other_poses if each.name == estimate.name and len(each.tracklets))]
    return sorted(stays, key=lambda each: each.tracklets.frame_time_s[0])


def _with_verdict(camera: Camera, model: Reconstruction, map_from_model: Sim2, frames_s: Array) -> Camera:
    found = {estimate.name: estimate for estimate in model.estimates}
    verdict = camera.verdict if camera.verdict and camera.verdict.status != "not placed" else Verdict("given")
    if (estimate := found.get(camera.name)) is None:
        if camera.stays() and model.refused.get(camera.name, Refusal.NOBODY) == Refusal.NOBODY:
            return replace(camera, verdict=verdict)
        group = tuple(name for each in model.other_groups if camera.name in each for name in each if name not in found)
        refusal = model.refused.get(camera.name, Refusal.SHARES_NOBODY)
        verdict = Refusal.OTHER_GROUP.verdict(group) if len(group) > 1 else refusal.verdict()
        return replace(camera, world_from_camera=None, moves=(), verdict=verdict)

    # The fits' times have the corrections already.
    corrections, camera = estimate.tracklets.corrections, replace(camera, clock_corrections=())
    frames_s, ends_s = corrected(frames_s, corrections), estimate.tracklets.frame_time_s[[0, -1]]
    clock_change_s = abs(estimate.common_time(ends_s) - camera.reference_time(ends_s)).max()
    # Things that stand still and are detected on and off fit some other clock by chance.
    if not estimate.is_given or (clock_change_s > SAME_TIMESTAMP_S and estimate.tracklets.has_walkers):
        offset_s = estimate.offset_s - estimate.drift * estimate.tracklets.middle_s
        camera = replace(camera, time_offset_s=float(offset_s), clock_drift_ppm=float(1e6 * estimate.drift))
    if not estimate.is_given:
        verdict = _placed_verdict(estimate, model, abs(map_from_model.turn))
        if camera.stays():
            verdict = replace(verdict, reason="no longer agreed with the given rig, and was placed again")
        camera = _as_camera(camera, estimate.moved(map_from_model))
    if not camera.moves and model.segments_of(camera.name):
        camera = _with_moves(camera, estimate, model, map_from_model, frames_s)
        if camera.moves:
            verdict = moved_verdict(verdict, camera.moves[-1].world_from_camera is None)
    return replace(camera, verdict=verdict, clock_corrections=corrections)


def moved_verdict(verdict: Verdict, is_lost: bool) -> Verdict:
    outcome = "is left out where it could not be placed" if is_lost else "was placed again"
    return replace(verdict, reason=f"moved during the recording, and {outcome}", advice="fix it more firmly")


def _with_moves(camera: Camera, main: Estimate, model: Reconstruction, map_from_model: Sim2, frames_s: Array) -> Camera:
    stays, moves, gap_s = _stays(main, model), [], main.tracklets.longest_gap_s
    unmoved = [_same_pose(stay.pose, main.pose) for stay in stays]
    for stay, same in zip(stays, unmoved, strict=True):
        start_s, end_s = stay.tracklets.frame_time_s[[0, -1]]
        pose = camera.world_from_camera if same else stay.moved(map_from_model).pose
        moves.append(Move(float(camera.reference_time(start_s)), pose))
        if end_s < frames_s[-1] - gap_s:
            moves.append(Move(float(camera.reference_time(frames_s[frames_s > end_s][0])), None))
    from_start = stays[0].tracklets.frame_time_s[0] <= frames_s[0] + gap_s
    if from_start and all(unmoved) and len(stays) > model.segments_of(camera.name):
        return camera  # a false alarm
    # The pose that stands for the camera must be a real one, so an unplaced start is a move of its own.
    later = moves[1:] if from_start else [Move(float(camera.reference_time(frames_s[0])), None), *moves]
    return replace(camera, world_from_camera=moves[0].world_from_camera, moves=tuple(later))


def _same_pose(first: Array, second: Array) -> bool:
    return degrees_between(first, second) < SAME_POSE_DEG and math.dist(first[:3, 3], second[:3, 3]) < SAME_POSE_M


def _placed_verdict(estimate: Estimate, model: Reconstruction, factor: float) -> Verdict:
    if bounds := model.bounds.get(estimate.name):
        verdict = Verdict("placed", round(factor * bounds[0], 3), round(bounds[1], 2))
        if len(model.cameras) == 2 and bounds[0] > WIDEST_M:
            reason = "is one of only two cameras, so distances along the line between them are rough"
            return replace(verdict, reason=reason, advice="add a camera at the side, or give the lenses")
        return verdict
    if not estimate.free[unknown.LOG_FOCAL]:
        return Verdict("placed", reason="placed from its own view alone")
    return Verdict(
        "placed",
        position_m=round(factor * ALONE_DEPTH_ERROR * model.cameras[0].range_m, 1),
        reason="placed from its own view alone, so distances ahead of it are rough",
        advice="add a camera that sees the same people, or give its lens",
    )
