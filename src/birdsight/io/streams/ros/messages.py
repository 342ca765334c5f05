"""The messages that only live topics have: `vision_msgs`' detections in, and transforms, people and markers out."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from birdsight.core import ASSUMED_STATURE_M, PERSON_CLASSES, Array, Tracks, numbered_person, person_colours
from birdsight.io.footage.bags.storage import TRANSFORMS
from birdsight.io.mcap import BODY_M, LABEL_M, MARKERS, PARTS, TEXT
from birdsight.io.streams.feeds import Pose

TF, DETECTIONS, PEOPLE = TRANSFORMS[0], "vision_msgs/msg/Detection2DArray", "vision_msgs/msg/Detection3DArray"
# Version 4, since Humble. Version 3 names the box's centre otherwise, and has the same bytes.
VISION_MSGS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\nstring id",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}
# Foxy's version 2 has the same name on the network, and more after each box.
FOXY_DETECTIONS, FOXY_TAIL = (
    "vision_msgs/msg/FoxyDetections",
    "sensor_msgs/Image source_img\nbool is_tracking\nstring id",
)
VISION_MSGS["FoxyDetection"] = VISION_MSGS["Detection2D"].replace("string id", FOXY_TAIL)
VISION_MSGS["FoxyDetections"] = "std_msgs/Header header\nFoxyDetection[] detections"

REMEMBERED_BOXES = 200  # of the first two classes, which tell whether a detector counts from 0 or from 1
ARROW, ADD, DELETE_ALL = 0, 0, 3  # visualization_msgs/Marker's
LIFETIME_S = 3  # markers vanish if birdsight does
CAMERA_SIZE_M, CAMERA_COLOUR, LOST_COLOUR = (0.6, 0.08, 0.08), (0.9, 0.9, 0.9), (0.9, 0.25, 0.2)
COLOURS = (person_colours(144) / 255).tolist()  # then the hues repeat


@cache
def types() -> Typestore:
    store = get_typestore(Stores.ROS2_HUMBLE)  # later releases have the same messages
    for name, fields in VISION_MSGS.items():
        store.register(get_types_from_msg(fields, f"vision_msgs/msg/{name}"))
    return store


@cache
def type_hash(kind: str) -> str:
    return types().hash_rihs01(kind)


def parsed(content: bytes, kind: str) -> Any:
    """A malformed message raises ValueError."""
    try:
        return types().deserialize_cdr(memoryview(content), kind)
    except (SerdeError, IndexError, OverflowError) as error:
        if kind == DETECTIONS:
            return parsed(content, FOXY_DETECTIONS)
        raise ValueError(f"it is no {DETECTIONS if kind == FOXY_DETECTIONS else kind}") from error


class PersonFilter:
    """Which of one topic's detections are people: by `person_class`, by name, or else as in COCO."""

    def __init__(self, person_class: str | None) -> None:
        self.others: set[str] = set()  # the classes that it has had, for as long as it has had no person
        self._names = PERSON_CLASSES if person_class is None else (person_class.strip().lower(),)
        self._is_told, self._has_people = person_class is not None, False
        self._numbered: dict[str, deque[Array]] = {name: deque(maxlen=REMEMBERED_BOXES) for name in "01"}

    def __call__(self, detections: Iterable[Any]) -> tuple[Array, Array]:
        """(N, 4) corners, and scores. A detection with no class is a person, and one with no score is sure."""
        best = [
            (each.bbox, max((result.hypothesis for result in each.results), key=lambda h: h.score, default=None))
            for each in detections
        ]
        rows = np.array(
            [(b.center.position.x, b.center.position.y, b.size_x, b.size_y, h.score if h else 0) for b, h in best],
            float,
        ).reshape(-1, 5)
        if not (np.abs(rows) < 1e9).all():
            raise ValueError("a box or its score is no number")
        classes = [hypothesis.class_id.strip().lower() if hypothesis else "" for _, hypothesis in best]
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        people = ("", *self._names, *(() if self._is_told else self._first_class(classes, corners)))
        kept = np.array([name in people for name in classes], bool)
        self._has_people |= bool(kept.any())
        self.others = set() if self._has_people else set(sorted(self.others | {name[:20] for name in classes})[:8])
        return corners[kept], np.where(rows[kept, 4] > 0, rows[kept, 4].clip(max=1), 1.0)

    def _first_class(self, classes: list[str], corners: Array) -> list[str]:
        for name, box in zip(classes, corners, strict=True):
            if name in self._numbered:
                self._numbered[name].append(box)
        numbers = np.repeat([0, 1], [len(boxes) for boxes in self._numbered.values()])
        boxes = np.reshape([*self._numbered["0"], *self._numbered["1"]], (-1, 4))
        return [] if (first := numbered_person(numbers, boxes)) is None else [str(first)]


def transforms_message(transforms: Iterable[tuple[float, str, str, Pose]]) -> bytes:
    """From each one's stamp, parent, child and pose."""
    stamped = [
        _new(
            "geometry_msgs/TransformStamped",
            _header(stamp_s, parent),
            child,
            _new("geometry_msgs/Transform", _new("geometry_msgs/Vector3", x_m, y_m, 0.0), _turn(heading_deg)),
        )
        for stamp_s, parent, child, (x_m, y_m, heading_deg) in transforms
    ]
    return _packed(TF, stamped)


def people_message(people: Tracks, time_s: float, frame: str) -> bytes:
    header, size, detections = _header(time_s, frame), _new("geometry_msgs/Vector3", *PARTS[0][3]), []
    for person, place, error_m in zip(people.id.tolist(), _places(people), people.error_m.tolist(), strict=True):
        covariance = np.zeros(36)
        covariance[[0, 7]] = np.nan_to_num(error_m) ** 2 / 2
        feet = _new("geometry_msgs/PoseWithCovariance", _pose(*place), covariance)
        result = _new("vision_msgs/ObjectHypothesisWithPose", _new("vision_msgs/ObjectHypothesis", "person", 1.0), feet)
        box = _new("vision_msgs/BoundingBox3D", _pose(*place, above_m=ASSUMED_STATURE_M / 2), size)
        detections.append(_new("vision_msgs/Detection3D", header, [result], box, str(person)))
    return _packed(PEOPLE, header, detections)


def markers_message(
    people: Tracks, cameras: Mapping[str, tuple[Pose, float, bool]], time_s: float, frame: str
) -> bytes:
    """`cameras` have their pose, height, and whether they run. Each message replaces the one before."""
    header = _header(time_s, frame)
    markers = [_marker(header, "", 0, ARROW, _pose(0, 0, 0, 0), CAMERA_SIZE_M, CAMERA_COLOUR, action=DELETE_ALL)]
    for person, place in zip(people.id.tolist(), _places(people), strict=True):
        for space, kind, above_m, size_m in PARTS:
            pose, text = _pose(*place, above_m=above_m), str(person) if kind == TEXT else ""
            markers.append(_marker(header, space, person, kind, pose, size_m, COLOURS[person % len(COLOURS)], text))
    for number, (name, (pose, height_m, runs)) in enumerate(cameras.items()):
        colour, text = (CAMERA_COLOUR, name) if runs else (LOST_COLOUR, f"{name} (lost)")
        markers.append(_marker(header, "cameras", number, ARROW, _pose(*pose, height_m), CAMERA_SIZE_M, colour))
        markers.append(
            _marker(header, "names", number, TEXT, _pose(*pose, height_m, above_m=BODY_M), (LABEL_M,) * 3, colour, text)
        )
    return _packed(MARKERS, markers)


def _marker(
    header: Any,
    space: str,
    number: int,
    kind: int,
    pose: Any,
    size_m: Iterable[float],
    colour: Iterable[float],
    text: str = "",
    action: int = ADD,
) -> Any:
    look = _new("geometry_msgs/Vector3", *size_m), _new("std_msgs/ColorRGBA", *colour, 1.0)
    lifetime, nothing = _new("builtin_interfaces/Duration", LIFETIME_S, 0), np.empty(0, np.uint8)
    texture: tuple[Any, ...] = "", _new("sensor_msgs/CompressedImage", _header(0.0, ""), "", nothing), []
    mesh = "", _new("visualization_msgs/MeshFile", "", nothing), False
    shape = number % 2**31, kind, action, pose
    return _new(
        "visualization_msgs/Marker", header, space, *shape, *look, lifetime, False, [], [], *texture, text, *mesh
    )


def _places(people: Tracks) -> list[list[float]]:
    places: list[list[float]] = np.column_stack([people.xy_m, np.nan_to_num(people.heading_deg), people.z_m]).tolist()
    return places


def _pose(x_m: float, y_m: float, heading_deg: float, z_m: float, *, above_m: float = 0.0) -> Any:
    return _new("geometry_msgs/Pose", _new("geometry_msgs/Point", x_m, y_m, z_m + above_m), _turn(heading_deg))


def _turn(heading_deg: float) -> Any:
    half = math.radians(heading_deg) / 2
    return _new("geometry_msgs/Quaternion", 0.0, 0.0, math.sin(half), math.cos(half))


def _header(time_s: float, frame: str) -> Any:
    seconds, microseconds = divmod(round(min(max(time_s, 0.0), 2**31 - 1) * 1e6), 10**6)
    return _new("std_msgs/Header", _new("builtin_interfaces/Time", seconds, 1000 * microseconds), frame)


def _new(kind: str, *fields: Any) -> Any:
    return types().types[kind.replace("/", "/msg/")](*fields)


def _packed(kind: str, *fields: Any) -> bytes:
    return bytes(types().serialize_cdr(types().types[kind](*fields), kind))
