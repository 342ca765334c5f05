"""Global bundle adjustment of a registered group, with outlier rejection and a bound on each camera's error.

All cameras are adjusted together, and the worst fault is taken out until there is none: a pose change, a camera that
sways, or one that no longer verifies. The last fit's covariance gives the bounds, by Monte Carlo.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import ASSUMED_STATURE_M, Array, Link, ahead
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import associate_and_adjust, gauge_fixed
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points
from birdsight.registration.fixed.incremental import Candidate, IncrementalRegistration
from birdsight.registration.fixed.pose_changes import likeliest_change
from birdsight.registration.fixed.single_view import single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import ENOUGH_EVIDENCE, ENOUGH_INLIER_RATIO, Agreement, agreements
from birdsight.registration.verdicts import Refusal

FINAL_BOXES, MOST_BOXES = 4000, 80_000  # bound the last fit's cost: for each camera, and for all
MOST_SEGMENTS = 4  # of one camera; with more, it is not a fixed one
# Tuned: the sway that marks a moving camera, by its inlier ratio. People who walk together can make 1.3°.
# A wide swing makes little more, since only the matches near its middle survive, but it lowers the ratio.
SWAY_INLIER_RATIOS, SWAYS_DEG = (0.45, 0.7), (0.9, 1.5)
LINK_NATS = 6.0  # tuned: the evidence for an edge of the camera graph
SAME_CLOCK_S, CLOCK_DEVIATIONS = 0.025, 4.0  # under a frame, or less sure than this, a clock is left as it was
ADULT, CHILD = (1.0, 0.06), (0.73, 0.1)  # tuned: mean and spread, in adult statures; people who sit are like children
MOST_PEOPLE = 24  # tuned: tracklets are the same few people again
MANY_CHILDREN_NATS = 3.0  # odds of 20 to 1: one short and one tall adult are no parent and child
DRAWS = 1000  # leaves 50 beyond the bound
# Boxes differ from the body's model in ways that no amount of footage averages out. Set so that the bounds hold
# the truth 95 times in 100 on simulated scenes.
POSITION_WIDENING = 1.5
# A camera is placed only if it is this sure, or nearly as sure for its distance from the people. docs/registration.md
# promises these. The last two cameras may be less sure: one alone knows distances far worse.
WIDEST_M, WIDEST_DEG, WIDEST_SHARE_OF_RANGE, WIDEST_PAIR_M = 1.0, 8.0, 0.08, 1.5


class Bounds(NamedTuple):
    """95 % of errors are smaller."""

    position_m: float
    heading_deg: float


@dataclass(eq=False)
class Reconstruction:
    cameras: list[GroundPoints]
    refused: dict[str, Refusal] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    bounds: dict[str, Bounds] = field(default_factory=dict)
    segments: list[Tracklets] = field(default_factory=list)  # of knocked cameras, which need a pose of their own
    other_poses: list[Estimate] = field(default_factory=list)  # in those segments
    other_groups: list[tuple[str, ...]] = field(default_factory=list)  # of cameras that join only each other
    adult_m: float = ASSUMED_STATURE_M

    @property
    def estimates(self) -> list[Estimate]:
        return estimates_of(self.cameras)

    def segments_of(self, name: str) -> int:
        return sum(segment.name == name for segment in self.segments)

    def refuse(self, index: int, refusal: Refusal) -> None:
        self.refused[self.cameras.pop(index).name] = refusal


def adjust_globally(group: Sequence[GroundPoints], expected_clocks_s: Mapping[str, float]) -> Reconstruction:
    """`expected_clocks_s` are the offsets that the cameras would have if their clocks were right."""
    model = Reconstruction(list(group))
    while len(model.cameras) > 1:
        model.cameras = ground_points(model.estimates)
        if not all(estimate.is_given for estimate in model.estimates):
            model.cameras, _ = associate_and_adjust(model.cameras, gauge_fixed(model.estimates), [0.15])
        found = agreements(model.cameras)
        if not any(
            remove(model, found) for remove in (_split_knocked, _drop_swaying, _drop_unverified, _drop_unlinked)
        ):
            _drop_unsure(model, _fit_finally(model, expected_clocks_s))
            break
    return model


def _split_knocked(model: Reconstruction, found: Sequence[Agreement]) -> bool:
    change = likeliest_change(model.cameras, found)
    if not change or model.segments_of(change.camera.name) >= MOST_SEGMENTS:
        return False
    index = model.cameras.index(change.camera)
    kept, segments = change.split(found[index].neighbours(model.cameras))
    if len(kept.tracklets):
        model.cameras[index] = GroundPoints.of(kept, change.camera.instants)
        model.segments += segments
    return bool(len(kept.tracklets))


def _drop_swaying(model: Reconstruction, found: Sequence[Agreement]) -> bool:
    def sways(found: Sequence[Agreement]) -> list[float]:
        return [each.sway_deg / np.interp(each.overall.inlier_ratio, SWAY_INLIER_RATIOS, SWAYS_DEG) for each in found]

    excess = sways(found)
    if max(excess) > 1 and any(estimate.is_given for estimate in model.estimates):
        # Where given poses suit the boxes poorly, matches lie to one side too. Only a sway survives a free fit.
        pose = np.isin(np.arange(UNKNOWNS), unknown.MOUNT + unknown.PLACE)
        loose = [replace(estimate, free=estimate.free | pose) for estimate in model.estimates]
        excess = sways(agreements(associate_and_adjust(ground_points(loose), gauge_fixed(loose), [0.3, 0.15, 0.15])[0]))
    if max(excess) > 1:
        model.refuse(int(np.argmax(excess)), Refusal.MOVES)
    return max(excess) > 1


def _drop_unverified(model: Reconstruction, found: Sequence[Agreement]) -> bool:
    failing = [k for k, estimate in enumerate(model.estimates) if not (estimate.is_given or found[k].verifies_pose)]
    if failing:
        model.refuse(min(failing, key=lambda k: (found[k].held_out_evidence, -k)), Refusal.DISAGREES)
    return bool(failing)


def _drop_unlinked(model: Reconstruction, found: Sequence[Agreement]) -> bool:
    """Notes the camera graph, and keeps only the given cameras' component of it, or else the largest."""
    shares, names = np.zeros((len(found), len(found))), [camera.name for camera in model.cameras]
    for index, agreement in enumerate(found):
        for other in np.unique(agreement.neighbour):
            share, evidence = agreement.among(agreement.neighbour == other)
            shares[index, other] = share if evidence > LINK_NATS and share >= ENOUGH_INLIER_RATIO / 2 else 0
    shares = np.maximum(shares, shares.T)
    model.links = [
        Link((names[a], names[b]), round(shares[a, b], 2)) for a, b in np.argwhere(shares) if names[a] < names[b]
    ]
    given = np.array([estimate.is_given for estimate in model.estimates])
    _, part = connected_components(shares + np.outer(given, given), directed=False)
    apart = np.flatnonzero(part != (part[given.argmax()] if given.any() else np.bincount(part).argmax()))
    for index in apart[::-1]:
        model.refuse(index, Refusal.DISAGREES)
    return bool(len(apart))


def _fit_finally(model: Reconstruction, expected_clocks_s: Mapping[str, float]) -> Array:
    """Gives the covariance."""
    estimates = model.estimates
    free, all_given = gauge_fixed(estimates), all(estimate.is_given for estimate in estimates)
    cameras = model.cameras if all_given else ground_points(estimates, min(FINAL_BOXES, MOST_BOXES // len(estimates)))
    cameras, fit = associate_and_adjust(cameras, free, [0.15, 0.1] if all_given else [0.12, 0.08], final=True)
    covariance = fit.covariance()
    estimates = _with_snapped_clocks(fit.estimates, covariance, expected_clocks_s)
    model.cameras = [replace(camera, estimate=each) for camera, each in zip(cameras, estimates, strict=True)]
    if not all_given:
        free[:, unknown.CLOCK] = False
        cameras = [GroundPoints.of(each, cameras[0].instants) for each in estimates]
        model.cameras, fit = associate_and_adjust(cameras, free, [0.08], final=True)
        model.adult_m = _adult_stature(fit.statures, fit.blocks.stature_weight)
    return covariance


def _with_snapped_clocks(
    estimates: Sequence[Estimate], covariance: Array, due_s: Mapping[str, float]
) -> list[Estimate]:
    """Clocks that agree within what can be measured are set to agree exactly."""
    offsets, drifts = (covariance[column::UNKNOWNS, column::UNKNOWNS] for column in unknown.CLOCK)
    apart_s = np.sqrt(abs(np.diag(offsets) + np.diag(offsets)[:, None] - 2 * offsets))
    snapped: list[Estimate] = []
    for index, estimate in enumerate(estimates):
        span_s = np.ptp(estimate.tracklets.frame_time_s)
        if abs(estimate.drift) < max(SAME_CLOCK_S / span_s, CLOCK_DEVIATIONS * np.sqrt(drifts[index, index])):
            estimate = replace(estimate, drift=0.0)
        for earlier, other in enumerate(snapped):
            agreeing_s = other.offset_s + due_s[estimate.name] - due_s[other.name]
            if abs(estimate.offset_s - agreeing_s) < max(SAME_CLOCK_S, CLOCK_DEVIATIONS * apart_s[index, earlier]):
                estimate = replace(estimate, offset_s=agreeing_s)
                break
        snapped.append(estimate)
    return snapped


def _adult_stature(statures_m: Array, weights: Array) -> float:
    """The stature of the adults in a fit that has made the middling person an adult, which many children spoil."""
    adult_m = ASSUMED_STATURE_M * np.linspace(1, 1.35, 36)[:, None]
    adults, children = (
        np.exp(-(((statures_m / adult_m - mean) / spread) ** 2) / 2) / (spread * adult_m)
        for mean, spread in (ADULT, CHILD)
    )
    weights = weights * min(MOST_PEOPLE / (weights.sum() + 1e-9), 1)
    few, many = (np.log(share * children + (1 - share) * adults + 0.01) @ weights for share in (0.1, 0.5))
    return float(adult_m[many.argmax(), 0]) if many.max() > few.max() + MANY_CHILDREN_NATS else ASSUMED_STATURE_M


def _drop_unsure(model: Reconstruction, covariance: Array) -> None:
    estimates, kept = model.estimates, list(range(len(model.cameras)))
    while len(kept) > 1:
        found = _bounds(estimates, covariance, kept)
        least_m = WIDEST_PAIR_M if len(kept) == 2 and not any(estimates[k].is_given for k in kept) else WIDEST_M
        widest = [(max(WIDEST_SHARE_OF_RANGE * camera.range_m, least_m), WIDEST_DEG) for camera in model.cameras]
        excess = (found / widest).max(axis=1)
        if excess.max() <= 1:
            model.bounds = {estimates[k].name: Bounds(*each) for k, each in zip(kept, found.tolist(), strict=True)}
            return
        model.refuse(worst := int(excess.argmax()), Refusal.UNSURE)
        del kept[worst]


def _bounds(estimates: Sequence[Estimate], covariance: Array, among: Sequence[int]) -> Array:
    """(len(among), 2) as in `Bounds`. Unless given cameras fix the gauge, its turn, shift and scale are no error."""
    columns = (np.array(among)[:, None] * UNKNOWNS + np.arange(unknown.Y + 1)).ravel()
    values, vectors = np.linalg.eigh(covariance[np.ix_(columns, columns)])
    normal = np.random.default_rng(0).standard_normal((DRAWS, len(columns)))
    draws = (normal * np.sqrt(np.maximum(values, 0)) @ vectors.T).reshape(DRAWS, len(among), -1)
    tilt_x, tilt_y, heading, x, y = draws.transpose(2, 0, 1)
    poses, shift = np.array([estimates[index].pose for index in among]), x + 1j * y
    # A tilt of a camera that looks down swings its heading too.
    forward, level = poses[:, :3, 2], np.array([ahead(pose) for pose in poses])
    swing = -forward[:, 2] / np.maximum(np.hypot(forward[:, 0], forward[:, 1]), 0.17)
    turn = heading + swing * (tilt_x * level.real + tilt_y * level.imag)
    if not any(estimate.is_given for estimate in estimates):
        place = poses[:, 0, 3] + 1j * poses[:, 1, 3]
        place, shift = place - place.mean(), shift - shift.mean(axis=1, keepdims=True)
        gauge = (shift @ place.conj() / (np.vdot(place, place).real + 1e-9))[:, None]
        # With two cameras, a change of scale would explain every error of their distance.
        shift, turn = shift - (gauge if len(among) > 2 else 1j * gauge.imag) * place, turn - gauge.imag
    return np.asarray(np.quantile([POSITION_WIDENING * abs(shift), np.degrees(abs(turn))], 0.95, axis=1).T)


def register_halves(
    group: list[GroundPoints], candidates: Mapping[str, Candidate], loners: Sequence[str]
) -> list[GroundPoints]:
    """A camera that was knocked midway joins no group, but each half of its recording does."""
    clock_guesses_s = {name: candidate.clock_guesses_s for name, candidate in candidates.items()}
    for name in sorted(loners):
        if candidates[name].best_evidence < ENOUGH_EVIDENCE or candidates[name].ambiguous:
            continue
        start = candidates[name].fits[0]
        whole, middle_s = start.tracklets, float(np.median(start.tracklets.time_s))
        for half in (whole.between(-np.inf, middle_s), whole.between(middle_s, np.inf)):
            if grown := _with_one_more(group, start.during(half), clock_guesses_s):
                group = [*group, GroundPoints.of(grown[-1].estimate.during(whole), grown[-1].instants)]
                break
    return group


def register_segments(model: Reconstruction) -> list[Estimate]:
    """The other poses of knocked cameras. Lenses, clocks and all other cameras stay as they are."""
    placed: list[Estimate] = []
    whole = {estimate.name: estimate for estimate in model.estimates}
    segments, budget = [each for each in model.segments if each.name in whole], MOST_SEGMENTS * len(model.segments)
    while segments and (budget := budget - 1) >= 0:
        segment = segments.pop()
        start = whole[segment.name].during(segment).freeing(unknown.MOUNT + unknown.PLACE + unknown.BOX_SHAPE)
        group = [replace(each, estimate=each.estimate.freeing([])) for each in model.cameras if each.name != start.name]
        clocks_s = {each.name: np.array([each.offset_s]) for each in [*estimates_of(group), start]}
        if grown := _with_one_more(group, start, clocks_s):
            cameras = ground_points(estimates_of(grown[::-1]))
            change = likeliest_change(cameras, agreements(cameras)[:1])
            kept, more = change.split(estimates_of(cameras[1:])) if change else (cameras[0].estimate, [])
            placed, segments = [*placed, kept], segments + more
    return placed


def _with_one_more(
    group: Sequence[GroundPoints], start: Estimate, clock_guesses_s: Mapping[str, Array]
) -> list[GroundPoints] | None:
    fits = {camera.name: [camera.estimate] for camera in group} | {start.name: single_view_fits(start)}
    registration = IncrementalRegistration({name: Candidate(fits[name], clock_guesses_s[name]) for name in fits})
    grown = registration.grown(group, {start.name}) if fits[start.name] else []
    return grown if len(grown) > len(group) else None
