"""Tracks and cameras out, as ROS 2 transforms and markers in an MCAP file, for RViz and Foxglove."""

import logging
import math
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, InputError, Rig, TrackSource, person_colours
from birdsight.io.files import SIGNATURE
from birdsight.io.trajectories import longest_gap_s

log = logging.getLogger(__name__)

FRAME = "map"
TRANSFORMS, MARKERS = "tf2_msgs/msg/TFMessage", "visualization_msgs/msg/MarkerArray"
CYLINDER, TEXT = 3, 9  # visualization_msgs/Marker's types
ADD, DELETE, LITTLE_ENDIAN = struct.pack("<i", 0), struct.pack("<i", 2), b"\0\1\0\0"
POSE = struct.Struct("<7d")  # a place and a quaternion
BODY_M, LABEL_M = 0.4, 0.3  # a drawn body's width, and the height of its id
PARTS = (  # each marker's namespace, type, height and size
    ("bodies", CYLINDER, ASSUMED_STATURE_M / 2, (BODY_M, BODY_M, ASSUMED_STATURE_M)),
    ("ids", TEXT, ASSUMED_STATURE_M + LABEL_M, (LABEL_M, LABEL_M, LABEL_M)),
)
LATEST_S = 2**31  # ROS's clock ends in 2038
NEVER = QosTime(0, 0)
LATCHED = Qos(
    QosHistory.KEEP_LAST, 1, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL, NEVER, NEVER,
    QosLiveliness.AUTOMATIC, NEVER, False,
)  # fmt: skip
STORE = get_typestore(Stores.ROS2_HUMBLE)  # later releases have the same messages


def write_mcap(tracks: TrackSource, rig: Rig, path: Path) -> None:
    first_s, last_s = tracks.span_s or (0, 0)
    if last_s + (shift_s := max(0, -math.floor(first_s))) >= LATEST_S:
        raise InputError(f"ROS's clock ends at {LATEST_S} s, and the tracks go on to {last_s:.0f} s.")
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
                writer.write(topics[topic], time_ns, message)
        Path(folder, "bag", "bag.mcap").replace(path)


def _instants(tracks: TrackSource) -> Iterator[tuple[float, dict[int, "_Person"], Array]]:
    """Each with those who are there, and their (N, 5) places and quaternions' z and w."""
    order, last_s = dict[int, int](), math.inf
    for piece in tracks.pieces():
        ids, gap_s = np.unique(piece.id).tolist(), longest_gap_s(piece)
        places = [order.setdefault(person, len(order)) for person in ids]
        colours = (person_colours(len(order))[places] / 255).tolist()
        people = {person: _Person(person, rgb) for person, rgb in zip(ids, colours, strict=True)}
        half_turn = np.radians(np.nan_to_num(piece.heading_deg)) / 2
        rows = np.column_stack([piece.xy_m, piece.z_m, np.sin(half_turn), np.cos(half_turn)])
        instants_s, starts = np.unique(piece.time_s, return_index=True)
        for time_s, start, end in zip(instants_s.tolist(), starts, [*starts[1:], len(piece)], strict=True):
            if time_s - last_s > gap_s:  # or the last people would stand there until the next came
                yield last_s + gap_s / 2, {}, rows[:0]
            yield (
                (last_s := time_s),
                {person: people[person] for person in piece.id[start:end].tolist()},
                rows[start:end],
            )


def _messages(tracks: TrackSource, rig: Rig, shift_s: int) -> Iterator[tuple[str, int, bytes]]:
    frames, before = _camera_frames(rig), dict[int, _Person]()
    for index, (time_s, people, rows) in enumerate(_instants(tracks)):
        time_ns = round((time_s + shift_s) * 1e6) * 1000
        header = struct.pack("<iI", *divmod(time_ns, 10**9)) + _text(FRAME)
        if index == 0:
            fixed = [_posed(frames[c.name], c, c.world_from_camera) for c in rig.placed if not c.moves]
            yield "/tf_static", time_ns, _listed(header, fixed)
        moving = ((camera, camera.pose_at(time_s)) for camera in rig.cameras if camera.moves)
        transforms = [_posed(frames[camera.name], camera, pose) for camera, pose in moving if pose is not None]
        markers = []
        for person, (x, y, floor, sin, cos) in zip(people.values(), rows.tolist(), strict=True):
            transforms.append((person.frame, POSE.pack(x, y, floor, 0, 0, sin, cos)))
            for head, z, tail in person.markers:
                markers.append((head + ADD, POSE.pack(x, y, floor + z, 0, 0, sin, cos) + tail))
        for gone in sorted(before.keys() - people.keys()):
            markers += [
                (head + DELETE, POSE.pack(0, 0, z, 0, 0, 0, 1) + tail) for head, z, tail in before[gone].markers
            ]
        before = people
        yield "/tf", time_ns, _listed(header, transforms)
        yield "/people", time_ns, _listed(header, markers)


def _camera_frames(rig: Rig) -> dict[str, str]:
    """Frame names that ROS accepts. A camera's axes are those of ROS's optical frames."""
    plain = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in rig.names]
    numbered = [name if plain.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(plain)]
    return {name: f"camera_{frame}" for name, frame in zip(rig.names, numbered, strict=True)}


# The messages are packed here, as little-endian CDR: through a message library, an hour takes a minute.
class _Person:
    """What never changes in a person's transform and markers."""

    def __init__(self, person: int, rgb: Sequence[float]) -> None:
        self.frame, self.markers = _text(f"person_{person}"), []
        for name, kind, z, size in PARTS:
            head = _text(name) + struct.pack("<ii", person % 2**31, kind)
            # A marker has no lifetime, frame lock, points, colours or texture; then its text; then no mesh.
            unused = bytes(20) + _text("") + bytes(8) + 2 * _text("") + bytes(8)
            words = _text(str(person) if kind == TEXT else "") + 2 * _text("") + bytes(8)
            self.markers.append((head, z, struct.pack("<3d4f", *size, *rgb, 1) + unused + words))


def _posed(frame: str, camera: Camera, pose: Array | None) -> tuple[bytes, bytes]:
    assert pose is not None
    return _text(frame), POSE.pack(
        *pose[:2, 3], pose[2, 3] + camera.level.height_m, *Rotation.from_matrix(pose[:3, :3]).as_quat()
    )


def _listed(header: bytes, items: Sequence[tuple[bytes, bytes]]) -> bytes:
    """A message of one list. Each item has the header, a head, and a rest that starts at a multiple of 8 bytes."""
    message = bytearray(struct.pack("<I", len(items)))
    for head, rest in items:
        message += header + head
        message += bytes(len(message) % 8) + rest
    return LITTLE_ENDIAN + message


def _text(text: str) -> bytes:
    return struct.pack(f"<I{len(text) // 4 * 4 + 4}s", len(text) + 1, text.encode("ascii"))
