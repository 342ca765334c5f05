import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from definitions import SAMPLES, worst_error_px

import birdsight
from birdsight.core import Camera, InputError, Move, Rig
from birdsight.inputs.rigs import given_rig
from birdsight.io import read_rig, read_sightings, write_rig
from birdsight.io.calibrations.conversion import opencv_lens

TARGETS = [
    ("opencv", "calibrations"),
    ("opencv", "rig.xml"),
    ("opencv", "rig.yml"),
    ("colmap", "model"),
    ("anipose", "calibration.toml"),
    ("camera-info", "lenses"),
]


@pytest.fixture
def own(rig, tmp_path):
    write_rig(rig, tmp_path / "rig.json")
    return tmp_path / "rig.json"


def converted(source, **options):
    birdsight.convert(source, source.parent / "converted.json", **options)
    return read_rig(source.parent / "converted.json")


@pytest.mark.parametrize("sample", SAMPLES)
def test_real_files_project_as_their_formats_define(shared, tmp_path, sample):
    assert worst_error_px(shared / "data", sample, tmp_path / "rig.json") < 0.1


@pytest.mark.parametrize("units", [None, "mm"])
@pytest.mark.parametrize(("to", "name"), TARGETS)
def test_round_trips_lose_nothing(rig, own, tmp_path, to, name, units):
    for _ in range(2):  # its own files are replaced
        birdsight.convert(own, tmp_path / name, to, units=units)
    back = converted(tmp_path / name)
    assert sorted(back.names) == sorted(rig.names)
    for camera in rig.cameras:
        assert (back[camera.name].image_size, back[camera.name].lens) == (camera.image_size, camera.lens)
        pose = None if to == "camera-info" else pytest.approx(camera.world_from_camera, abs=1e-9)
        assert back[camera.name].world_from_camera == pose


@pytest.mark.parametrize(
    ("scene", "native", "y_shift_m"),
    [
        ("wildtrack", "native/calibrations/intrinsic_zero", 0),
        ("multiviewx-sample", "calibrations", 16),
        ("terrace", "tsai", 0),
    ],
)
def test_native_rigs_are_taken_directly(shared, scene, native, y_shift_m):
    true = read_rig(shared / "data" / scene / "rig.json")
    given = given_rig(shared / "data" / scene / native, {camera.name: camera.image_size for camera in true.cameras})
    for camera in true.cameras:
        pixel = np.array([0.4, 0.8]) * camera.image_size
        assert given[camera.name].lift(pixel) + np.array([0, y_shift_m]) == pytest.approx(camera.lift(pixel), abs=2e-3)


def test_a_world_with_no_floor_gives_only_its_lenses(shared, caplog):
    given = given_rig(shared / "data/formats/colmap", {"00": (1919, 1079), "03": (1919, 1079)})
    assert [(camera.lens.fx, camera.placed) for camera in given.cameras] == [(1847.53, False)] * 2
    assert "not a floor" in caplog.text


@pytest.mark.parametrize(
    ("path", "asked"),
    [
        ("formats/anipose", "--units"),
        ("formats/colmap/images.txt", "--units"),
        ("wildtrack/native/calibrations", "two lenses for camera CVLab1"),
        ("wildtrack/native/calibrations/intrinsic_zero", "--size"),
    ],
)
def test_what_a_file_leaves_open_is_asked_for(shared, tmp_path, path, asked):
    with pytest.raises(InputError, match=asked):
        birdsight.convert(shared / "data" / path, tmp_path / "rig.json")
    assert not list(tmp_path.iterdir())


def test_pose2sim_with_z_down(tmp_path):
    (tmp_path / "Calib.toml").write_text(
        '[int_cam01]\nname = "cam01"\nsize = [ 1088.0, 1920.0]\n'
        "matrix = [ [ 1681.2, 0.0, 532.9], [ 0.0, 1681.0, 948.1], [ 0.0, 0.0, 1.0]]\n"
        "distortions = [ -0.01, 0.002, 0.0, 0.0]\nrotation = [ -1.0, 0.0, 0.0]\ntranslation = [ 0.0, 0.0, 4.0]\n"
        "fisheye = false\n\n[metadata]\nadjusted = false\nerror = 0.0\n",
        "utf-16",
    )
    camera = converted(tmp_path / "Calib.toml")["cam01"]
    assert camera.world_from_camera[:3, 3] == pytest.approx([0, -4 * np.sin(1), 4 * np.cos(1)])
    assert camera.lift(np.array([532.9, 948.1])) == pytest.approx([0, 0], abs=1e-6)


def test_a_kalibr_chain(tmp_path):
    lens = "camera_model: pinhole, intrinsics: [400, 400, 320, 240], resolution: [640, 480], distortion_model: radtan"
    step = "T_cn_cnm1: [[0, 0, -1, 0], [0, 1, 0, 0], [1, 0, 0, -1e-1], [0, 0, 0, 1]]"
    lines = [f"cam{n}: {{{lens}, distortion_coeffs: [-0.2, 0, 0, 0], {step if n else ''}}}" for n in range(3)]
    (tmp_path / "chain.yaml").write_text("\n".join(lines))
    poses = [camera.world_from_camera for camera in converted(tmp_path / "chain.yaml").cameras]
    assert [pose[:3, 3].round(6).tolist() for pose in poses] == [[0, 0, 0], [0.1, 0, 0], [0.1, 0, -0.1]]
    (tmp_path / "chain.yaml").write_text("\n".join(lines).replace("pinhole", "omni"))
    with pytest.raises(InputError, match="no lens model like omni"):
        converted(tmp_path / "chain.yaml")


def test_a_rational_lens_is_fitted_or_refused():
    matrix, terms = np.array([[980.0, 0, 960], [0, 980, 540], [0, 0, 1]]), [0.5, 0.1, 1e-3, -1e-3, 0, 0.6, 0.12, 0.01]
    lens = opencv_lens(matrix, terms, (1920, 1080), False)
    pixels = np.random.default_rng(0).uniform(0, (1920, 1080), (200, 2))
    theirs = cv2.projectPoints(lens.rays(pixels), np.zeros(3), np.zeros(3), matrix, np.array(terms))[0][:, 0]
    assert np.abs(theirs - pixels).max() < 1
    with pytest.raises(ValueError, match="no nearer"):
        opencv_lens(matrix, [0, 0, 0.01, 0, 0, 0.5, -0.9, 0.3], (1920, 1080), False)


def test_what_a_format_cannot_hold_is_said(rig, tmp_path, caplog):
    first, second = rig.cameras[:2]
    knocked = replace(second, time_offset_s=1.5, moves=(Move(3, None),))
    write_rig(Rig((first, knocked, Camera("lost", (640, 480)))), tmp_path / "rig.json")
    birdsight.convert(tmp_path / "rig.json", tmp_path / "calibration.toml", names=["a", "b", "c"])
    assert all(words in caplog.text for words in ("c has no pose", "b moves", "b +1.500 s"))


@pytest.mark.parametrize(("to", "name"), TARGETS)
def test_cut_off_files_are_refused_and_others_files_are_kept(own, tmp_path, to, name):
    birdsight.convert(own, tmp_path / name, to)
    file = min(path for path in [tmp_path / name, *(tmp_path / name).rglob("*")] if path.is_file())
    file.write_text(cut := file.read_text("utf-8")[:150].replace("birdsight", "somebody"), "utf-8")
    with pytest.raises(InputError, match="did not write it"):
        birdsight.convert(own, tmp_path / name, to)
    assert file.read_text("utf-8") == cut
    with pytest.raises(InputError, match=name):
        converted(tmp_path / name)


def test_a_folder_may_hold_other_files(shared, tmp_path):
    shutil.copytree(shared / "data/terrace/tsai", tmp_path / "tsai")
    (tmp_path / "tsai/._terrace-tsai-c0.xml").write_bytes(b"\0\5")
    (tmp_path / "tsai/notes.xml").write_text("<notes/>")
    assert len(converted(tmp_path / "tsai").placed) == 4


@pytest.mark.parametrize(("file", "kept"), [("calibration.toml", 4), ("rig.json", 4), ("calibration.toml", 3)])
def test_a_rig_that_counts_from_0_is_not_laid_on_inputs_that_count_from_1(shared, tmp_path, file, kept):
    birdsight.convert(shared / "data/terrace/rig.json", tmp_path / file, names=[f"cam_{n}" for n in range(4)])
    seen = read_sightings(shared / "data/terrace/detections.csv").between(40, 60)
    late = replace(seen, cameras=("cam_1", "cam_2", "cam_3", "cam_4"))
    with pytest.raises(InputError, match="its cam_0 may be cam_1"):
        birdsight.run(late.of_cameras(late.cameras[:kept]), rig=tmp_path / file)
    right = replace(seen, cameras=("cam_0", "cam_1", "cam_2", "cam_3")).of_cameras(late.cameras)
    assert len(birdsight.calibrate(right, tmp_path / file).placed) == 3
