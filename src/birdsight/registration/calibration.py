"""The steps of registration, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from birdsight.core import Array, Camera, InputError, Rig, Sightings
from birdsight.registration import estimate as unknown
from birdsight.registration import given as givens
from birdsight.registration.assembly import Findings, assemble
from birdsight.registration.estimate import Estimate, first_estimate
from birdsight.registration.evidence import ENOUGH_EVIDENCE, Agreement, agreements
from birdsight.registration.growth import Candidate, Growth
from birdsight.registration.knocks import worst_knock
from birdsight.registration.pairing import BOXES
from birdsight.registration.plan import Plan
from birdsight.registration.refinement import shared_plans
from birdsight.registration.scale import KnownLength
from birdsight.registration.settling import MOST_KNOCKS, Settled, settle
from birdsight.registration.single_view import finds_floor, single_view_fits
from birdsight.registration.trails import Trails
from birdsight.registration.trial import same_answer
from birdsight.registration.turning import gain_from_turning
from birdsight.registration.verdicts import Refusal

MOST_CAMERAS = 200
MOST_PEOPLE = 1000  # in one picture
BETTER_SHARE = 0.15  # a new place must agree on this much more of the people to replace a given one
HOPELESS_SHARE = 0.1


def calibrate(sightings: Sightings, given: Rig | None = None, *, known: KnownLength | None = None) -> Rig:
    """Places the cameras that can be placed. What `given` says of them is kept, unless the people contradict it."""
    told = {camera.name: camera for camera in (given.cameras if given else ()) if camera.name in sightings.cameras}
    _check(sightings, told, known)
    trails = {name: Trails.of(sightings, index) for index, name in enumerate(sightings.cameras)}
    # The fits assume a stature, so they work in a world that is scaled to it.
    scale = givens.stature_scale(list(told.values()), trails)
    cameras = {name: givens.rescaled(camera, 1 / scale) for name, camera in told.items()}
    posed = {
        name: givens.as_given(cameras[name], trails[name])
        for name in cameras
        if cameras[name].stays() and len(trails[name])
    }
    trusted, doubted = givens.sort_out(list(posed.values()))

    candidates = {}
    for index, name in enumerate(sightings.cameras):
        if name in posed and name not in doubted:
            fits = [posed[name]]
        else:
            fits = single_view_fits(first_estimate(trails[name], cameras.get(name))) if len(trails[name]) else []
        if fits:
            candidates[name] = Candidate(fits, _clock_guesses(sightings, index, posed.get(name)))
    findings = Findings(
        sightings, given, scale, refused={name: Refusal.NOBODY for name in trails if name not in candidates}
    )
    if any(camera.stays() for camera in told.values()) and not trusted:
        candidates = {}  # nothing could tie them to the given frame
    if candidates:
        growth = Growth(candidates)
        group, *others = growth.groups(trusted)
        givens.refuse_mirrored(posed, [plan.estimate for plan in group])
        group = _with_given_restored(_with_halves(growth, group), posed, doubted)
        settled = settle(group, {name: candidate.clock_guesses_s[0] for name, candidate in candidates.items()})
        if len(settled.plans) == 1 and not trusted:
            settled = _alone(settled, candidates)
        findings.settled, findings.moved = settled, _placed_pieces(settled)
        findings.refused |= {
            name: _refusal(candidate, name in doubted) for name, candidate in candidates.items()
        } | settled.refused
        findings.groups = [tuple(sorted(plan.estimate.name for plan in other)) for other in others if len(other) > 1]
    return assemble(findings, known)


def _check(sightings: Sightings, told: Mapping[str, Camera], known: KnownLength | None) -> None:
    if len(sightings.cameras) > MOST_CAMERAS:
        raise InputError(f"There are {len(sightings.cameras)} cameras, and one map can have {MOST_CAMERAS}.")
    crowd = np.diff(sightings.frame_starts)
    if crowd.max(initial=0) > MOST_PEOPLE:
        name = sightings.cameras[sightings.frame_camera[crowd.argmax()]]
        raise InputError(f"Camera {name} has {crowd.max()} boxes in one picture, and the limit is {MOST_PEOPLE}.")
    for camera in told.values():
        if camera.world_from_camera is not None and camera.lens is None:
            raise InputError(f"The given rig has a pose but no lens for camera {camera.name}. Give both, or neither.")
    if known:
        known.check(sightings.cameras)
        if any(camera.stays() or camera.mount for camera in told.values()):
            raise InputError(f"The given rig already sets the scale, so the {known.kind} cannot. Leave one out.")


def _clock_guesses(sightings: Sightings, camera: int, given: Estimate | None) -> Array:
    hints = () if sightings.clock_hints_s is None else sightings.clock_hints_s[camera]
    return np.array([given.offset_s if given else 0.0, 0.0, *hints])


def _with_halves(growth: Growth, group: list[Plan]) -> list[Plan]:
    """A camera that was knocked midway fits no one pose, but each half of its recording does."""
    for name, candidate in growth.candidates.items():
        whole, start = candidate.fits[0].trails, candidate.fits[0]
        if candidate.best_evidence < ENOUGH_EVIDENCE or candidate.torn or any(p.estimate.name == name for p in group):
            continue
        middle_s = float(np.median(whole.time_s))
        for half in (whole.between(-np.inf, middle_s), whole.between(middle_s, np.inf)):
            *_, last = _with_one_more(group, start.during(half), candidate.clock_guesses_s, growth.candidates)
            if last.estimate.name == name:
                group = [*group, Plan.of(last.estimate.during(whole), last.instants)]
                break
    return group


def _with_one_more(
    group: Sequence[Plan], start: Estimate, guesses_s: Array, others: Mapping[str, Candidate]
) -> list[Plan]:
    fits = single_view_fits(start) if len(start.trails) else []
    if not fits:
        return list(group)
    members = {p.estimate.name: Candidate([p.estimate], others[p.estimate.name].clock_guesses_s) for p in group}
    return Growth(members | {start.name: Candidate(fits, guesses_s)}).grown(group, {start.name})


def _with_given_restored(
    group: list[Plan], posed: Mapping[str, Estimate], doubted: Mapping[str, Agreement]
) -> list[Plan]:
    """A doubted camera keeps its given pose, on the clock that was found, unless there is clear evidence against it."""
    estimates = {plan.estimate.name: plan.estimate for plan in group}
    for name, agreement in doubted.items():
        if name not in estimates:
            if (
                agreement.walking_share > HOPELESS_SHARE
                or agreement.chances(agreement.walking) <= givens.ENOUGH_CHANCES
            ):
                estimates[name] = posed[name]
            continue
        found = estimates[name]
        restored = replace(posed[name], offset_s=found.during(posed[name].trails).offset_s)
        *others, new, old = shared_plans(
            [*(each for each in estimates.values() if each is not found), found, restored], BOXES
        )
        as_good = Agreement.of(old, others).share > Agreement.of(new, others).share - BETTER_SHARE
        alike = len(new) > 0 and same_answer(found, restored, complex(new.place.mean()))
        if as_good and alike and not gain_from_turning(restored, [plan.estimate for plan in others]):
            estimates[name] = restored
    return shared_plans(list(estimates.values()), BOXES) if doubted else group


def _alone(settled: Settled, candidates: Mapping[str, Candidate]) -> Settled:
    """No two cameras join, so the first that finds the floor by itself is the map."""
    refused = dict(settled.refused)
    for name, candidate in candidates.items():
        if finds_floor(candidate.fits[0]):
            return Settled(shared_plans(candidate.fits[:1], BOXES), refused=refused)
        refused[name] = Refusal.NO_FLOOR
    return Settled([], refused=refused)


def _placed_pieces(settled: Settled) -> list[Estimate]:
    """The other poses of knocked cameras. Lenses, clocks and all other cameras stay as they are."""
    placed: list[Estimate] = []
    parents = {estimate.name: estimate for estimate in settled.estimates}
    pieces, budget = [piece for piece in settled.pieces if piece.name in parents], MOST_KNOCKS * len(settled.pieces)
    while pieces and (budget := budget - 1) >= 0:
        piece = pieces.pop()
        start = replace(parents[piece.name].during(piece), free=np.ones(unknown.UNKNOWNS, bool)).fixing(
            unknown.LENS + unknown.CLOCK
        )
        group = [
            replace(p, estimate=p.estimate.fixing(list(range(unknown.UNKNOWNS))))
            for p in settled.plans
            if p.estimate.name != piece.name
        ]
        clocks = {p.estimate.name: Candidate([], np.array([p.estimate.offset_s])) for p in group}
        grown = _with_one_more(group, start, np.array([start.offset_s]), clocks)
        if len(grown) == len(group):
            continue
        plans = shared_plans([plan.estimate for plan in grown[::-1]], BOXES)
        if knock := worst_knock(plans, agreements(plans)[:1]):
            kept, more = knock.pieces([plan.estimate for plan in plans[1:]])
            placed, pieces = [*placed, kept], pieces + more
        else:
            placed.append(plans[0].estimate)
    return placed


def _refusal(candidate: Candidate, doubted: bool) -> Refusal:
    if doubted:
        return Refusal.STALE
    if candidate.torn:
        return Refusal.TORN
    return (
        Refusal.TOO_LITTLE
        if candidate.best_evidence > ENOUGH_EVIDENCE / 2 and candidate.best_share >= 0.25
        else Refusal.SHARES_NOBODY
    )
