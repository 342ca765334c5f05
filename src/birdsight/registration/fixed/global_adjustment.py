"""Global bundle adjustment of a registered group, with outlier rejection and bounds on its errors.

All cameras are adjusted together, and the worst fault is taken out until there is none: a clock that steps, a pose
change, a camera that sways, or one that no longer verifies. The last fit takes in walking pace and what the user knows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import Array, Link, Scale, Sim2
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bounds import Errors
from birdsight.registration.fixed.bundle_adjustment import (
    MOST_VIEWS_EACH,
    Solution,
    Term,
    associate_and_adjust,
    gauge_fixed,
)
from birdsight.registration.fixed.clocks import even_points, with_clocks_followed
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points
from birdsight.registration.fixed.known import Known
from birdsight.registration.fixed.occlusion import with_floor_maps
from birdsight.registration.fixed.pace import Walks
from birdsight.registration.fixed.pose_changes import PoseChange, brief_change, likeliest_change
from birdsight.registration.fixed.scale import BIAS, Statures
from birdsight.registration.fixed.single_view import fit_mount
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import (
    ENOUGH_INLIER_RATIO,
    Agreement,
    agreements,
    people_of,
)
from birdsight.registration.verdicts import Refusal

FINAL_BOXES, MOST_BOXES = 4000, 80_000  # bound the last fit's cost: for each camera, and for all
LONG_S = 300.0  # from here, the thinned instants may miss a minute with a wrong pose
CLOCK_TRIES = 2
MOST_SEGMENTS = 4  # of one camera; with more, it is not a fixed one
# Tuned: the sway that marks a moving camera, by its inlier ratio. People who walk together can make 1.3°.
# A wide swing makes little more, since only the matches near its middle survive, but it lowers the ratio.
SWAY_INLIER_RATIOS, SWAYS_DEG = (0.45, 0.7), (0.9, 1.5)
LINK_NATS = 6.0  # tuned: the evidence for an edge of the camera graph
SAME_CLOCK_S, CLOCK_DEVIATIONS = 0.025, 4.0  # under a frame, or less sure than this, a clock is left as it was
# A camera is placed only if it is this sure, or nearly as sure for its distance from the people. docs/registration.md
# promises these. The last two cameras are judged by the share of their distance: one alone knows distances far worse.
WIDEST_M, WIDEST_DEG, WIDEST_SHARE_OF_RANGE, WIDEST_PAIR_SHARE = 1.0, 8.0, 0.08, 0.35
# Tuned: how many independent boxes two cameras are worth. The boxes' own faults stretch a pair's floor, at times by
# half. So where pace or the pictures contradict them by this many standard deviations, they are worth only a few.
PAIR_VIEWS, CONTRADICTED_VIEWS, CONTRADICTION = 150, 6, 2.2


@dataclass(eq=False)
class Reconstruction:
    cameras: list[GroundPoints]
    refused: dict[str, Refusal] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)  # metres and degrees
    segments: list[Tracklets] = field(default_factory=list)  # of knocked cameras, which need a pose of their own
    other_poses: list[Estimate] = field(default_factory=list)  # in those segments
    other_groups: list[tuple[str, ...]] = field(default_factory=list)  # of cameras that join only each other
    map_from_model: Sim2 = field(default_factory=Sim2)  # in true metres, and in the pins' frame if there are any
    scale: Scale = field(default_factory=Scale)

    @property
    def estimates(self) -> list[Estimate]:
        return estimates_of(self.cameras)

    def segments_of(self, name: str) -> int:
        return sum(segment.name == name for segment in self.segments)

    def refuse(self, index: int, refusal: Refusal) -> None:
        self.refused[self.cameras.pop(index).name] = refusal


def adjust_globally(group: Sequence[GroundPoints], expected_clocks_s: Mapping[str, float]) -> Reconstruction:
    """`expected_clocks_s` are the offsets that the cameras would have if their clocks were right."""
    model, tries = Reconstruction(list(group)), CLOCK_TRIES
    while len(model.cameras) > 1:
        followed = with_clocks_followed(model.estimates) if tries else None
        model.cameras, tries = ground_points(followed or model.estimates), (tries - 1) * bool(followed)
        if not all(estimate.is_given for estimate in model.estimates):
            cameras = with_floor_maps(model.cameras)
            model.cameras, _ = associate_and_adjust(cameras, gauge_fixed(model.estimates), [0.15])
        if tries:
            continue  # the poses are better now, and so may the clocks be
        found = agreements(model.cameras)
        faults = _split_knocked, _drop_swaying, _drop_unverified, _drop_unlinked, _split_briefly_knocked
        if not any(remove(model, found) for remove in faults):
            _fit_clocks(model, expected_clocks_s)
            break
    return model


def _split_knocked(model: Reconstruction, found: Sequence[Agreement]) -> bool:
    return _split(model, likeliest_change(model.cameras, found), found)


def _split_briefly_knocked(model: Reconstruction, found: Sequence[Agreement]) -> bool:
    if max(np.ptp(each.tracklets.frame_time_s) for each in model.estimates) < LONG_S:
        return False
    cameras = even_points(model.estimates)
    return _split(model, brief_change(cameras, agreements(cameras)), found)


def _split(model: Reconstruction, change: PoseChange | None, found: Sequence[Agreement]) -> bool:
    if not change or model.segments_of(change.camera.name) >= MOST_SEGMENTS:
        return False
    index = model.estimates.index(change.camera.estimate)
    kept, segments = change.split(found[index].neighbours(model.cameras))
    if len(kept.tracklets):
        model.cameras[index] = GroundPoints.of(kept, model.cameras[index].instants)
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


def _fit_clocks(model: Reconstruction, expected_clocks_s: Mapping[str, float]) -> None:
    estimates = model.estimates
    free, all_given = gauge_fixed(estimates), all(estimate.is_given for estimate in estimates)
    if all_given:
        cameras = with_floor_maps(model.cameras)
    else:
        cameras = ground_points(estimates, min(FINAL_BOXES, MOST_BOXES // len(estimates)))
    cameras, _ = associate_and_adjust(cameras, free, [0.15 if all_given else 0.12], final=True)
    cameras, fit = associate_and_adjust(cameras, free, [0.1 if all_given else 0.08], final=True, terms=[])
    estimates = _with_snapped_clocks(fit.estimates, fit.covariance(), expected_clocks_s)
    model.cameras = [GroundPoints.of(each, cameras[0].instants) for each in estimates]


def _with_snapped_clocks(
    estimates: Sequence[Estimate], covariance: Array, due_s: Mapping[str, float]
) -> list[Estimate]:
    """Clocks that agree within what can be measured are set to agree exactly."""
    offsets, drifts = (covariance[column::UNKNOWNS, column::UNKNOWNS] for column in unknown.CLOCK)
    apart_s, apart = (np.sqrt(abs(np.diag(each) + np.diag(each)[:, None] - 2 * each)) for each in (offsets, drifts))
    snapped: list[Estimate] = []
    for index, estimate in enumerate(estimates):
        least = SAME_CLOCK_S / np.ptp(estimate.tracklets.frame_time_s)
        for earlier, other in enumerate(snapped):
            if abs(estimate.drift - other.drift) < max(least, CLOCK_DEVIATIONS * apart[index, earlier]):
                estimate = replace(estimate, drift=other.drift)
                break
        for earlier, other in enumerate(snapped):
            agreeing_s = other.offset_s + due_s[estimate.name] - due_s[other.name]
            if abs(estimate.offset_s - agreeing_s) < max(SAME_CLOCK_S, CLOCK_DEVIATIONS * apart_s[index, earlier]):
                estimate = replace(estimate, offset_s=agreeing_s)
                break
        snapped.append(estimate)
    return snapped


def finish(model: Reconstruction, known: Known, pinned: Mapping[str, Estimate], factor: float) -> None:
    """The last fit, the scale and the bounds. `pinned` were placed by their pins, in the metres of `factor`."""
    model.map_from_model = Sim2(factor)
    held = {each.name: replace(each, free=pinned[each.name].free) for each in model.estimates if each.name in pinned}
    estimates = [*(({each.name: each for each in model.estimates} | held).values())]
    estimates += [each for name, each in pinned.items() if name not in held and not len(each.tracklets)]
    if all(estimate.is_given for estimate in estimates):
        return
    cameras = ground_points(estimates) if pinned else model.cameras
    known, free = known.among([each.name for each in estimates]), gauge_fixed(estimates)
    free[:, unknown.CLOCK], is_metric = False, any(not each.free[unknown.Z] for each in estimates)
    walks = Walks.of(cameras, people_of(cameras, 0.08))
    pace = walks.terms(estimates) if any(each.free[unknown.LOG_FOCAL] for each in estimates) else []
    views = PAIR_VIEWS if len(cameras) == 2 else MOST_VIEWS_EACH

    def adjusted(terms: Sequence[Term], *slacks_m: float) -> tuple[list[GroundPoints], Solution]:
        return associate_and_adjust(cameras, free, [*slacks_m, 0.08], final=True, terms=terms, most_views=views)

    if pinned:
        free[0, unknown.PLACE] = True
        cameras, fit = adjusted(known.terms(Sim2(factor)), 0.15)
    elif len(cameras) > 1:
        cameras, fit = adjusted(pace)
        if len(cameras) == 2 and _contradiction(fit) > CONTRADICTION:
            views, pace = CONTRADICTED_VIEWS, [term._replace(tail=10 * term.tail) for term in pace]
            cameras, fit = adjusted(pace, 0.15)
    else:
        fit = fit_mount(cameras[0], 1.0)
    statures = Statures.of(fit, len(np.unique(np.concatenate([each.instant for each in cameras]))), abs(walks.velocity))
    errors, source = Errors.of(fit), Scale("given rig") if is_metric else known.scale
    if not (pinned or is_metric):
        model.map_from_model = _in_metres(known, fit, statures, errors)
        if len(cameras) > 1 and (terms := known.terms(model.map_from_model)):
            free[0, unknown.PLACE] = bool(known.pins)
            cameras, fit = adjusted([*pace, *terms], 0.3)
            errors = Errors.of(fit)
            model.map_from_model = model.map_from_model if known.pins else _in_metres(known, fit, statures)
    model.cameras = cameras
    kept = _drop_unsure(model, errors, bool(known.pins))
    model.scale = errors.bounded(source, statures, kept)


def _contradiction(fit: Solution) -> float:
    """In standard deviations, of all that is known of the lenses apart from the boxes."""
    errors = [term.linearised(fit.estimates)[1] for term in fit.terms]
    errors += [np.log(each.view["fx"] / px) / spread for each in fit.estimates for px, spread in each.focal_cues]
    return float(np.linalg.norm(np.concatenate([[0], *errors])))


def _in_metres(known: Known, fit: Solution, statures: Statures, errors: Errors | None = None) -> Sim2:
    """With `errors`, a known length is weighed against the statures: if the lenses are unsure, it is they that give."""
    estimates = {each.name: each for each in fit.estimates}
    if known.pins:
        return known.map_from_model(estimates)
    told = [length for length in known.lengths if not length.cameras]
    adult_m = statures.of_those_like(told[0].length_m) if told else statures.adult_m
    factor = known.factor({name: each.pose[:3, 3] for name, each in estimates.items()}, adult_m)
    if errors and len(estimates) > 1 and known.scale.source == "camera distance":
        by_stature, lenses = Known(tuple(told)).factor({}, adult_m), np.var(errors.layout(range(len(estimates))))
        factor *= (by_stature / factor) ** (lenses / (lenses + (BIAS**2 if told else np.var(statures.errors(200)))))
    return Sim2(factor)


def _drop_unsure(model: Reconstruction, errors: Errors, is_pinned: bool) -> list[int]:
    """Gives the cameras that are left, as they were numbered."""
    estimates, kept = model.estimates, list(range(len(model.cameras)))
    has_frame = is_pinned or any(estimate.is_given for estimate in estimates)
    while len(kept) > 1 or (kept and is_pinned):
        found = errors.of_cameras(kept, has_frame)
        apart_m = abs(estimates[kept[0]].place - estimates[kept[-1]].place) * (len(kept) == 2 and not has_frame)
        least_m = max(WIDEST_M, WIDEST_PAIR_SHARE * apart_m / 2)
        widest = [(max(WIDEST_SHARE_OF_RANGE * camera.range_m, least_m), WIDEST_DEG) for camera in model.cameras]
        excess = (found / widest).max(axis=1)
        if excess.max() <= 1:
            model.bounds = {estimates[k].name: (each[0], each[1]) for k, each in zip(kept, found.tolist(), strict=True)}
            break
        model.refuse(worst := int(excess.argmax()), Refusal.UNSURE)
        del kept[worst]
    return kept
