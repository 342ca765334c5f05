import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from birdsight import io
from birdsight.cli import main
from birdsight.methods.graph_paper.labels import read_labelled
from birdsight.methods.graph_paper.model import MODEL_FILES, PaperModel
from birdsight.settings import InputSettings
from birdsight.store import Result


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    with pytest.raises(SystemExit, match="0"):
        main(["simulate", "csrd-o", "--seed", "21", "--people", "8", "--duration", "20", "--out", str(folder)])
    return folder


def test_run_uses_a_scenes_videos_and_its_sightings_give_the_same_again(birdsight, labelled, judged, caplog):
    method = ("--method", "paper", "--rig", labelled / "rig.json")
    assert birdsight("run", labelled / "detections.csv", *method, "--out", "out").status == 0
    scores = judged("cameras", labelled, "out/cameras.csv")
    assert scores["placed_percent"] >= 70
    assert scores["median_m"] < 2  # a wrong pair gives ten
    assert np.isfinite(io.read_tracks("out/tracks.csv").heading_deg).all()
    assert "knows only simulated people" not in caplog.text
    assert "cannot teach itself" in birdsight("train", "registration", "out", "--out", "model").err
    assert birdsight("calibrate", "out/sightings.parquet", "--each-instant", *method, "--out", "again.csv").status == 0
    assert Path("again.csv").read_text() == Path("out/cameras.csv").read_text()
    assert "knows only simulated people" in caplog.text
    assert "not the paper's way" not in caplog.text


def test_real_joints_without_pictures_are_paired_by_layout_and_the_user_is_told(birdsight, shared, judged, caplog):
    shelf = shared / "data/shelf"
    options = ("--each-instant", "--method", "paper", "--rig", shelf / "rig.json", "--end", "2")
    birdsight("calibrate", shelf / "detections.csv", *options, "--out", "cameras.csv")
    assert "not the paper's way" in caplog.text
    scores = judged("cameras", shelf, "cameras.csv")
    assert scores["placed_percent"] > 68
    assert scores["median_m"] < 0.6


def test_a_resumed_training_equals_an_unbroken_one_and_its_model_runs(birdsight, labelled, tiny_resnet):
    def train(out, epochs, *more):
        options = ("--backbone", tiny_resnet, "--epochs", epochs, "--learning-rate", "1e-3")
        return birdsight("train", "registration", labelled, "--out", out, *options, *more)

    def files(folder):
        return [Path(folder, name).read_bytes() for name in MODEL_FILES]

    assert "Thresholds: similarity" in train("unbroken", 2).out
    assert train("resumed", 1).status == 0
    assert all(a != b for a, b in zip(files("resumed")[1:], files("unbroken")[1:], strict=True))
    assert "--resume" in train("resumed", 2).err
    assert "other data or settings" in train("resumed", 2, "--resume", "--seed", "1").err
    assert train("resumed", 2, "--resume").status == 0
    assert files("resumed") == files("unbroken")
    ending = birdsight("run", labelled / "detections.csv", "--method", "paper", "--model", "resumed", "--out", "out")
    assert ending.status in (0, 3)
    assert len(io.read_tracks("out/tracks.csv")) > 10
    assert PaperModel.load(Path("resumed")).simulated


def test_real_footage_is_refused_until_a_run_has_taught_a_model(birdsight, labelled, shared, tiny_resnet):
    # With a scene.json that is not birdsight's, these pictures count as real.
    shutil.copytree(labelled, "real")
    Path("real/scene.json").write_text('{"area_m": [0, 0, 22, 12]}')
    terrace, paper = shared / "data/terrace", ("--method", "paper")
    for command, source, out in [
        ("run", "real/detections.csv", "out"),
        ("run", "real/videos", "out"),
        ("calibrate", terrace / "detections.csv", "rig.json"),
        ("detect", terrace / "videos", "seen.parquet"),
    ]:
        ending = birdsight(command, source, *paper, "--pose", "unread.tflite", "--out", out)
        assert (ending.status, "train registration first" in ending.err, Path(out).exists()) == (2, True, False)

    true, seen = io.read_scene(labelled), io.read_sightings(labelled / "detections.csv").in_order()
    Result(replace(seen, person_id=None), true.rig, true.truth).save("first")
    train = ("train", "registration", "first", "--backbone", tiny_resnet, "--epochs", 1, "--out", "model")
    assert "--videos" in birdsight(*train).err
    assert "between --start and --end" in birdsight(*train, "--videos", "real/videos", "--start", 100).err
    assert birdsight(*train, "--videos", "real/videos").status == 0
    assert birdsight("run", "real/detections.csv", *paper, "--model", "model", "--out", "out").status in (0, 3)

    found = read_labelled(Path("first"), ["real/videos"], InputSettings()).sightings
    same_box = (found.boxes[:, None].round(1) == seen.boxes.round(1)).all(axis=2)
    assert len(found) > 0.7 * len(seen)
    assert np.mean(found.person_id == seen.person_id[same_box.argmax(axis=1)]) > 0.95


def test_bad_input_is_refused_with_its_cause(birdsight, scene, labelled):
    shutil.copytree(labelled, "blind", ignore=shutil.ignore_patterns("videos"))
    Path("junk").write_text("not weights")
    boxes, paper = labelled / "detections.csv", ("--method", "paper")
    for arguments, cause in [
        (("run", scene / "detections.csv", *paper), "needs people's joints"),
        (("run", labelled / "videos", *paper), "needs people's joints"),
        (("run", boxes, "--method", "papr"), "no method 'papr'"),
        (("run", boxes, "--model", "."), "is for --method paper"),
        (("run", boxes, *paper, "--model", "."), "model.json"),
        (("run", boxes, *paper, "--stature", "1.8"), "no known length"),
        (("train", "registration", scene), "no id column"),
        (("train", "registration", "nowhere"), "not a scene"),
        (("train", "registration", labelled, "--videos", labelled / "videos"), "give that run alone"),
        (("train", "registration", "blind"), "that have videos"),
        (("train", "registration", labelled, "--resume"), "no checkpoint.pt"),
        (("train", "registration", labelled, "--loconet", "junk"), "not a safetensors file"),
    ]:
        ending = birdsight(*arguments, "--out", "out")
        assert (ending.status, cause in ending.err) == (2, True), ending.err
    assert not Path("out").exists()
