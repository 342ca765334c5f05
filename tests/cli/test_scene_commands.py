"""train scfusion, adapt and run --model, on a tiny network."""

import json
import platform
import shutil
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from birdsight import io, live_map, simulation
from birdsight.core import Rig
from birdsight.inputs import scheduling
from birdsight.io.footage import Sampling, find_footage
from birdsight.methods.scfusion import labels, mapper, monitor, training
from birdsight.methods.scfusion.model import Design, SceneModel
from birdsight.methods.scfusion.network import Trunk
from birdsight.methods.scfusion.projection import Projection
from birdsight.methods.scfusion.runtime import load_scene_network
from birdsight.pipeline.scenes import save_scene
from birdsight.settings import InputSettings

STEPS = 80


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A filmed scene, a backbone, and a model that has learnt the scene by heart."""
    folder = tmp_path_factory.mktemp("scene-model")
    save_scene(simulation.simulate("demo", 1, duration_s=1.5, people=3), folder / "scene", videos=True)
    torch.manual_seed(0)
    save_file(Trunk(8).state_dict(), folder / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labels, "INPUT_AREAS_PX", (9000, 9000))
        patch.setattr(training, "VALIDATIONS", 2)
        patch.setattr(training, "Design", partial(Design, neck_width=16, cell_m=0.25))
        patch.setenv("BIRDSIGHT_CACHE", str(folder / "cache"))
        training.train_scfusion(folder / "scene", folder / "model", steps=STEPS, backbone=str(folder))
        yield folder


@pytest.fixture(scope="module")
def filmed(made):
    """Each camera's frames, and the simulator's detections in them."""
    footage = find_footage([(None, made / "scene/videos")], None)
    frames = {name: list(each.frames(Sampling())) for name, each in footage.items()}
    return frames, io.read_sightings(made / "scene/detections.csv")


@pytest.fixture(autouse=True)
def simulated_detector(filmed, monkeypatch):
    """In place of the general one, which takes longer to load than all of these tests take."""
    frames, seen = filmed

    def detect(picture):
        pictures = ((name, *frame) for name, own in frames.items() for frame in own)
        name, time_s, _ = min(pictures, key=lambda each: np.abs(each[2][::9, ::9] / 1 - picture[::9, ::9]).sum())
        own = seen.of_cameras([name])
        rows = np.abs(own.time_s - time_s) < 0.01
        return own.boxes[rows], np.ones(rows.sum())

    monkeypatch.setattr(mapper, "general_detector", lambda _: detect)
    monkeypatch.setattr(
        scheduling, "detect_footage", lambda *_: scheduling.Detected(io.LazySightings.of(seen), {}, {}, {})
    )
    monkeypatch.setattr(
        monitor,
        "detect_footage",
        lambda own, reading, *_: scheduling.Detected(
            io.LazySightings.of(seen).of_cameras(own).between(*reading.span_s), {}, {}, {}
        ),
    )


def test_a_model_maps_its_scene_and_adapt_learns_from_that_run(birdsight, made, tmp_path):
    options = ("--model", made / "model", "--device", "torch-cpu")
    assert birdsight("run", made / "scene/videos", *options, "--out", "out").status == 0
    assert json.loads(birdsight("score", made / "scene", "out", "--json").out)["MODA"] > 95
    assert "model_not_used" not in json.loads(Path("out/run.json").read_text())
    assert {file.suffix for file in (made / "model").iterdir()} == {".json", ".safetensors", ".png"}

    three = [made / f"scene/videos/c{index}.mp4" for index in (1, 2, 3)]
    assert birdsight("run", *three, *options, "--online", "--out", "three").status == 0
    assert io.read_rig("three/rig.json").names == ("c1", "c2", "c3") and len(io.read_tracks("three/tracks.csv"))

    ending = birdsight("adapt", "out", "--steps", 1, "--backbone", made, "--out", "adapted")
    assert ending.status == 0 and "The model is worse than the run" in ending.out
    assert SceneModel.load(tmp_path / "adapted").learnt.motion


def test_openvino_gives_what_pytorch_does(made):
    model = SceneModel.load(made / "model")
    views = [Projection.of(camera, model.grid, model.design) for camera in model.rig.cameras]
    outputs = []
    for device in ("cpu", "torch-cpu"):
        network = load_scene_network(model.design, model.weights, views, model.backgrounds, device)
        fused = network.fuse({index: model.backgrounds[index] for index in (0, 2, 3)})
        outputs.append(network.decode(fused, fused))
    assert 0 < np.abs(outputs[0] - outputs[1]).mean() < 0.1 * outputs[1].std()
    is_int8 = "FakeQuantize" in next(made.glob("cache/*/encoder.xml")).read_text()
    assert is_int8 == (platform.machine().lower() in ("x86_64", "amd64"))


def test_a_resumed_training_equals_an_unbroken_one(made, tmp_path, monkeypatch):
    def train(out, **options):
        return training.train_scfusion(made / "scene", out, end=0.3, steps=4, backbone=str(made), **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "plot_losses", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken")
    monkeypatch.setattr(training, "plot_losses", lambda *_: None)
    resumed, whole = train(tmp_path / "broken", resume=True).model, train(tmp_path / "whole").model
    assert all(np.allclose(resumed.weights[name], each, atol=1e-6) for name, each in whole.weights.items())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda picture: picture // 3, "camera c1 is much darker"),
        (lambda picture: np.roll(picture, 20, axis=1), "camera c1 has moved"),
        ("blind", "it and the general detector agree on only 0 of"),
        ("renamed", "it has no camera c1"),
    ],
    ids=["light", "moved", "blind", "renamed"],
)
def test_the_general_detector_takes_over_from_a_model_that_does_not_fit(
    birdsight, made, filmed, caplog, change, reason
):
    shutil.copytree(made / "scene/videos", "videos")
    model = SceneModel.load(made / "model")
    if change == "blind":
        model.weights["decoder.heads.bias"][0] = -100
    elif change == "renamed":
        cameras = (replace(each, name="d1") if each.name == "c1" else each for each in model.rig.cameras)
        model = replace(model, rig=Rig(tuple(cameras)))
    else:
        io.write_video("videos/c1.mp4", ((time_s, change(picture)) for time_s, picture in filmed[0]["c1"]))
    model.save(Path("model"))
    options = ("--rig", made / "model/rig.json", "--online", "--device", "torch-cpu")
    assert birdsight("run", "videos", "--model", "model", *options, "--out", "out").status == 0
    assert reason in caplog.text and reason in json.loads(Path("out/run.json").read_text())["model_not_used"]
    assert np.array_equal(io.read_sightings("out/sightings.parquet").boxes, filmed[1].in_order().boxes)
    assert json.loads(birdsight("score", made / "scene", "out", "--json").out)["MODA"] > 95


def test_a_live_map_goes_on_while_the_detector_checks_and_stops_at_its_verdict(made, filmed, monkeypatch):
    answer = threading.Event()

    def sees_nobody(_):
        assert answer.wait(60)
        return np.empty((0, 4)), np.empty(0)

    def update(step, names):
        return live.update(step / 4, {name: filmed[0][name][min(step, 3)][1] for name in names})

    monkeypatch.setattr(mapper, "general_detector", lambda _: sees_nobody)
    live = mapper.SceneMapper(SceneModel.load(made / "model"), InputSettings(device="torch-cpu"))
    people = [update(step, ["c0", "c1", "c2", "c3"][step // 6 :]) for step in range(8)][-1]
    assert len(people) == 3 and live.sightings.cameras == ("c1", "c2", "c3")
    answer.set()
    with closing(live), pytest.raises(mapper.ModelMismatchError, match="agree on only 0"):
        for step in range(8, 1000):
            update(step, filmed[0])


def test_live_maps_with_a_model_until_it_is_unfit(made, filmed, tmp_path, monkeypatch, caplog):
    """The scene stands still, so that it does not matter how many frames a busy machine drops."""

    def unfit(*_):
        raise mapper.ModelMismatchError("it is dusk")

    class Simulated:
        fixed_size, workers = (320, 192), 1

        def __init__(self, *_):
            self._detect = mapper.general_detector(None)

        def __call__(self, picture, _):
            return self._detect(picture)

    monkeypatch.setattr("birdsight.perception.people.Detector", Simulated)
    for name in ("c0", "c1"):
        io.write_video(tmp_path / f"{name}.mp4", ((step * 0.5, filmed[0][name][2][1]) for step in range(60)))
    ids = {}  # by instant, since a snapshot is repeated when a camera's link changes
    with live_map(sorted(tmp_path.iterdir()), tmp_path / "map", model=made / "model", device="torch-cpu") as running:
        for snapshot in running:
            if len(snapshot.people) and not ids:
                monkeypatch.setattr(mapper.SceneMapper, "update", unfit)
            if len(snapshot.people):
                ids[snapshot.time_s] = snapshot.people.id
            if len(ids) == 2:
                break
    before, after = ids.values()
    assert "it is dusk" in caplog.text and after.min() > before.max()


def test_a_rig_gives_the_clocks_unless_it_puts_the_cameras_elsewhere(made):
    model = SceneModel.load(made / "model")
    later = replace(model.rig, cameras=(replace(model.rig["c1"], time_offset_s=3.0),))
    assert mapper.clocked_rig(model, later)["c1"].time_offset_s == 3
    with pytest.raises(mapper.ModelMismatchError, match="elsewhere"):
        mapper.clocked_rig(model, replace(later, cameras=(model.rig["c1"].moved(1, 0.5),)))


def test_refusals(birdsight, made, scene, tmp_path):
    videos, model = made / "scene/videos", made / "model"
    shutil.copytree(model, tmp_path / "damaged")
    (tmp_path / "damaged/network.safetensors").write_bytes(b"no weights")
    for arguments, cause in (
        (("run", scene / "detections.csv", "--model", model, "--out", "x"), "Give footage"),
        (("run", videos, "--model", model, "--stature", 1.8, "--out", "x"), "takes no length"),
        (("run", videos, "--model", "damaged", "--out", "x"), "is damaged"),
        (("run", videos, "--model", model, "--out", model), "is a scene model"),
        (("train", "scfusion", scene, "--out", "x"), "learns from pictures"),
        (("train", "scfusion", made / "scene", "--out", model), "Give --resume"),
        (("train", "scfusion", made / "scene", "--start", 50, "--out", "x"), "nobody to learn from"),
        (("adapt", scene, "--out", "x"), "has no tracks.csv"),
    ):
        ending = birdsight(*arguments)
        assert ending.status == 2 and cause in ending.err, arguments
