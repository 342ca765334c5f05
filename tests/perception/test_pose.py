import subprocess
import sys
import zipfile
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import birdsight
from birdsight import io
from birdsight.core import JOINT_NAMES, InputError
from birdsight.io.footage import Sampling, find_footage
from birdsight.methods.graph_paper.model import PaperModel
from birdsight.perception.pose import PoseModel, peaks
from birdsight.perception.runtime.conversion import calibration_pictures

LANDMARKS = "mediapipe/modules/pose_landmark/pose_landmark_full.tflite"


@pytest.fixture(scope="session")
def landmark_file(request):
    """From its makers' wheel, which is not installed: it would bring another OpenCV."""
    folder = request.config.cache.mkdir("mediapipe")
    if not (folder / LANDMARKS).exists():
        wheel = ["mediapipe==0.10.21", "--python-version", "3.11", "--platform", "manylinux_2_28_x86_64"]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, *wheel], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            archive.extract(LANDMARKS, folder)
    return str(folder / LANDMARKS)


def test_mediapipe_finds_upright_bodies_in_real_boxes_and_nobody_on_bare_ground(landmark_file, shared):
    pose, boxes = PoseModel(landmark_file), io.read_sightings(shared / "data/terrace/detections.csv")
    footage, bodies = find_footage([(None, shared / "data/terrace/videos/c0.mp4")], None)["c0"], []
    for time_s, picture in islice(footage.frames(Sampling(0.5, start_s=20)), 6):
        now = boxes.boxes[(boxes.camera == 0) & (abs(boxes.time_s - time_s) < 0.01) & (boxes.score > 0.99)]
        now = now[now[:, 3] < 280]
        bodies += list((pose(picture, now)[..., :2] - now[:, None, :2]) / (now[:, None, 2:] - now[:, None, :2]))
    assert len(bodies) >= 6
    assert np.isfinite(bodies).mean() > 0.7
    across, down = np.nanmedian(bodies, axis=0).T
    assert (abs(across - 0.5) < 0.45).all()
    heights = {"nose": 0.1, "left_shoulder": 0.2, "right_hip": 0.5, "left_knee": 0.71, "right_ankle": 0.91}
    assert down[[JOINT_NAMES.index(name) for name in heights]] == pytest.approx(list(heights.values()), abs=0.06)
    assert not pose(np.full_like(picture, 120), np.array([[100.0, 50, 150, 200]]))[..., 2].any()
    assert pose(picture, np.empty((0, 4))).shape == (0, 17, 3)


def test_detection_for_the_papers_method_gives_joints_and_unit_features(landmark_file, shared, tmp_path):
    video = shared / "data/terrace/videos/c0.mp4"
    replace(PaperModel.load(), simulated=False).save(tmp_path)
    seen = birdsight.detect(video, start=64, end=64.2, pose=landmark_file, method="paper", model=tmp_path)
    assert ((seen.joints[..., 2] > 0.5).sum(axis=1) >= 10).sum() >= 3
    assert np.linalg.norm(seen.appearance.astype(float), axis=1) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("experts", "device"), [(1, "torch-cpu"), (2, "cpu")])
def test_vitpose_agrees_with_transformers_own_processing(experts, device, tmp_path, monkeypatch):
    import torch
    import transformers as t

    monkeypatch.setenv("BIRDSIGHT_CACHE", str(tmp_path / "cache"))
    t.set_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "part_features": 8}
    backbone = t.VitPoseBackboneConfig(**sizes, image_size=[128, 96], num_experts=experts, out_indices=[1])
    model = t.VitPoseForPoseEstimation(t.VitPoseConfig(backbone_config=backbone, num_labels=17)).eval()
    torch.nn.init.normal_(model.head.conv.weight, std=0.02)
    processor = t.VitPoseImageProcessorPil(size={"width": 96, "height": 128})
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    (picture,) = calibration_pictures(1, (320, 256))
    sized = np.array([[60.0, 40, 50, 150], [150, 90, 100, 70]])
    with torch.no_grad():
        inputs = processor(picture, boxes=[sized.tolist()], return_tensors="pt")
        outputs = model(**inputs, dataset_index=torch.zeros(2, dtype=torch.int64))
    (theirs,) = processor.post_process_pose_estimation(outputs, boxes=[sized.tolist()])

    ours = PoseModel(str(tmp_path), device)(picture, np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]]))
    assert ours[..., 2] == pytest.approx(np.array([each["scores"].clamp(max=1) for each in theirs]), abs=0.05)
    apart_px = np.linalg.norm(ours[..., :2] - [each["keypoints"] for each in theirs], axis=2)
    assert np.mean(apart_px < 0.3) > 0.85  # an untrained model has ties, and peaks on the map's edge


def test_a_peak_is_found_within_its_cell():
    row, column = np.mgrid[:64, :48]
    heat = 0.9 * np.exp(-((column - 20.3) ** 2 + (row - 41.6) ** 2) / 8)
    assert peaks(heat[None])[0, :2] * (47, 63) == pytest.approx((20.3, 41.6), abs=0.01)


def test_what_is_no_pose_model_is_refused(tmp_path):
    (tmp_path / "notes.tflite").write_text("not a model")
    for name in ("config.json", "preprocessor_config.json"):
        (tmp_path / name).write_text("{}")
    for name, cause in (("notes.tflite", "cannot be read"), ("gone.tflite", "no such file"), ("", "not a top-down")):
        with pytest.raises(InputError, match=cause):
            PoseModel(str(tmp_path / name))
