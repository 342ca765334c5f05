"""The real commands in processes of their own, linked by Zenoh on loopback."""

import subprocess
import sys
from contextlib import closing
from itertools import takewhile
from time import monotonic

import numpy as np
import pytest
import zenoh
from staging import circle, film, square
from swarming import free_port, wait_until

import birdsight
from birdsight import io
from birdsight.cli import main
from birdsight.live.swarm.keys import make_keys
from birdsight.live.swarm.messages import BEATS, FRAMES, LARGEST_BYTES, RIGS
from birdsight.live.swarm.transport import Network, Transport
from birdsight.store.live_folder import LiveFolder

PLACES_M = np.array([(-2.0, 0.0), (1.0, 2.0), (2.0, -2.0)])


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Three people who only shuffle, so that it does not matter when each node starts."""
    folder, times_s = tmp_path_factory.mktemp("scene"), np.arange(0, 200, 0.125)
    seen = film(square(), times_s, [place + circle(times_s, 0.03, speed_m_s=0.05) for place in PLACES_M])
    for names in ("ab", "cd"):
        io.write_sightings(seen.of_cameras([*names]), folder / f"{names}.parquet")
    io.write_rig(square(), folder / "rig.json")
    return folder


@pytest.fixture
def start(tmp_path):
    running = []

    def start(name, *arguments):
        with (tmp_path / f"{name}.log").open("w") as log:
            command = [sys.executable, "-X", "importtime", "-m", "birdsight", *map(str, arguments)]
            running.append(subprocess.Popen(command, stdout=log, stderr=log))
        return running[-1]

    yield start
    for process in running:
        process.kill()
        process.wait()


def until(snapshots, condition):
    end_s = monotonic() + 120
    return next(filter(condition, takewhile(lambda _: monotonic() < end_s, snapshots)))


@pytest.mark.slow
def test_a_late_mapper_gets_rig_ids_and_sightings_from_its_peer_and_outlives_it(scene, start, tmp_path):
    keys = dict(zip(names := ["first", "late", "ab", "cd"], make_keys(tmp_path / "keys", names), strict=True))
    first_at, late_at = f":{free_port()}", f":{free_port()}"
    where = "--keys", keys["first"], "--listen", first_at, "--port", 0
    first = start("first", "live", "--rig", scene / "rig.json", "--out", tmp_path / "first", *where)
    both = start("ab", "node", scene / "ab.parquet", "--keys", keys["ab"], "--connect", f"{first_at},{late_at}")
    start("cd", "node", scene / "cd.parquet", "--keys", keys["cd"], "--connect", first_at)
    wait_until(lambda: first.poll() or list((tmp_path / "first").glob("tracks/*")))
    assert first.poll() is None, (tmp_path / "first.log").read_text()[-2000:]

    def running(snapshot):
        return "".join(camera.name for camera in snapshot.cameras if camera.link == "running")

    with birdsight.live_map([], tmp_path / "late", swarm=Network(keys["late"], late_at, first_at)) as late:
        snapshots = iter(late)

        def has_the_firsts_ids(snapshot):
            theirs = (
                set(LiveFolder(tmp_path / "first").tracks().between(0, np.inf).id.tolist())
                if len(snapshot.people) == 3
                else set()
            )
            return running(snapshot) == "abcd" and theirs and set(snapshot.people.id.tolist()) <= theirs

        together = until(snapshots, has_the_firsts_ids)
        assert np.linalg.norm(together.people.xy_m[:, None] - PLACES_M, axis=2).min(axis=0).max() < 0.25
        first.kill()
        alone = until(snapshots, lambda snapshot: running(snapshot) == "ab" and len(snapshot.people) == 3)
        assert alone.people.id.tolist() == together.people.id.tolist() and alone.malformed_messages == 0
        both.terminate()
        until(snapshots, lambda snapshot: snapshot.cameras[0].note == "its node has stopped")
    assert both.wait(60) == 0
    said = (tmp_path / "ab.log").read_text()
    assert "Sending a, b to 2 mappers." in said and " zenoh" in said and " torch" not in said


def test_malformed_messages_are_counted_and_the_map_goes_on(tmp_path):
    address = f":{free_port()}"
    with (
        birdsight.live_map([], tmp_path, swarm=Network(listen=address)) as live,
        closing(Transport(Network(connect=address), [BEATS], is_mapper=False)) as robot,
    ):
        snapshots = iter(live)
        until(snapshots, lambda _: robot.take())
        for topic, payload in ((FRAMES, b"\xc1"), (BEATS, b""), (RIGS, b"{}"), (FRAMES, bytes(LARGEST_BYTES + 1))):
            robot._diallers[0].session.put(topic, payload, congestion_control=zenoh.CongestionControl.BLOCK)
        assert until(snapshots, lambda snapshot: snapshot.malformed_messages == 4).cameras == ()


@pytest.mark.parametrize(("has_keys", "cause"), [(True, "it is of another swarm"), (False, "Give --keys")])
def test_a_node_that_is_refused_says_why(scene, tmp_path, caplog, has_keys, cause):
    [ours], [theirs], address = make_keys(tmp_path / "a", ["a"]), make_keys(tmp_path / "b", ["b"]), f":{free_port()}"
    with closing(Transport(Network(ours, listen=address), [], is_mapper=True)), pytest.raises(SystemExit, match="2"):
        main(["node", str(scene / "ab.parquet"), "--connect", address, *["--keys", str(theirs)] * has_keys])
    assert cause in caplog.text


def test_a_pin_on_one_mapper_moves_the_others_map_and_its_old_tracks(scene, tmp_path):
    address, pins = f":{free_port()}", tmp_path / "pins.csv"
    pins.write_text("camera,x_m,y_m\na,107,-7\nc,93,7\n")  # a quarter turn, and 100 m along
    pinned_m = np.column_stack([100 - PLACES_M[:, 1], PLACES_M[:, 0]])

    def are_at(xy_m, places_m):
        return len(xy_m) >= 3 and np.linalg.norm(xy_m[:, None] - places_m, axis=2).min(axis=1).max() < 0.5

    filming = {"rig": scene / "rig.json", "swarm": Network(listen=address)}
    with (
        birdsight.live_map([scene / "ab.parquet"], tmp_path / "first", **filming) as first,
        birdsight.live_map([], tmp_path / "second", swarm=Network(connect=address)) as second,
    ):

        def both_show(places_m):
            latest = {}

            def step():
                latest.update({each: snapshot for each in (first, second) for snapshot in each.engine.step()})
                return len(latest) == 2 and all(are_at(each.people.xy_m, places_m) for each in latest.values())

            wait_until(step)

        both_show(PLACES_M)
        birdsight.pin(tmp_path / "second", pins)
        both_show(pinned_m)
    assert all(
        are_at(LiveFolder(tmp_path / name).tracks().between(0, np.inf).xy_m, pinned_m) for name in ("first", "second")
    )
