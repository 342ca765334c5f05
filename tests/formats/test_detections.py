import json

import numpy as np
import pytest

import birdsight
from birdsight.core import JOINT_NAMES, InputError, Sightings
from birdsight.io import read_sightings, write_rig
from birdsight.simulation import simulate

BODY_25 = (
    "nose neck right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist mid_hip right_hip right_knee "
    "right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear left_ear"
)
VIDEO = {"fps": 10, "size": (640, 480)}


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def converted(source, **options):
    birdsight.convert(source, source.parent / "sightings.parquet", **options)
    return read_sightings(source.parent / "sightings.parquet")


def test_mot_sequences_describe_themselves(tmp_path):
    for name in ("north", "south"):
        written(tmp_path / "mot" / name / "seqinfo.ini", "[Sequence]\nframeRate=25\nimWidth=640\nimHeight=480\n")
        rows = (
            "1,-1,11,21,30,80,0.9,-1,-1,-1\r\n2, -1, 13, 21, 30, 80, 0.5,-1,-1,-1\r\n4,-1,15,21,30,80,0.7,-1,-1,-1\r\n"
        )
        written(tmp_path / "mot" / name / "det/det.txt", rows)
    seen = converted(tmp_path / "mot")
    assert (seen.cameras, seen.image_sizes[0].tolist()) == (("north", "south"), [640, 480])
    assert seen.frame_time_s[:4] == pytest.approx([0, 0.04, 0.08, 0.12])
    assert (seen.boxes[0].tolist(), seen.score[:3].tolist()) == ([10, 20, 40, 100], [0.9, 0.5, 0.7])


def test_mot_truth_keeps_only_people_who_count_and_show(tmp_path):
    rows = ["1,1,11,21,30,80,1,1,0.8", "1,2,50,21,30,80,0,7,1", "1,3,90,21,30,80,1,3,1", "1,4,130,21,30,80,1,1,0"]
    file = written(tmp_path / "door.txt", "\n".join(rows))
    assert converted(file, **VIDEO).boxes.tolist() == [[10, 20, 40, 100]]
    with pytest.raises(InputError, match=r"door\.txt.*--fps.*--size"):
        converted(file)
    with pytest.raises(InputError, match="outside pictures of 20×20"):
        converted(file, fps=10, size=(20, 20))
    with pytest.raises(InputError, match="row 5"):
        converted(written(file, "\n".join([*rows, "2,1,11"])), **VIDEO)


@pytest.mark.parametrize(
    "row", ["1;-1;11,5;21,5;30;80;0,9", '# det\n"1","-1","11.5","21.5","30","80"', "1e0 -1 1.15E+1 21.5 30 80"]
)
def test_mot_as_other_programs_spell_it(tmp_path, row):
    (tmp_path / "door.txt").write_text(row, "utf-16")
    assert converted(tmp_path / "door.txt", **VIDEO).boxes.tolist() == [[10.5, 20.5, 40.5, 100.5]]


def test_a_coco_data_set_of_two_cameras(tmp_path):
    names = ["data/c1/frame_0009.jpg", "data/c1/frame_0010.jpg", "data/c2/frame_0010.jpg"]
    images = [{"id": 50 - index, "file_name": name, "width": 640, "height": 480} for index, name in enumerate(names)]
    box = {"bbox": [10, 20, 30, 80], "category_id": 3}
    joints = [[15, 25, 2], *[[0, 0, 0]] * 16]
    found = [box | {"image_id": 49, "keypoints": np.ravel(joints).tolist()}, box | {"image_id": 48}]
    found += [box | {"image_id": 50, "category_id": 1}, box | {"image_id": 50, "iscrowd": 1}]
    categories = [{"id": 1, "name": "dog"}, {"id": 3, "name": "Person"}]
    content = {"images": images, "annotations": found, "categories": categories}
    seen = converted(written(tmp_path / "labels.json", content), fps=10)
    assert (seen.cameras, seen.frame_time_s.tolist(), seen.time_s.tolist()) == (("c1", "c2"), [0.9, 1, 1], [1, 1])
    assert (seen.boxes[0].tolist(), seen.joints[0, 0].tolist()) == ([10, 20, 40, 100], [15, 25, 1])
    assert np.isnan(seen.joints[0, 1:, :2]).all()


def test_coco_results(tmp_path):
    found = [
        {"image_id": n, "category_id": kind, "bbox": [5, 5, 9, 30], "score": 0.6}
        for n, kind in ((0, 1), (4, 2), (6, 1))
    ]
    seen = converted(written(tmp_path / "door.json", found), **VIDEO)
    assert (seen.cameras, seen.time_s.tolist(), len(seen.frame_time_s)) == (("door",), [0, 0.6], 4)


@pytest.mark.parametrize("model", [BODY_25.split() + ["foot"] * 6, BODY_25.replace("mid_hip ", "").split()])
def test_openpose_joints_become_cocos(shared, tmp_path, model):
    shelf = read_sightings(shared / "data/shelf/detections.csv").between(0, 0.1)
    joints = np.nan_to_num(np.pad(shelf.joints, ((0, 0), (0, 1), (0, 0))))
    joints = joints[:, [JOINT_NAMES.index(name) if name in JOINT_NAMES else -1 for name in model]]
    for frame, (camera, time_s) in enumerate(zip(shelf.frame_camera, shelf.frame_time_s, strict=True)):
        people = [{"pose_keypoints_2d": each.ravel().tolist()} for each in joints[shelf.frame == frame]]
        file = tmp_path / "pose" / f"cam{camera}_json" / f"video_{round(time_s * 25):012}_keypoints.json"
        written(file, {"version": 1.3, "people": people})
    seen = birdsight.detect(converted(tmp_path / "pose", fps=25, size=(1032, 776)))
    whole = (shelf.joints[..., 2] > 0).sum(axis=1) >= 4
    assert seen.cameras == shelf.cameras
    seen, shelf = (
        each.keep_boxes(np.lexsort((np.nansum(each.joints, axis=(1, 2)), each.frame)))
        for each in (seen, shelf.keep_boxes(whole))
    )
    assert seen.joints == pytest.approx(shelf.joints, nan_ok=True)
    assert np.median(np.abs(seen.boxes - shelf.boxes)) < 15


def test_mot_files_and_an_anipose_rig_go_straight_into_a_run(tmp_path):
    scene = simulate("demo", 0, duration_s=8)
    seen, fps = scene.sightings, round(1 / np.diff(scene.sightings.frame_time_s)[0])
    rows = np.c_[(seen.time_s * fps).round() + 1, -np.ones(len(seen)), seen.boxes[:, :2] + 1]
    rows = np.c_[rows, seen.boxes[:, 2:] - seen.boxes[:, :2], seen.score]
    (tmp_path / "boxes").mkdir()
    for index, name in enumerate(seen.cameras):
        np.savetxt(tmp_path / "boxes" / f"{name}.txt", rows[seen.camera == index], "%.10g", ",")
    write_rig(scene.rig, tmp_path / "rig.json")
    birdsight.convert(tmp_path / "rig.json", tmp_path / "calibration.toml", units="mm")
    size = tuple(seen.image_sizes[0])
    found = birdsight.track(tmp_path / "boxes", tmp_path / "calibration.toml", fps=fps, size=size, online=True)
    expected = birdsight.track(seen, scene.rig, online=True)
    assert len(found) > 50
    assert found.xy_m == pytest.approx(expected.xy_m, abs=1e-3)


def test_plain_arrays():
    one = Sightings.from_arrays("door", 1.5, [[1, 2, 30, 80], [5, 5, 5, 9]], (640, 480), [0.9, 0.8])
    both = Sightings.concatenate([one, Sightings.from_arrays("door", 2, [], (640, 480), [])])
    assert (both.frame_time_s.tolist(), both.score.tolist()) == ([1.5, 2], [0.9])
    for boxes, cause in (
        ([[50, 50, 20, 40]], "a width and a height"),
        ([1, 2, 3, 4], "rows"),
        (np.ones((3, 4)), "3 boxes"),
    ):
        with pytest.raises(InputError, match=cause):
            Sightings.from_arrays("door", [1, 2], boxes, (640, 480))
