"""The student, its audit and its teaching, on terrace's videos with the real general detector."""

import json
import time
from functools import cache

import cv2
import numpy as np
import pytest
import torch

import birdsight
from birdsight import io
from birdsight.core import InputError, box_iou
from birdsight.distillation import Audit, Student, StudentDetector, Teacher, Teaching, read_students, write_students
from birdsight.distillation.background import completed, difference, median_background, relit, student_input
from birdsight.distillation.loss import outputs
from birdsight.distillation.storage import pretrained_weights
from birdsight.distillation.student import Answer, shrunk, voted_boxes
from birdsight.inputs import scheduling, teaching
from birdsight.live import distillation as live
from birdsight.perception import InputSize, PersonDetector, people
from birdsight.settings import InputSettings
from birdsight.training import write_arrays

SIZE, SMALL = InputSize((384, 320), 2), (224, 192)
NOBODY = np.empty((0, 4)), np.empty(0)


@pytest.fixture(scope="module", autouse=True)
def brief_teaching():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(people, "Detector", cache(people.Detector))
        for name, value in {"USUAL_STEPS": 30, "START_PX": 0, "USUAL_SAMPLES": 50}.items():
            patch.setattr(teaching, name, value)
        patch.setattr(live, "STEPS", 10)
        yield


@pytest.fixture(scope="module")
def video(shared):
    return shared / "data/terrace/videos/c1.mp4"


@pytest.fixture(scope="module")
def frames(video):
    return list(io.find_footage([("c1", video)], None, "")["c1"].frames(io.Sampling(end_s=120)))


@pytest.fixture(scope="module")
def untaught(frames):
    """The recording starts with nobody in view."""
    return Student(pretrained_weights(), shrunk(frames[0][1], SMALL)[None])


@pytest.fixture(scope="module")
def general(brief_teaching):
    return PersonDetector(InputSettings())


@pytest.fixture(scope="module")
def recall(shared):
    listed = io.read_sightings(shared / "data/terrace/detections.csv").of_cameras(["c1"])

    def of(answers):
        sure = [(listed.boxes[(abs(listed.time_s - at) < 0.01) & (listed.score > 0.97)], own) for at, own in answers]
        return np.concatenate([box_iou(*pair).max(axis=1, initial=0) > 0.5 for pair in sure]).mean()

    return of


@pytest.fixture(scope="module")
def taught(video, tmp_path_factory, brief_teaching):
    folder = tmp_path_factory.mktemp("taught")
    return folder, birdsight.run(video, out=folder, start=40, end=180)


def shares(folder):
    return json.loads((folder / "run.json").read_text())["detection"]["c1"]


def boxes_of(seen):
    return [(time_s, seen.boxes[seen.time_s == time_s]) for time_s in seen.frame_time_s]


@pytest.mark.parametrize("light", [1.0, 0.5])
def test_drawings_alone_teach_it_most_real_people_in_any_light(frames, untaught, recall, light):
    student = StudentDetector(untaught)
    answers = [(time_s, student(time_s, cv2.convertScaleAbs(picture, alpha=light)).boxes) for time_s, picture in frames]
    assert recall(answers) > 0.88
    assert sum(len(boxes) for time_s, boxes in answers if time_s < 1.5) == 0


def test_int8_finds_what_pytorch_does(frames, untaught):
    picture = shrunk(frames[240][1], SMALL)
    weights = {name: torch.tensor(each).float() for name, each in untaught.weights.items()}
    heads = outputs(weights, student_input(picture, difference(picture, relit(untaught.backgrounds[0], picture)))[None])
    boxes, qualities = voted_boxes(heads[0].contiguous().numpy())
    assert (qualities > 0.6).sum() >= 3
    assert box_iou(boxes[qualities > 0.6], StudentDetector(untaught)(0.0, picture).boxes).max(axis=1).min() > 0.85


@pytest.mark.parametrize("seed", range(5))
def test_a_background_leaves_out_whoever_is_boxed_however_long_they_stay(seed):
    rng = np.random.default_rng(seed)
    empty, medians = rng.integers(60, 200, (96, 128, 3), np.uint8), []
    for staying in ([10, 10, 25, 50], [90, 40, 105, 80]):
        corners = rng.integers((35, 0), (65, 60), (rng.integers(1, 9), 2))
        boxes = [np.array([staying, [x, y, x + 12, y + 30]]) for x, y in corners] + [np.array([staying])]
        pictures = [empty.copy() for _ in boxes]
        for picture, own in zip(pictures, boxes, strict=True):
            for left, top, right, bottom in own:
                picture[top:bottom, left:right] = 255
        medians.append(median_background(pictures, boxes))
    assert all(np.array_equal(each, empty) for each in completed(medians))


SPOILT = {
    "finds nobody": lambda answer: Answer(*NOBODY, 0.0),
    "overlooks the left": lambda a: Answer(a.boxes[a.boxes[:, 0] > 140], a.scores[a.boxes[:, 0] > 140], a.unexplained),
    "invents somebody": lambda a: Answer(np.vstack([a.boxes, [5, 220, 30, 285]]), np.r_[a.scores, 1], a.unexplained),
    "doubts everybody": lambda answer: answer._replace(scores=answer.scores / 3),
    "misplaces all": lambda answer: answer._replace(boxes=answer.boxes + np.array([0, 70, 0, 70])),
}


@pytest.mark.parametrize("fault", [None, *SPOILT])
def test_only_a_right_student_passes_its_audit(frames, untaught, general, fault):
    student, audit = StudentDetector(untaught), Audit()
    for time_s, picture in frames[180:270]:
        audit.note(time_s, picture, SPOILT.get(fault, lambda answer: answer)(student(time_s, picture)))
    assert audit.passes(Teacher(general.detector, SIZE)) == (fault is None)
    assert 0 < audit.agreement.pictures <= 6


def test_a_second_look_confirms_a_person_and_not_a_floor(frames, general):
    teacher = Teacher(general.detector, SIZE)
    (sample,) = teacher.labelled([frames[240][1]])
    claimed = Answer(np.array([[5.0, 220, 30, 285], sample.boxes[0]]), np.ones(2), 0.0)
    (again,) = teacher.reconsidered([sample._replace(boxes=NOBODY[0], scores=NOBODY[1])], [claimed])
    assert np.array_equal(again.boxes, sample.boxes[:1])


@pytest.mark.slow
def test_a_run_teaches_a_student_and_says_what_it_did(taught, recall):
    folder, result = taught
    done = shares(folder)
    assert (done["student"], done["general_detector"]) == (len(result.sightings.frame_time_s), 0)
    assert done["audited"] >= 3 and done["agreed_boxes"] > 0.9 * done["audited_boxes"]
    assert recall(boxes_of(result.sightings)) > 0.94
    assert read_students(folder).keys() == {"c1"} and not (folder / "unfinished").exists()
    birdsight.run(folder / "sightings.parquet", out=folder)
    assert json.dumps([done], separators=(",", ":")) in (folder / "report.html").read_text()
    assert shares(folder) == done and read_students(folder).keys() == {"c1"}


@pytest.mark.slow
def test_a_resumed_run_in_the_same_folder_repeats_the_first_and_teaches_once(taught, video, monkeypatch):
    (folder, first), add = taught, scheduling.Coverage.add

    def interrupted(coverage, piece):
        add(coverage, piece)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scheduling.Coverage, "add", interrupted)
        birdsight.run(video, out=folder, start=40, end=180)
    monkeypatch.setattr(teaching, "Teaching", None)
    assert np.array_equal(birdsight.run(video, out=folder, start=40, end=180).sightings.boxes, first.sightings.boxes)
    assert not (folder / "earlier").exists()


@pytest.mark.slow
def test_later_footage_starts_from_the_student_and_a_turned_camera_is_taken_over(taught, frames, tmp_path, monkeypatch):
    turned = [(time_s, each if time_s < 63 else np.roll(each, (90, 70), (0, 1))) for time_s, each in frames[150:200]]
    io.write_video(later := tmp_path / "c1.mp4", turned)
    (out := tmp_path / "out").mkdir()
    write_students(read_students(taught[0]), out / "student.safetensors")
    monkeypatch.setattr(teaching, "Teaching", None)
    seen, plain = birdsight.run(later, out=out).sightings, birdsight.detect(later, distill=False, start=60)
    assert (shares(out)["student"], shares(out)["general_detector"]) == (
        len(turned) - len(plain.frame_time_s),
        len(plain.frame_time_s),
    )
    assert len(seen.between(60, 70)) == pytest.approx(len(plain), rel=0.1)


def test_too_few_people_teach_nothing(frames, general):
    teacher, lesson = Teacher(general.detector, SIZE), Teaching(1)
    assert lesson.students({"c1": (teacher, [teacher.labelled([each for _, each in frames[:4]])])}, 10) == {}
    lesson.close()


def test_a_file_that_is_no_student_is_refused_and_a_damaged_one_in_the_folder_is_passed_over(video, untaught, tmp_path):
    write_students({"a/b": untaught, "c": untaught}, file := tmp_path / "student.safetensors")
    assert read_students(file).keys() == {"a/b", "c"} and file.stat().st_size < 1_000_000
    for arrays in ({"x": np.zeros(1)}, {"0/backgrounds//c1": untaught.backgrounds, "0/weights/head.bias": np.zeros(9)}):
        write_arrays(arrays, file)
        with pytest.raises(InputError, match="holds no student"):
            birdsight.detect(video, student=tmp_path)
    birdsight.run(video, out=tmp_path, start=50, end=51)
    assert shares(tmp_path)["student"] == 0


@pytest.mark.slow
def test_a_live_camera_goes_to_its_student_once_audited_and_back_when_it_turns(frames, general, recall, monkeypatch):
    monkeypatch.setattr(live, "FIRST_WAIT_S", 40.0)
    online = live.OnlineDistillation(general, {})
    for time_s, picture in frames[120:250:6]:
        assert online.detect("c1", time_s, picture, SIZE) is None
        online.label("c1", time_s, picture, SIZE, general([picture], SIZE)[0])
    answers, end_s = [], time.monotonic() + 120
    while len(answers) < 30 and time.monotonic() < end_s:
        time_s += 0.33
        at, picture = frames[250 + round(3 * time_s) % 100]
        if found := online.detect("c1", time_s, picture, SIZE):
            answers.append((at, found["boxes"]))
        else:
            time.sleep(0.03)
    turned = [online.detect("c1", time_s + step / 3, np.roll(picture, (90, 70), (0, 1)), SIZE) for step in range(1, 8)]
    online.close()
    assert len(answers) == 30 and recall(answers) > 0.88
    assert turned[-1] is None
