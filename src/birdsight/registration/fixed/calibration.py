"""The steps that place fixed cameras, in order.

Puts what was found into a Rig: in the map's frame and metres, on the reference camera's clock, with verdicts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from birdsight.core import (
    MOST_CAMERAS,
    Array,
    Camera,
    InputError,
    Move,
    Rig,
    Scale,
    Sightings,
    Verdict,
    ahead,
    moved_pose,
)
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed import given as givens
from birdsight.registration.fixed.bundle_adjustment import for_each, shared_plans
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, opencv_lens
from birdsight.registration.fixed.given import KnownLength, rescaling
from birdsight.registration.fixed.global_adjustment import WIDEST_BOUNDS, Settled, placed_pieces, settle, with_halves
from birdsight.registration.fixed.incremental import Candidate, Growth
from birdsight.registration.fixed.pose_changes import degrees_between
from birdsight.registration.fixed.single_view import finds_floor, single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import ENOUGH_EVIDENCE, ENOUGH_SHARE
from birdsight.registration.fixed.voting import BOXES
from birdsight.registration.verdicts import Refusal

ALONE_DEPTH_ERROR = 0.5  # one view tells its focal length, and so all distances ahead of it, only from people's pace
SAME_POSE_M, SAME_POSE_DEG = 0.3, 1.0
SAME_CLOCK_S = 0.001


@dataclass(eq=False)
class Findings:
    sightings: Sightings
    given: Rig | None
    given_scale: float  # from the world of the fits to that of the given rig
    refused: dict[str, Refusal]  # for any camera that `settled` does not have
    settled: Settled = field(default_factory=lambda: Settled([]))
    moved: list[Estimate] = field(default_factory=list)
    groups: list[tuple[str, ...]] = field(default_factory=list)


def assemble(findings: Findings, known: KnownLength | None) -> Rig:
    told = {camera.name: camera for camera in (findings.given.cameras if findings.given else ())}
    found = {estimate.name: estimate for estimate in findings.settled.estimates}
    turn, shift_m, scale = _frame(findings, found, known)
    cameras = []
    for name, (width, height) in zip(findings.sightings.cameras, findings.sightings.image_sizes.tolist(), strict=True):
        camera = told.get(name, Camera(name, (width, height)))
        if name in found:
            camera = _placed(camera, found[name], findings, turn, shift_m)
        elif camera.stays() and findings.refused.get(name, Refusal.NOBODY) == Refusal.NOBODY:
            camera = replace(camera, verdict=_kept_verdict(camera))
        else:
            group = next((tuple(n for n in group if n not in found) for group in findings.groups if name in group), ())
            refusal = Refusal.OTHER_GROUP if len(group) > 1 else findings.refused.get(name, Refusal.SHARES_NOBODY)
            camera = replace(
                camera, world_from_camera=None, moves=(), verdict=refusal.verdict(group if len(group) > 1 else ())
            )
        cameras.append(camera)
    links = sorted(
        (link for link in findings.settled.links if set(link.cameras) <= set(found)), key=lambda link: link.cameras
    )
    return Rig(tuple(cameras), tuple(links), scale)


def _frame(findings: Findings, found: dict[str, Estimate], known: KnownLength | None) -> tuple[complex, complex, Scale]:
    given = [
        camera
        for camera in (findings.given.cameras if findings.given else ())
        if camera.name in findings.sightings.cameras
    ]
    if findings.given and any(camera.stays() for camera in given):
        return findings.given_scale, 0j, findings.given.scale
    first_poses = {name: _stays(estimate, findings)[0].pose for name, estimate in found.items()}
    factor, scale = rescaling(
        known, {name: pose[:3, 3] for name, pose in first_poses.items()}, findings.settled.adult_m
    )
    if any(not estimate.free[unknown.Z] for estimate in found.values()):
        factor, scale = findings.given_scale, Scale("given rig")
    if not found:
        return 1, 0j, scale
    pose = first_poses[min(found)]
    turn = 1j * factor / ahead(pose)
    return turn, -turn * complex(*pose[:2, 3]), scale


def _stays(estimate: Estimate, findings: Findings) -> list[Estimate]:
    stays = [estimate, *(each for each in findings.moved if each.name == estimate.name and len(each.tracklets))]
    return sorted(stays, key=lambda each: each.tracklets.frame_time_s[0])


def _placed(camera: Camera, estimate: Estimate, findings: Findings, turn: complex, shift_m: complex) -> Camera:
    kept = not estimate.free[unknown.X]
    ends_s = estimate.tracklets.frame_time_s[[0, -1]]
    if not kept or abs(estimate.common_time(ends_s) - camera.reference_time(ends_s)).max() > SAME_CLOCK_S:
        offset_s = estimate.offset_s - estimate.drift * estimate.tracklets.middle_s
        camera = replace(camera, time_offset_s=float(offset_s), clock_drift_ppm=float(1e6 * estimate.drift))
    if kept:
        verdict = _kept_verdict(camera)
    else:
        verdict = _found_verdict(estimate, findings.settled, abs(turn))
        if camera.stays():
            verdict = replace(verdict, reason="no longer agreed with the given rig, and was placed again")
        lens = camera.lens or opencv_lens(estimate.view[0])
        camera = replace(
            camera, lens=lens, world_from_camera=moved_pose(estimate.pose, turn, shift_m), moves=(), mount=None
        )
    if not camera.moves and any(piece.name == camera.name for piece in findings.settled.pieces):
        camera = _with_moves(camera, estimate, findings, turn, shift_m)
        if camera.moves:
            lost = camera.world_from_camera is None or camera.moves[-1].world_from_camera is None
            outcome = "is left out where it could not be placed" if lost else "was placed again"
            verdict = replace(verdict, reason=f"moved during the recording, and {outcome}", advice="fix it more firmly")
    return replace(camera, verdict=verdict)


def _with_moves(camera: Camera, main: Estimate, findings: Findings, turn: complex, shift_m: complex) -> Camera:
    frames_s = findings.sightings.times_of(camera.name)
    stays, moves = _stays(main, findings), []
    unmoved = [_same_pose(stay.pose, main.pose) for stay in stays]
    for stay, same in zip(stays, unmoved, strict=True):
        start_s, end_s = stay.tracklets.frame_time_s[[0, -1]]
        pose = camera.world_from_camera if same else moved_pose(stay.pose, turn, shift_m)
        moves.append(Move(float(camera.reference_time(start_s)), pose))
        if end_s < frames_s[-1] - stay.tracklets.longest_gap_s:
            moves.append(Move(float(camera.reference_time(frames_s[frames_s > end_s][0])), None))
    from_start = stays[0].tracklets.frame_time_s[0] <= frames_s[0] + main.tracklets.longest_gap_s
    if from_start and all(unmoved) and len(stays) > sum(piece.name == camera.name for piece in findings.settled.pieces):
        return camera  # a false alarm
    if from_start:
        return replace(camera, world_from_camera=moves[0].world_from_camera, moves=tuple(moves[1:]))
    # The pose that stands for the camera must be a real one, so the unplaced start is a move of its own.
    lost = Move(float(camera.reference_time(frames_s[0])), None)
    return replace(camera, world_from_camera=moves[0].world_from_camera, moves=(lost, *moves))


def _same_pose(first: Array, second: Array) -> bool:
    return degrees_between(first, second) < SAME_POSE_DEG and math.dist(first[:3, 3], second[:3, 3]) < SAME_POSE_M


def _kept_verdict(camera: Camera) -> Verdict:
    return camera.verdict if camera.verdict and camera.verdict.status != "not placed" else Verdict("given")


def _found_verdict(estimate: Estimate, settled: Settled, factor: float) -> Verdict:
    if bounds := settled.bounds.get(estimate.name):
        verdict = Verdict("placed", round(factor * bounds.position_m, 3), round(bounds.heading_deg, 2))
        if len(settled.plans) == 2 and bounds.position_m > WIDEST_BOUNDS.position_m:
            reason = "is one of only two cameras, so distances along the line between them are rough"
            return replace(verdict, reason=reason, advice="add a camera at the side, or give the lenses")
        return verdict
    if not estimate.free[unknown.LOG_FOCAL]:
        return Verdict("placed", reason="placed from its own view alone")
    return Verdict(
        "placed",
        position_m=round(factor * ALONE_DEPTH_ERROR * settled.plans[0].range_m, 1),
        reason="placed from its own view alone, so distances ahead of it are rough",
        advice="add a camera that sees the same people, or give its lens",
    )


def on_reference_clock(rig: Rig) -> Rig:
    if not rig.placed or not (rig.reference.time_offset_s or rig.reference.clock_drift_ppm):
        return rig
    offset_s, rate = rig.reference.time_offset_s, 1 + rig.reference.clock_drift_ppm * 1e-6
    cameras = [
        replace(
            camera,
            time_offset_s=(camera.time_offset_s - offset_s) / rate,
            clock_drift_ppm=(camera.clock_drift_ppm - rig.reference.clock_drift_ppm) / rate,
            moves=tuple(replace(move, time_s=(move.time_s - offset_s) / rate) for move in camera.moves),
        )
        if camera.placed
        else camera
        for camera in rig.cameras
    ]
    return replace(rig, cameras=tuple(cameras))


def calibrate_fixed(sightings: Sightings, given: Rig | None = None, *, known: KnownLength | None = None) -> Rig:
    """The clocks agree with each other and with the given ones, but are not yet the reference camera's."""
    told = {camera.name: camera for camera in (given.cameras if given else ()) if camera.name in sightings.cameras}
    _check(sightings, told, known)
    tracklets = {name: Tracklets.of(sightings, index) for index, name in enumerate(sightings.cameras)}
    # The fits assume a stature, so they work in a world that is scaled to it.
    scale = givens.stature_scale(list(told.values()), tracklets)
    cameras = {name: camera.moved(1 / scale, 0j) for name, camera in told.items()}
    posed = {
        name: givens.as_given(cameras[name], tracklets[name])
        for name in cameras
        if cameras[name].stays() and len(tracklets[name])
    }
    trusted, doubted = givens.sort_out(list(posed.values()))

    def own_fits(name: str) -> list[Estimate]:
        if name in posed and name not in doubted:
            return [posed[name]]
        return single_view_fits(initial_estimate(tracklets[name], cameras.get(name)))

    candidates = {
        name: Candidate(fits, _clock_guesses(sightings, name, posed.get(name)))
        for name, fits in zip(tracklets, for_each(own_fits, tracklets), strict=True)
        if fits
    }
    findings = Findings(
        sightings, given, scale, refused={name: Refusal.NOBODY for name in tracklets if name not in candidates}
    )
    if any(camera.stays() for camera in told.values()) and not trusted:
        candidates = {}  # nothing could tie them to the given frame
    if candidates:
        growth = Growth(candidates)
        group, *others = growth.groups(trusted)
        givens.refuse_mirrored(posed, [plan.estimate for plan in group])
        loners = [other[0].estimate.name for other in others if len(other) == 1]
        group = givens.restored(with_halves(growth, group, loners), posed, doubted)
        settled = settle(group, {name: candidate.clock_guesses_s[0] for name, candidate in candidates.items()})
        if len(settled.plans) == 1 and not trusted:
            settled = _alone(settled, candidates)
        findings.settled, findings.moved = settled, placed_pieces(settled)
        findings.refused |= {name: _refusal(candidate, name in doubted) for name, candidate in candidates.items()}
        findings.refused |= settled.refused
        findings.groups = [tuple(sorted(plan.estimate.name for plan in other)) for other in others if len(other) > 1]
    return assemble(findings, known)


def _check(sightings: Sightings, told: Mapping[str, Camera], known: KnownLength | None) -> None:
    if len(sightings.cameras) > MOST_CAMERAS:
        raise InputError(f"There are {len(sightings.cameras)} cameras, and one map can have {MOST_CAMERAS}.")
    sightings.check_crowds()
    for camera in told.values():
        if camera.world_from_camera is not None and camera.lens is None:
            raise InputError(f"The given rig has a pose but no lens for camera {camera.name}. Give both, or neither.")
    if known:
        known.check(sightings.cameras)
        if any(camera.stays() or camera.mount for camera in told.values()):
            raise InputError(f"The given rig already sets the scale, so the {known.kind} cannot. Leave one out.")


def _clock_guesses(sightings: Sightings, name: str, given: Estimate | None) -> Array:
    hints = () if sightings.clock_hints_s is None else sightings.clock_hints_s[sightings.cameras.index(name)]
    return np.array([given.offset_s if given else 0.0, 0.0, *hints])


def _alone(settled: Settled, candidates: Mapping[str, Candidate]) -> Settled:
    """No two cameras join, so the first that finds the floor by itself is the map."""
    refused = dict(settled.refused)
    for name, candidate in candidates.items():
        if finds_floor(candidate.fits[0]):
            return Settled(shared_plans(candidate.fits[:1], BOXES), refused=refused)
        refused[name] = Refusal.NO_FLOOR
    return Settled([], refused=refused)


def _refusal(candidate: Candidate, doubted: bool) -> Refusal:
    if doubted:
        return Refusal.STALE
    if candidate.torn:
        return Refusal.TORN
    promising = candidate.best_evidence > ENOUGH_EVIDENCE / 2 and candidate.best_share >= ENOUGH_SHARE
    return Refusal.TOO_LITTLE if promising else Refusal.SHARES_NOBODY
