"""One id for each person on all mappers. It reads no clock and sends nothing.

A peer's people, laid over this mapper's.
"""

import random
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.core import Array, Tracks
from birdsight.live.swarm.messages import LARGEST_NUMBER
from birdsight.tracking import join_tracks

# Places and velocities are x + iy. A standing of 0 is somebody who has never been shown.
PERSON = np.dtype(
    [("id", "<i8"), ("standing", "<u4"), ("m", "<c8"), ("m_s", "<c8"), ("heading_deg", "<f4"), ("is_shown", "u1")]
)
MOST_PEOPLE = 5000

SAME_PLACE_M = 0.75  # two mappers that hear different cameras place one person this far apart at most
LOYALTY_M = 0.15  # an id in common makes up for this much
CLEARLY_OTHERS_M = 2.0
LENT_S = 0.5  # a walker's place can be carried this long


class Opinion(NamedTuple):
    """A peer's people at one instant. The mapper with the lower number is the senior."""

    mapper: int
    time_s: float
    people: Array  # PERSON


class View(NamedTuple):
    time_s: float
    matches: dict[int, tuple[int, int]]  # this mapper's track → the peer's id and its standing
    matched: set[int]  # those ids
    clashes: set[int]  # tracks whose id the peer has on somebody else
    others: Array  # PERSON whom only the peer shows


def people_of(content: bytes) -> Array:
    """Whatever is wrong raises ValueError."""
    people = np.frombuffer(content, PERSON)
    is_sound = (np.abs(people["m"]) < LARGEST_NUMBER) & (np.abs(people["m_s"]) < LARGEST_NUMBER)
    is_sound &= (people["id"] > 0) & (people["id"] < 2**53) & (people["standing"] < 2**31)
    is_sound &= ~np.isinf(people["heading_deg"])
    if len(people) > MOST_PEOPLE or not is_sound.all() or len(np.unique(people["id"])) < len(people):
        raise ValueError("its people are too many, not finite, or share an id")
    return people


def compared(opinion: Opinion, tracks: Array, ids: Array, places_m: Array) -> View:
    """With this mapper's tracks, their ids and their places at the same instant."""
    theirs = opinion.people
    _, same, their_same = np.intersect1d(ids, theirs["id"], return_indices=True)
    apart_m = np.abs(places_m[same] - theirs["m"][their_same])
    rows, columns = same[apart_m < LOYALTY_M], their_same[apart_m < LOYALTY_M]  # nearly all, which spares the search
    left, their_left = np.delete(np.arange(len(ids)), rows), np.delete(np.arange(len(theirs)), columns)
    between_m = np.abs(places_m[left, None] - theirs["m"][their_left])
    cost_m = np.minimum(between_m - LOYALTY_M * (ids[left, None] == theirs["id"][their_left]), SAME_PLACE_M)
    row, column = linear_sum_assignment(cost_m)
    row, column = (each[cost_m[row, column] < SAME_PLACE_M] for each in (row, column))
    found = theirs[np.append(columns, their_left[column])]
    pairs = zip(found["id"].tolist(), found["standing"].tolist(), strict=True)
    matches = dict(zip(tracks[np.append(rows, left[row])].tolist(), pairs, strict=True))
    is_other = (np.delete(between_m, row, axis=0) > CLEARLY_OTHERS_M).all(axis=0) & (theirs["is_shown"][their_left] > 0)
    is_other[column] = False
    clashes = set(tracks[same[apart_m > CLEARLY_OTHERS_M]].tolist())
    return View(opinion.time_s, matches, set(found["id"].tolist()), clashes, theirs[their_left[is_other]])


def lent(views: Iterable[View], own: Array, time_s: float) -> Tracks:
    """Those whom only peers see, so that all maps show the same people. `own` is PERSON."""
    known, more = own, own[:0]
    for view in (view for view in views if len(view.others) and abs(time_s - view.time_s) < LENT_S):
        others = view.others[~np.isin(view.others["id"], known["id"])]
        others["m"] += others["m_s"] * (time_s - view.time_s)
        others = others[(np.abs(others["m"][:, None] - known["m"]) > SAME_PLACE_M / 2).all(axis=1)]
        known, more = np.append(known, others), np.append(more, others)
    xy_m, heading_deg = np.column_stack([more["m"].real, more["m"].imag]), more["heading_deg"]
    return Tracks(np.full(len(more), time_s), more["id"], xy_m, heading_deg, np.abs(more["m_s"]))


TAGS = 1000  # an id's last three digits are its mapper's, so that mappers who cannot talk give different ones
SAME_INSTANT_S = 0.3
RECALLED_S = 1.0  # of instants, for peers' that come late; and for how long a peer's counts
SURE_S = 0.5  # two ids must differ for this long before one gives way, and a newcomer waits no longer for theirs
STANDING_S = 2.0  # ids' ages are compared in such steps: far longer than a message takes, so both sides judge alike
MOST_REMEMBERED = 8192  # people who have gone, and whom the tracker may know again


@dataclass
class _Label:
    id: int
    seen_s: float
    waits_s: float | None  # since when it waits for the peers' word, unshown
    shown_s: float | None = None  # since when any mapper has shown it
    doubt: tuple[int | None, float] | None = None  # another id for it, or None for a clash; and since when

    def standing(self, time_s: float) -> int:
        return 0 if self.shown_s is None else 1 + max(int((time_s - self.shown_s) / STANDING_S), 0)


class Ids:
    """The id that has been shown for longer wins. If two mappers have two people's ids crossed, the senior's do."""

    def __init__(self, mapper: int, tag: int, first_id: int = 0) -> None:
        self.mapper, self.tag, self.issued = mapper, tag, first_id // TAGS
        self.people = np.zeros(0, PERSON)  # at the latest instant, with the newcomers who are not shown yet
        self._labels: dict[int, _Label] = {}  # by track, the latest last
        self._tracks: dict[int, int] = {}  # by id
        self._instants: deque[tuple[float, Array, Array]] = deque()
        self._unread: dict[int, Opinion] = {}
        self._views: dict[int, View] = {}

    def meet(self, mapper: int, tag: int, issued: int) -> None:
        self.issued = max(self.issued, issued)
        while self.tag == tag and mapper < self.mapper:
            self.tag = random.randrange(TAGS)

    def hear(self, opinion: Opinion) -> None:
        """It is in this mapper's frame."""
        self._unread[opinion.mapper] = opinion

    def forget_places(self) -> None:
        """The frame has changed."""
        self.people, self._instants, self._unread, self._views = self.people[:0], deque(), {}, {}

    def name(self, people: Tracks, time_s: float) -> Tracks:
        """Takes one instant's people with the tracker's ids, and gives those who are ready with the swarm's."""
        tracks, places_m = people.id.tolist(), people.xy_m @ (1, 1j)
        for track in tracks:
            label = self._labels.pop(track) if track in self._labels else self._fresh(track, time_s)
            self._labels[track] = label
            if time_s > label.seen_s + RECALLED_S:  # the peers may know them again as somebody else
                label.waits_s = time_s
            label.seen_s = time_s
        while len(self._labels) > MOST_REMEMBERED + len(tracks):
            del self._tracks[self._labels.pop(next(iter(self._labels))).id]
        self._instants.append((time_s, people.id, places_m))
        while self._instants[0][0] < time_s - RECALLED_S:
            self._instants.popleft()
        self._read(time_s)
        views = sorted(self._views.items())
        if views:
            self._relabel({t: wish for t in tracks if (wish := self._wish(t, views, time_s))}, time_s)
        labels = [self._labels[track] for track in tracks]
        for track, label in zip(tracks, labels, strict=True):
            if label.waits_s is not None and (
                time_s > label.waits_s + SURE_S
                or all(view.matches.get(track, (0,))[0] == label.id for _, view in views)
            ):
                label.waits_s, label.shown_s = None, time_s if label.shown_s is None else label.shown_s
        self.people = own = np.zeros(len(tracks), PERSON)
        own["id"], own["standing"] = [label.id for label in labels], [label.standing(time_s) for label in labels]
        own["m"], own["m_s"], own["heading_deg"] = places_m, self._velocities(), people.heading_deg
        own["is_shown"] = is_ready = np.array([label.waits_s is None for label in labels], bool)
        shown = join_tracks([replace(people, id=own["id"])[is_ready], lent((view for _, view in views), own, time_s)])
        return shown[np.argsort(shown.id)]

    def _velocities(self) -> Array:
        (then_s, earlier, then_m), (now_s, tracks, now_m) = (
            self._instants[at] for at in ((len(self._instants) - 1) // 2, -1)
        )
        _, rows, earlier_rows = np.intersect1d(tracks, earlier, return_indices=True)
        velocities = np.zeros(len(tracks), complex)
        velocities[rows] = (now_m[rows] - then_m[earlier_rows]) / max(now_s - then_s, 1e-3)
        return velocities

    def _fresh(self, track: int, time_s: float) -> _Label:
        self.issued += 1
        while self.issued * TAGS + self.tag in self._tracks:
            self.issued += 1
        self._tracks[self.issued * TAGS + self.tag] = track
        return _Label(self.issued * TAGS + self.tag, time_s, time_s)

    def _read(self, time_s: float) -> None:
        for mapper, opinion in list(self._unread.items()):
            own_s, tracks, places_m = min(self._instants, key=lambda instant: abs(instant[0] - opinion.time_s))
            if abs(own_s - opinion.time_s) <= SAME_INSTANT_S:
                ids = [label.id if (label := self._labels.get(track)) else 0 for track in tracks.tolist()]
                self._views[mapper] = compared(opinion, tracks, np.array(ids, np.int64), places_m)
            if opinion.time_s <= time_s:  # else the next instant may be nearer to it
                del self._unread[mapper]
        self._views = {mapper: view for mapper, view in self._views.items() if view.time_s > time_s - RECALLED_S}

    def _wish(self, track: int, views: Iterable[tuple[int, View]], time_s: float) -> tuple[int | None, int] | None:
        """The id that a track is to take, or None for a fresh one, and its standing."""
        label = self._labels[track]
        doubt: tuple[int | None, int, bool] | None = None  # the other id, its standing, and whether it wins
        before, label.doubt = label.doubt, None
        for mapper, view in views:
            is_senior = mapper < self.mapper
            if track in view.matches:
                other, standing = view.matches[track]
                if other == label.id:
                    if standing > label.standing(time_s):
                        label.shown_s = time_s - (standing - 1) * STANDING_S
                    if is_senior:
                        break
                    continue
                is_crossed = self._tracks.get(other) in view.matches or label.id in view.matched
                yields = is_senior if is_crossed else (standing, -other) > (label.standing(time_s), -label.id)
                if yields and label.waits_s is not None and not is_crossed and self._is_free(other):
                    return other, standing
                doubt = other, standing, yields
            elif track in view.clashes and label.id not in view.matched:
                doubt = None, 0, is_senior
            else:
                continue
            if is_senior or doubt[2]:
                break
        if doubt is None:
            return None
        label.doubt = before if before and before[0] == doubt[0] else (doubt[0], time_s)
        return doubt[:2] if doubt[2] and time_s >= label.doubt[1] + SURE_S else None

    def _is_free(self, person: int) -> bool:
        return person not in self._tracks or self._tracks[person] not in self._instants[-1][1]

    def _relabel(self, wishes: dict[int, tuple[int | None, int]], time_s: float) -> None:
        """All at once, so that two people can trade ids. Whoever loses theirs gets a fresh one."""
        waits_s = {track: self._labels[track].waits_s for track in wishes}
        for track in wishes:
            del self._tracks[self._labels.pop(track).id]
        for track, (person, standing) in wishes.items():
            if person is None:
                continue
            if person in self._tracks:
                del self._labels[self._tracks[person]]
            self._tracks[person] = track
            shown_s = time_s - (standing - 1) * STANDING_S if standing else None
            self._labels[track] = _Label(person, time_s, waits_s[track] if standing else time_s, shown_s)
        for track in self._instants[-1][1].tolist() if wishes else ():
            if track not in self._labels:
                self._labels[track] = self._fresh(track, time_s)
