"""Pictures, boxes and odometry that a program hands over."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from staging import SIZE, circle, film, square

import birdsight
from birdsight import Feed, InputError, io
from birdsight.core import Sim2
from birdsight.io import pose_of, transform_of

START_S = 1.8e9
BOX = [[10, 10, 30, 60]]


class Wound:
    """A feed of boxes, on a clock that the test winds."""

    def __init__(self):
        self.now_s, self.feed = START_S, Feed(boxes=True, clock=lambda: self.now_s)

    def frame(self, after_s, stamp_s, odometry=None):
        self.now_s = START_S + after_s
        self.feed.add_boxes(BOX, (64, 64), time_s=stamp_s, odometry=odometry)
        return self.taken()

    def taken(self):
        return [(time_s - START_S, self.feed.odometry_of(time_s)) for time_s, _ in self.feed.take()]


@pytest.mark.parametrize(("zero_s", "late_s"), [(START_S, 0.4), (100.0, 0.4), (START_S + 30, 0.4), (START_S - 30, 0.1)])
def test_frames_are_timed_by_their_stamps_on_whatever_clock_and_get_the_odometry_of_their_moment(zero_s, late_s):
    wound, taken = Wound(), []
    for step in range(60):
        wound.now_s = START_S + (now_s := step / 20)
        wound.feed.add_odometry((now_s, 0, 100 * now_s), zero_s + now_s)
        taken += wound.frame(now_s, zero_s + now_s - late_s + 0.02) if step % 5 == 0 and step >= 10 else []
    assert len(taken) == 10
    for (time_s, (x_m, _, heading_deg)), true_s in zip(taken, np.arange(10, 60, 5) / 20 - late_s + 0.02, strict=True):
        assert (time_s, x_m, heading_deg % 360) == pytest.approx((true_s, true_s, 100 * true_s % 360), abs=1e-3)


def test_a_frame_waits_a_little_for_its_odometry_and_stamps_that_stand_still_are_replaced():
    wound = Wound()
    wound.feed.add_odometry((0, 0, 0), START_S)
    assert wound.frame(0.1, START_S + 0.1) == []
    wound.now_s += 0.1
    wound.feed.add_odometry((0.2, 0, 0), START_S + 0.2)
    assert wound.taken()[0][1] == pytest.approx((0.1, 0, 0), abs=1e-5)
    assert wound.frame(0.5, START_S + 0.5) == []
    wound.now_s += 0.6
    assert wound.taken() == [(0.5, None)]
    wound.now_s += 2
    assert wound.feed.odometry_fault == "its odometry is silent"
    assert [time_s for after_s in range(4, 9) for time_s, _ in wound.frame(after_s, 7.0)] == [4, 6, 7, 8]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(5, 500), st.floats(-500, 500), st.floats(-180, 180)), min_size=1, max_size=3))
def test_resets_leave_no_jump_and_the_correction_follows_them_at_once(origins):
    wound, own_from_true, true, mapped = Wound(), Sim2(), Sim2(), []
    for step in range(4 * len(origins) + 4):
        if step % 4 == 0 and step:
            own_from_true = own_from_true @ true @ transform_of(origins[step // 4 - 1]) @ true.inverse
        else:
            true = true @ transform_of((0.2, 0, 10))
        wound.now_s = START_S + step / 4
        wound.feed.add_odometry(own := pose_of(own_from_true @ true), wound.now_s)
        if step:
            assert pose_of(transform_of(wound.feed.correction) @ transform_of(own))[:2] == pytest.approx(
                pose_of(true)[:2], abs=1e-6
            )
        mapped += wound.frame(step / 4, wound.now_s)
        wound.feed.locate(true @ transform_of(mapped[-1][1]).inverse)
        assert mapped[-1][1][:2] == pytest.approx(pose_of(true)[:2], abs=1e-6)
    assert wound.feed.odometry_fault == "its odometry has started again"


@pytest.mark.parametrize(("x_m", "stamp_s", "is_joined"), [(12, 5, True), (0.1, 5, False), (12, -100, False)])
def test_after_a_silence_odometry_goes_on_unless_it_has_started_again(x_m, stamp_s, is_joined):
    wound = Wound()
    wound.frame(0, START_S, (10, 0, 0))
    wound.feed.locate(Sim2())
    ((_, first),) = wound.frame(5, START_S + stamp_s, (x_m, 0, 0))
    wound.feed.locate(Sim2())
    assert (first is not None, wound.feed.correction is not None) == (is_joined, is_joined)
    ((_, second),) = wound.frame(5.25, START_S + stamp_s + 0.25, (x_m + 0.1, 0, 0))
    assert second == pytest.approx((12.1 if is_joined else 10.1, 0, 0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Feed().add_picture(np.zeros((48, 64, 3))), "uint8"),
        (lambda: Feed().add_picture(np.zeros((3, 48, 64), np.uint8)), r"\(H, W, 3\)"),
        (lambda: Feed().add_boxes(BOX, SIZE), "boxes=True"),
        (lambda: Feed(boxes=True).add_boxes(BOX, SIZE, time_s=np.nan), "A time"),
        (lambda: Feed(boxes=True).add_boxes(BOX * 1001, SIZE), "limit"),
        (lambda: Feed().add_odometry((0, np.nan, 0)), "Odometry"),
        (lambda: birdsight.live_map([Feed()], "unused").__enter__(), "needs a name"),
    ],
)
def test_bad_arrays_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_boxes_are_mapped_in_the_programs_own_loop_and_it_learns_where_its_odometry_lies(tmp_path):
    times_s, rig = np.arange(12) / 8, square(2)
    seen, feeds = film(rig, times_s, [circle(times_s)]), {name: Feed(boxes=True) for name in "ab"}
    with birdsight.live_map(feeds, tmp_path, rig=rig) as running:
        zero_s, snapshots = time.time() - 1.5, []
        for time_s in times_s:
            for name, feed in feeds.items():
                boxes = seen.of_cameras([name]).between(time_s, time_s + 0.01).boxes
                feed.add_boxes(boxes / 2, (640, 360), time_s=zero_s + time_s, odometry=(1, 0, 45))
            snapshots += running.step()
        assert snapshots[-1].people.xy_m == pytest.approx(circle(times_s[-1:]), abs=0.15)
        assert feeds["a"].correction == pytest.approx((-8, -7, 0), abs=1e-6)
        for feed in feeds.values():
            feed.close()
        assert {camera.link for camera in list(running)[-1].cameras} == {"ended"}


def test_a_picture_is_copied_detected_and_given_its_odometry(tmp_path, shared):
    (video,) = io.find_footage([(None, min((shared / "data/terrace/videos").iterdir()))], None).values()
    _, picture = next(video.frames(io.Sampling(None, 120)))
    feed, seen = Feed(), []
    with birdsight.live_map({"door": feed}, tmp_path, reid="none", distill=False) as running:
        mapper = running.engine._mapper
        update, mapper.update = mapper.update, lambda frame: seen.append(frame) or update(frame)
        feed.add_picture(buffer := picture.copy(), odometry=(1, 2, 30))
        buffer[:] = 0
        feed.close()
        list(running)
    (frame,) = seen
    assert (frame.score > 0.9).sum() >= 2
    assert frame.odometry[0] == pytest.approx((1, 2, 30))
