"""What detectors and spreadsheets do to tables and label files."""

import json

import pytest

import birdsight
from birdsight import InputError, io

HEADER = "camera,time_s,x1,y1,x2,y2,image_width,image_height"
PERSON, CAR = "c,0,10,20,40,100,640,480", "c,0,200,20,300,70,640,480"
MOT = "1,-1,11,21,30,80,1\n1204,-1,11,21,30,80,1\n"


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def converted(source):
    birdsight.convert(source, source.with_suffix(".parquet"), fps=2, size=(640, 480))
    return io.read_sightings(source.with_suffix(".parquet"))


def points(tmp_path, cells):
    return io.read_points(written(tmp_path / "a.csv", "time_s;x_m;y_m\n" + "".join(f"{c};1;2\n" for c in cells)))[0]


@pytest.mark.parametrize(("column", "person", "car"), [("class", 0, 2), ("cls", 0.0, 1.0), ("category_id", 1, 3)])
def test_numbered_classes_keep_only_people(tmp_path, caplog, column, person, car):
    file = written(tmp_path / "a.csv", f"{HEADER},{column}\n{PERSON},{person}\n{CAR},{car}")
    assert io.read_sightings(file).boxes.tolist() == [[10, 20, 40, 100]]
    assert f"{column} {person} is taken to be people" in caplog.text


@pytest.mark.parametrize(("column", "first", "second"), [("class", 5, 5), ("name", "Ada", "Bo")])
def test_one_class_or_peoples_names_keep_every_box(tmp_path, column, first, second):
    file = written(tmp_path / "a.csv", f"{HEADER},{column}\n{PERSON},{first}\n{CAR},{second}")
    assert len(io.read_sightings(file)) == 2


@pytest.mark.parametrize(
    ("column", "person", "car"), [("class", 2, 0), ("class", 2, 3), ("label", 1, 2), ("class", "Mensch", "Auto")]
)
def test_classes_that_do_not_show_the_people_are_refused(tmp_path, column, person, car):
    with pytest.raises(InputError, match="does not say which are people"):
        io.read_sightings(written(tmp_path / "a.csv", f"{HEADER},{column}\n{PERSON},{person}\n{CAR},{car}"))


@pytest.mark.parametrize("other", ["c.", "ｃ"])
def test_a_camera_typed_in_another_way_is_no_new_camera(tmp_path, other):
    with pytest.raises(InputError, match="spelled in another way"):
        io.read_sightings(written(tmp_path / "a.csv", f"{HEADER}\n{PERSON}\n{other}{CAR[1:]}"))


@pytest.mark.parametrize("day", ["13/05/2024", "5/13/2024", "13.05.2024", "2024/05/13", "13 May 2024"])
def test_dates_as_spreadsheets_save_them(tmp_path, day):
    assert points(tmp_path, [f"{day} 10:00:01", f"{day} 10:00:01,5"]).tolist() == [1_715_594_401, 1_715_594_401.5]


def test_dates_that_may_be_misread_are_refused(tmp_path):
    with pytest.raises(InputError, match="the day or the month"):
        points(tmp_path, ["01/02/2024 10:00:01"])
    with pytest.raises(InputError, match="count of days"):
        points(tmp_path, ["45425,4166782407", "45425,4166898148"])
    assert points(tmp_path, ["45425.416678", "45425.416689", "45425.5"])[-1] == 45425.5


@pytest.mark.parametrize("spelled", [str, float])
def test_cocos_ids_as_text_or_with_a_point(tmp_path, spelled):
    found = [
        {"image_id": spelled(n), "category_id": spelled(1), "bbox": [5, 5, 9, 30], "iscrowd": spelled(0)}
        for n in (2, 3)
    ]
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in (2, 3)]
    for content in (found, {"images": images, "annotations": found, "categories": [{"id": 1, "name": "person"}]}):
        seen = converted(written(tmp_path / "door.json", content))
        assert (seen.cameras, seen.time_s.tolist()) == (("door",), [1, 1.5])


@pytest.mark.parametrize("start", ["sep=,\n", "frame,id,bb_left,bb_top,bb_width,bb_height,conf\r\n"])
def test_mot_with_a_line_above(tmp_path, start):
    assert converted(written(tmp_path / "door.csv", start + MOT)).boxes.tolist() == [[10, 20, 40, 100]] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MOT.replace("1204", "1.204"), "1.204 is not a frame's number"),
        (MOT.replace("11", "n/a", 1), "MOTChallenge.*n/a"),
    ],
)
def test_mot_that_would_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        converted(written(tmp_path / "door.csv", text))


def test_new_names_for_a_rigs_cameras_are_tidied(tmp_path):
    rig = written(tmp_path / "a.json", {"cameras": [{"name": name, "image_size": [64, 48]} for name in "ab"]})
    with pytest.raises(InputError, match="a different name"):
        birdsight.convert(rig, tmp_path / "b.json", names=["Café", "Cafe\u0301"])


def test_a_header_of_corners_is_not_taken_for_mots_widths(tmp_path):
    seen = converted(written(tmp_path / "door.csv", f"frame,id,x1,y1,x2,y2,conf\n{MOT}"))
    assert seen.boxes.tolist() == [[11, 21, 30, 80]] * 2
