"""Tables that are read in pieces give what they give when read whole."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import birdsight
from birdsight import InputError, Sightings, Tracks, io
from birdsight.core import Rig, stretches
from birdsight.io import lazy_sightings, lazy_tracks

START_S = 1_800_000_000.0


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(lazy_sightings, "PIECE_ROWS", 300)
    monkeypatch.setattr(lazy_sightings, "CHUNK_BYTES", 15_000)
    monkeypatch.setattr(lazy_tracks, "PIECE_ROWS", 150)
    monkeypatch.setattr(lazy_tracks, "PIECE_BYTES", 7000)


def sightings():
    random = np.random.default_rng(0)
    time_s = START_S + np.r_[0:100:0.5, 90_000:90_050:0.5].repeat(3)
    boxes = (random.uniform(0, 100, (len(time_s), 1)) + np.array([0, 0, 20, 50])).round(2)
    boxes[random.random(len(boxes)) < 0.3] = np.nan
    return Sightings.from_rows(np.resize(["a", "b", "a"], len(time_s)), time_s, boxes, np.ones(len(boxes)), (640, 480))


def tracks():
    time_s, ids = START_S + np.r_[0:40:0.25, 5000:5010:0.25].repeat(2), np.resize([1, 2], 400)
    xy_m = np.column_stack([np.sin(time_s), ids]).round(3)
    return Tracks(time_s, ids + 2 * (time_s > START_S + 25), xy_m, 0 * time_s, 0 * time_s, level=np.full(400, "=a,,#"))


spans = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=5)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(spans, spans)
def test_stretches_behave_as_sets(one, other):
    time_s = np.arange(-1, 22, 0.5)
    ours, theirs = (np.array([any(a <= at < b for a, b in each) for at in time_s]) for each in (one, other))
    one, other = stretches.merged(one), stretches.merged(other)
    assert (stretches.during(stretches.outside(one), time_s) == ~ours).all()
    assert (stretches.during(stretches.common(one, other), time_s) == ours & theirs).all()


@pytest.mark.parametrize("name", ["seen.parquet", "seen.csv"])
def test_sightings_in_pieces(tmp_path, name):
    io.write_sightings(sightings(), tmp_path / name)
    lazy = io.open_sightings(tmp_path / name)
    pieces = list(lazy.pieces())
    assert not lazy.is_held and len(pieces) > 2
    np.testing.assert_equal(Sightings.concatenate(pieces).to_rows(), sightings().in_order().to_rows())
    np.testing.assert_allclose(lazy.stretches_s("b") - START_S, [[0, 99.5], [90_000, 90_049.5]], atol=0.01)
    assert lazy.minutes[:, 2].sum() == len(sightings())


def test_a_fault_in_a_large_text_table_is_named_with_its_line(tmp_path):
    io.write_sightings(sightings(), tmp_path / "seen.csv")
    lines = (tmp_path / "seen.csv").read_text().splitlines()
    (tmp_path / "seen.csv").write_text("\n".join([*lines[:650], "a,soon,1,2,3,4,1,640,480", *lines[650:]]))
    with pytest.raises(InputError, match=r"seen\.csv, line 651: time_s is not a number"):
        io.open_sightings(tmp_path / "seen.csv")


def test_a_table_with_no_empty_frames_pauses_when_nobody_is_there():
    seen = Sightings.from_arrays("a", np.r_[0:10, 100:110, 5000:5010], np.tile([0, 0, 5, 9], (30, 1)), (64, 48))
    np.testing.assert_allclose(io.LazySightings.of(seen).stretches_s("a"), [[0, 109], [5000, 5009]], atol=0.01)


@pytest.mark.parametrize("name", ["tracks.csv", "tracks.parquet"])
def test_tracks_in_pieces(tmp_path, name):
    io.write_tracks(tracks(), tmp_path / name)
    lazy = io.open_tracks(tmp_path / name)
    pieces = list(lazy.pieces())
    assert len(pieces) > 2 and lazy.span_s == tracks().span_s
    np.testing.assert_equal(vars(Tracks.concatenate(pieces)), vars(tracks()))
    for span_s in START_S + np.sort(np.random.default_rng(0).integers(-8, 200, (6, 2)) / 4):
        np.testing.assert_equal(lazy.between(*span_s).time_s, tracks().between(*span_s).time_s)


def test_tracks_that_a_user_has_sorted_otherwise_are_not_searched(tmp_path):
    io.write_tracks(tracks()[np.argsort(tracks().id, kind="stable")], tmp_path / "tracks.csv")
    assert len(io.open_tracks(tmp_path / "tracks.csv").between(START_S + 10, START_S + 11)) == 8


@pytest.mark.parametrize("to", ["csv", "mot", "pedpy", "geojson", "mcap"])
def test_exports_do_not_depend_on_the_pieces(tmp_path, monkeypatch, to):
    io.write_tracks(replace(tracks(), level=np.full(400, "")), tmp_path / "tracks.csv")
    io.write_rig(Rig((birdsight.core.Camera("a", (64, 48)),), origin_deg=(50, 8)), tmp_path / "rig.json")
    birdsight.convert(tmp_path / "tracks.csv", tmp_path / "cut", to, fps=3)
    monkeypatch.setattr(lazy_tracks, "PIECE_BYTES", 10**6)
    birdsight.convert(tmp_path / "tracks.csv", tmp_path / "whole", to, fps=3)
    cut, whole = ((tmp_path / name).read_bytes() for name in ("cut", "whole"))
    if to == "geojson":
        cut, whole = (sorted(map(str, json.loads(each)["features"])) for each in (cut, whole))
    assert sorted(cut.splitlines()) == sorted(whole.splitlines()) if to == "pedpy" else cut == whole
