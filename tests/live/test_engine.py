"""Frames into instants, and the loop, on a clock that the test winds."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from staging import SIZE, camera, circle, film, square

from birdsight import Mapper
from birdsight.core import Rig, Sightings
from birdsight.core.synchronisation import Frame, Synchroniser
from birdsight.io.streams import connection as clock
from birdsight.live.cameras import open_cameras, read_given
from birdsight.live.detection import OnlineSetup
from birdsight.live.engine import Engine, merged
from birdsight.live.sources import Playlist
from birdsight.perception import InputSize
from birdsight.settings import InputSettings

START_S = 1.8e9


class FakeClock:
    time_s = START_S

    def __call__(self):
        return self.time_s


def engine_for(seen, fake):
    cameras = open_cameras(seen, InputSettings())
    cameras.playlist.clock = fake
    return Engine(cameras, Mapper(square()), clock=fake)


def synchronised(arrivals, rig=None):
    """From rows of arrival, camera and time. Gives each instant with the time at which it was ready."""
    synchroniser, instants, waiting = Synchroniser(), [], sorted(arrivals, reverse=True)
    if rig:
        synchroniser.align(rig)
    for now_s in np.arange(0, waiting[0][0] + 3, 0.01):
        while waiting and waiting[-1][0] <= now_s:
            synchroniser.add(Frame(*waiting.pop()[1:], None), now_s)
        instants += [(now_s, instant) for instant in synchroniser.ready(now_s)]
    return instants


def test_a_slow_camera_is_awaited_and_a_dead_one_is_not():
    ticks_s = np.arange(40) / 4
    arrivals = [(time_s, name, time_s) for name in "ab" for time_s in ticks_s]
    arrivals += [(time_s + 0.6, "c", time_s + 0.01) for time_s in ticks_s[ticks_s < 5]]
    instants = synchronised(arrivals)
    assert all(len(instant.frames) == 3 for _, instant in instants if 2 < instant.time_s < 5)
    assert len([instant for _, instant in instants if instant.time_s >= 5]) == 20
    assert max(now_s - instant.time_s for now_s, instant in instants if instant.time_s > 6) < 0.02


def test_frames_belong_together_by_the_rigs_clocks():
    first, second = square(2).cameras
    rig = replace(square(2), cameras=(first, replace(second, time_offset_s=-0.7)))
    ticks_s = np.arange(30) / 4
    arrivals = [
        (time_s + late_s, name, time_s + late_s) for name, late_s in (("a", 0), ("b", 0.7)) for time_s in ticks_s
    ]
    pairs = [instant.frames for _, instant in synchronised(arrivals, rig) if instant.time_s > 2]
    assert len(pairs) > 15 and all(b.time_s - a.time_s == pytest.approx(0.7) for a, b in pairs)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([2, 5, 10]), st.sampled_from([0, 0.2]))
def test_free_running_cameras_lose_no_frames(seed, rate_hz, loss):
    rng = np.random.default_rng(seed)
    times_s = np.arange(6 * rate_hz) / rate_hz + rng.uniform(0, 1 / rate_hz, (5, 1))
    arrivals = [(t + rng.uniform(0, 0.05), n, t) for n, own in zip("abcde", times_s, strict=True) for t in own]
    arrivals = [each for each in arrivals if rng.random() >= loss]
    instants = synchronised(arrivals)
    assert (np.diff([instant.time_s for _, instant in instants]) > 0.001).all()
    assert all(len({frame.camera for frame in each.frames}) == len(each.frames) for _, each in instants)
    assert sum(len(each.frames) for _, each in instants) >= 0.97 * len(arrivals)
    assert sum(each.time_s > 2 for _, each in instants) < 1.6 * 4 * rate_hz
    assert max(now_s - each.time_s for now_s, each in instants) < 1


def test_the_map_drops_instants_when_it_is_behind_and_empties_when_frames_stop():
    fake, times_s = FakeClock(), np.arange(80) / 8
    seen = film(square(), times_s, [circle(times_s)])
    engine, snapshots = engine_for(seen, fake), []
    for step_s in [0.05] * 100 + [3] + [0.05] * 60:
        snapshots += engine.step()
        fake.time_s += step_s
    peopled = [each for each in snapshots if len(each.people)]
    own_s = np.array([each.time_s for each in peopled]) - START_S
    assert engine.dropped == pytest.approx(20, abs=1) and not ((own_s > 5.1) & (own_s < 7.5)).any()
    assert np.abs(np.concatenate([each.people.xy_m for each in peopled]) - circle(own_s))[own_s < 5].max() < 0.25
    state = peopled[25].cameras[0]
    assert state.link == "running" and state.rate_hz == pytest.approx(8, abs=0.3) and state.delay_s < 0.06
    assert not len(snapshots[-1].people) and {camera.link for camera in snapshots[-1].cameras} == {"ended"}


def stepped(engine, fake, seconds):
    """The snapshot that stands at each twentieth of a second."""
    snapshots = [None]
    for step in range(20 * seconds):
        fake.time_s = START_S + step / 20
        snapshots.append([snapshots[-1], *engine.step()][-1])
    return snapshots[1:]


def test_a_slow_detector_does_not_empty_the_map_but_makes_it_old(monkeypatch):
    fake, times_s = FakeClock(), np.append(np.arange(16) / 8, 100)
    monkeypatch.setattr("birdsight.live.sources.NO_PICTURE_S", 100)  # as if pictures went on coming
    snapshots = stepped(engine_for(film(square(), times_s, [circle(times_s)]), fake), fake, 40)[::20]
    assert all(len(snapshots[second].people) == 1 for second in range(2, 30))
    assert snapshots[29].time_s == snapshots[2].time_s and snapshots[29].age_s == pytest.approx(27, abs=1)
    assert not len(snapshots[39].people) and snapshots[39].cameras[0].link == "lost"


def test_within_3_s_a_silent_camera_is_lost_and_its_people_are_gone():
    """Only camera a sees the first person, and only b the second."""
    fake, times_s, rig = FakeClock(), np.arange(100) / 8, Rig((camera("a", 0, 0, (-6, 0)), camera("b", 1, 0, (7, 0))))
    seen = film(rig, times_s, [np.tile(place, (100, 1)) for place in ((-6.0, 0), (7.0, 0))])
    is_a, time_s = seen.frame_camera == 0, seen.frame_time_s
    seen = seen.keep_frames((time_s <= 3) | ~is_a | (time_s >= 8))
    cameras = open_cameras(seen, InputSettings())
    cameras.playlist.clock = fake
    snapshots = stepped(Engine(cameras, Mapper(rig), clock=fake), fake, 10)
    for at_s, link, wanted in ((3, "running", 1), (5.9, "lost", 0), (7.9, "lost", 0), (9.5, "running", 1)):
        snapshot = snapshots[round(20 * at_s)]
        assert [each.link for each in snapshot.cameras] == [link, "running"]
        assert ((snapshot.people.xy_m[:, 0] < 0).sum(), (snapshot.people.xy_m[:, 0] > 0).sum()) == (wanted, 1)


def test_an_instant_joins_other_sizes_and_other_models():
    def frame(name, size, width):
        seen = Sightings.from_arrays(name, 0.0, [[10, 20, 30, 80]], size)
        return replace(seen, appearance=np.ones((1, width)))

    frames = [frame("a", (640, 360), 3), frame("b", (640, 480), 3), frame("c", SIZE, 5)]
    instant = merged(frames, dict.fromkeys("abc", SIZE))
    assert instant.image_sizes.tolist() == [list(SIZE), [640, 480], list(SIZE)]
    assert instant.boxes[:, 3].tolist() == [160, 80, 80]
    assert np.isnan(instant.appearance).all(axis=1).tolist() == [False, False, True]


def test_a_streams_clock_sheds_jitter_and_survives_a_restart():
    taken_s = START_S + np.arange(500) / 25
    stamps_s = np.concatenate([taken_s[:250] - taken_s[0] + 900, taken_s[250:] - taken_s[250]])
    arrived_s = np.maximum.accumulate(taken_s + np.random.default_rng(0).exponential(0.05, 500))
    own = clock.StreamClock()
    errors_s = stamps_s + [own.offset_s(*pair) for pair in zip(stamps_s, arrived_s, strict=True)] - taken_s
    assert np.abs(errors_s[np.r_[50:250, 300:500]]).max() < 0.02


def test_the_clock_never_steps_back(monkeypatch):
    own = clock._WallClock()
    before_s = own()
    monkeypatch.setattr(clock.time, "time", lambda: before_s - 3600)
    assert before_s <= own() < before_s + 60


def test_files_with_clocks_of_their_own_start_together():
    times_s = np.arange(8) / 4
    one, other = (film(square(), times_s, [circle(times_s)]).of_cameras([name]) for name in "ab")
    playlist = Playlist({}, [one, replace(other, frame_time_s=other.frame_time_s + START_S)])
    assert (playlist.delay_s("a"), playlist.delay_s("b")) == (0, -START_S)


def test_played_frames_keep_their_odometry_and_the_rigs_clocks(tmp_path):
    times_s = 50 + np.arange(8) / 4
    rows = "".join(f"{time_s},b,{time_s},0,0\n" for time_s in np.arange(49, 53, 0.3))
    (tmp_path / "wheels.csv").write_text(f"time_s,camera,x_m,y_m,heading_deg\n{rows}")
    cameras = open_cameras(film(square(2), times_s, [circle(times_s)]), InputSettings(), tmp_path / "wheels.csv")
    first, second = square(2).cameras
    rig = read_given(Rig((first, replace(second, time_offset_s=7, clock_drift_ppm=5))), cameras, has_others=False)
    assert (rig["b"].time_offset_s, rig["b"].clock_drift_ppm) == (0, 0)
    cameras.playlist.start_s = start_s = clock.now() - 60
    seen = Sightings.concatenate(cameras.frames())
    assert seen.times_of("b") - start_s == pytest.approx(times_s - 43, abs=1e-3)
    assert np.isnan(seen.odometry[:8]).all() and seen.odometry[8:, 0] == pytest.approx(times_s, abs=1e-3)


def test_a_burnt_in_clock_is_soon_no_reason_to_look():
    setup, changes_s = OnlineSetup((640, 360), InputSize((640, 360))), []
    for time_s in np.arange(0, 30, 0.25):
        picture = np.full((360, 640, 3), 90, np.uint8)
        cv2.putText(picture, f"12:00:{int(time_s):02}", (20, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
        picture[100:200, 300:340] = 0 if time_s > 27 else 90
        changes_s += [time_s] if setup.gate(time_s, picture).changed else []
    assert [time_s for time_s in changes_s if time_s > 10] == [15, 20, 25, 27.25]
