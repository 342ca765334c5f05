"""The last bundle adjustment, which takes in walking pace and what the user has measured. It gives the map its metres.

Its covariance gives the bounds, and a camera whose bounds are too wide is not placed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import Scale, Sim2
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bounds import Errors
from birdsight.registration.fixed.bundle_adjustment import (
    MOST_VIEWS_EACH,
    Solution,
    Term,
    associate_and_adjust,
    gauge_fixed,
)
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.global_adjustment import Reconstruction
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points
from birdsight.registration.fixed.known import Known
from birdsight.registration.fixed.pace import Walks
from birdsight.registration.fixed.scale import BIAS, Statures
from birdsight.registration.fixed.single_view import fit_mount
from birdsight.registration.fixed.verification import people_of
from birdsight.registration.verdicts import Refusal

# A camera is placed only if it is this sure, or nearly as sure for its distance from the people. docs/registration.md
# promises these. The last two cameras are judged by the share of their distance: one alone knows distances far worse.
WIDEST_M, WIDEST_DEG, WIDEST_SHARE_OF_RANGE, WIDEST_PAIR_SHARE = 1.0, 8.0, 0.08, 0.35
# Tuned: how many independent boxes two cameras are worth. The boxes' own faults stretch a pair's floor, at times by
# half. So where pace or the pictures contradict them by this many standard deviations, they are worth only a few.
PAIR_VIEWS, CONTRADICTED_VIEWS, CONTRADICTION = 150, 6, 2.2


@dataclass(frozen=True, eq=False)
class Fit:
    cameras: list[GroundPoints]
    solution: Solution
    views: float  # how many independent boxes each camera was worth

    @classmethod
    def of(
        cls, cameras: Sequence[GroundPoints], terms: Sequence[Term], views: float, *, is_pinned: bool = False
    ) -> "Fit":
        """The clocks stay as they are. Pins hold the frame in place of the first camera."""
        free = gauge_fixed(estimates_of(cameras))
        free[:, unknown.CLOCK], free[0, unknown.PLACE] = False, free[0, unknown.PLACE] | is_pinned
        slacks_m = [0.2, 0.08] if is_pinned or views < MOST_VIEWS_EACH or len(terms) > 1 else [0.08]  # far to go
        return cls(*associate_and_adjust(cameras, free, slacks_m, final=True, terms=terms, most_views=views), views)


def finish(
    model: Reconstruction, known: Known, pinned: Mapping[str, Estimate], factor: float, is_rough: bool = False
) -> None:
    """`pinned` were placed by their pins, and have been held since. `factor` takes those, or given ones, to metres.

    If a map that `is_rough` will do, the last pair or a pinned camera stays however wide its bounds are.
    """
    model.map_from_model = Sim2(factor)
    estimates = [replace(each, free=pinned.get(each.name, each).free) for each in model.estimates]
    estimates += [each for each in pinned.values() if not len(each.tracklets)]
    if all(estimate.is_given for estimate in estimates):
        return
    cameras, known = (
        ground_points(estimates) if pinned else model.cameras,
        known.among([each.name for each in estimates]),
    )
    walks, is_metric = Walks.of(cameras, people_of(cameras, 0.08)), any(not each.free[unknown.Z] for each in estimates)
    if pinned:
        fit = Fit.of(cameras, known.terms(Sim2(factor)), MOST_VIEWS_EACH, is_pinned=True)
    else:
        fit = _by_people(
            cameras, walks.terms(estimates) if any(each.free[unknown.LOG_FOCAL] for each in estimates) else []
        )
    instants = len(np.unique(np.concatenate([each.instant for each in cameras])))
    statures, errors = Statures.of(fit.solution, instants, abs(walks.velocity)), Errors.of(fit.solution)
    if not (pinned or is_metric):
        model.map_from_model = _in_metres(known, fit.solution, statures, errors)
        if len(cameras) > 1 and (terms := known.terms(model.map_from_model)):
            fit = Fit.of(fit.cameras, [*fit.solution.terms, *terms], fit.views, is_pinned=bool(known.pins))
            errors = Errors.of(fit.solution)
            model.map_from_model = model.map_from_model if known.pins else _in_metres(known, fit.solution, statures)
    model.cameras = list(fit.cameras)
    kept = _drop_unsure(model, errors, bool(known.pins), is_rough)
    model.scale = errors.bounded(Scale("given rig") if is_metric else known.scale, statures, kept)


def _by_people(cameras: list[GroundPoints], pace: Sequence[Term]) -> Fit:
    if len(cameras) == 1:
        return Fit(cameras, fit_mount(cameras[0], 1.0), MOST_VIEWS_EACH)
    fit = Fit.of(cameras, pace, PAIR_VIEWS if len(cameras) == 2 else MOST_VIEWS_EACH)
    if len(cameras) > 2 or _contradiction(fit.solution) < CONTRADICTION:
        return fit
    doubting = Fit.of(fit.cameras, [term._replace(tail=10 * term.tail) for term in pace], CONTRADICTED_VIEWS)
    fit = Fit.of(doubting.cameras, pace, PAIR_VIEWS)  # the first may have been a local minimum
    return fit if _contradiction(fit.solution) < CONTRADICTION else doubting


def _contradiction(fit: Solution) -> float:
    """In standard deviations: the worst misfit of what is known of the lenses apart from the boxes."""
    errors = [term.linearised(fit.estimates)[1] for term in fit.terms]
    errors += [np.log(each.view["fx"] / px) / spread for each in fit.estimates for px, spread in each.focal_cues]
    return float(max(map(np.linalg.norm, errors), default=0))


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


def _drop_unsure(model: Reconstruction, errors: Errors, is_pinned: bool, is_rough: bool) -> list[int]:
    """Gives the cameras that are left, as they were numbered."""
    estimates, kept = model.estimates, list(range(len(model.cameras)))
    has_frame = is_pinned or any(estimate.is_given for estimate in estimates)
    while len(kept) > 1 or (kept and is_pinned):
        found = errors.of_cameras(kept, has_frame)
        apart_m = abs(estimates[kept[0]].place - estimates[kept[-1]].place) * (len(kept) == 2 and not has_frame)
        least_m = max(WIDEST_M, WIDEST_PAIR_SHARE * apart_m / 2)
        widest = [(max(WIDEST_SHARE_OF_RANGE * camera.range_m, least_m), WIDEST_DEG) for camera in model.cameras]
        excess = (found / widest).max(axis=1)
        if excess.max() <= 1 or (is_rough and (apart_m or len(kept) == 1)):
            model.bounds = {estimates[k].name: (each[0], each[1]) for k, each in zip(kept, found.tolist(), strict=True)}
            break
        model.refuse(worst := int(excess.argmax()), Refusal.UNSURE)
        del kept[worst]
    return kept
