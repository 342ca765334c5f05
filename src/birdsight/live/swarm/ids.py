"""Track-to-track association between mappers, and consensus on one id for each person. It sends nothing.

A peer's tracks are matched to this mapper's by linear assignment on their distance at one instant. Of two ids for one
person, that which has been shown for longer wins.
"""

import random
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.core import LONGEST_LAG_S, Array, Tracks
from birdsight.live.swarm.messages import LARGEST_NUMBER

# Places and velocities are x + iy. `age` counts AGE_STEP_S from 1, and is 0 for an id that was never shown.
PERSON = np.dtype(
    [("id", "<i8"), ("age", "<u4"), ("m", "<c8"), ("m_s", "<c8"), ("heading_deg", "<f4"), ("is_shown", "u1")]
)
MOST_PEOPLE = 5000  # in one heartbeat
MOST_REMEMBERED = 8192  # bounds the memory for people who have gone, and whom the tracker may know again
TAGS = 1000  # an id's last three digits are its mapper's, so that mappers who cannot talk give different ones

# Set by hand. On simulated faults of trackers and links, 30 % more or less of these gives up to 13 % more id switches.
SAME_PLACE_M = 0.75  # two mappers that hear different cameras place one person this far apart at most
SAME_ID_BONUS_M = 0.15  # an id in common makes up for this much
CLEARLY_OTHERS_M = 2.0  # further apart than this, two tracks are surely two people
SAME_INSTANT_S = 0.3  # a walker covers about half of SAME_PLACE_M meanwhile
HISTORY_S = 1.0  # of instants, for peers' that come late; and for how long a peer's counts
CONFIRM_S = 0.5  # two ids must differ for this long before one gives way, and a newcomer waits no longer for theirs
AGE_STEP_S = 2.0  # ids' ages are compared in such steps: far longer than a message takes, so both sides judge alike


class PeerTracks(NamedTuple):
    """A peer's people at one instant. The mapper with the lower number is the senior."""

    mapper: int
    time_s: float
    people: Array  # PERSON


class Association(NamedTuple):
    time_s: float
    matches: dict[int, tuple[int, int]]  # this mapper's track → the peer's id and its age
    matched: set[int]  # those ids
    clashes: set[int]  # tracks whose id the peer has on somebody else
    others: Array  # PERSON whom only the peer shows


def decode_people(content: bytes) -> Array:
    """Whatever is wrong raises ValueError."""
    people = np.frombuffer(content, PERSON)
    is_sound = (np.abs(people["m"]) < LARGEST_NUMBER) & (np.abs(people["m_s"]) < LARGEST_NUMBER)
    is_sound &= (people["id"] > 0) & (people["id"] < 2**53) & (people["age"] < 2**31)
    is_sound &= ~np.isinf(people["heading_deg"])
    if len(people) > MOST_PEOPLE or not is_sound.all() or len(np.unique(people["id"])) < len(people):
        raise ValueError("its people are too many, not finite, or share an id")
    return people


def associate(peer: PeerTracks, tracks: Array, ids: Array, places_m: Array) -> Association:
    """With this mapper's tracks, their ids and their places at the same instant."""
    theirs = peer.people
    _, same, their_same = np.intersect1d(ids, theirs["id"], return_indices=True)
    apart_m = np.abs(places_m[same] - theirs["m"][their_same])
    rows, columns = (
        same[apart_m < SAME_ID_BONUS_M],
        their_same[apart_m < SAME_ID_BONUS_M],
    )  # nearly all, which spares the search
    left, their_left = np.delete(np.arange(len(ids)), rows), np.delete(np.arange(len(theirs)), columns)
    between_m = np.abs(places_m[left, None] - theirs["m"][their_left])
    cost_m = np.minimum(between_m - SAME_ID_BONUS_M * (ids[left, None] == theirs["id"][their_left]), SAME_PLACE_M)
    row, column = linear_sum_assignment(cost_m)
    row, column = (each[cost_m[row, column] < SAME_PLACE_M] for each in (row, column))
    found = theirs[np.append(columns, their_left[column])]
    pairs = zip(found["id"].tolist(), found["age"].tolist(), strict=True)
    matches = dict(zip(tracks[np.append(rows, left[row])].tolist(), pairs, strict=True))
    is_other = (np.delete(between_m, row, axis=0) > CLEARLY_OTHERS_M).all(axis=0) & (theirs["is_shown"][their_left] > 0)
    is_other[column] = False
    clashes = set(tracks[same[apart_m > CLEARLY_OTHERS_M]].tolist())
    return Association(peer.time_s, matches, set(found["id"].tolist()), clashes, theirs[their_left[is_other]])


def borrowed(associations: Iterable[Association], own: Array, time_s: float) -> Tracks:
    """Those whom only peers see, so that all maps show the same people. `own` is PERSON."""
    known, more = own, own[:0]
    for association in (
        association
        for association in associations
        if len(association.others) and abs(time_s - association.time_s) < LONGEST_LAG_S
    ):
        others = association.others[~np.isin(association.others["id"], known["id"])]
        others["m"] += others["m_s"] * (time_s - association.time_s)
        others = others[(np.abs(others["m"][:, None] - known["m"]) > SAME_PLACE_M / 2).all(axis=1)]
        known, more = np.append(known, others), np.append(more, others)
    return as_tracks(more, time_s)


def as_tracks(people: Array, time_s: float) -> Tracks:
    xy_m, heading_deg = np.column_stack([people["m"].real, people["m"].imag]), people["heading_deg"]
    return Tracks(np.full(len(people), time_s), people["id"], xy_m, heading_deg, np.abs(people["m_s"]))


@dataclass
class _Label:
    id: int
    seen_s: float
    waits_s: float | None  # since when it waits for the peers' word, unshown
    shown_s: float | None = None  # since when any mapper has shown it
    rival: tuple[int | None, float] | None = None  # another id for it, or None for a clash; and since when

    def age(self, time_s: float) -> int:
        return 0 if self.shown_s is None else 1 + max(int((time_s - self.shown_s) / AGE_STEP_S), 0)


class IdConsensus:
    """If two mappers have two people's ids crossed, the senior's win."""

    def __init__(self, mapper: int, tag: int, first_id: int = 0) -> None:
        self.mapper, self.tag, self.issued = mapper, tag, first_id // TAGS
        self.people = np.zeros(0, PERSON)  # at the latest instant, with the newcomers who are not shown yet
        self._labels: dict[int, _Label] = {}  # by track, the latest last
        self._tracks: dict[int, int] = {}  # by id
        self._instants: deque[tuple[float, Array, Array]] = deque()
        self._unread: dict[int, PeerTracks] = {}
        self._associations: dict[int, Association] = {}

    def note_peer(self, mapper: int, tag: int, issued: int) -> None:
        self.issued = max(self.issued, issued)
        while self.tag == tag and mapper < self.mapper:
            self.tag = random.randrange(TAGS)

    def receive(self, peer: PeerTracks) -> None:
        """It is in this mapper's frame."""
        self._unread[peer.mapper] = peer

    def forget_places(self) -> None:
        """The frame has changed."""
        self.people, self._instants, self._unread, self._associations = self.people[:0], deque(), {}, {}

    def assign(self, people: Tracks, time_s: float) -> Tracks:
        """Takes one instant's people with the tracker's ids, and gives those who are ready with the swarm's."""
        tracks, places_m = people.id.tolist(), people.xy_m @ (1, 1j)
        for track in tracks:
            label = self._labels.pop(track) if track in self._labels else self._fresh(track, time_s)
            self._labels[track] = label
            if time_s > label.seen_s + HISTORY_S:  # the peers may know them again as somebody else
                label.waits_s = time_s
            label.seen_s = time_s
        while len(self._labels) > MOST_REMEMBERED + len(tracks):
            del self._tracks[self._labels.pop(next(iter(self._labels))).id]
        self._instants.append((time_s, people.id, places_m))
        while self._instants[0][0] < time_s - HISTORY_S:
            self._instants.popleft()
        self._read(time_s)
        associations = sorted(self._associations.items())
        if associations:
            self._relabel({t: change for t in tracks if (change := self._new_id(t, associations, time_s))}, time_s)
        labels = [self._labels[track] for track in tracks]
        for track, label in zip(tracks, labels, strict=True):
            if label.waits_s is not None and (
                time_s > label.waits_s + CONFIRM_S
                or all(association.matches.get(track, (0,))[0] == label.id for _, association in associations)
            ):
                label.waits_s, label.shown_s = None, time_s if label.shown_s is None else label.shown_s
        self.people = own = np.zeros(len(tracks), PERSON)
        own["id"], own["age"] = [label.id for label in labels], [label.age(time_s) for label in labels]
        own["m"], own["m_s"], own["heading_deg"] = places_m, self._velocities(), people.heading_deg
        own["is_shown"] = is_ready = np.array([label.waits_s is None for label in labels], bool)
        shown = Tracks.concatenate(
            [
                replace(people, id=own["id"])[is_ready],
                borrowed((association for _, association in associations), own, time_s),
            ]
        )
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
        for mapper, peer in list(self._unread.items()):
            own_s, tracks, places_m = min(self._instants, key=lambda instant: abs(instant[0] - peer.time_s))
            if abs(own_s - peer.time_s) <= SAME_INSTANT_S:
                ids = [label.id if (label := self._labels.get(track)) else 0 for track in tracks.tolist()]
                self._associations[mapper] = associate(peer, tracks, np.array(ids, np.int64), places_m)
            if peer.time_s <= time_s:  # else the next instant may be nearer to it
                del self._unread[mapper]
        self._associations = {
            mapper: association
            for mapper, association in self._associations.items()
            if association.time_s > time_s - HISTORY_S
        }

    def _new_id(
        self, track: int, associations: Iterable[tuple[int, Association]], time_s: float
    ) -> tuple[int | None, int] | None:
        """The id that a track is to take, or None for a fresh one, and its age."""
        label = self._labels[track]
        rival: tuple[int | None, int, bool] | None = None  # the other id, its age, and whether it wins
        before, label.rival = label.rival, None
        for mapper, association in associations:
            is_senior = mapper < self.mapper
            if track in association.matches:
                other, age = association.matches[track]
                if other == label.id:
                    if age > label.age(time_s):
                        label.shown_s = time_s - (age - 1) * AGE_STEP_S
                    if is_senior:
                        break
                    continue
                is_crossed = self._tracks.get(other) in association.matches or label.id in association.matched
                yields = is_senior if is_crossed else (age, -other) > (label.age(time_s), -label.id)
                if yields and label.waits_s is not None and not is_crossed and self._is_free(other):
                    return other, age
                rival = other, age, yields
            elif track in association.clashes and label.id not in association.matched:
                rival = None, 0, is_senior
            else:
                continue
            if is_senior or rival[2]:
                break
        if rival is None:
            return None
        label.rival = before if before and before[0] == rival[0] else (rival[0], time_s)
        return rival[:2] if rival[2] and time_s >= label.rival[1] + CONFIRM_S else None

    def _is_free(self, person: int) -> bool:
        return person not in self._tracks or self._tracks[person] not in self._instants[-1][1]

    def _relabel(self, changes: dict[int, tuple[int | None, int]], time_s: float) -> None:
        """All at once, so that two people can trade ids. Whoever loses theirs gets a fresh one."""
        waits_s = {track: self._labels[track].waits_s for track in changes}
        for track in changes:
            del self._tracks[self._labels.pop(track).id]
        for track, (person, age) in changes.items():
            if person is None:
                continue
            if person in self._tracks:
                del self._labels[self._tracks[person]]
            self._tracks[person] = track
            shown_s = time_s - (age - 1) * AGE_STEP_S if age else None
            self._labels[track] = _Label(person, time_s, waits_s[track] if age else time_s, shown_s)
        for track in self._instants[-1][1].tolist() if changes else ():
            if track not in self._labels:
                self._labels[track] = self._fresh(track, time_s)
