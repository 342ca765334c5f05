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


def test_boxes_as_fractions_become_pixels(tmp_path):
    (tmp_path / "boxes.csv").write_text(f"{HEADER}\nc,0,0.25,0.5,0.5,1,1,640,480")
    assert io.read_sightings(tmp_path / "boxes.csv").boxes.tolist() == [[160, 240, 320, 480]]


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
    io.write_tracks(tracks, tmp_path / "tracks.csv")
    lines = (tmp_path / "tracks.csv").read_text().splitlines()
    assert lines[:2] == ["time_s,id,x_m,y_m,heading_deg,speed_m_s", "0.4,3,1.0,-2.5,,0.0"]
    assert_same(io.read_tracks(tmp_path / "tracks.csv"), tracks)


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
