from dataclasses import replace

import duckdb
import numpy as np
import pytest

from birdsight import io
from birdsight.core import InputError, Sightings, Tracks

CLEAN = """camera,time_s,x1,y1,x2,y2,score,image_width,image_height
1.10,0.5,1100.5,20,1200,300.25,0.9,1920,1080
1.10,1,,,,,,1920,1080
Café,0.5,10,20,30,40,0.5,640,480
"""
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace("0.5", "0,5").replace(".25", ",25").replace("0.9", "0,9")
AS_USERS_SAVE_IT = {
    "clean": CLEAN.encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "excel": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": f"Export,,,,,,,,\n\n{CLEAN},,,,,,,,\n\n".encode(),
    "decimal commas": EUROPEAN.encode(),
    "points between thousands": EUROPEAN.replace("1920", "1.920").replace("1100", "1.100").encode(),
    "commas between thousands": CLEAN.replace("1100.5", '"1,100.5"').replace("1920", '"1,920"').encode(),
    "spaces": CLEAN.replace(",", ", ").encode(),
    "spelled headers": CLEAN.replace("time_s", "Time (s)").replace("image_width", "Image Width").encode(),
    "pasted from a chat": f"```csv\n{CLEAN}```\n".encode(),
    "units in a row": "\n".join([HEADER, ",[s],px,px,px,px,-,px,px", *ROWS]).encode(),
    "units in the cells": CLEAN.replace("1.10,0.5,", "1.10,0.5 s,").replace("é,0.5", "é,０．５s").encode(),
    "a detector's names": CLEAN.replace("x1,y1,x2,y2,score", "xmin,ymin,xmax,ymax,confidence").encode(),
    "joined files": "\n".join([HEADER, ROWS[2], HEADER, "# again", ROWS[1], ROWS[0], ROWS[0]]).encode(),
}


def assert_same(found, expected):
    for name, value in vars(expected).items():
        np.testing.assert_equal(getattr(found, name), value, err_msg=name)


def random_sightings(seed):
    random, count = np.random.default_rng(seed), 60
    corners = random.uniform(0, 300, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 100, (count, 2))])
    boxes[random.random(count) < 0.2] = np.nan
    joints = random.uniform(0.1, 1, (count, 17, 3))
    joints[random.random((count, 17)) < 0.3] = np.nan, np.nan, 0
    return Sightings.from_rows(
        random.choice(["007", 'it\'s, "odd"', "=1+1", "门"], count),
        random.integers(0, 12, count) / 3 + 1.7e9,
        boxes,
        random.random(count),
        (640, 480),
        joints=joints,
        appearance=random.random((count, 11), np.float32),
        pose_features=random.random((count, 3), np.float32),
        person_id=random.integers(-1, 5, count),
    )


@pytest.mark.parametrize("form", AS_USERS_SAVE_IT)
def test_files_as_users_save_them_read_alike(tmp_path, form):
    (tmp_path / "boxes.csv").write_bytes(AS_USERS_SAVE_IT[form])
    sightings = io.read_sightings(tmp_path / "boxes.csv")
    assert sightings.cameras == ("1.10", "Café")
    assert sightings.frame_time_s.tolist() == [0.5, 1.0, 0.5]
    assert sightings.boxes.tolist() == [[1100.5, 20, 1200, 300.25], [10, 20, 30, 40]]
    assert sightings.score.tolist() == [0.9, 0.5]
    assert sightings.image_sizes.tolist() == [[1920, 1080], [640, 480]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        ("a,b\n1,2", "no line that names its columns"),
        (CLEAN.replace("y2", "bottom"), "no column y2"),
        (CLEAN.replace("score", "x1"), "more than one column named x1"),
        (f"Title\n{CLEAN}\nc,2,1,2,x,4,1,640,480", "line 7: x2 is not a number: 'x'"),
        (f"{CLEAN}c,2,1,2,3,4,1,640,480,9", "line 5: there are more cells"),
        (f"{CLEAN}c,2,1,2", "line 5: image_width is empty"),
        (f"{CLEAN}c,2,1,2,,4,1,640,480", "line 5: the box lacks a corner"),
        (f"{CLEAN}c,2,100,200,30,80,1,640,480", "not the width and height"),
        (f"{CLEAN}Café,2,1,2,3,4,1,320,240", "more than one size"),
        (f"{CLEAN}Total,2,1,2,3,4,1,4480,2640", "line 5: this row holds totals"),
        (f'{HEADER}\nc,"1,250",1,2,3,4,1,640,480', "read in two ways"),
        (f"{CLEAN}CAFÉ,2,1,2,3,4,1,640,480", "line 5: camera Café is spelled in another way"),
        (f"{CLEAN}c,2,1,2,3,4,87,640,480", "line 5: a score is from 0 to 1: '87'"),
        (f"{HEADER}\n,ms,,,,,,,\n{ROWS[0]}", "line 2: time_s is not a number: 'ms'"),
        (f"{CLEAN}c,20 ms,1,2,3,4,1,640,480", "line 5: time_s is not a number: '20 ms'"),
        (f"{HEADER}\nc,1714557600500,1,2,3,4,1,640,480", "must be in seconds"),
        (f"{HEADER}\nc,1.71456E+09,1,2,3,4,1,640,480", "a spreadsheet has rounded time_s"),
        (f"{HEADER.replace('x1,y1,x2,y2', 'x,y,w,h')}\nc,0,0.5,0.5,0.1,0.2,1,640,480", "centre or its upper left"),
        (f"{HEADER.replace('x1,y1,x2,y2', 'x,y,w,h')}\nc,0,300,380,80,200,1,640,480", "centre or its upper left"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "boxes.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"boxes.csv.*{cause}"):
        io.read_sightings(tmp_path / "boxes.csv")


def test_a_damaged_parquet_file_is_refused(tmp_path):
    io.write_sightings(random_sightings(0), tmp_path / "cut.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "cut.parquet").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cut\.parquet cannot be read"):
        io.read_sightings(tmp_path / "cut.parquet")


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("x1,y1,x2,y2", "0.25,0.5,0.5,1"),
        ("Left,Top,Right,Bottom", "160,240,320,480"),
        ("left,top,width,height", "0.25,0.5,0.25,0.5"),
        ("x,y,w,h", "160,240,160,240"),
        ("cx,cy,w,h", "240,360,160,240"),
        ("x_center,y_center,width,height", "0.375,0.75,0.25,0.5"),
    ],
)
def test_boxes_are_read_as_their_columns_say(tmp_path, names, cells):
    (tmp_path / "boxes.csv").write_text(f"{HEADER.replace('x1,y1,x2,y2', names)}\nc,0,{cells},1,640,480")
    assert io.read_sightings(tmp_path / "boxes.csv").boxes.tolist() == [[160, 240, 320, 480]]


def test_one_cameras_fractions_beside_anothers_pixels(tmp_path):
    (tmp_path / "boxes.csv").write_text(f"{HEADER}\na,0,0.25,0.5,0.5,1,1,640,480\nb,0,160,240,320,480,1,640,480")
    assert io.read_sightings(tmp_path / "boxes.csv").boxes.tolist() == [[160, 240, 320, 480]] * 2


def test_other_classes_than_people_leave_only_their_frames(tmp_path):
    (tmp_path / "boxes.csv").write_text(f"{HEADER},class\nc,0,1,2,3,4,1,64,48,Person\nc,1,5,6,7,8,1,64,48,car")
    sightings = io.read_sightings(tmp_path / "boxes.csv")
    assert (sightings.boxes.tolist(), sightings.frame_time_s.tolist()) == ([[1, 2, 3, 4]], [0, 1])


def test_odometry_finds_its_cameras_however_they_were_typed(tmp_path, caplog):
    rows = ["0,Zoe\u0308 1,0,0,170", "1,Zoë\u00a01,2,4,-170", "0,other,0,0,0"]
    (tmp_path / "a.csv").write_text("\n".join(["time_s,camera,x_m,y_m,heading_deg", *rows]), encoding="utf-8")
    sightings = Sightings.from_arrays("Zoë 1", 0.5, [[1, 2, 3, 4]], (64, 48))
    assert io.read_odometry(tmp_path / "a.csv").added_to(sightings).odometry.tolist() == [[1, 2, 180]]
    assert "odometry for other" in caplog.text


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_sightings_survive_a_round_trip(tmp_path, seed, ending):
    sightings = random_sightings(seed)
    if ending == "parquet":
        sightings = replace(sightings, clock_hints_s=np.array([[0, np.nan], [1.5, 0], [np.nan, -3], [2, np.nan]]))
    io.write_sightings(random_sightings(9), tmp_path / "a=b" / f"it1's.{ending}")  # a glob would take this one
    io.write_sightings(sightings, tmp_path / "a=b" / f"it[1]'s.{ending}")
    assert_same(io.read_sightings(tmp_path / "a=b" / f"it[1]'s.{ending}"), sightings)


def test_a_name_is_no_formula_in_a_spreadsheet(tmp_path):
    io.write_sightings(random_sightings(0), tmp_path / "boxes.csv")
    assert "\n'=1+1," in (tmp_path / "boxes.csv").read_text(encoding="utf-8")


def test_tracks_are_written_with_blanks_and_read_back(tmp_path):
    places = np.array([[1.0, -2.5], [0.0, 3.0]])
    tracks = Tracks(np.array([0.4, 0.4]), np.array([3, 7]), places, np.array([np.nan, 90]), np.array([0.0, 1.25]))
    upstairs = {"z_m": [0, 3.5], "level": ["", "nan"], "cameras": [np.nan, 2], "error_m": [np.nan, 0.12]}
    tracks = replace(tracks, **{name: np.array(column) for name, column in upstairs.items()})
    io.write_tracks(tracks, tmp_path / "tracks.csv")
    lines = (tmp_path / "tracks.csv").read_text().splitlines()
    assert lines[:2] == [
        "time_s,id,x_m,y_m,heading_deg,speed_m_s,z_m,level,cameras,error_m",
        "0.4,3,1.0,-2.5,,0.0,0.0,,,",
    ]
    assert_same(io.read_tracks(tmp_path / "tracks.csv"), tracks)
    assert io.track_lines(tracks).splitlines() == lines[1:]
    assert_same(io.parse_track_lines(io.track_lines(tracks).encode()), io.read_tracks(tmp_path / "tracks.csv"))


def test_points_are_sorted_and_lose_blanks_and_repeats(tmp_path):
    (tmp_path / "points.csv").write_text("time_s,x_m,y_m\n2,1,1\n1,5,6\n3,,\n2,1,1\n")
    time_s, xy_m = io.read_points(tmp_path / "points.csv")
    assert (time_s.tolist(), xy_m.tolist()) == ([1, 2], [[5, 6], [1, 1]])
    assert io.holds_points(tmp_path / "points.csv")


def test_real_joints_are_read(shared):
    sightings = io.read_sightings(shared / "data/shelf/detections.csv")
    assert sightings.joints[0, 0].tolist() == [659.679, 163.154, 0.8569]
    assert np.isnan(sightings.joints[0, 2, :2]).all()


@pytest.mark.parametrize(
    ("cells", "first_s"),
    [
        (("9:59:59.5", "10:00:01"), 35_999.5),
        (("2024-05-01 23:59:59.5", "2024-05-02T00:00:01"), 1_714_607_999.5),
        (("2024-05-02T01:59:59.5+02:00", "2024-05-02T00:00:01Z"), 1_714_607_999.5),
    ],
)
def test_clock_times_become_seconds(tmp_path, cells, first_s):
    (tmp_path / "a.csv").write_text("time_s,x_m,y_m\n" + "".join(f"{cell},1.5,2\n" for cell in cells))
    assert io.read_points(tmp_path / "a.csv")[0].tolist() == [first_s, first_s + 1.5]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(("23:59:59", "00:00:01"), "cross midnight"), (("01:30", "01:31"), "not a number")],
)
def test_ambiguous_clock_times_are_refused(tmp_path, cells, cause):
    (tmp_path / "a.csv").write_text("time_s,x_m,y_m\n" + "".join(f"{cell},1.5,2\n" for cell in cells))
    with pytest.raises(InputError, match=cause):
        io.read_points(tmp_path / "a.csv")


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMPTZ"])
def test_a_parquet_column_of_dates_becomes_unix_time(tmp_path, kind):
    row = f"SELECT '2024-05-01 10:00:00.5+00'::{kind} AS time_s, 1.0 AS x_m, 2.0 AS y_m"
    duckdb.sql(row).write_parquet(str(tmp_path / "a.parquet"))
    assert io.read_points(tmp_path / "a.parquet")[0].tolist() == [1_714_557_600.5]
