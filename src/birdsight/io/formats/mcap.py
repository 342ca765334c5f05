"""Tracks and cameras out, as ROS 2 transforms and markers in an MCAP file, for RViz and Foxglove."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from birdsight.core import ASSUMED_STATURE_M, Array, Rig, Tracks
from birdsight.core.colours import person_colours
from birdsight.io.files import SIGNATURE

log = logging.getLogger(__name__)

FRAME = "map"
TRANSFORMS, MARKERS = "tf2_msgs/msg/TFMessage", "visualization_msgs/msg/MarkerArray"
CYLINDER, TEXT, ADD, DELETE = 3, 9, 0, 2
BODY_M, LABEL_M = 0.4, 0.3
NEVER = QosTime(0, 0)
LATCHED = Qos(
    QosHistory.KEEP_LAST, 1, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL, NEVER, NEVER,
    QosLiveliness.AUTOMATIC, NEVER, False,
)  # fmt: skip
STORE = get_typestore(Stores.ROS2_HUMBLE)  # later releases have the same messages
TYPES: dict[str, Any] = {
    name.rpartition("/")[2]: kind
    for name, kind in STORE.types.items()
    if name.startswith(("geometry_msgs", "std_msgs", "builtin_interfaces", "visualization_msgs", "sensor_msgs", "tf2_"))
}


def write_mcap(tracks: Tracks, rig: Rig, path: Path) -> None:
    shift_s = max(0, -math.floor(tracks.time_s[0]))
    if shift_s:
        log.warning("ROS has no times before 0, so %d s are added to all.", shift_s)
    with TemporaryDirectory(dir=path.parent) as folder:
        writer = Writer(Path(folder, "bag"), version=8, storage_plugin=StoragePlugin.MCAP)
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        writer.set_custom_data("origin", SIGNATURE)
        with writer:
            topics = {
                "/tf": writer.add_connection("/tf", TRANSFORMS, typestore=STORE),
                "/tf_static": writer.add_connection(
                    "/tf_static", TRANSFORMS, typestore=STORE, offered_qos_profiles=[LATCHED]
                ),
                "/people": writer.add_connection("/people", MARKERS, typestore=STORE),
            }
            for topic, time_ns, message in _messages(tracks, rig, shift_s):
                writer.write(topics[topic], time_ns, STORE.serialize_cdr(message, topics[topic].msgtype))
        Path(folder, "bag", "bag.mcap").replace(path)


def _messages(tracks: Tracks, rig: Rig, shift_s: int) -> Iterator[tuple[str, int, Any]]:
    frames = _camera_frames(rig)
    ids = np.unique(tracks.id)
    looks = {
        person: TYPES["ColorRGBA"](*rgb, 1.0) for person, rgb in zip(ids, person_colours(len(ids)) / 255, strict=True)
    }
    half_turn = np.radians(np.nan_to_num(tracks.heading_deg)) / 2
    rows = np.column_stack([tracks.xy_m, np.sin(half_turn), np.cos(half_turn)])
    instants_s, starts = np.unique(tracks.time_s, return_index=True)
    before: set[int] = set()
    for time_s, start, end in zip(instants_s.tolist(), starts, [*starts[1:], len(tracks)], strict=True):
        time_ns = round((time_s + shift_s) * 1e6) * 1000
        header = TYPES["Header"](TYPES["Time"](*divmod(time_ns, 10**9)), FRAME)
        if start == 0:
            fixed = [_posed(header, frames[c.name], c.world_from_camera) for c in rig.placed if not c.moves]
            yield "/tf_static", time_ns, TYPES["TFMessage"](fixed)
        moving = ((camera.name, camera.pose_at(time_s)) for camera in rig.cameras if camera.moves)
        transforms = [_posed(header, frames[name], pose) for name, pose in moving if pose is not None]
        present, markers = tracks.id[start:end].tolist(), []
        for person, (x, y, sin, cos) in zip(present, rows[start:end].tolist(), strict=True):
            turn = TYPES["Quaternion"](0.0, 0.0, sin, cos)
            transforms.append(_transform(header, f"person_{person}", (x, y, 0.0), turn))
            markers += _markers(header, person, ADD, x, y, turn, looks[person])
        for person in sorted(before.difference(present)):
            markers += _markers(header, person, DELETE, 0.0, 0.0, TYPES["Quaternion"](0, 0, 0, 1), looks[person])
        before = set(present)
        yield "/tf", time_ns, TYPES["TFMessage"](transforms)
        yield "/people", time_ns, TYPES["MarkerArray"](markers)


def _camera_frames(rig: Rig) -> dict[str, str]:
    """Frame names that ROS accepts. A camera's axes are those of ROS's optical frames."""
    plain = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in rig.names]
    numbered = [name if plain.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(plain)]
    return {name: f"camera_{frame}" for name, frame in zip(rig.names, numbered, strict=True)}


def _posed(header: Any, frame: str, pose: Array | None) -> Any:
    assert pose is not None
    return _transform(header, frame, pose[:3, 3], TYPES["Quaternion"](*Rotation.from_matrix(pose[:3, :3]).as_quat()))


def _transform(header: Any, frame: str, place_m: Any, turn: Any) -> Any:
    return TYPES["TransformStamped"](header, frame, TYPES["Transform"](TYPES["Vector3"](*place_m), turn))


NO_BYTES = np.empty(0, np.uint8)
UNUSED = {
    "lifetime": TYPES["Duration"](0, 0),
    "frame_locked": False,
    "points": [],
    "colors": [],
    "texture_resource": "",
    "texture": TYPES["CompressedImage"](TYPES["Header"](TYPES["Time"](0, 0), ""), "", NO_BYTES),
    "uv_coordinates": [],
    "mesh_resource": "",
    "mesh_file": TYPES["MeshFile"]("", NO_BYTES),
    "mesh_use_embedded_materials": False,
}
PARTS = (  # each marker's namespace, type, height and size
    ("bodies", CYLINDER, ASSUMED_STATURE_M / 2, TYPES["Vector3"](BODY_M, BODY_M, ASSUMED_STATURE_M)),
    ("ids", TEXT, ASSUMED_STATURE_M + LABEL_M, TYPES["Vector3"](LABEL_M, LABEL_M, LABEL_M)),
)


def _markers(header: Any, person: int, action: int, x: float, y: float, turn: Any, colour: Any) -> list[Any]:
    return [
        TYPES["Marker"](
            header, name, person % 2**31, kind, action, TYPES["Pose"](TYPES["Point"](x, y, z), turn), size, colour,
            text=str(person) if kind == TEXT else "", **UNUSED,
        )
        for name, kind, z, size in PARTS
    ]  # fmt: skip
