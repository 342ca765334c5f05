"""Real mappers, whose messages are handed round with no network, agree on one frame and one rig."""

from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import permutations

import msgpack
import numpy as np
import pytest
from staging import circle, film, square

from birdsight.core import Rig, Scale
from birdsight.core.frames import Sim2
from birdsight.io.rigs import rig_from
from birdsight.live.swarm.frame_consensus import MovingPoses, read_swarm_file, write_swarm_file
from birdsight.live.swarm.ids import PERSON
from birdsight.live.swarm.member import Gossip
from birdsight.live.swarm.messages import BEATS
from birdsight.mapper import Mapper

TRUE = square()
FOUND = Scale("assumed stature", 1.7)


class Idle(Executor):
    """No survey ever answers, so a rig can only come from a peer."""

    def submit(self, *_):
        return Future()


def in_frame(turn_deg, names="abcd", scale=FOUND):
    rig = Rig(tuple(TRUE[name] for name in names), scale=scale)
    return Sim2(np.exp(1j * np.radians(turn_deg)), turn_deg / 10).rig(rig)


class Member:
    def __init__(self, number, rig=None, age_s=0.0, *, given=False, claim=None, kept=Rig(())):  # noqa: B008
        self.mapper, self.changes = Mapper(rig, survey=Idle()), []
        self.gossip = Gossip(self.mapper, number, number, 0, self.changes.append)
        self.frame = self.gossip.frame
        self.frame.resume(claim, kept, given=given)
        self.frame.grow_older(age_s)

    @property
    def poses(self):
        return {camera.name: camera.world_from_camera.tolist() for camera in self.mapper.rig.placed}


def talk(members, start_s, end_s, rng=None, loss=0.0):
    for time_s in np.arange(start_s, end_s - 1e-6, 0.1).tolist():
        said = {member: member.gossip.due_messages(time_s, time_s, list) for member in members}
        for speaker, listener in permutations(members, 2):
            for topic, payload in said[speaker]:
                if loss and rng.random() < loss:
                    continue
                if topic == BEATS:
                    listener.gossip.receive_heartbeat(payload, time_s)
                else:
                    listener.gossip.receive_rig(payload)


@pytest.mark.parametrize("seed", range(10))
def test_any_mappers_end_with_one_rig_of_all_their_cameras(seed):
    rng = np.random.default_rng(seed)
    rigs = [in_frame(30 * number, "a" + "".join(rng.choice([*"bcd"], 2, replace=False))) for number in range(3)]
    members = [Member(number, rig, rng.uniform(0, 12)) for number, rig in enumerate([*rigs, None])]
    for start_s in range(3):
        talk(rng.permutation(members)[:2], start_s, start_s + 1, rng, 0.3)
    talk(members, 3, 12, rng, 0.2)
    settled = [(member.frame.claim.frame, member.frame.claim.revision, member.poses) for member in members]
    talk(members, 12, 20, rng, 0.2)
    assert all((each.frame.claim.frame, each.frame.claim.revision, each.poses) == settled[0] for each in members)
    assert settled[0][2].keys() == {name for rig in rigs for name in rig.names}
    a, last = (np.array(settled[0][2][name])[:3, 3] for name in ("a", max(settled[0][2])))
    true_m = np.linalg.norm((TRUE["a"].world_from_camera - TRUE[max(settled[0][2])].world_from_camera)[:3, 3])
    assert np.linalg.norm(a - last) == pytest.approx(true_m)


def test_the_older_frame_wins_and_the_loser_learns_how_its_places_move():
    old, young = Member(2, in_frame(0), 60), Member(1, in_frame(90))
    before = old.poses
    talk([old, young], 0, 1)
    assert old.poses == young.poses == before and not old.changes
    assert young.changes == [pytest.approx((-1j, 9j))]


def test_a_given_frame_beats_an_older_one_and_a_pin_beats_that():
    old, given = Member(1, in_frame(0), 1e6), Member(2, in_frame(90, "ab"), given=True)
    talk([old, given], 0, 3)
    assert old.poses == given.poses and old.poses["a"] == in_frame(90)["a"].world_from_camera.tolist()
    assert old.poses.keys() == {*"abcd"}
    old.frame.pin(replace(in_frame(45), scale=Scale(), origin_deg=(46.5, 6.6)))
    talk([old, given], 3, 6)
    assert given.poses["d"] == in_frame(45)["d"].world_from_camera.tolist()
    assert given.mapper.rig.origin_deg == (46.5, 6.6)


def test_mappers_that_were_given_one_rig_need_change_nothing():
    members = [Member(number, in_frame(10), given=True) for number in (1, 2)]
    talk(members, 0, 2)
    assert members[0].frame.claim.frame == members[1].frame.claim.frame
    assert not members[0].changes and not members[1].changes


def test_a_refined_rig_spreads_within_the_frame():
    first, second = Member(1, in_frame(0)), Member(2)
    talk([first, second], 0, 1)
    second.mapper.adopt(in_frame(1, "b"))
    talk([first, second], 1, 3)
    assert first.poses == second.poses and first.poses["b"] == in_frame(1)["b"].world_from_camera.tolist()
    assert not first.changes and not second.changes


def test_a_camera_that_one_mapper_doubts_is_not_pressed_on_it_or_on_a_newcomer():
    first, second, late = Member(1, in_frame(0)), Member(2), Member(3)
    talk([first, second], 0, 1)
    first.mapper.adopt(Rig((replace(TRUE["d"], world_from_camera=None),), scale=FOUND))
    second.mapper.adopt(in_frame(1, "b"))
    talk([first, second], 1, 3)
    talk([first, late], 3, 5)
    assert first.poses.keys() == late.poses.keys() == {*"abc"}


def test_a_folder_keeps_its_frames_standing_and_a_pin_while_stopped_is_noticed(tmp_path):
    before = Member(1, in_frame(0), 3600)
    write_swarm_file(tmp_path, 17, before.frame.claim, before.frame.rig)
    memory = read_swarm_file(tmp_path)
    kept = {"claim": memory.claim, "kept": rig_from(memory.rig)}
    assert memory.tag == 17 and Member(2, in_frame(0), **kept).frame.claim == before.frame.claim
    pinned = Member(2, in_frame(20, scale=Scale()), **kept).frame.claim
    assert pinned.pins == 1 and pinned.frame != before.frame.claim.frame


def test_people_keep_their_ids_through_a_change_of_frame():
    times_s = np.arange(0, 6, 0.1)
    seen = film(TRUE, times_s, [circle(times_s, phase=phase) for phase in (0, 2, 4)])
    members = [Member(1, in_frame(0), 60), Member(2, in_frame(120))]
    for time_s in times_s.tolist():
        ours, theirs = (member.gossip.update(seen.between(time_s - 0.01, time_s + 0.01)) for member in members)
        if time_s < 2:
            before = ours
        else:
            talk(members, time_s, time_s + 0.1)
    assert len(ours) == 3 and ours.id.tolist() == theirs.id.tolist() == before.id.tolist()
    np.testing.assert_allclose(ours.xy_m, theirs.xy_m, atol=0.03)


def test_moving_cameras_tell_the_way_into_a_peers_frame_at_the_same_instant():
    ours, theirs = MovingPoses(), MovingPoses()
    ours.note(in_frame(0, "abc").cameras, 10.0)
    ours.note(in_frame(5, "abc").cameras, 10.2)
    theirs.note(in_frame(90, "cd").cameras, 0.0)
    change, moved_m = ours.change_to(theirs.latest, 10.03)
    assert change == pytest.approx((1j, 9)) and moved_m > 1
    assert ours.change_to(theirs.latest, 11.0) is None


@pytest.mark.parametrize("people", [[(5, 1, np.nan, 0, 0, 1)], [(5, 1, 0, 0, 0, 1)] * 2, [(-5, 1, 0, 0, 0, 1)]])
def test_a_malformed_beat_is_refused(people):
    [(_, sound)] = Member(1, in_frame(0)).gossip.due_messages(0.0, 0.0, list)
    listener = Member(2).gossip
    with pytest.raises(ValueError):
        listener.receive_heartbeat(
            msgpack.packb(msgpack.unpackb(sound) | {"people": np.array(people, PERSON).tobytes()}), 0.0
        )
    assert not listener.peers(0.0)
