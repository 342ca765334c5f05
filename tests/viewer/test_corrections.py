import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from drawing import pin

import birdsight
from birdsight import Result
from birdsight.core import Camera, InputError, Lens, Rig, Sightings, Sim2, Tracks, pose_from_angles
from birdsight.io import read_tracks
from birdsight.store import CORRECTIONS, FinishedRun, Pick, change_corrections
from birdsight.store.corrections import Corrected

SIZE = (640, 480)
POSES = {"a": ((-8, -6, 3), 35), "b": ((8, 6, 3), -145), "c": ((8, -6, 3), 145)}
RIG = Rig(tuple(Camera(n, SIZE, Lens.ideal(SIZE, 400), pose_from_angles(*p, 25, 0)) for n, p in POSES.items()))


def paths(*rows, step_s=0.25):
    """Each is an id, its first and last time, and its place as a function of time."""
    parts = []
    for person, start_s, end_s, place in rows:
        time_s = np.arange(np.ceil(start_s / step_s), end_s // step_s + 1) * step_s
        at, blank = place(time_s) + 0 * time_s, 0 * time_s
        parts.append(Tracks(time_s, np.full(len(at), person), np.c_[at.real, at.imag], blank, blank))
    return Tracks.concatenate(parts).in_order()


def east(t):
    return (t - 20) / 4 + 0j


def north(t):
    return (t - 20) / 4 * 1j


def clerk(t):
    return 5 + 4j + 0.2 * np.sin(t / 3)


def double(t):
    return east(t) + 0.4j


# 1 and 2 change places where they cross, 3 is a double of 1, and the clerk is lost for a while.
FAULTY = (1, 0, 20, east), (1, 20.25, 40, north), (2, 0, 20, north), (2, 20.25, 40, east), (3, 4, 10, double)
CLERK = (4, 0, 15, clerk), (5, 18, 40, clerk)
MENDING = [("delete", (3, 5)), ("split", (1, 20.1)), ("split", (2, 20.1)), ("join", (1, 5), (1_000_002, 30))]
MENDING += [("join", (1_000_001, 30), (2, 5)), ("join", (4, 5), (5, 30)), ("staff", (4, 30))]


def corrected(tracks, steps):
    own = Corrected(tracks, RIG, [])
    for kind, *picks in steps:
        new = own.made(kind, [Pick(id=person, time_s=time_s) for person, time_s in picks])
        own = Corrected(tracks, RIG, [*own.corrections, new])
    return own


@pytest.fixture(scope="module")
def mended():
    return corrected(paths(*FAULTY, *CLERK), MENDING)


def owners(tracks, move=Sim2(), later_s=0.0):  # noqa: B008
    """For each id, whose path all of its rows lie on."""
    at, time_s = move.inverse(tracks.xy_m @ (1, 1j)), tracks.time_s - later_s
    near = {each.__name__: abs(at - each(time_s)) < 0.3 for each in (east, north, clerk)}
    return {
        person: next((name for name, rows in near.items() if rows[tracks.id == person].all()), None)
        for person in np.unique(tracks.id).tolist()
    }


def test_they_mend_the_tracks_and_any_one_can_be_undone(mended):
    assert (owners(mended.tracks), mended.staff()) == ({1: "east", 2: "north", 4: "clerk"}, {4})
    assert len(mended.tracks) == len(paths(*FAULTY[:4], *CLERK))
    raw, (_, *others) = paths(*FAULTY, *CLERK), mended.corrections
    assert set(Corrected(raw, RIG, others).tracks.id) == {1, 2, 3, 4}
    unjoined = Corrected(raw, RIG, [each for each in others if each is not others[-2]])
    assert unjoined.staff() == {4, 5}
    told = []
    unsplit = Corrected(raw, RIG, others[2:4], lambda *lost: told.append(lost))
    assert len(unsplit.tracks) == len(raw) and told == [("join", 20.25)] * 2  # they would merge two people


@pytest.mark.parametrize("seed", range(6))
def test_they_hold_in_a_new_run_with_other_ids_frame_clock_rate_and_faults(mended, seed):
    rng, told = np.random.default_rng(seed), []
    move, later_s = Sim2(rng.uniform(0.9, 1.1) * np.exp(7j * rng.random()), complex(*rng.normal(0, 30, 2))), 3.0 * seed
    rows = [*(FAULTY[:4] if seed % 2 else [(1, 0, 40, east), (2, 0, 40, north)]), *CLERK]
    tracks = paths(*rows, *[(3, 3, 11, double)] * (seed % 3 > 0), step_s=0.2)
    noise_m = rng.normal(0, 0.03, tracks.xy_m.shape) + rng.normal(0, 0.04, 2)
    tracks = replace(
        tracks, time_s=tracks.time_s + later_s, id=rng.permutation(9)[tracks.id], xy_m=tracks.xy_m + noise_m
    )
    rig = move.rig(Rig(tuple(replace(camera, time_offset_s=later_s) for camera in RIG.cameras)))
    new = Corrected(move.tracks(tracks.in_order()), rig, mended.corrections, lambda what, _: told.append(what))
    found = owners(new.tracks, move, later_s)
    assert sorted(map(str, found.values())) == ["clerk", "east", "north"]
    assert [found[person] for person in new.staff()] == ["clerk"]
    assert told == ["deletion"] * (seed % 3 == 0)


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 4, 10, lambda t: east(t) + 0.2j)],  # the two have become one, halfway between them
        [(1, 0, 40, lambda t: np.where(t < 10.5, double(t), east(t))), (2, 0, 10, east)],  # somebody real goes on
        [(1, 4, 10, lambda t: double(7) + (t - 7) * 0.5j)],  # somebody crosses its path
    ],
)
def test_a_deletion_never_takes_somebody_else(rows):
    deletion = corrected(paths((1, 4, 10, east), (3, 4, 10, double), (4, -20, 40, clerk)), MENDING[:1]).corrections
    new = Corrected(tracks := paths(*rows), RIG, deletion)
    assert len(new.tracks) == len(tracks) and not new.found(deletion[0]).ids


def test_a_track_that_runs_on_into_later_footage_stays_deleted():
    deletion = corrected(paths((4, 0, 40, clerk)), [("delete", (4, 1))]).corrections
    assert set(Corrected(paths((4, 0, 400, clerk), (6, 50, 60, clerk)), RIG, deletion).tracks.id) == {6}


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([("join", (1, 5), (4, 5))], "two people"),
        ([("split", (3, 30))], "no path on one side"),
        ([("delete", (9, 5))], "not there"),
        ([("join", (4, 5), (5, 30)), ("split", (4, 16))], "Undo that join"),
    ],
)
def test_what_cannot_work_is_refused(steps, fault):
    with pytest.raises(InputError, match=fault):
        corrected(paths(*FAULTY, *CLERK), steps)


def test_a_folder_keeps_them_apart_through_pins_and_runs_of_its_own_footage(mended, tmp_path, caplog):
    def save(tracks, box_px):
        boxes = np.tile([box_px, 9, box_px + 30, 99], (3, 1))
        Result(Sightings.from_arrays("a", np.arange(3.0), boxes, SIZE), RIG, tracks).save(folder)

    folder, move = tmp_path / "run", Sim2(1.1j, 5)
    save(paths(*FAULTY, *CLERK), 10)
    before = (folder / "tracks.csv").read_bytes()
    with ThreadPoolExecutor(4) as pages:
        list(pages.map(lambda new: change_corrections(folder, lambda old: [*old, new]), mended.corrections))
    assert (folder / "tracks.csv").read_bytes() == before
    pin(folder, RIG, move)
    birdsight.pin(folder, tmp_path / "pins.csv", out=tmp_path / "copy")
    for each in (folder, tmp_path / "copy"):
        assert set(read_tracks(each / "tracks.csv").id) == {1, 2, 3, 4, 5}
        assert owners(FinishedRun(each).tracks, move) == {1: "east", 2: "north", 4: "clerk"}
    assert len(birdsight.stats(folder).people["id"]) <= 3
    save(paths((7, 0, 40, east), (8, 0, 40, north), (9, 0, 40, clerk)), 11)
    assert FinishedRun(folder).staff == {9} and "deletion at 4.0 s no longer finds" in caplog.text
    assert '"staff":["9"]' in (folder / "report.html").read_text()
    save(paths((7, 0, 40, lambda t: -east(t) + 2j), (9, 0, 40, clerk)), 12)
    assert not FinishedRun(folder).staff
    (kept,) = folder.glob(f"earlier/*/{CORRECTIONS}")
    (folder / CORRECTIONS).write_text(json.dumps(json.loads(kept.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match=f"{CORRECTIONS} is not a list of corrections"):
        birdsight.stats(folder)
