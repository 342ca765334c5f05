"""Mappers' ids, with made-up trackers and a made-up network."""

from collections import Counter, defaultdict
from itertools import count, permutations

import numpy as np
import pytest

from birdsight.core import Tracks
from birdsight.live.swarm.ids import IdConsensus, PeerTracks


class Site:
    """Eight people walk round side by side. `tracks[mapper][person]` is that tracker's id, or 0 if it misses them."""

    def __init__(self, mappers, seed=0, loss=0.2, tags=None):
        self.rng, self.loss, self.turn, self._numbers = np.random.default_rng(seed), loss, 0, count(1)
        self.mappers = [IdConsensus(int(n), tags[n] if tags else n) for n in self.rng.permutation(mappers).tolist()]
        self.tracks = [self.new_tracks(8) for _ in self.mappers]
        self.links, self.shown, self._post = set(permutations(range(mappers), 2)), [], defaultdict(list)

    def new_tracks(self, people):
        return np.array([next(self._numbers) for _ in range(people)])

    def run(self, duration_s):
        """(T, mappers, people) the ids that were shown, or 0."""
        start = len(self.shown)
        for _ in range(round(10 * duration_s)):
            self.turn += 1
            self.shown.append([self._step(index) for index in range(len(self.mappers))])
        return np.array(self.shown[start:])

    def _step(self, index):
        ids, time_s, there = self.mappers[index], self.turn / 10, np.flatnonzero(self.tracks[index])
        for tag, issued, peer in self._post.pop((index, self.turn), ()):
            ids.note_peer(peer.mapper, tag, issued)
            ids.receive(peer)
        places_m = (3 + 0.8 * there) * np.exp(0.15j * time_s) + self.rng.normal(0, 0.05, (len(there), 2)) @ (1, 1j)
        xy_m, person = np.column_stack([places_m.real, places_m.imag]), there.astype(float)
        named = ids.assign(Tracks(np.full(len(there), time_s), self.tracks[index][there], xy_m, person, person), time_s)
        assert len(set(named.id.tolist())) == len(named)
        self.errors_m = np.abs(named.xy_m @ (1, 1j) - (3 + 0.8 * named.heading_deg) * np.exp(0.15j * time_s))
        for source, other in self.links:
            if source == index and self.rng.random() > self.loss:
                message = ids.tag, ids.issued, PeerTracks(ids.mapper, time_s, ids.people)
                self._post[other, self.turn + int(self.rng.integers(1, 3))].append(message)
        shown = np.zeros(8, int)
        shown[named.heading_deg.astype(int)] = named.id
        return shown


def agree(shown):
    return (shown > 0).all() and (shown == shown[0, 0]).all()


@pytest.mark.parametrize("seed", range(12))
def test_whatever_has_happened_mappers_come_to_agree_and_stay_so(seed):
    site = Site(2 + seed % 3, seed)
    rng, everybody = site.rng, set(site.links)
    for _ in range(12):
        site.links = {link for link in everybody if rng.random() < 0.6}
        tracks, two = site.tracks[rng.integers(len(site.tracks))], rng.choice(8, 2, replace=False)
        tracks[two] = [tracks[two[::-1]], site.new_tracks(2), 0][rng.integers(3)]
        site.run(rng.uniform(0.1, 2))
    for tracks in site.tracks:
        tracks[tracks == 0] = site.new_tracks((tracks == 0).sum())
    site.links = everybody
    site.run(4)
    assert agree(site.run(4))


@pytest.mark.parametrize("seed", range(6))
def test_a_newcomer_is_shown_with_one_id_only(seed):
    site = Site(2, seed)
    site.tracks[0][5:], site.tracks[1][5:] = 0, 0
    site.run(2)
    for person, later_s in ((5, 0.0), (6, 0.2), (7, 1.5)):
        site.tracks[0][person] = site.new_tracks(1)[0]
        site.run(later_s)
        site.tracks[1][person] = site.new_tracks(1)[0]
        assert site.run(1)[7:, :, person].all()
    assert all(len(set(ids.ravel()) - {0}) == 1 for ids in np.array(site.shown)[:, :, 5:].T)


@pytest.mark.parametrize("seed", range(4))
def test_a_mapper_that_returns_takes_the_ids_of_the_one_that_went_on(seed):
    site = Site(2, seed)
    site.run(3)
    before, links, site.links, site.tracks[1] = site.run(1)[-1, 0], site.links, set(), np.zeros(8, int)
    site.run(10)
    site.tracks[1] = site.new_tracks(8)
    site.run(1)
    site.links = links
    after = site.run(2)
    assert (after[:, 0] == before).all() and (after[-1, 1] == before).all()


def test_somebody_whom_only_a_peer_sees_is_shown_for_as_long_as_it_says_so():
    site = Site(2, loss=0.0)
    site.tracks[1][7] = 0
    site.run(3)
    assert agree(site.run(2)) and len(site.errors_m) == 8 and site.errors_m.max() < 0.2
    site.links = set()
    assert not site.run(1)[6:, 1, 7].any()


def test_somebody_who_returns_as_two_different_people_is_shown_as_one():
    site = Site(2)
    site.run(2)
    gone = [tracks[:2].copy() for tracks in site.tracks]
    site.tracks[0][:2], site.tracks[1][:2] = 0, 0
    site.run(3)
    site.tracks[0][0], site.tracks[1][0] = gone[0][0], gone[1][1]
    assert len(set(site.run(2)[:, :, 0].ravel()) - {0}) == 1


def test_a_peer_mends_a_broken_track():
    site = Site(2)
    site.run(3)
    before, site.tracks[0][2] = site.run(1)[-1, 0, 2], site.new_tracks(1)[0]
    assert set(site.run(2)[:, :, 2].ravel()) <= {0, before} and agree(site.run(1))


@pytest.mark.parametrize("seed", range(4))
def test_mappers_that_hear_each_other_only_through_a_third_do_not_make_it_flap(seed):
    site = Site(3, seed)
    site.links = {(0, 1), (1, 0), (1, 2), (2, 1)}
    site.run(5)
    site.tracks[0][:2] = site.tracks[0][1::-1]
    site.run(4)
    shown = site.run(5)
    assert (shown == shown[0]).all()


def test_mappers_that_never_met_and_gave_one_id_to_two_people_put_it_right():
    site = Site(2, tags=[7, 7])
    links, site.links = site.links, set()
    site.tracks[0][3:], site.tracks[1][:5] = 0, 0
    assert max(Counter(site.run(2)[-1].ravel()[[0, 1, 2, 13, 14, 15]].tolist()).values()) == 2
    site.links = links
    assert len(set(site.run(3)[-1].ravel()) - {0}) == 6 and site.mappers[0].tag != site.mappers[1].tag


def test_alone_a_mapper_shows_everybody_at_once_and_goes_on_from_its_folders_ids():
    site = Site(1)
    site.mappers[0] = IdConsensus(0, 42, first_id=17_999)
    assert site.run(0.1)[0, 0].tolist() == [1000 * number + 42 for number in range(18, 26)]
