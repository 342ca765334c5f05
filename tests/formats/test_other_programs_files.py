"""Files in the layouts that other programs really write."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from test_detections import VIDEO, converted, written

import birdsight
from birdsight.core import JOINT_NAMES, InputError, Sightings
from birdsight.io import read_rig, read_sightings, write_sightings
from birdsight.simulation import simulate

WALKER, WIDE = "101,81,40,120", "201,151,150,60"


@pytest.fixture
def case(shared, tmp_path):
    def read(name):
        birdsight.convert(shared / "cases/files" / name, tmp_path / "seen.csv", fps=25, size=(640, 480))
        seen = read_sightings(tmp_path / "seen.csv")
        (tmp_path / "seen.csv").unlink()
        return seen

    return read


@pytest.fixture(scope="module")
def bodies(shared):
    """(N, 18, 3) real joints, and a blank one."""
    joints = read_sightings(shared / "data/shelf/detections.csv").joints[::40]
    return np.nan_to_num(np.pad(joints[(joints[..., 2] > 0).sum(axis=1) >= 4], ((0, 0), (0, 1), (0, 0))))


def test_the_known_cases(case, shared, tmp_path):
    for name in ("door", "people_only"):
        assert case(f"boxmot-class0/{name}.txt").score.tolist() == [0.91, 0.90, 0.88]
    assert case("boxmot-class0/newer.txt").score.tolist() == [0.91, 0.90]
    for name in ("coco17", "halpe26"):
        seen = case(f"alphapose-halpe/{name}.json")
        assert (seen.boxes.tolist(), seen.score.tolist()) == ([[175, 85, 225, 267], [179, 85, 229, 267]], [1, 1])
        assert seen.joints[0, -1].tolist() == [190, 260, 0.9]
    seen = case("supervision-csv/door.csv")
    assert (seen.cameras, seen.time_s.tolist(), seen.boxes[:, 0].tolist()) == (("door",), [0, 0.04], [100, 104])
    for name in ("", "intri.yml", "extri.yml"):
        birdsight.convert(shared / "cases/files/easymocap-rig/calib" / name, tmp_path / "rig.json")
        rig = read_rig(tmp_path / "rig.json")
        assert (rig.names, rig["01"].image_size) == (("01", "02"), (1920, 1080))
        places_m = np.array([camera.world_from_camera[:3, 3] for camera in rig.cameras])
        assert places_m == pytest.approx(np.array([(0, -4, 2.5), (4, 0, 2.5)]), abs=1e-4)


@pytest.mark.parametrize(
    ("person", "other", "labels"),
    [
        ("0.8,0,-1", "0.9,2,-1", None),
        ("0.8,1", "0.9,3", None),
        ("0.8,1,0,0", "0.9,4,0,1", None),
        ("1,2,1.0", "1,1,1.0", "car\r\nPerson\r\n"),
        ("1,1,0.8", "1,0,0.9", "ball\nplayer\nreferee"),
    ],
)
def test_mot_classes(tmp_path, person, other, labels):
    if labels:
        written(tmp_path / "labels.txt", labels)
    seen = converted(written(tmp_path / "door.txt", f"1,1,{WALKER},{person}\n1,2,{WIDE},{other}"), **VIDEO)
    assert seen.boxes.tolist() == [[100, 80, 140, 200]]
    assert seen.score[0] == (0.8 if "0.8" in person else 1)


def test_mot_classes_that_name_no_person_are_refused(tmp_path):
    file = written(tmp_path / "door.txt", f"1,1,{WALKER},1,2,1\n1,2,{WIDE},1,1,1")
    with pytest.raises(InputError, match=r"which of its classes.*labels\.txt"):
        converted(file, **VIDEO)


def test_supervisions_class_numbers():
    def kept(classes, **options):
        boxes = np.array([(0, 0, 40, 120), (0, 0, 150, 60)], float)
        detections = SimpleNamespace(xyxy=boxes, class_id=np.array(classes), confidence=None, data={})
        return Sightings.from_supervision(detections, "door", 0, (640, 480), **options).boxes[:, 2].tolist()

    assert kept([0, 2]) == kept([1, 3]) == kept([5, 0], person_class=5) == [40]
    assert kept([2, 2]) == kept([9, 1]) == []


def test_a_table_with_no_frame_numbers_is_refused_for_that(tmp_path):
    file = written(tmp_path / "door.csv", "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id\n1,2,30,90,0,0.9,1")
    with pytest.raises(InputError, match="frame_index"):
        converted(file, **VIDEO)


def posed(folder, people, name="{frame:04}_keypoints.json"):
    for frame, person in enumerate(people):
        written(folder / name.format(frame=frame), {"people": [{"pose_keypoints_2d": person.ravel().tolist()}]})
    return folder


@pytest.mark.parametrize("count", [25, 26, 135])
def test_models_that_begin_with_cocos_joints(bodies, tmp_path, count):
    joints = bodies[:, [*range(17), 5, 0, *[15, 16] * 60][:count]]
    seen = converted(posed(tmp_path / "door", joints), fps=25, size=(1032, 776))
    assert np.nan_to_num(seen.joints) == pytest.approx(bodies[:, :17])


@pytest.mark.parametrize("seed", range(4))
def test_joints_in_an_unknown_order_need_their_names(bodies, tmp_path, seed):
    order = np.random.default_rng(seed).permutation(17)
    with pytest.raises(InputError, match="no human body"):
        converted(posed(tmp_path / "door", bodies[:, order]), fps=25, size=(1032, 776))
    names = [JOINT_NAMES[index].title().replace("eft_", "").replace("ight_", "") for index in order]
    content = {
        "images": [{"id": 0, "file_name": "0.jpg", "width": 1032, "height": 776}],
        "annotations": [{"image_id": 0, "category_id": 1, "keypoints": bodies[0, order].ravel().tolist()}],
        "categories": [{"id": 1, "name": "person", "keypoints": names}],
    }
    seen = converted(written(tmp_path / "named.json", json.dumps(content)), fps=25)
    assert np.nan_to_num(seen.joints[0]) == pytest.approx(bodies[0, :17])


@pytest.mark.parametrize("name", ["frame_{frame:04}_cam%d_keypoints.json", "cam%d_{frame}.json", "{frame}-cam%d.json"])
def test_a_cameras_number_is_not_a_frames(bodies, tmp_path, name):
    for camera in range(1, 5):
        posed(tmp_path / "pose", bodies[:3, :17], name % camera)
    seen = converted(tmp_path / "pose", fps={"*": 10, "cam2": 5}, size=(1032, 776))
    assert seen.cameras == ("cam1", "cam2", "cam3", "cam4")
    assert (seen.times_of("cam1").tolist(), seen.times_of("cam2").tolist()) == ([0, 0.1, 0.2], [0, 0.2, 0.4])


def test_the_order_of_rows_changes_nothing(tmp_path):
    write_sightings(simulate("demo", 2, duration_s=10).sightings, tmp_path / "a.csv")
    header, *rows = (tmp_path / "a.csv").read_text().splitlines()
    written(tmp_path / "b.csv", "\n".join([header, *rows[::-1]]))
    one, other = (birdsight.run(tmp_path / name).tracks for name in ("a.csv", "b.csv"))
    assert len(one) > 100
    assert (one.id.tolist(), one.xy_m.tolist()) == (other.id.tolist(), other.xy_m.tolist())


def test_arrays_of_the_wrong_shape_get_an_error():
    camera = simulate("demo", 0, duration_s=1).rig.cameras[0]
    for fault in (
        lambda: Sightings.from_arrays("door", 0, [[1, 2, 3, 4], [1, 2, 3]], (640, 480)),
        lambda: camera.lift(np.zeros((4, 3))),
        lambda: camera.lift(np.zeros((4, 1))),
        lambda: camera.project([[1, 2]]),
        lambda: birdsight.track(np.zeros((1, 3)), area=[(0, 0), (1, 0), (1,)]),
    ):
        with pytest.raises(InputError, match=r"rows|corners"):
            fault()
