"""The swarm's wire format: MessagePack maps, with a frame's arrays quantised. docs/swarm.md describes it."""

from typing import Annotated, Any, Literal, TypeVar

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from birdsight.core import JOINT_NAMES, Array, Camera, Lens, Mount, Sightings
from birdsight.io import DISTORTION_TERMS
from birdsight.measurement import kernel

VERSION = 1
FRAMES, BEATS, RIGS = (f"birdsight/{VERSION}/{kind}" for kind in ("frames", "beats", "rigs"))
LARGEST_BYTES = 1 << 20  # a thousand people with all that can be said of them, or a rig of 200 cameras
LARGEST_NUMBER = 1e8  # no length, focal length or descriptor is larger, and squares of it still add up safely
MOST_DESCRIPTOR_NUMBERS = 1024  # a mapper's work on them grows with their square
LONGEST_NAME, LONGEST_NOTE = 200, 500  # letters
WHOLE = 2**14  # a picture's side, or a score of 1: an eighth of a pixel at 1080p, with room for a picture each way
MOST_BOXES = 1000  # as registration takes
BITS = {"appearance": 8, "pose_features": 4}
BLANK = (0.0, -1.0)  # the range of a descriptor that is not known
# Without its sign, a float's bits sort as it does, with infinity and NaN last. Compiled loops must not meet those.
UNSIGNED, LARGEST_BITS = 2**31 - 1, int(np.float32(LARGEST_NUMBER).view(np.uint32))

Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
Focal = Annotated[float, Field(ge=1, le=LARGEST_NUMBER)]
Seconds = Annotated[float, Field(ge=0, le=1e11)]
Count = Annotated[int, Field(ge=0, lt=2**53)]  # exact in JavaScript too
Side = Annotated[int, Field(ge=2, le=2**16)]
Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME, pattern=r"^\P{Cc}*$")]
Note = Annotated[str, Field(max_length=LONGEST_NOTE, pattern=r"^\P{Cc}*$")]


class Fields(BaseModel):
    """Unknown keys are left for later versions."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, frozen=True)


class Descriptors(Fields):
    model: Note = ""
    length: int = Field(ge=1, le=MOST_DESCRIPTOR_NUMBERS)
    bits: Literal[4, 8]
    ranges: bytes
    levels: bytes


class LensFields(Fields):
    model: Literal["pinhole", "fisheye"]
    focal: tuple[Focal, Focal]
    centre: tuple[Number, Number]
    distortion: tuple[Number, ...] = Field((), max_length=5)


class FrameMessage(Fields):
    """One picture's sightings. With no `boxes`, it only says that the node is there."""

    version: Literal[1]
    node: Count
    camera: Name
    number: Count
    clock_s: float = Field(ge=-1e11, le=1e11)
    up_s: Seconds
    size: tuple[Side, Side] | None = None
    age_s: float = Field(0.0, ge=0, le=3600)
    lens: LensFields | None = None
    mount: tuple[Annotated[Number, Field(gt=0)], Annotated[float, Field(ge=-90, le=90)], Number] | None = None
    moves: bool = False
    note: Note = ""
    boxes: bytes | None = None
    joints: bytes | None = None
    appearance: Descriptors | None = None
    pose_features: Descriptors | None = None
    picture_motion: bytes | None = None
    odometry: tuple[Number, Number, Number] | None = None


class Claim(Fields):
    """Which frame a mapper is in, and which version of that frame's rig it has."""

    frame: Count
    pins: Count = 0  # how often a user has set the frame
    is_fixed: bool = True  # whether fixed cameras hold it
    age_s: Seconds = 0.0
    revision: Count = 0
    author: Count = 0


class Heartbeat(Fields):
    """A mapper's state, and its latest instant."""

    version: Literal[1]
    mapper: Count
    number: Count
    clock_s: float = Field(ge=-1e11, le=1e11)
    age_s: Number  # of the instant. The map's clock may be ahead of its frames'
    tag: Count
    issued: int = Field(ge=0, lt=2**40)
    claim: Claim | None = None
    hears: tuple[Count, ...] = ()
    people: bytes = b""
    riders: dict[Name, tuple[Number, Number, Number]] = {}  # the moving cameras: x_m, y_m and heading_deg
    corrections: dict[Name, tuple[Number, Number, Number]] = {}  # likewise, the frames of cameras' odometry


class RigMessage(Fields):
    version: Literal[1]
    claim: Claim
    rig: str | None = None  # rig.json's text; none if no camera is fixed


class Notice(Fields):
    """To a node: what a mapper does not take from it."""

    version: Literal[1]
    text: Note


Kind = TypeVar("Kind", bound=Fields)


def addressed(member: int) -> str:
    """The key of what is for one node or mapper alone."""
    return f"birdsight/{VERSION}/to/{member}"


def packed(**content: Any) -> bytes:
    payload: bytes = msgpack.packb({"version": VERSION} | {k: v for k, v in content.items() if v is not None})
    return payload


def unpacked(payload: bytes, kind: type[Kind]) -> Kind:
    """Whatever is wrong with it raises ValueError."""
    if len(payload) > LARGEST_BYTES:
        raise ValueError("it is too large")
    try:
        return kind.model_validate(msgpack.unpackb(payload, use_list=False))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc'])) or 'it'}: {fault['msg']}") from None
    except (TypeError, OverflowError) as error:  # a key that cannot be one; a date that cannot be one
        raise ValueError(str(error)) from error


def one_line(text: str) -> str:
    """As a note."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:LONGEST_NOTE])


def camera_fields(camera: Camera) -> dict[str, Any]:
    fields: dict[str, Any] = {"size": [int(side) for side in camera.image_size]}
    if lens := camera.lens:
        numbers = {"focal": (lens.fx, lens.fy), "centre": (lens.cx, lens.cy), "distortion": lens.distortion}
        fields["lens"] = {"model": lens.model} | {key: [*map(float, values)] for key, values in numbers.items()}
    if mount := camera.mount:
        fields["mount"] = [float(mount.height_m), float(mount.pitch_deg), float(mount.roll_deg)]
    return fields


def frame_fields(seen: Sightings, rows: Array, size: tuple[int, int]) -> dict[str, Any]:
    """All of one frame but the descriptors. The boxes of `rows` are finite."""
    boxes = np.column_stack([seen.boxes[rows] / (*size, *size), np.nan_to_num(seen.score[rows], nan=1.0).clip(0, 1)])
    fields: dict[str, Any] = {"boxes": _fractions(boxes)}
    if seen.joints is not None and len(boxes):
        joints = seen.joints[rows] / (*size, 1)
        joints[~(np.isfinite(joints).all(axis=2) & (joints[..., 2] > 0))] = 0
        fields["joints"] = _fractions(joints)
    if seen.picture_motion is not None and _is_sound(warp := seen.picture_motion):
        fields["picture_motion"] = warp.astype("<f4").tobytes()
    if seen.odometry is not None and _is_sound(pose := seen.odometry):
        fields["odometry"] = pose.ravel().tolist()
    return fields


def descriptor_fields(values: Array, bits: int, model: str = "") -> dict[str, Any]:
    """Each row gets even levels from its least number to its greatest."""
    is_known = (np.abs(values.astype(float)) <= LARGEST_NUMBER / 4).all(axis=1, keepdims=True)
    values = np.where(is_known, values, 0).astype(np.float32)
    least, spread = values.min(axis=1, keepdims=True), np.ptp(values, axis=1, keepdims=True)
    levels = np.rint((values - least) / np.maximum(spread, 1e-30) * (2**bits - 1)).astype(np.uint8)
    if bits == 4:
        levels = np.pad(levels, ((0, 0), (0, values.shape[1] % 2)))
        levels = levels[:, ::2] | levels[:, 1::2] << 4
    ranges = np.where(is_known, np.hstack([least, spread]), BLANK).astype("<f4")
    fields = {"length": values.shape[1], "bits": bits, "ranges": ranges.tobytes(), "levels": levels.tobytes()}
    return fields | ({"model": model} if model else {})


def _fractions(values: Array) -> bytes:
    return bytes(np.rint(values * WHOLE).clip(-(2**15), 2**15 - 1).astype("<i2").tobytes())


def _is_sound(values: Array) -> bool:
    return bool(np.abs(values).max(initial=0) <= LARGEST_NUMBER)


def decode_camera(frame: FrameMessage, name: str) -> Camera:
    assert frame.size
    lens = None
    if given := frame.lens:
        terms = DISTORTION_TERMS[given.model]
        lens = Lens(given.model, *given.focal, *given.centre, (*given.distortion, *[0.0] * terms)[:terms])
    return Camera(name, frame.size, lens, mount=Mount(*frame.mount) if frame.mount else None)


def decode_columns(frame: FrameMessage) -> dict[str, Array]:
    """The arrays of a frame with boxes, as `Sightings` names them. Whatever is wrong raises ValueError.

    A mapper does this a thousand times a second, and NumPy in place of the kernels takes over twice as long.
    """
    if frame.boxes is None or frame.size is None:
        raise ValueError("boxes need a size")
    width, height = frame.size[0] / WHOLE, frame.size[1] / WHOLE
    whole = np.frombuffer(frame.boxes, "<i2").reshape(-1, 5)
    count = len(whole)
    columns = {"boxes": np.empty((count, 4)), "score": np.empty(count)}
    if count > MOST_BOXES or not _read_boxes(whole, width, height, columns["boxes"], columns["score"]):
        raise ValueError("too many boxes, a box that is inside out, or a score beyond 0 to 1")
    if frame.joints is not None:
        joints = np.frombuffer(frame.joints, "<i2").reshape(count, len(JOINT_NAMES), 3) * (width, height, 1 / WHOLE)
        joints[joints[..., 2] <= 0] = np.nan, np.nan, 0.0
        columns["joints"] = joints
    for name in BITS:
        if descriptors := getattr(frame, name):
            columns[name] = _descriptors(descriptors, count)
    if frame.picture_motion is not None:
        columns["picture_motion"] = _floats(frame.picture_motion, 1, 9).copy()
    if frame.odometry:
        columns["odometry"] = np.array([frame.odometry])
    return columns


def _descriptors(fields: Descriptors, count: int) -> Array:
    ranges, values = _floats(fields.ranges, count, 2), np.empty((count, fields.length), np.float32)
    levels = np.frombuffer(fields.levels, np.uint8).reshape(count, (fields.length * fields.bits + 7) // 8)
    if _read_levels(ranges, levels, fields.bits, values):
        values[ranges[:, 1] < 0] = np.nan
    return values


def _floats(content: bytes, *shape: int) -> Array:
    if not _are_sound(np.frombuffer(content, "<u4")):
        raise ValueError("a number is not finite, or far too large")
    return np.frombuffer(content, "<f4").reshape(shape)


@kernel
def _are_sound(float_bits: Array) -> bool:
    largest = 0
    for bits in float_bits:
        largest = max(largest, bits & UNSIGNED)
    return largest <= LARGEST_BITS


@kernel
def _read_boxes(whole: Array, width: float, height: float, boxes: Array, score: Array) -> bool:
    for row in range(len(whole)):
        if whole[row, 2] < whole[row, 0] or whole[row, 3] < whole[row, 1] or not 0 <= whole[row, 4] <= WHOLE:
            return False
        for edge in range(4):
            boxes[row, edge] = whole[row, edge] * (height if edge % 2 else width)
        score[row] = whole[row, 4] / WHOLE
    return True


@kernel
def _read_levels(ranges: Array, levels: Array, bits: int, values: Array) -> int:
    """Returns how many rows are unknown."""
    unknown = 0
    for row in range(len(values)):
        least, step = ranges[row, 0], ranges[row, 1] / ((1 << bits) - 1)
        unknown += step < 0
        for at in range(values.shape[1]):
            level = levels[row, at] if bits == 8 else (levels[row, at >> 1] >> 4 * (at & 1)) & 15
            values[row, at] = least + step * level
    return unknown
