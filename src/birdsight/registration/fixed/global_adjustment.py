"""Global bundle adjustment of a registered group, with outlier rejection.

All cameras are adjusted together, and the worst fault is taken out until there is none: a clock that steps, a pose
change, a camera that sways, or one that no longer verifies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import Array, Link, Scale, Sim2
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import (
    associate_and_adjust,
    gauge_fixed,
)
from birdsight.registration.fixed.clocks import even_points, with_clocks_followed
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points
from birdsight.registration.fixed.occlusion import with_floor_maps
from birdsight.registration.fixed.pose_changes import PoseChange, brief_change, likeliest_change
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import (
    ENOUGH_INLIER_RATIO,
    Agreement,
    agreements,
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
        # A neighbour's wrong pose can pass for a lag, but the others then agree less. It is tried again without that.
        is_misled = followed and _evidence(followed) < _evidence(model.estimates)
        followed, later = (None, tries) if is_misled else (followed, 0)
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
        tries = later
    return model


def _evidence(estimates: Sequence[Estimate]) -> float:
    return sum(each.walkers.evidence for each in agreements(ground_points(estimates)))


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
