import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from birdsight import simulation
from birdsight.core import InputError
from birdsight.io.footage import Sampling, find_footage
from birdsight.perception.appearance import Embedder, _projection
from birdsight.perception.detector import LOWEST_SCORE, Detector, InputSize, choose_input_size, find_people, resized
from birdsight.perception.runtime.conversion import calibration_pictures
from birdsight.settings import DEFAULT_DETECTOR

LABELS = {"id2label": {0: "cat", 1: "person"}, "label2id": {"cat": 0, "person": 1}}
TINY_VIT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TINY_RT = {
    "encoder_in_channels": [16, 32, 64],
    "encoder_hidden_dim": 32,
    "encoder_ffn_dim": 32,
    "d_model": 32,
    "decoder_in_channels": [32, 32, 32],
    "decoder_ffn_dim": 32,
    "decoder_layers": 2,
    "num_queries": 12,
}
SIZE = (160, 128)


@pytest.fixture(scope="module")
def detr():
    return Detector(DEFAULT_DETECTOR, "cpu")


def tiny_model(family):
    import transformers as t

    stages = {"out_indices": [2, 3, 4], "depths": [1] * 4, "hidden_sizes": [8, 16, 32, 64], "embedding_size": 8}
    fixed = t.RTDetrImageProcessorPil(size={"width": SIZE[0], "height": SIZE[1]})
    if family == "yolos":
        config = t.YolosConfig(**TINY_VIT, **LABELS, image_size=[64, 96], num_detection_tokens=12)
        return t.YolosForObjectDetection(config), t.YolosImageProcessorPil(do_resize=False)
    if family == "rt-detr":
        config = t.RTDetrV2Config(**TINY_RT, **LABELS, backbone_config=t.RTDetrResNetConfig(**stages))
        return t.RTDetrV2ForObjectDetection(config), fixed
    channels = {"stem_channels": [3, 8, 8], "stage_in_channels": [8, 8, 16, 32], "stage_mid_channels": [8] * 4}
    backbone = t.HGNetV2Config(**stages, **channels, stage_out_channels=[8, 16, 32, 64], stage_num_blocks=[1] * 4)
    return t.DFineForObjectDetection(t.DFineConfig(**TINY_RT, **LABELS, backbone_config=backbone)), fixed


def edge_errors(found, wanted):
    """Each wanted box's largest edge error, as a share of its height, when all are matched one to one."""
    errors = np.abs(wanted[:, None] - found).max(axis=2) / (wanted[:, 3] - wanted[:, 1])[:, None]
    return errors[linear_sum_assignment(errors)]


@pytest.mark.parametrize("family", ["yolos", "rt-detr", "d-fine"])
def test_other_families_agree_with_transformers_own_processing(family, tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("BIRDSIGHT_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    model, processor = tiny_model(family)
    for name, part in model.named_modules():  # as they start, every query gets the same score
        if isinstance(part, torch.nn.Conv2d | torch.nn.Linear) and "sampling" not in name:
            part.reset_parameters()
        if name.endswith("embeddings") and family == "yolos" and hasattr(part, "detection_tokens"):
            torch.nn.init.normal_(part.detection_tokens, std=3)
        if isinstance(part, torch.nn.BatchNorm2d):
            part.reset_parameters()
        if isinstance(part, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(part.weight)
        if isinstance(part, torch.nn.Linear) and ("class_embed" in name or name.endswith("classifier.layers.2")):
            part.bias.data[1] = 0.5
    model.eval().save_pretrained(tmp_path / family)
    processor.save_pretrained(tmp_path / family)
    (picture,) = calibration_pictures(1, (320, 256))
    with torch.no_grad():
        outputs = model(**processor(resized(picture, SIZE), return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, LOWEST_SCORE, [(256, 320)])
    people = theirs["labels"] == 1
    if family != "yolos":  # among tied places, rounding would choose the queries
        assert outputs.enc_outputs_class.std(dim=1).min() > 1e-3
    assert people.sum() >= 3

    boxes, scores = Detector(str(tmp_path / family), "cpu")(picture, SIZE)
    assert len(boxes) >= people.sum()  # theirs keeps only so many of all classes together
    wanted = np.column_stack([theirs["boxes"][people].numpy().clip(0, [320, 256] * 2), 100 * theirs["scores"][people]])
    assert np.abs(wanted[:, None] - np.column_stack([boxes, 100 * scores])).max(axis=2).min(axis=1).max() < 0.1


def test_an_appearance_model_gives_alike_crops_alike_numbers(tmp_path, monkeypatch):
    import transformers as t

    monkeypatch.setenv("BIRDSIGHT_CACHE", str(tmp_path / "cache"))
    t.set_seed(0)
    t.ViTForImageClassification(t.ViTConfig(**TINY_VIT, image_size=32)).save_pretrained(tmp_path / "vit")
    t.ViTImageProcessorPil(size={"width": 32, "height": 32}).save_pretrained(tmp_path / "vit")
    (picture,) = calibration_pictures(1, (320, 256))
    boxes = np.array([[10, 10, 90, 200], [11, 10, 91, 200], [200, 40, 300, 250]])
    first, near, far = Embedder(str(tmp_path / "vit"), "cpu")(picture, boxes)
    assert np.linalg.norm(first - near) < np.linalg.norm(first - far) / 2
    with pytest.raises(InputError, match="no class named person"):
        Detector(str(tmp_path / "vit"))


@pytest.mark.parametrize("family", ["clip", "swin", "dinov2"])
def test_an_appearance_model_gives_the_summary_that_transformers_gives(family, tmp_path):
    import torch
    import transformers as t

    t.set_seed(0)
    cropping = {"size": {"shortest_edge": 40}, "crop_size": {"width": 32, "height": 32}}
    if family == "clip":
        towers = {"text_config": TINY_VIT | {"vocab_size": 8}, "vision_config": TINY_VIT | {"image_size": 32}}
        model, processor = t.CLIPModel(t.CLIPConfig(**towers)), t.CLIPImageProcessorPil(**cropping)
    elif family == "swin":
        config = t.SwinConfig(image_size=32, embed_dim=8, depths=[1], num_heads=[1], window_size=4)
        model, processor = t.SwinModel(config), t.ViTImageProcessorPil(size=cropping["crop_size"])
    else:
        config = t.Dinov2Config(**TINY_VIT, image_size=96, patch_size=16)
        model, processor = t.Dinov2Model(config), t.BitImageProcessorPil(**cropping)
    model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    (picture,) = calibration_pictures(1, (320, 256))
    pixels = processor(picture[:32, :32], do_resize=False, return_tensors="pt").pixel_values
    with torch.no_grad():
        summary = getattr(model, "get_image_features", model)(pixel_values=pixels).pooler_output.numpy()
    wanted = summary / np.linalg.norm(summary) @ _projection(summary.shape[1])
    assert Embedder(str(tmp_path), "torch-cpu")(picture, np.array([[0, 0, 32, 32]])) == pytest.approx(wanted, abs=1e-3)


def test_int8_agrees_with_pytorch_on_real_pictures(detr, shared):
    exact, errors = Detector(DEFAULT_DETECTOR, "torch-cpu"), []
    for video in find_footage([(None, shared / "data/terrace/videos")], None).values():
        _, picture = next(video.frames(Sampling(start_s=120)))
        boxes, scores = exact(picture, (544, 448))
        errors.extend(edge_errors(detr(picture, (544, 448))[0], boxes[scores > 0.95]))
    assert len(errors) >= 12
    assert np.median(errors) < 0.01
    assert np.percentile(errors, 90) < 0.04


def test_a_processor_without_vnni_or_bfloat16_finds_the_same_people(detr, tmp_path):
    _, picture = next(simulation.pictures(simulation.simulate("demo", 0, duration_s=1), "c0"))
    picture = np.vstack([picture, picture[:, ::-1]])  # of the size that other tests have loaded
    np.save(tmp_path / "picture.npy", picture)
    # The variable below tells oneDNN alone. OpenVINO asks the processor itself, so it is given the precision that it
    # would choose on such a one.
    script = (
        "import numpy as np; from birdsight.perception.detector import Detector; import openvino as ov\n"
        "compile = ov.Core.compile_model\n"
        "ov.Core.compile_model = lambda *given: compile(*given[:3], {'INFERENCE_PRECISION_HINT': 'f32'} | given[3])\n"
        f"np.save('boxes.npy', Detector({DEFAULT_DETECTOR!r}, 'cpu')(np.load('picture.npy'), (640, 704))[0])"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )
    boxes, scores = detr(picture, (640, 704))
    errors = edge_errors(np.load(tmp_path / "boxes.npy"), boxes[scores > 0.95])
    assert len(errors) >= 2
    assert errors.max() < 0.03


def test_the_input_is_as_small_as_the_people_allow(detr):
    scene = simulation.simulate("demo", 0, duration_s=1)
    ((_, picture),) = islice(simulation.pictures(scene, "c0"), 1)
    far = np.pad(resized(picture, (224, 126)), ((117, 117), (208, 208), (0, 0)), mode="edge")
    assert choose_input_size(detr, (1920, 1080), lambda: [resized(picture, (1920, 1080))] * 2).size[0] < 800
    assert choose_input_size(detr, (640, 360), lambda: [far]).size[0] > 700
    assert choose_input_size(detr, (1920, 1080), list) == InputSize((1024, 576))
    assert choose_input_size(detr, (360, 288), list) == InputSize((352, 288), stacked=2)


def test_stacked_small_pictures_give_the_boxes_of_enlarged_ones(detr, shared):
    (video,) = find_footage([(None, shared / "data/terrace/videos/c1.mp4")], None).values()
    pictures = [picture for _, picture in video.frames(Sampling(0.2, 100, 130))]
    size, errors = choose_input_size(detr, video.image_size, lambda: pictures[:4]), [[], []]
    for pair in zip(pictures[::2], pictures[1::2], strict=True):
        for place, (boxes, _) in enumerate(find_people(detr, pair, size)):
            wanted, scores = detr(pair[place], (544, 448))
            errors[place] += [min(boxes - box, key=np.linalg.norm) for box in wanted[scores > 0.98]]
    upper_px, lower_px = np.median(errors[0], axis=0), np.median(errors[1], axis=0)
    assert min(map(len, errors)) >= 8
    assert np.abs([upper_px, lower_px]).max() < 2.5
    assert abs((upper_px - lower_px)[1::2].mean()) < 2


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="device cuda:99 cannot be used"):
        Detector(DEFAULT_DETECTOR, "cuda:99")
