"""What the pictures and the user know: straight lines, metadata, lengths, pins, and a given camera's tilt."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

import birdsight
from birdsight import io
from birdsight.core import InputError, Rig
from birdsight.inputs.lens_cues import read_backgrounds
from birdsight.registration import calibrate


def write_pins(path, rig, names, count=6):
    rows = ["camera,u_px,v_px,x_m,y_m"]
    for name in names:
        pixels = np.random.default_rng(0).uniform((0.1, 0.5), 0.95, (count, 2)) * rig[name].image_size
        rows += [
            f"{name},{u},{v},{x + 500_000},{y}" for (u, v), (x, y) in zip(pixels, rig[name].lift(pixels), strict=True)
        ]
    path.write_text("\n".join(rows))
    return path


def test_straight_lines_mend_two_lenses_and_stay_with_the_sightings(shared, tmp_path):
    folder = shared / "data" / "pets-pair"
    true = io.read_rig(folder / "rig.json")
    pictures = {name: folder / "stills" / f"{name}.jpg" for name in true.names}
    rig = birdsight.run(folder / "detections.csv", background=pictures, out=tmp_path).rig
    found_m, true_m = (
        np.linalg.norm(np.subtract(*(c.world_from_camera[:2, 3] for c in each.cameras))) for each in (rig, true)
    )
    assert found_m == pytest.approx(true_m, rel=0.08)
    assert len(io.read_sightings(tmp_path / "sightings.parquet").lens_cues["view6"].segments) > 100


def test_a_background_gives_its_exif_focal_length_and_must_have_the_cameras_shape(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 28
    Image.new("RGB", (640, 360)).save(tmp_path / "door.jpg", exif=exif)
    cues = read_backgrounds({"door": tmp_path / "door.jpg"}, {"door": (1280, 720)})["door"]
    assert (cues.focal_px, len(cues.segments)) == (pytest.approx(1024), 0)
    with pytest.raises(InputError, match="640×360"):
        read_backgrounds({"door": tmp_path / "door.jpg"}, {"door": (720, 1280)})


def test_several_lengths_are_all_met(yard):
    places = {camera.name: camera.world_from_camera[:3, 3] for camera in yard.rig.cameras}
    apart_m, heights = (
        float(np.linalg.norm(places["c0"] - places["c2"])),
        [(name, places[name][2]) for name in ("c0", "c2")],
    )
    rig = birdsight.calibrate(
        yard.sightings.of_cameras(["c0", "c2"]), camera_distance=("c0", "c2", apart_m), camera_height=heights
    )
    first, second = (camera.world_from_camera[:3, 3] for camera in rig.cameras)
    assert [first[2], second[2], np.linalg.norm(first - second)] == pytest.approx(
        [heights[0][1], heights[1][1], apart_m], rel=0.02
    )
    assert rig.scale.error_percent < 5


@pytest.mark.parametrize(
    ("pinned", "count", "others_lost"), [(["c0", "c1"], 6, True), (["c0"], 6, False), (["c0", "c1"], 2, False)]
)
def test_pins_set_the_frame_and_place_cameras_that_share_nobody(yard, tmp_path, pinned, count, others_lost):
    sightings = yard.sightings.of_cameras(["c0", "c1"])
    if others_lost:
        sightings = sightings.keep_boxes(sightings.camera == 0)
    rig = birdsight.calibrate(sightings, pins=write_pins(tmp_path / "pins.csv", yard.rig, pinned, count))
    assert (rig.scale.source, len(rig.placed)) == ("pins", 2)
    for camera in rig.cameras:
        error_m = camera.world_from_camera[:3, 3] - (500_000, 0, 0) - yard.rig[camera.name].world_from_camera[:3, 3]
        assert np.linalg.norm(error_m) < min(camera.verdict.position_m + 0.1, 0.5)


@pytest.mark.parametrize(("factor", "words"), [((1, -1), "mirror image"), ((3.281, 3.281), "in metres")])
def test_wrong_pins_are_refused(yard, tmp_path, factor, words):
    header, *rows = write_pins(tmp_path / "pins.csv", yard.rig, ["c0"]).read_text().splitlines()
    rows = [row.split(",") for row in rows]
    rows = [",".join([*row[:3], *map(str, np.array(row[3:], float) * factor)]) for row in rows]
    (tmp_path / "pins.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(InputError, match=words):
        birdsight.calibrate(yard.sightings.of_cameras(["c0"]), pins=tmp_path / "pins.csv")


@pytest.mark.parametrize("tilt_deg", [0, 5])
def test_a_lone_given_camera_is_checked_against_its_floor(yard, tilt_deg):
    true = yard.rig["c0"].world_from_camera
    pose = true.copy()
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("x", tilt_deg, degrees=True).as_matrix()
    given = Rig((replace(yard.rig["c0"], world_from_camera=pose),))
    camera = calibrate(yard.sightings.of_cameras(["c0"]), given)["c0"]
    assert camera.verdict.status == ("placed" if tilt_deg else "given")
    assert camera.world_from_camera == pytest.approx(true, abs=0.02)


def test_a_camera_that_hangs_upside_down_gets_its_true_pose(yard, yard_rig):
    seen = yard.sightings
    turned = np.tile(seen.image_sizes[3], 2) - seen.boxes[:, [2, 3, 0, 1]]
    rig = calibrate(replace(seen, boxes=np.where((seen.camera == 3)[:, None], turned, seen.boxes)))
    assert rig["c3"].world_from_camera == pytest.approx(yard_rig["c3"].world_from_camera * (-1, -1, 1, 1), abs=0.3)
