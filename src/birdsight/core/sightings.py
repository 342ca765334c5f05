"""What the cameras saw: the people detected in each frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core.arrays import Array, InputError, as_numbers, run_starts
from birdsight.core.clock import Clock
from birdsight.core.rig import Camera

PERSON_CLASSES = ("person", "people", "pedestrian", "human", "player", "goalkeeper", "referee")
UPRIGHT = 1.3  # a box's height over its width: people are above this, and balls and vehicles below
JOINT_NAMES = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
# With their blanks.
OPTIONAL_COLUMNS: dict[str, Any] = {"joints": np.nan, "appearance": np.nan, "pose_features": np.nan, "person_id": -1}
SPARSE_COLUMNS = ("embedding", "thumbnail")
OPTIONAL_COLUMNS |= dict.fromkeys(SPARSE_COLUMNS, b"")
MOST_BOXES = 1000  # in one picture
FRAME_COLUMNS = ("picture_motion", "odometry")


def numbered_person(classes: Array, boxes: Array) -> int | None:
    """People are COCO's first class, which some detectors count from 0 and others from 1. Its boxes must be upright."""
    first = 0 if (classes == 0).any() else 1
    width, height = (boxes[classes == first, 2:] - boxes[classes == first, :2]).T
    return first if 2 * np.count_nonzero(height > UPRIGHT * width) > len(width) else None


def packed(embedding: Array) -> bytes:
    """Its direction, in one byte for each number. None is 0, so NumPy's fixed strings keep the length."""
    return bytes((128 + 127 * embedding / np.abs(embedding).max().clip(1e-9)).round().astype(np.uint8))


def unpacked(embeddings: Array) -> Array:
    """(N, D), at about length 1."""
    rows = np.frombuffer(b"".join(embeddings.tolist()), np.uint8).reshape(len(embeddings), -1) - np.float32(128)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1), np.float16)


class LensCues(NamedTuple):
    """What a camera's pictures say of its focal length."""

    segments: Array  # (N, 4) both ends of straight edges in its empty picture, in pixels
    focal_px: float | None = None  # by the file's metadata


@dataclass(frozen=True, eq=False)
class Sightings:
    """N boxes in F frames of C cameras. A frame with nobody in it is still a frame: it says that nobody was there.

    Cameras are sorted by name, frames by camera and then time, and boxes by frame. `from_rows` sees to that.
    """

    cameras: tuple[str, ...]
    image_sizes: Array  # (C, 2) width, height
    frame_camera: Array  # (F,) index into `cameras`
    frame_time_s: Array  # (F,) on the camera's own clock
    frame: Array  # (N,) index of each box's frame
    boxes: Array  # (N, 4) x1, y1, x2, y2 in pixels
    score: Array  # (N,)
    joints: Array | None = None  # (N, 17, 3) x, y, score, by JOINT_NAMES; NaN place where not seen
    appearance: Array | None = None  # (N, D) what tells people apart
    pose_features: Array | None = None  # (N, P) what tells which way they face
    person_id: Array | None = None  # (N,) labels, for training; -1 where unknown
    # (C, H) guesses at each clock, NaN where there is none. Within a column, adding them gives one common clock.
    clock_hints_s: Array | None = None
    picture_motion: Array | None = None  # (F, 9) the homography of the background from the frame before; or NaN
    odometry: Array | None = None  # (F, 3) x_m, y_m and heading_deg in a frame of the camera's own; or NaN
    described: tuple[Camera, ...] = ()  # the lenses and mounts that the footage itself states, as a bag does
    lens_cues: Mapping[str, LensCues] = field(default_factory=dict)
    # (N,) objects each: `packed` numbers for some boxes, and b"" for the rest.
    embedding: Array | None = None  # a network's, to know people again
    thumbnail: Array | None = None  # the greys in the `snapped` box, to tell what never changes
    # If the start is known. Where cameras count from their own starts, it is that of the one whose first hint is 0.
    clock: Clock | None = None
    blind_s: Mapping[str, Array] = field(default_factory=dict)  # (N, 2) stretches in which a camera showed nothing

    @classmethod
    def from_rows(
        cls, camera: Array, time_s: Array, boxes: Array, score: Array, image_size: Array, **optional: Array | None
    ) -> "Sightings":
        """From rows in any order, with names in `camera`. A NaN box only marks its frame."""
        names, first_row, index = np.unique(np.asarray(camera), return_index=True, return_inverse=True)
        time_s, boxes = np.asarray(time_s, float), np.asarray(boxes, float).reshape(-1, 4)
        sizes = np.broadcast_to(np.asarray(image_size, np.int64), (len(index), 2))
        resized = (sizes != sizes[first_row][index]).any(axis=1)
        if resized.any():
            raise InputError(f"Camera {names[index[resized][0]]} has pictures of more than one size.")
        order, opens_frame = _frames_in_order(index, time_s)
        has_box = ~np.isnan(boxes[order, 0])
        rows = order[has_box]
        columns: dict[str, Any] = {
            name: np.asarray(column)[order[opens_frame] if name in FRAME_COLUMNS else rows]
            for name, column in optional.items()
            if column is not None
        }
        return cls(
            cameras=tuple(str(name) for name in names),
            image_sizes=sizes[first_row],
            frame_camera=index[order][opens_frame],
            frame_time_s=time_s[order][opens_frame],
            frame=(np.cumsum(opens_frame) - 1)[has_box],
            boxes=boxes[rows],
            score=np.asarray(score, float)[rows],
            **columns,
        )

    @classmethod
    def from_arrays(
        cls,
        camera: ArrayLike,
        time_s: ArrayLike,
        boxes: ArrayLike,
        image_size: ArrayLike,
        score: ArrayLike = 1.0,
        joints: ArrayLike | None = None,
    ) -> "Sightings":
        """From (N, 4) corners in pixels. The rest has a value for each box, or one for all: then N may be 0."""
        corners = as_numbers(boxes, "Boxes are rows of x1, y1, x2, y2")
        if corners.size and (corners.ndim != 2 or corners.shape[1] != 4):
            raise InputError(f"Boxes are rows of x1, y1, x2, y2, not an array of shape {corners.shape}.")
        if np.isinf(corners).any() or (corners.size and (corners[:, 2:] < corners[:, :2]).any()):
            raise InputError("Boxes are finite corners x1, y1, x2, y2, not a corner with a width and a height.")
        if not corners.size:
            corners, score, joints = np.full((1, 4), np.nan), np.nan, None

        def column(name: str, values: ArrayLike, kind: type, *shape: int) -> Array:
            try:
                return np.broadcast_to(np.asarray(values, kind), (len(corners), *shape))
            except (ValueError, TypeError) as error:
                raise InputError(f"{name} does not fit {len(corners)} boxes: {error}") from error

        times_s, sizes = column("time_s", time_s, float), column("image_size", image_size, int, 2)
        if not np.isfinite(times_s).all() or (sizes < 2).any():
            raise InputError("Every box needs a time in seconds, and its picture's width and height in pixels.")
        has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1, keepdims=True)
        body = None if joints is None else column("joints", joints, float, len(JOINT_NAMES), 3).copy()
        if body is not None:
            body[~(body[..., 2] > 0)] = np.nan, np.nan, 0.0
        names, scores = column("camera", camera, str), column("score", score, float)
        return cls.from_rows(names, times_s, np.where(has_area, corners, np.nan), scores, sizes, joints=body)

    @classmethod
    def from_supervision(
        cls, detections: Any, camera: str, time_s: float, image_size: tuple[int, int], person_class: int | None = None
    ) -> "Sightings":
        """One frame's people, from `supervision.Detections`: by `person_class`, by name, or else as in COCO."""
        names, numbers = detections.data.get("class_name"), detections.class_id
        keep = np.ones(len(detections.xyxy), bool)
        if names is not None and (person_class is None or numbers is None):
            keep = np.isin(np.char.lower(np.asarray(names, str)), PERSON_CLASSES)
        elif numbers is not None:
            keep = numbers == (numbered_person(numbers, detections.xyxy) or 0 if person_class is None else person_class)
        score = 1.0 if detections.confidence is None else detections.confidence[keep]
        return cls.from_arrays(camera, time_s, detections.xyxy[keep], image_size, score)

    def to_rows(self) -> dict[str, Array]:
        """The arguments of `from_rows`, by camera and time, with one blank row for each empty frame."""
        frame = np.concatenate([self.frame, np.flatnonzero(np.diff(self.frame_starts) == 0)])
        order = np.argsort(frame, kind="stable")
        camera = self.frame_camera[frame[order]]
        rows = {
            "camera": np.array(self.cameras, str)[camera],
            "time_s": self.frame_time_s[frame[order]],
            "image_size": self.image_sizes[camera],
        }
        for name, column in self._columns().items():
            rows[name] = np.concatenate([column, _blanks(name, column, len(frame) - len(self))])[order]
        return rows | self._frame_columns(frame[order])

    @classmethod
    def concatenate(cls, parts: Sequence["Sightings"]) -> "Sightings":
        """Other cameras or other times together. A column that some parts lack is blank there."""
        sizes: dict[str, list[int]] = {}
        for part in parts:
            for name, size in zip(part.cameras, part.image_sizes.tolist(), strict=True):
                if sizes.setdefault(name, size) != size:
                    raise InputError(f"Camera {name} has pictures of more than one size.")
        names = sorted(sizes)
        number = {name: index for index, name in enumerate(names)}
        camera = np.concatenate([np.array([number[n] for n in p.cameras], int)[p.frame_camera] for p in parts])
        time_s = np.concatenate([part.frame_time_s for part in parts])
        order, opens_frame = _frames_in_order(camera, time_s)
        renumbered = np.empty(len(order), np.int64)
        renumbered[order] = np.cumsum(opens_frame) - 1
        frames, boxes = [len(part.frame_time_s) for part in parts], [len(part) for part in parts]
        frame = renumbered[
            np.concatenate([part.frame for part in parts]) + np.repeat(np.cumsum(frames) - frames, boxes)
        ]
        rows, firsts = np.argsort(frame, kind="stable"), order[opens_frame]
        columns: dict[str, Any] = {}
        for name in ("boxes", "score", *OPTIONAL_COLUMNS, *FRAME_COLUMNS):
            counts, chosen = (frames, firsts) if name in FRAME_COLUMNS else (boxes, rows)
            if (column := _joined_column(name, [getattr(part, name) for part in parts], counts)) is not None:
                columns[name] = column[chosen]
        image_sizes = np.array([sizes[name] for name in names], np.int64).reshape(-1, 2)
        clocks = [part.clock for part in parts if part.clock]
        columns["clock"] = clocks[0] if len({clock.zero_s for clock in clocks}) == 1 else None
        return cls(tuple(names), image_sizes, camera[firsts], time_s[firsts], frame[rows], **columns)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def camera(self) -> Array:
        """(N,) index into `cameras`."""
        return self.frame_camera.take(self.frame)

    @property
    def time_s(self) -> Array:
        """(N,) on each camera's own clock."""
        return self.frame_time_s.take(self.frame)

    @property
    def frame_starts(self) -> Array:
        """(F + 1,) frame f holds boxes `frame_starts[f]:frame_starts[f + 1]`."""
        return run_starts(self.frame, len(self.frame_time_s))

    def clock_of(self, name: str) -> Clock | None:
        """The calendar of one camera's timestamps."""
        if not self.clock or not self.clock.zero_s or self.clock_hints_s is None:
            return self.clock
        later_s = float(self.clock_hints_s[self.cameras.index(name), 0])
        return None if np.isnan(later_s) else replace(self.clock, zero_s=self.clock.zero_s + later_s)

    def check_crowds(self) -> None:
        """Before work that grows with the square of a picture's boxes."""
        if len(self) > MOST_BOXES and (crowd := np.diff(self.frame_starts)).max() > MOST_BOXES:
            name = self.cameras[self.frame_camera[crowd.argmax()]]
            raise InputError(f"Camera {name} has {crowd.max()} boxes in one picture, and the limit is {MOST_BOXES}.")

    def times_of(self, name: str) -> Array:
        """One camera's frame times, on its own clock."""
        return self.frame_time_s[slice(*np.searchsorted(self.frame_camera, self.cameras.index(name) + np.arange(2)))]

    def in_order(self) -> "Sightings":
        """Each frame's boxes by falling score and then by place, so that no result depends on a file's order."""
        order = np.lexsort((*self.boxes.T[::-1], -self.score, self.frame))
        return self if (np.diff(order) > 0).all() else self.keep_boxes(order)

    def keep_boxes(self, keep: Array) -> "Sightings":
        """Only the boxes of an (N,) mask, or of indices that keep to their frames. All frames stay."""
        columns = {name: column[keep] for name, column in self._columns().items()}
        return replace(self, frame=self.frame[keep], **columns)  # type: ignore[arg-type]

    def keep_frames(self, keep: Array) -> "Sightings":
        """Only the frames of an (F,) mask. All cameras stay."""
        kept = self.keep_boxes(keep[self.frame])
        frame = (np.cumsum(keep) - 1)[kept.frame]
        columns = {"frame_camera": self.frame_camera[keep], "frame_time_s": self.frame_time_s[keep]}
        return replace(kept, frame=frame, **columns, **self._frame_columns(keep))  # type: ignore[arg-type]

    def of_cameras(self, names: Sequence[str]) -> "Sightings":
        chosen = np.isin(self.cameras, names)
        if chosen.all():
            return self
        kept = self.keep_frames(chosen[self.frame_camera])
        return replace(
            kept,
            cameras=tuple(name for name in self.cameras if name in names),
            image_sizes=self.image_sizes[chosen],
            frame_camera=(np.cumsum(chosen) - 1)[kept.frame_camera],
            clock_hints_s=None if self.clock_hints_s is None else self.clock_hints_s[chosen],
        )

    def between(self, start_s: float = -np.inf, end_s: float = np.inf) -> "Sightings":
        """The frames with start_s <= time < end_s, on each camera's own clock."""
        return self.keep_frames((self.frame_time_s >= start_s) & (self.frame_time_s < end_s))

    def _frame_columns(self, frames: Array) -> dict[str, Array]:
        return {name: column[frames] for name in FRAME_COLUMNS if (column := getattr(self, name)) is not None}

    def _columns(self) -> dict[str, Array]:
        columns = {name: getattr(self, name) for name in ("boxes", "score", *OPTIONAL_COLUMNS)}
        return {name: column for name, column in columns.items() if column is not None}


def _frames_in_order(camera: Array, time_s: Array) -> tuple[Array, Array]:
    """The order by camera and time, and which rows in that order begin a frame."""
    order = np.lexsort((time_s, camera))
    return order, (np.diff(camera[order], prepend=-1) != 0) | (np.diff(time_s[order], prepend=-np.inf) != 0)


def _joined_column(name: str, parts: Sequence[Array | None], counts: Sequence[int]) -> Array | None:
    known = [part for part in parts if part is not None]
    if not known:
        return None
    lengths = {len(each) for part in known if part.dtype == object for each in part[part.astype(bool)][:1]}
    if len(lengths) > 1 or any(part.shape[1:] != known[0].shape[1:] for part in known):
        raise InputError(f"These sightings cannot be joined: their {name} comes from different models.")
    return np.concatenate([_blanks(name, known[0], n) if p is None else p for p, n in zip(parts, counts, strict=True)])


def _blanks(name: str, like: Array, count: int) -> Array:
    return np.full((count, *like.shape[1:]), OPTIONAL_COLUMNS.get(name, np.nan), like.dtype)
