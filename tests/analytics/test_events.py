import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from shapely import LineString, Polygon, box

import birdsight
from birdsight.analytics import Shapes, Totals, Watcher, measure
from birdsight.core import InputError, Tracks

DOOR = LineString([(0, -1), (0, 1)])  # seen from its first point, west is left
ROOM = box(0, -2, 4, 2)


def walk(*paths, rate_hz=10, jitter_m=0.0):
    """Each path is one person's rows of time, x and y, between which they walk straight."""
    rows = []
    for person, path in enumerate(np.array(each, float) for each in paths):
        time_s = np.arange(round(path[0, 0] * rate_hz), round(path[-1, 0] * rate_hz) + 1) / rate_hz
        rows.append(np.c_[time_s, 0 * time_s + person, *(np.interp(time_s, path[:, 0], path[:, i]) for i in (1, 2))])
    table = np.array(sorted(np.vstack(rows).tolist()))
    xy_m = table[:, 2:] + np.random.default_rng(0).normal(0, jitter_m, (len(table), 2))
    return Tracks(table[:, 0], table[:, 1].astype(int), xy_m, *np.full((2, len(table)), np.nan))


def events(tracks, shape):
    watcher = Watcher({"it": shape})
    return [(round(event.time_s, 2), event.kind) for event in watcher.update(tracks) + watcher.finish()]


@pytest.mark.parametrize("rate_hz", [1, 25])
def test_events_are_timed_at_the_border(rate_hz):
    there_and_back = walk([(0, -2.5, 0), (10, 7.5, 0), (20, -2.5, 0)], rate_hz=rate_hz)
    assert events(there_and_back, DOOR) == [(2.5, "left_to_right"), (17.5, "right_to_left")]
    assert events(there_and_back, ROOM) == [(2.5, "enter"), (6.5, "leave"), (13.5, "enter"), (17.5, "leave")]


def test_jitter_on_a_border_is_no_crossing():
    def kinds(path, shape):
        return [kind for _, kind in events(walk(path, jitter_m=0.05), shape)]

    standing, waiting = [(0, 0, 0), (60, 0, 0)], [(0, -2, 0), (2, 0, 0), (60, 0, 0)]
    assert kinds(standing, DOOR) == kinds(standing, ROOM) == kinds(waiting, DOOR) == []
    assert kinds([*waiting, (62, -2, 0)], DOOR) == []
    assert kinds([*waiting, (62, 2, 0)], DOOR) == ["left_to_right"]
    assert kinds([*waiting, (62, 2, 0), (64, 0, 0), (99, 0, 0), (101, -2, 0)], ROOM) == ["enter", "leave"]


@pytest.mark.parametrize(
    ("path", "shape", "expected"),
    [
        ([(0, -2, 0), (2, -2, 1.1), (6, 2, 1.1), (8, 2, 0)], DOOR, []),  # round the end of the line
        ([(0, -0.1, 0), (2, 1.9, 0)], DOOR, [(0.1, "left_to_right")]),  # first seen in the doorway
        ([(0, 1, -1), (2, 1, 1)], LineString([(0, 0), (1, 0), (2, 0.5)]), [(1, "right_to_left")]),  # at a corner
        ([(0, -1, 0), (1, 0.1, 0), (30, 0.1, 0)], ROOM, [(0.91, "enter"), (30, "leave")]),  # stands just inside
        ([(0, -1, 1.9), (6, 5, 1.9)], ROOM, [(1, "enter"), (5, "leave")]),  # walks along its inside
        ([(0, -1.03, 0), (2, 0.97, 0)], box(0, -1, 0.25, 1), [(1.03, "enter"), (1.28, "leave")]),  # a door mat
        ([(0, 2, 0), (9, 2, 0)], Polygon(ROOM.exterior, [box(1, -1, 3, 1).exterior]), []),  # in a hole
    ],
)
def test_awkward_walks(path, shape, expected):
    assert events(walk(path), shape) == expected


def test_somebody_who_is_lost_for_long_is_not_made_up():
    tracks = walk([(0, 2, 0), (10, 2, 0), (30, -2, 0), (40, -2, 0)])
    lost = tracks[(tracks.time_s <= 10) | (tracks.time_s >= 30)]
    assert events(lost, ROOM) == [(0, "enter"), (10, "leave")]
    assert events(lost, DOOR) == []
    assert measure(lost, {}).people["seen_s"] == [20]
    watcher = Watcher({"room": ROOM})
    watcher.update(lost[lost.time_s <= 10])
    assert watcher.update(lost[:0], time_s=12) == []
    assert watcher.update(lost[:0], time_s=16) == [(10, 0, "room", "leave")]


@pytest.mark.parametrize("width_m", [0.5, 0.2, 0.1, 0.02])
@pytest.mark.parametrize("rate_hz", [0.5, 3])
def test_a_strip_is_visited_however_narrow_it_is(width_m, rate_hz):
    there_and_back = walk([(0, -2.1, 0), (4, 1.9, 0), (8, -2.1, 0)], rate_hz=rate_hz)
    visits = measure(there_and_back, {"strip": box(0, -1, width_m, 1)}).visits
    assert visits["dwell_s"] == pytest.approx([width_m] * 2, abs=0.005)


SHAPES = {"room": ROOM, "strip": box(-1, -3, -0.9, 5), "bend": LineString([(-2, 0), (2, 1), (2, 4)])}


def wandering(rng):
    paths = [np.c_[np.cumsum(rng.uniform(1, 6, 12)), rng.uniform(-3, 5, (12, 2))] for _ in range(8)]
    tracks = walk(*paths, rate_hz=3, jitter_m=0.08)
    return tracks[(tracks.time_s + 5 * tracks.id) % 30 > 7]


@pytest.mark.parametrize("seed", range(3))
def test_the_stretches_of_any_split_add_up_to_the_whole(seed):
    tracks = wandering(rng := np.random.default_rng(seed))
    cuts_s = np.sort([-np.inf, *rng.uniform(0, 50, 8), *rng.choice(tracks.time_s, 4), np.inf])
    whole, parts = birdsight.stats(tracks, SHAPES), []
    for span_s in pairwise(np.unique(cuts_s).tolist()):
        start, end = (each if np.isfinite(each) else None for each in span_s)
        parts.append(birdsight.stats(tracks, SHAPES, start=start, end=end))
    for table, column in (("lines", "left_to_right"), ("lines", "right_to_left"), ("zones", "total_dwell_s")):
        assert sum(vars(part)[table][column] for part in parts) == pytest.approx(vars(whole)[table][column])
    assert sum(part.people["seen_s"].sum() for part in parts) == pytest.approx(whole.people["seen_s"].sum())


def test_running_totals_are_those_of_the_rows_so_far():
    tracks, totals = wandering(np.random.default_rng(0)), Totals(SHAPES)
    for first, last in pairwise(range(0, len(tracks), 77)):
        totals.update(tracks[first:last])
        stats, figures = measure(tracks[:last], SHAPES), totals.figures()
        for table, names in ((stats.zones, ("room", "strip")), (stats.lines, ("bend",))):
            for row, name in enumerate(names):
                known = {key: value for key, value in figures[name].items() if value is not None}
                assert known == pytest.approx({key: table[key][row] for key in known}, abs=1e-3)
    assert len(known) == 3 and min(known.values()) > 0


@pytest.mark.parametrize("seed", range(3))
def test_instant_by_instant_gives_the_same_events(seed):
    tracks, shapes = wandering(np.random.default_rng(seed)), SHAPES
    whole, live = Watcher(shapes), Watcher(shapes)
    expected = whole.update(tracks) + whole.finish()
    found = [event for time_s in np.unique(tracks.time_s) for event in live.update(tracks[tracks.time_s == time_s])]
    assert sorted(found + live.finish()) == sorted(expected)
    assert len({event.kind for event in expected}) == 4


def test_the_tables():
    tracks = walk([(0, -2, 0), (8, 6, 0)], [(1, 1, 1), (5, 1, 1), (10, -4, 1.5)])
    stats = measure(tracks, {"room": ROOM, "empty": box(9, 9, 10, 10), "door": DOOR}, interval_s=5)
    assert stats.visits["dwell_s"] == pytest.approx([5, 4], abs=1e-3)
    assert [stats.zones[name][0] for name in ("visits", "total_dwell_s", "most_present")] == pytest.approx(
        [2, 9, 2], abs=1e-3
    )
    assert stats.occupancy["mean_present"] == pytest.approx([1.4, 0.4, 0, 0], abs=1e-3)
    assert [stats.lines[name][0] for name in ("left_to_right", "right_to_left")] == [1, 0]
    assert stats.people["distance_m"] == pytest.approx([8, np.hypot(5, 0.5)])
    assert stats.people["top_speed_m_s"] == pytest.approx([1, 1], abs=0.01)
    assert len(measure(tracks[:0], {"room": ROOM, "door": DOOR}).people["id"]) == 0
    with pytest.raises(InputError, match="--interval"):
        measure(tracks, {}, interval_s=0)


def test_jitter_adds_little_to_a_distance():
    tracks = walk([(0, 0, 0), (60, 72, 0)], rate_hz=25, jitter_m=0.05)
    assert measure(tracks, {}).people["distance_m"][0] == pytest.approx(72, rel=0.01)


def test_no_step_leads_to_another_level_or_across_a_blind_stretch():
    """Each crosses the door at 2.5 s: one while changing level, one unseen for 3 s, and one upstairs."""
    tracks = walk(*[[(0, -2.5, 0), (10, 7.5, 0)]] * 3)
    upstairs = (tracks.id == 2) | ((tracks.id == 0) & (tracks.time_s >= 2.5))
    tracks = replace(tracks, level=np.where(upstairs, "up", ""), cameras=1.0 + 0 * tracks.id)
    tracks = tracks[(tracks.id != 1) | (np.abs(tracks.time_s - 2.45) > 1.5)]
    tracks = replace(tracks, xy_m=np.add(tracks.xy_m, (0.05, 0)))
    shapes = Shapes(
        {"door": DOOR, "room": ROOM, "door above": DOOR, "above": ROOM}, {"door above": "up", "above": "up"}
    )
    stats, watcher = measure(tracks, shapes), Watcher(shapes)
    assert (stats.crossings["line"].tolist(), stats.crossings["id"].tolist()) == (["door above"], [2])
    assert stats.zones["total_dwell_s"] == pytest.approx([2.45, 7.95], abs=0.02)
    assert stats.people["distance_m"] == pytest.approx([9.9, 6.9, 10])
    one_by_one = [e for time_s in np.unique(tracks.time_s) for e in watcher.update(tracks[tracks.time_s == time_s])]
    whole = Watcher(shapes)
    assert sorted(one_by_one + watcher.finish()) == sorted(whole.update(tracks) + whole.finish())


def test_a_shape_with_no_level_lies_on_the_only_one(tmp_path, caplog):
    tracks = walk([(0, -2.5, 0), (10, 7.5, 0)])
    features = [
        {"properties": {"name": name, "level": level}, "geometry": DOOR.__geo_interface__}
        for name, level in (("plain", None), ("named", "up"), ("lost", "attic"))
    ]
    (tmp_path / "zones.geojson").write_text(json.dumps({"features": features}))
    stats = birdsight.stats(replace(tracks, level=np.full(len(tracks), "up")), tmp_path / "zones.geojson")
    assert stats.lines["crossings"].tolist() == [1, 1, 0]
    assert "Nobody comes near lost, on level attic. The map has level up." in caplog.text
