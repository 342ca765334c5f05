"""Real calibrations of other programs, each projected by its format's own definition without birdsight's readers."""

import tomllib
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml

import birdsight


def opencv(matrix, distortion, rotation=(0, 0, 0), translation=(0, 0, 0), project=cv2.projectPoints):
    rotation = cv2.Rodrigues(np.array(rotation))[0] if np.size(rotation) == 9 else rotation
    numbers = [np.array(each, float) for each in (rotation, translation, np.reshape(matrix, (3, 3)), distortion)]
    return lambda points: project(points[:, None].copy(), *numbers)[0][:, 0]


def toml_cameras(path):
    content = tomllib.loads(path.read_text())
    entries = [entry for entry in content.get("cameras", content).values() if "matrix" in entry]
    return [opencv(*(entry[key] for key in ("matrix", "distortions", "rotation", "translation"))) for entry in entries]


def xml_cameras(lenses):
    def numbers(file, key):
        node = ElementTree.parse(file).find(key)
        return np.array(node.findtext("data", node.text).split(), float)

    cameras = []
    for lens in sorted(lenses.iterdir()):
        pose = lenses.parent / "extrinsic" / lens.name.replace("intr", "extr")
        parts = (lens, "camera_matrix"), (lens, "distortion_coefficients"), (pose, "rvec"), (pose, "tvec")
        cameras.append(opencv(*(numbers(*part) for part in parts)))
    return cameras


def colmap_cameras(folder):
    focal, cx, cy = map(float, (folder / "cameras.txt").read_text().split()[-3:])
    cameras = []
    for line in [line for line in (folder / "images.txt").read_text().splitlines() if line[0] != "#"][::2]:
        w, *axis, x, y, z = map(float, line.split()[1:8])
        turn = 2 * np.arctan2(np.linalg.norm(axis), w) * np.array(axis) / np.linalg.norm(axis)
        cameras.append(opencv([focal, 0, cx, 0, focal, cy, 0, 0, 1], [0] * 4, turn, (x, y, z)))
    return cameras


def camera_info(path):
    info = yaml.safe_load(path.read_text())
    return [opencv(info["camera_matrix"]["data"], info["distortion_coefficients"]["data"])]


def kalibr(path):
    entry = yaml.safe_load(path.read_text())["cam0"]
    fx, fy, cx, cy = entry["intrinsics"]
    return [opencv([fx, 0, cx, 0, fy, cy, 0, 0, 1], entry["distortion_coeffs"], project=cv2.fisheye.projectPoints)]


def tsai(file):
    given = {key: float(value) for part in ElementTree.parse(file).getroot() for key, value in part.attrib.items()}
    about_x, about_y, about_z = (
        cv2.Rodrigues(given[f"r{axis}"] * unit)[0] for axis, unit in zip("xyz", np.eye(3), strict=True)
    )

    def project(points):
        seen = points @ (about_z @ about_y @ about_x).T + [given[f"t{axis}"] for axis in "xyz"]
        straight = bent = given["focal"] * seen[:, :2] / seen[:, 2:]
        for _ in range(50):
            bent = straight / (1 + given["kappa1"] * (bent**2).sum(axis=1, keepdims=True))
        return bent * (given["sx"] / given["dpx"], 1 / given["dpy"]) + (given["cx"], given["cy"])

    return project


def tsai_cameras(folder):
    return [tsai(file) for file in sorted(folder.iterdir())]


FULL_HD = {"size": (1920, 1080)}
SAMPLES = {  # each path's reader, what it must be told, and the file's lengths for one metre along each axis
    "formats/anipose/calibration.toml": (toml_cameras, {"units": "mm"}, 1000),
    "formats/caliscope/camera_array.toml": (toml_cameras, {}, 1),
    "formats/camera-info/test_calibration.yaml": (camera_info, {}, 1),
    "formats/colmap": (colmap_cameras, {"units": 0.5}, 2),
    "formats/kalibr/camchain.yaml": (kalibr, {}, 1),
    "wildtrack/native/calibrations/intrinsic_zero": (xml_cameras, FULL_HD, 100),
    "wildtrack/native/calibrations/intrinsic_original": (xml_cameras, FULL_HD, 100),
    "multiviewx-sample/calibrations/intrinsic": (xml_cameras, {}, (1, -1, 1)),
    "terrace/tsai": (tsai_cameras, {}, 1000),
}


def worst_error_px(data, sample, rig_file):
    """Over points all across each camera's picture, 2 m and 15 m away."""
    read, options, native = SAMPLES[sample]
    birdsight.convert(data / sample, rig_file, **options)
    errors = []
    for camera, project in zip(birdsight.io.read_rig(rig_file).cameras, read(data / sample), strict=True):
        pixels = np.stack(np.meshgrid(*(np.linspace(0, side, 21) for side in camera.image_size)), -1).reshape(-1, 2)
        points = (camera.lens.rays(pixels) * np.array([2, 15])[:, None, None]).reshape(-1, 3)
        ours, pose = camera.lens.project(points), camera.world_from_camera
        if pose is not None:
            points = points @ pose[:3, :3].T + pose[:3, 3]
        seen = ~np.isnan(ours[:, 0])  # all but the corners past which a lens's polynomial folds back
        assert seen.mean() > 0.5
        errors.append(np.linalg.norm(project(points * native) - ours, axis=1)[seen].max())
    return max(errors)
