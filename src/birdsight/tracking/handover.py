"""Hand-over across blind areas: which of the visits that have ended is continued by one that begins.

A visit is one person's stretch in view. Whoever vanishes may stay where they are, walk on, take a route, cross into
another part of the site, or be away for long. Routes are the peaks in the cross-correlation of vanishing in one zone
and appearing in another (Makris, Ellis and Black, 2004). Expectation maximisation learns the transit times, how common
each kind of absence is, and where people truly come and go. Loopy belief propagation (Williams and Lau, 2014) weighs
all links together, with stature and appearance. Only a link that is nearly certain is made.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree
from scipy.special import ndtr, pdtrc

from birdsight.core import Array, part_of
from birdsight.measurement import STATURE_SPREAD_M, match_chances
from birdsight.tracking.reidentification import Gallery, Samples

END = np.dtype([("time_s", "f8"), ("xy_m", "f8", (2,)), ("velocity", "f8", (2,)), ("covariance", "f8", (2, 2))])
VISIT = np.dtype([("come", END), ("gone", END), ("stature_m", "f8"), ("pace_m_s", "f8"), ("seen_s", "f8")])

SURE = 0.8  # the chance that a link must have
LATEST, ALIKE, REMEMBERED = 96, 4, 1024  # a visit's candidates: those that ended last, and the most alike of so many
MOST_ROUNDS, SETTLED = 30, 0.01  # the second is the most that any link's chance still changes
FALSE_ROUTES = 0.05  # the chance that a site with no routes shows any

# Tuned.
ZONE_M = 2.5  # the radius of a zone in which people vanish or appear
OPENING_S = 2.0  # whoever appears this soon was there from the start
STAYS, WALKS_ON, WANDERS, AWAY, CROSSES = range(5)
USUAL_S, PRIOR_LINKS = (
    np.array([10.0, 4.0, 8.0, 120.0, 6.0]),
    np.array([1.0, 1.0, 1.0, 0.5, 1.0]),
)  # of each kind of absence
PRIOR_NEWCOMERS, PRIOR_LEAVERS, PRIOR_RETURNERS = 0.4, 0.6, 0.6  # in each zone
IN_PLACE_M, DRIFT, TURN_M_S, WANDER_M_S = 0.3, 0.2, 0.45, 0.6  # the second is for each metre walked unseen
HURRY = 1.4  # nobody takes a route more than so many times faster than they were seen to go
TURNS_BACK = 0.1  # where one walks out and one walks in, they are mostly two
REPEATED_ERRORS = 3.0  # a filter takes a view's errors to be independent, and so understates them by this factor
LAGS_S, LAG_WIDTHS = np.geomspace(1.0, 300.0, 58), (2, 4, 8)  # a route's window spans so many of these steps
LONGEST_CROSSING_S, PRIOR_CROSSINGS, BORDER_NOISE_M = 60.0, 0.3, 0.5
UNFITTED_CROSSINGS, ECHO = 0.5, 0.7  # the second is the share of a peak that makes another its equal
LEAST_ROUTE_SPREAD, FEWEST_ON_ROUTE = 0.05, 4
STATURE_NOISE_M, PRIOR_STATURES, SITS_DOWN = 0.04, 6.0, 0.05  # between one person's visits; the last is a share


class Routes(NamedTuple):
    """Each has a log-normal transit time, at the usual pace."""

    of_pair: Array  # (P,) for each candidate link, or -1
    exit_zone: Array  # (R,)
    mean: Array
    spread: Array
    takers: Array


def hand_over(visits: Array, cues: Sequence[Samples], span_s: tuple[float, float]) -> Array:
    """For each VISIT, in the order in which they began, the one that it continues, or -1. The best cue is the first."""
    count, (come, gone) = len(visits), (visits["come"], visits["gone"])
    galleries = [Gallery(each, count, _simultaneous(visits)) for each in cues if len(each.owner)]
    i, j = _candidates(visits, galleries[:1], span_s[1])
    before = np.full(count, -1)
    if not len(i):
        return before
    gap_s, known = come["time_s"][j] - gone["time_s"][i], sum(each.crops[i] * each.crops[j] > 0 for each in galleries)
    looks = sum(each.log_ratio(i, j) for each in galleries) / np.sqrt(np.maximum(known, 1))  # the cues err alike
    exit_zone, entry_zone = _zones(gone["xy_m"]), _zones(come["xy_m"])
    pace = np.log(visits["pace_m_s"] / np.median(visits["pace_m_s"])) / 2
    lag, left_s = np.log(gap_s) + pace[i] + pace[j], np.maximum(span_s[1] - gone["time_s"], 1e-3)
    is_late, length_s = come["time_s"] > span_s[0] + OPENING_S, max(span_s[1] - span_s[0], USUAL_S[0])
    spot, statures = _within_zones(come["xy_m"], entry_zone), _Statures(visits, i, j)
    anywhere = (np.bincount(entry_zone)[entry_zone] / count * spot)[j]
    part = part_of(come["xy_m"])
    in_part = anywhere * count / np.bincount(part)[part[j]]
    kinds, pending = _absences(gone[i], come[j], anywhere), USUAL_S / (USUAL_S + left_s[:, None])
    # At one door, a steady lag may as well be a queue that lets one in for each who leaves.
    way_m = np.linalg.norm(come["xy_m"][j] - gone["xy_m"][i], axis=1)
    reach_m = HURRY * gap_s * (visits["pace_m_s"][i] + visits["pace_m_s"][j]) / 2 + ZONE_M
    is_a_way = (way_m > ZONE_M) & ((way_m < reach_m) | (part[i] != part[j]))
    routes = _routes(exit_zone, entry_zone, i, j, np.where(is_a_way, lag, np.inf), length_s)
    chance = np.full(len(i), np.inf)
    on_route, is_over = np.flatnonzero(routes.of_pair >= 0), left_s > OPENING_S
    route = routes.of_pair[on_route]
    borders = _Borders(visits, i, j, lag)
    prior = PRIOR_LINKS * ((np.arange(len(USUAL_S)) != CROSSES) | bool(borders.pairs))
    links, new, left, crossed = prior, 1.0 * is_late, is_over / 2, np.zeros(len(i))

    for _ in range(MOST_ROUNDS):
        exits, kinds[:, CROSSES] = np.bincount(exit_zone, is_over), borders.density(crossed, in_part) / gap_s
        share = routes.takers / (exits[routes.exit_zone] + 1)
        taken = np.bincount(routes.exit_zone, share, len(exits))
        share, taken = share / np.maximum(taken / 0.95, 1)[routes.exit_zone], np.minimum(taken, 0.95)[exit_zone]
        # Each visit is judged by what the others say of its zone.
        others = np.maximum(exits[exit_zone] - is_over, 0) * (1 - taken)
        leaves = (np.minimum(_others(exit_zone, left), others) + PRIOR_LEAVERS) / (
            others + PRIOR_LEAVERS + PRIOR_RETURNERS
        )
        mixture, returns = links / links.sum(), (1 - taken) * (1 - leaves)
        by_kind, by_route = returns[i, None] * kinds * mixture, np.zeros(len(i))
        error = (lag[on_route] - routes.mean[route]) / routes.spread[route]
        by_route[on_route] = (
            share[route] * 0.375 * (1 + error**2 / 4) ** -2.5 * (spot[j] / gap_s)[on_route] / routes.spread[route]
        )
        under_way = np.zeros(count)
        for zone, mean, spread, each in zip(routes.exit_zone, routes.mean, routes.spread, share, strict=True):
            under_way[exit_zone == zone] += each * ndtr((mean - np.log(left_s[exit_zone == zone])) / (2 * spread))
        unlinked = (1 - taken) * leaves + returns * (pending @ mixture) + under_way
        newcomers = (_others(entry_zone, new) + PRIOR_NEWCOMERS) * spot / length_s
        density = by_kind.sum(axis=1) + by_route
        earlier, chance = (
            chance,
            match_chances(density * np.exp(looks) * statures.ratio() / (unlinked[i] * newcomers[j]), i, j, count),
        )
        if np.abs(chance - earlier).max() < SETTLED:
            break

        new = np.maximum(1 - np.bincount(j, chance, count), 0) * is_late
        left = np.maximum(1 - np.bincount(i, chance, count), 0) * is_over * (1 - taken) * leaves / unlinked
        links = prior + (chance / (density + 1e-300)) @ by_kind
        crossed = chance * (by_kind[:, CROSSES] + by_route) / (density + 1e-300)
        routes = _refitted(routes, route, lag[on_route], (chance * by_route / (density + 1e-300))[on_route])
        statures.learn(chance)
    before[j[chance > SURE]] = i[chance > SURE]
    return before


def _others(zone: Array, amount: Array) -> Array:
    return np.asarray(np.bincount(zone, amount)[zone] - amount)


def _simultaneous(visits: Array) -> Array:
    """(2, S) some pairs of visits in one part that overlap in time."""
    one = np.arange(len(visits)).repeat(8)
    other = np.minimum(one + np.tile(np.arange(1, 9), len(visits)), len(visits) - 1)
    ends_s, part = visits["gone"]["time_s"], part_of(visits["come"]["xy_m"])
    overlap_s = np.minimum(ends_s[one], ends_s[other]) - visits["come"]["time_s"][other]
    return np.unique(np.array([one, other])[:, (overlap_s > 1) & (one != other) & (part[one] == part[other])], axis=1)


def _candidates(visits: Array, galleries: Sequence[Gallery], end_s: float) -> Array:
    """(2, P) pairs of a visit that has ended and one that began later."""
    ends_s = visits["gone"]["time_s"]
    order = np.argsort(ends_s, kind="stable")
    ended = np.searchsorted(ends_s[order], np.minimum(visits["come"]["time_s"], end_s))
    place = ended[:, None] - 1 - np.arange(LATEST)
    pairs = [np.array([order[place[place >= 0]], np.nonzero(place >= 0)[0]])]
    for gallery in galleries:
        for visit in np.flatnonzero((ended > LATEST + ALIKE) & (gallery.crops > 0)):
            earlier = order[max(ended[visit] - REMEMBERED, 0) : ended[visit] - LATEST]
            alike = earlier[np.argpartition(gallery.vectors[earlier] @ gallery.vectors[visit], -ALIKE)[-ALIKE:]]
            pairs.append(np.array([alike, np.full(ALIKE, visit)]))
    return np.hstack(pairs)


def _zones(xy_m: Array) -> Array:
    """(N,) by leader clustering, the most crowded places first."""
    cells, index, counts = np.unique((xy_m * 2).round() / 2, axis=0, return_inverse=True, return_counts=True)
    near, zone = KDTree(cells).query_ball_point(cells, ZONE_M), np.full(len(cells), -1)
    for leader in np.argsort([-counts[each].sum() for each in near], kind="stable"):
        if zone[leader] < 0:
            zone[near[leader]] = np.where(zone[near[leader]] < 0, leader, zone[near[leader]])
    return np.asarray(np.unique(zone, return_inverse=True)[1][index.ravel()])


def _within_zones(xy_m: Array, zone: Array) -> Array:
    """(N,) the density per m² of each place among its zone's others, as a normal distribution. A door is narrow."""
    count = np.bincount(zone)[zone] - 1
    first = xy_m[np.unique(zone, return_index=True)[1]][zone]
    x, y = (xy_m - first).T
    mean_x, mean_y = (_others(zone, each) / np.maximum(count, 1) for each in (x, y))
    xx, xy, yy = (
        _others(zone, a * b) - count * mean
        for a, b, mean in ((x, x, mean_x**2), (x, y, mean_x * mean_y), (y, y, mean_y**2))
    )
    xx, xy, yy = (
        each / np.maximum(count, 1) + least
        for each, least in zip((xx, xy, yy), (BORDER_NOISE_M**2, 0, BORDER_NOISE_M**2), strict=True)
    )
    near = _student(x - mean_x, y - mean_y, xx, xy, yy)
    return np.asarray((np.maximum(count - 1, 0) * near + 3 / (np.pi * ZONE_M**2)) / (np.maximum(count - 1, 0) + 3))


def _student(x: Array, y: Array, xx: Array, xy: Array, yy: Array) -> Array:
    """The density of Student's t in the plane."""
    volume = xx * yy - xy * xy
    return np.asarray(
        (1 + (yy * x * x - 2 * xy * x * y + xx * y * y) / (8 * volume)) ** -5 / (2 * np.pi * np.sqrt(volume))
    )


def _absences(gone: Array, come: Array, anywhere: Array) -> Array:
    """(P, kinds) the density of each reappearance, per m² and second."""
    gap_s, step_m = come["time_s"] - gone["time_s"], come["xy_m"] - gone["xy_m"]
    noise = REPEATED_ERRORS * (gone["covariance"] + come["covariance"]) + IN_PLACE_M**2 * np.eye(2)
    velocity, turn = (
        (gone["velocity"] + come["velocity"]) / 2,
        np.sum((gone["velocity"] - come["velocity"]) ** 2, axis=1),
    )
    speed2 = np.sum(velocity**2, axis=1)

    def near(error_m: Array, more_m2: Array | float) -> Array:
        return _student(
            error_m[:, 0], error_m[:, 1], noise[:, 0, 0] + more_m2, noise[:, 0, 1], noise[:, 1, 1] + more_m2
        )

    place = np.zeros((len(gap_s), len(USUAL_S)))
    place[:, STAYS] = near(step_m, 0.0) * np.exp(-speed2 / (2 * TURN_M_S**2))
    place[:, WALKS_ON] = near(step_m - velocity * gap_s[:, None], speed2 * (DRIFT * gap_s) ** 2)
    place[:, WALKS_ON] *= np.exp(-turn / (4 * TURN_M_S**2 + DRIFT * speed2))
    place[:, WANDERS] = near(step_m, (WANDER_M_S * gap_s) ** 2 / (1 + gap_s / USUAL_S[WANDERS]))
    is_at_door = (np.sum(gone["velocity"] * come["velocity"], axis=1) < -(WANDER_M_S**2)) & (
        np.sum(step_m**2, axis=1) < ZONE_M**2
    )
    place[is_at_door, WANDERS] *= TURNS_BACK
    is_apart = part_of(gone["xy_m"]) != part_of(come["xy_m"])
    in_reach = is_apart | (
        np.sum(step_m**2, axis=1) < (4 + 2 * speed2) * gap_s**2 + 9 * np.trace(noise, axis1=1, axis2=2)
    )
    place[:, AWAY] = anywhere * in_reach
    return np.asarray(place * USUAL_S / (USUAL_S + gap_s[:, None]) ** 2)


def _routes(exit_zone: Array, entry_zone: Array, i: Array, j: Array, lag: Array, length_s: float) -> Routes:
    """For each pair of zones, the window of lags with the most pairs beyond chance, if chance cannot explain them."""
    exits, entries, edges = np.bincount(exit_zone), np.bincount(entry_zone), np.log(LAGS_S)
    rows = np.flatnonzero(
        (np.minimum(exits[exit_zone[i]], entries[entry_zone[j]]) >= FEWEST_ON_ROUTE) & (lag < edges[-1])
    )
    keys, pair = np.unique(exit_zone[i[rows]] * len(entries) + entry_zone[j[rows]], return_inverse=True)
    start, end = np.divmod(keys, len(entries))
    step = np.searchsorted(edges, lag[rows])
    below = (
        np.bincount(pair * len(edges) + step, minlength=len(keys) * len(edges)).reshape(-1, len(edges)).cumsum(axis=1)
    )
    low, high = np.hstack([(np.arange(len(edges) - width), np.arange(width, len(edges))) for width in LAG_WIDTHS])
    found, rate = below[:, high] - below[:, low], exits[start] * entries[end] / length_s
    # People come in bunches, and in busy hours. So a peak must also stand out from the lags on either side.
    outer_low, outer_high = np.maximum(2 * low - high - 4, 0), np.minimum(2 * high - low + 4, len(edges) - 1)
    beside_s = LAGS_S[outer_high] - LAGS_S[outer_low] - (LAGS_S[high] - LAGS_S[low])
    beside = (below[:, outer_high] - below[:, outer_low] - found) / beside_s
    expected = np.maximum(rate[:, None], beside) * (LAGS_S[high] - LAGS_S[low])
    chance = np.where(found >= FEWEST_ON_ROUTE, pdtrc(np.maximum(found - 1, 0), expected), 1.0)
    best = chance.argmin(axis=1)
    real = np.flatnonzero(chance.min(axis=1) * len(keys) * len(edges) / 2 < FALSE_ROUTES)
    real = real[
        [not _has_echo(np.exp(lag[rows[pair == k]]), LAGS_S[low[best[k]]], LAGS_S[high[best[k]]]) for k in real]
    ]
    number, of_pair, best = np.full(len(keys), -1), np.full(len(i), -1), best[real]
    number[real] = np.arange(len(real))
    of_pair[rows] = number[pair]
    count = np.minimum((found - expected)[real, best], np.minimum(exits[start], entries[end])[real])
    first, last = edges[low[best]], edges[high[best]]
    return Routes(of_pair, start[real], (first + last) / 2, (last - first) / 2, count)


def _has_echo(lags_s: Array, low_s: float, high_s: float) -> bool:
    """People who come at a steady beat fit several lags equally well."""
    inside, width_s = (lags_s > low_s) & (lags_s <= high_s), high_s - low_s
    others_s = np.sort(lags_s[(lags_s < low_s - width_s) | (lags_s > high_s + width_s)])
    counts = np.searchsorted(others_s, others_s + width_s) - np.arange(len(others_s))
    return bool(counts.max(initial=0) > max(ECHO * inside.sum(), inside.sum() - 2 * np.sqrt(inside.sum())))


def _refitted(routes: Routes, route: Array, lag: Array, chance: Array) -> Routes:
    error = lag - routes.mean[route]
    robust = chance * 5 / (4 + (error / routes.spread[route]) ** 2)
    count, weight, shift, squares = (
        np.bincount(route, each, len(routes.mean)) for each in (chance, robust, robust * error, robust * error**2)
    )
    spread = np.sqrt((squares + routes.spread**2) / (count + 1)).clip(LEAST_ROUTE_SPREAD)
    return routes._replace(mean=routes.mean + shift / (weight + 1), spread=spread, takers=count)


class _Borders:
    """Between parts, whose frames are unrelated. A crossing's two places and its lag are jointly normal, either way."""

    def __init__(self, visits: Array, i: Array, j: Array, lag: Array) -> None:
        xy_m, part = np.array([visits["gone"]["xy_m"], visits["come"]["xy_m"]]), part_of(visits["come"]["xy_m"])
        self._count, self._from, self.pairs = len(i), part[i], []
        low, high = np.minimum(part[i], part[j]), np.maximum(part[i], part[j])
        rows = np.flatnonzero((low != high) & (lag < np.log(LONGEST_CROSSING_S)))
        for parts in np.unique(np.column_stack([low, high])[rows], axis=0):
            own = rows[(low[rows] == parts[0]) & (high[rows] == parts[1])]
            ends_m = [xy_m[:, part == each].reshape(-1, 2) for each in parts]
            is_back = part[i[own]] == parts[1]
            left_m, entered_m = xy_m[0, i[own]], xy_m[1, j[own]]
            places_m = np.where(is_back[:, None], np.hstack([entered_m, left_m]), np.hstack([left_m, entered_m]))
            middle = np.r_[ends_m[0].mean(axis=0), ends_m[1].mean(axis=0), np.log(USUAL_S[CROSSES])]
            spread = block_diag(*(np.cov(each.T) for each in ends_m), 1.0)
            self.pairs.append((own, is_back, np.column_stack([places_m, lag[own]]) - middle, spread, parts))

    def density(self, crossed: Array, anywhere: Array) -> Array:
        """(P,) of each entry, per m² and log second, given its exit. `crossed` is the chance of each link.

        Until some have crossed, they enter `anywhere` that others do.
        """
        density, totals = np.zeros(self._count), np.bincount(self._from, crossed)
        neighbours = np.bincount(np.ravel([pair[-1] for pair in self.pairs]).astype(np.int64))
        for own, is_back, points, spread, parts in self.pairs:
            weight, count = crossed[own], crossed[own].sum()
            centred = points - weight @ points / (count + 0.2)
            covariance = ((centred.T * weight) @ centred + PRIOR_CROSSINGS * spread) / (count + PRIOR_CROSSINGS)
            covariance += np.diag(np.square([*4 * [BORDER_NOISE_M], 2 * LEAST_ROUTE_SPREAD]))
            for part, rows, given in zip(parts, (~is_back, is_back), ([0, 1], [2, 3]), strict=True):
                rest = [each for each in range(5) if each not in given]
                gain = np.linalg.solve(covariance[np.ix_(given, given)], covariance[np.ix_(given, rest)])
                left = (covariance[np.ix_(rest, rest)] - covariance[np.ix_(rest, given)] @ gain) * (1 + 3 / (count + 3))
                error = centred[rows][:, rest] - centred[rows][:, given] @ gain
                chi2 = np.sum(error @ np.linalg.inv(left) * error, axis=1)
                share = (weight[rows].sum() + 1 / neighbours[part]) / (totals[part : part + 1].sum() + 1)
                share *= min(2 * (weight[rows].sum() + 1) / (count + 2), 1)  # a border may be crossed one way only
                fitted = 0.07 / np.sqrt(np.linalg.det(left)) * (1 + chi2 / 8) ** -5.5  # Student's t
                unknown = anywhere[own[rows]] * _density(points[rows, 4], np.ones(1))
                density[own[rows]] = (
                    share * (count * fitted + UNFITTED_CROSSINGS * unknown) / (count + UNFITTED_CROSSINGS)
                )
        return density


class _Statures:
    """Each part has a scale of its own, so they count from its median."""

    def __init__(self, visits: Array, i: Array, j: Array) -> None:
        stature_m, part = visits["stature_m"].copy(), part_of(visits["come"]["xy_m"])
        for own in (part == each for each in np.unique(part)):
            stature_m[own] -= (
                (np.median(stature_m[own]) - np.median(visits["stature_m"])) * own.sum() / (own.sum() + PRIOR_STATURES)
            )
        stature_m -= np.median(stature_m)
        spread_m2 = (np.sum(np.minimum(stature_m**2, 0.09)) + PRIOR_STATURES * STATURE_SPREAD_M**2) / (
            len(part) + PRIOR_STATURES
        )
        self._anybody = _density(stature_m, np.array(spread_m2))[j]
        self._error_m, self._is_apart = stature_m[j] - stature_m[i], 1 * (part[i] != part[j])
        self._noise_m2 = self._prior_m2 = np.square([STATURE_NOISE_M, 2 * STATURE_NOISE_M])
        brief = 1 + 2 / (visits["seen_s"] + 0.5)
        self._factor = (brief[i] + brief[j]) / 2

    def ratio(self) -> Array:
        same = _density(self._error_m, self._noise_m2[self._is_apart] * self._factor)
        return np.asarray(SITS_DOWN + (1 - SITS_DOWN) * same / self._anybody)

    def learn(self, chance: Array) -> None:
        squares = np.minimum(self._error_m**2 / self._factor, 9 * self._noise_m2[self._is_apart])
        total, count = (np.bincount(self._is_apart, each, 2) for each in (chance * squares, chance))
        self._noise_m2 = (total + PRIOR_STATURES * self._prior_m2) / (count + PRIOR_STATURES)


def _density(error: Array, variance: Array) -> Array:
    """Student's t, with six degrees of freedom."""
    return np.asarray(0.383 / np.sqrt(variance) * (1 + error**2 / (6 * variance)) ** -3.5)


def ends_of(estimates: Array) -> Array:
    """END records of ESTIMATE ones."""
    ends, state = np.zeros(len(estimates), END), estimates["state"]
    ends["time_s"], ends["xy_m"], ends["velocity"] = estimates["time_s"], state["mean"][:, :2], state["mean"][:, 3:]
    ends["covariance"] = state["covariance"][:, :2, :2]
    return ends


def traits_of(estimates: Array, step_s: float) -> Array:
    """(N, 5) to be summed over a visit, and then given to `describe`."""
    mean, covariance = estimates["state"]["mean"], estimates["state"]["covariance"]
    weight, speed = 1 / (covariance[:, 2, 2] + STATURE_NOISE_M**2), np.hypot(mean[:, 3], mean[:, 4])
    walks = speed > WANDER_M_S
    traits: Array = np.column_stack([weight * mean[:, 2], weight, walks * speed, walks, np.ones(len(mean))])
    return traits * step_s


def describe(visits: Array, traits: Array) -> None:
    visits["stature_m"], visits["seen_s"] = traits[:, 0] / traits[:, 1], traits[:, 4]
    visits["pace_m_s"] = (traits[:, 2] + 1.2) / (traits[:, 3] + 1)  # as if each had also strolled for a second
