from dataclasses import replace
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from shapely import LineString, box
from test_events import walk, wandering

import birdsight
from birdsight.analytics import Shapes, Totals, measure
from birdsight.core import Camera, Clock, Lens, Move, Rig, Tracks, pose_from_angles
from birdsight.io import parse_drawing, workbook
from birdsight.store import ShapeEditor, read_shapes

BERLIN = Clock("Europe/Berlin")
ROOM, DOOR = box(0, -2, 4, 2), LineString([(0, -2), (0, 2)])


def moving(*paths):
    """With the speeds and headings of the way to each one's next row."""
    tracks = walk(*paths, rate_hz=2)
    velocity = np.zeros(len(tracks), complex)
    for person in range(len(paths)):
        way = 2 * np.diff(tracks.xy_m[tracks.id == person] @ (1, 1j))
        velocity[tracks.id == person] = np.append(way, way[-1])
    return replace(tracks, speed_m_s=np.abs(velocity), heading_deg=np.angle(velocity, deg=True))


def passer(time_s, y_m=0.0):
    return [(time_s, -2, y_m), (time_s + 8, 6, y_m)]


def rows(table, *names):
    return list(zip(*(table[name].tolist() for name in names), strict=True))


@pytest.mark.parametrize(("day", "hours"), [((3, 29), 23), ((10, 25), 25)])
def test_hours_and_days_are_local_when_the_clocks_change(day, hours):
    start_s = BERLIN.time_s(datetime(2026, *day))
    tracks = moving(*(passer(start_s + 3600 * hour + 60) for hour in range(hours + 1)))
    stats = measure(tracks, Shapes({"door": DOOR}, roles={"door": "in_on_right"}), clock=BERLIN)
    assert stats.lines_by_hour["footfall_in"].tolist() == [1] * (hours + 1)
    shown = [each.hour for each in stats.lines_by_hour["from_local"].tolist()]
    assert shown[:4] == ([0, 1, 3, 4] if hours == 23 else [0, 1, 2, 2]) and shown[-1] == 0
    assert rows(stats.lines_by_day, "footfall_in", "footfall_out") == [(hours, 0), (1, 0)]
    assert rows(stats.lines_by_weekday, "weekday", "footfall_in") == [("Monday", 1), ("Sunday", hours)]


def test_a_weekday_is_the_mean_of_its_recorded_days_in_a_zone_off_the_full_hour():
    clock = Clock("Asia/Kathmandu", Clock("Asia/Kathmandu").time_s(datetime(2026, 6, 1, 9, 59)))
    week_s = 7 * 86400
    tracks = moving(passer(0), passer(100), passer(200), passer(2 * week_s))
    stats = measure(tracks, {"door": DOOR}, clock=clock)
    assert rows(stats.lines_by_hour, "from_local", "crossings")[:2] == [
        (datetime(2026, 6, 1, h), h - 8) for h in (9, 10)
    ]
    assert rows(stats.lines_by_weekday, "weekday", "days", "crossings")[0] == ("Monday", 2, 2)
    assert np.isnan(stats.lines_by_weekday["crossings"][1:]).all()


def above(name, x_m):
    return Camera(
        name, (640, 480), Lens("pinhole", 500, 500, 320, 240, (0,) * 5), pose_from_angles((x_m, 0, 8), 90, 90, 0)
    )


def test_time_that_was_not_recorded_or_blind_is_empty_and_never_0():
    """The far camera fails in the second hour and is knocked in the fifth. Nothing runs in the third."""
    rig = Rig((replace(above("far", 30), moves=(Move(4.5 * 3600, None),)), above("near", 2), above("unused", 30)))
    recorded = {"near": np.array([(0, 7200.2), (10800, 18000)]), "far": np.array([(0, 3600), (10800, 18000)])}
    shapes = {"near": ROOM, "far": box(29, -1, 31, 1), "nowhere": box(90, 0, 91, 1)}
    tracks = moving([(14400, 30, 0), (15300, 30, 0)], passer(10))
    stats = measure(tracks, shapes, rig=rig, recorded=recorded)
    hourly = {name: column.reshape(3, 5) for name, column in stats.zones_by_hour.items()}
    assert hourly["coverage"].round(3).tolist() == [[1, 1, 0, 1, 1], [1, 0, 0, 1, 0.5], [0] * 5]
    assert np.array_equal(hourly["visits"][0], [1, 0, np.nan, 0, 0], equal_nan=True)
    assert np.array_equal(hourly["mean_present"][1], [0, np.nan, np.nan, 0, 0.5], equal_nan=True)
    assert np.array_equal(stats.zones["visits"], [1, 1, np.nan], equal_nan=True)
    assert [gap for gap in rows(stats.gaps, "name", "from_s", "to_s") if gap[0] != "nowhere"] == [
        ("far", 3600, 7200.2),
        ("", 7200.2, 10800),
        ("far", 16200, 18000),
    ]
    for span_s in ((7300, 9000), (20000, np.inf), (-np.inf, -5)):
        assert np.isnan(measure(tracks, shapes, span_s=span_s, rig=rig, recorded=recorded).zones["visits"]).all()
    (heat,) = stats.heat_maps
    assert np.nansum(heat.seconds) == 908 and np.isnan(heat.seconds[0, heat.centres_m[0].searchsorted(16)])
    assert np.nanmax(stats.heat_map["density_per_m2"]) == pytest.approx(900 / 9000 / 0.25**2)


def test_a_visit_goes_on_while_somebody_is_hidden_but_not_at_a_door():
    hidden = [(100, -2, 0), (104, 2, 0), (110, 2, 0)], [(130, 2.5, 0), (140, 2.5, 0), (143, 5.5, 0)]
    flicker, sits = [(402, 1, 1), (470, 1, 1)], [(900, 1, 1), (970, 1, 1)]  # the recording resumes at 900 s
    tracks = moving(*hidden, flicker, sits, *map(passer, (*range(0, 90, 10), 385, 395)))
    stats, totals = measure(tracks, {"room": ROOM, "all": box(-9, -9, 9, 9)}), Totals({"room": ROOM})
    assert [row for row in rows(stats.visits, "id", "zone", "stopped_s") if row[0] < 3 and "room" in row] == [
        (0, "room", 36)
    ]
    assert stats.zones["visits"].tolist() == [13, 15]
    assert np.sort(stats.visits["dwell_s"][stats.visits["zone"] == "room"])[-2:] == pytest.approx([39.5, 70], abs=0.01)
    for time_s in range(0, 980, 7):
        totals.update(tracks.between(time_s, time_s + 7))
    assert totals.figures()["room"]["total_dwell_s"] == pytest.approx(stats.zones["total_dwell_s"][0], abs=0.01)


SHOP = {"queue": box(0, 0, 4, 2), "till": box(4, 0, 6, 2), "back": box(7, 0, 9, 2), "all": box(-1, -1, 10, 9)}
CUSTOMERS = (
    [(0, -2, 1), (5, 3, 1), (30, 3, 1), (32, 5, 1), (50, 5, 1), (54, 5, 5)],  # served after 29 s
    [(10, -2, 1), (14, 2, 1), (50, 2, 1), (53, 5, 1), (70, 5, 1), (74, 5, 5)],  # served after 40 s
    [(20, -2, 1), (23, 1, 1), (40, 1, 1), (44, 1, 5)],  # gives up after 19 s
    [(80, 1, 5), (88, 1, -3)],  # crosses the queue
    [(90, -2, 1), (93, 1, 1), (110, 1, 1)],  # is lost
    [(0, 1, 5), (4, 1, 1.5), (12, 1, 1.5), (20, 8, 1.5), (30, 8, 1.5)],  # staff, which shows only later
)


@pytest.mark.parametrize("till", ["service", ""])
def test_waits_flows_and_staff(till):
    stats = measure(moving(*CUSTOMERS), Shapes(SHOP, roles={"queue": "queue", "till": till, "back": "staff"}))
    assert rows(stats.waits, "id", "outcome") == [(0, "served"), (1, "served"), (2, "gave up"), (4, "unknown")]
    figures = rows(stats.queues, "joined", "served", "gave_up", "mean_wait_s", "mean_give_up_s", "longest_length")
    assert figures[0] == pytest.approx((4, 2, 1, 34.5, 19, 3), abs=0.01)
    assert rows(stats.flows, "from_zone", "to_zone", "moves", "share") == [("queue", "till", 2, 1)]
    assert sorted(rows(stats.paths, "path", "trips")) == [("queue", 2), ("queue → till", 2)]
    assert rows(stats.zones, "visits", "stops", "share_stopped")[0] == (5, 4, 0.8)
    assert stats.staff["id"].tolist() == [5] and stats.zones["visits"][2] == 1
    assert stats.heat_map["seconds"].sum() == stats.people["seen_s"].sum() == 170
    assert rows(stats.crowd, "people", "mean_present", "most_present") == [(5, 170 / 110, 3)]
    picked = measure(moving(*CUSTOMERS), SHOP, staff={0, 5})
    assert picked.people["id"].tolist() == [1, 2, 3, 4] and picked.zones["visits"].tolist() == [4, 1, 0, 4]


def test_groups_and_who_faces_whom():
    three = [[(0, 0, y_m), (20, 20, y_m)] for y_m in (0, 0.8, 1.6)]
    overtakes, meets = [(4, 0, -0.7), (16, 20, -0.7)], [(0, 20, 2.5), (20, 0, 2.5)]
    talking = [[(0, x_m, 9), (20, x_m, 9)] for x_m in (0, 1, 2.5)]
    tracks = moving(*three, overtakes, meets, *talking)
    stats = measure(replace(tracks, heading_deg=np.where(tracks.id > 5, 180, tracks.heading_deg)), {})
    assert rows(stats.groups, "group_id", "id", "size") == [(1, person, 3) for person in range(3)]
    pairs = rows(stats.pairs, "id", "other_id", "faces_s", "faced_s", "face_to_face_s", "mean_distance_m")
    assert [pair for pair in pairs if pair[0] > 4] == [(5, 6, 20, 20, 20, 1), (6, 7, 0, 20, 0, 1.5)]
    assert np.isnan(measure(walk(*talking), {}).pairs["faces_s"]).all()


@pytest.mark.parametrize("seed", range(3))
def test_pieces_give_the_tables_of_the_whole(seed):
    tracks = wandering(rng := np.random.default_rng(seed))
    shapes = Shapes(
        {"room": ROOM, "next": box(-3, -3, 0, 5), "door": DOOR, "all": box(-9, -9, 9, 9)}, roles={"all": "queue"}
    )
    cuts_s = np.r_[-np.inf, np.sort(rng.uniform(0, 50, 9)), np.inf]
    whole, cut = (
        measure(each, shapes, span_s=(3.3, 41.7)) for each in (tracks, map(tracks.between, cuts_s, cuts_s[1:]))
    )
    for name, table in whole.tables.items():
        for key, column in table.items():
            own = cut.tables[name][key]
            assert own.tolist() == (pytest.approx(column.tolist(), nan_ok=True)), (name, key)
    assert len(whole.pairs["id"]) > 3 and len(whole.flows["moves"]) > 1


def test_the_nearest_person_is_that_of_a_search_through_all():
    xy_m = np.random.default_rng(0).normal(0, (3, 12), (60, 2))
    stats = measure(walk(*([(0, *place), (1, *place)] for place in xy_m), rate_hz=1), {})
    apart_m = np.sort(np.linalg.norm(xy_m - xy_m[:, None], axis=2))
    assert stats.crowd["mean_nearest_m"][0] == pytest.approx(apart_m[:, 1].mean())


def test_the_workbook_has_dates_numbers_text_and_blanks(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_ROWS", 50)
    start_s = BERLIN.time_s(datetime(2026, 7, 1, 9, 30))
    tracks, shapes = moving(passer(start_s), passer(start_s + 7200)), {"=1+1": ROOM, "007": ROOM, "http://a": DOOR}
    birdsight.stats(tracks, shapes, timezone="Europe/Berlin", out=tmp_path)
    book = openpyxl.load_workbook(tmp_path / "figures.xlsx")
    head, *cells = book["zones_by_hour"].iter_rows(max_col=4)
    assert [cell.value for cell in head] == ["zone", "from_local", "to_local", "visits"]
    assert [(cell.value, cell.data_type) for cell in cells[0]] == [
        ("=1+1", "s"),
        *((datetime(2026, 7, 1, hour), "d") for hour in (9, 10)),
        (1, "n"),
    ]
    assert (cells[1][3].value, cells[3][0].value) == (None, "007")
    assert "occupancy" not in book and "occupancy.csv" in dict(book["about"].values)["occupancy"]
    assert sum(sum(row[1:]) for row in list(book["heat_map"].values)[1:]) == 16
    assert (tmp_path / "lines_by_hour.csv").read_text().splitlines()[2].split(",")[3:6] == [""] * 3
    assert "Europe/Berlin" in (tmp_path / "plots.svg").read_text()

    birdsight.stats(Tracks.concatenate([]), {}, out=tmp_path)
    assert not (tmp_path / "lines_by_hour.csv").exists() and not (tmp_path / "heat_map.png").exists()
    (tmp_path / "zones.csv").write_text((tmp_path / "zones.csv").read_text().replace("\n", ",my notes\n"))
    with pytest.raises(birdsight.InputError, match=r"zones\.csv exists"):
        birdsight.stats(tracks[:0], {}, out=tmp_path)
    (tmp_path / "zones.csv").unlink()
    book.save(tmp_path / "figures.xlsx")
    with pytest.raises(birdsight.InputError, match=r"figures\.xlsx exists"):
        birdsight.stats(tracks[:0], {}, out=tmp_path)


def test_a_role_is_kept_through_edits_and_a_wrong_one_is_named(tmp_path, caplog):
    def zone(name, role):
        return {"properties": {"name": name, "Role": role}, "geometry": ROOM.__geo_interface__}

    editor, rig = ShapeEditor(tmp_path / "zones.geojson"), Rig(())
    for edit in (
        {"after": zone("a", " Queue")},
        {"after": zone("b", "")},
        {"before": zone("b", ""), "after": zone("b", "staff")},
    ):
        editor.apply(edit, rig)
    assert read_shapes(tmp_path / "zones.geojson", rig).roles == {"a": "queue", "b": "staff"}
    editor.apply({"before": zone("a", "queue"), "after": zone("a", "")}, rig)
    assert read_shapes(tmp_path / "zones.geojson", rig).roles == {"b": "staff"}
    assert parse_drawing([zone("a", "in_on_left")], None).roles == {}
    assert "a zone's is one of queue, service, staff" in caplog.text
