"""The nodes that a mapper hears: whose frames it takes, in which order, and at what time on this machine's clock."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from birdsight.core import FORGOTTEN_S, MOST_CAMERAS, Camera, InputError, Sightings
from birdsight.io import StreamClock, tidy_name
from birdsight.live.state import NO_PICTURE_S, CameraState, single_frame
from birdsight.live.swarm.messages import BITS, FrameMessage, decode_camera, decode_columns

SILENT_S = 1.5  # three times as long as a node may say nothing
STALE_S = 1.0  # a frame that was held up for so long is of no use to a live map
OVERLAP_S = 1.0  # a node's last messages may come this long after its successor's first
POLL_S = 1.0  # a model is chosen among those that the nodes show in this time
MOST_SOURCES = 5 * MOST_CAMERAS  # bounds the memory for nodes that start again and again

Model = tuple[str, int]  # name, and length


class Timing:
    """One sender's sequence numbers, and the offset of its clock."""

    def __init__(self) -> None:
        self.number, self.heard_s = -1, -math.inf
        self._clock, self._clock_s = StreamClock(), -math.inf

    def sent_s(self, number: int, clock_s: float, arrived_s: float) -> float | None:
        """When a message was sent; None if it, or a later one, has come already."""
        if number <= self.number:
            return None
        if clock_s < self._clock_s:  # in a later message, any step back is the clock's
            self._clock = StreamClock()
        self.number, self.heard_s, self._clock_s = number, arrived_s, clock_s
        return clock_s + self._clock.offset_s(clock_s, arrived_s)


@dataclass(eq=False)
class RemoteCamera:
    """One camera of one node."""

    node: int
    name: str
    first_s: float
    started_s: float
    timing: Timing = field(default_factory=Timing)
    framed_s: float = -math.inf
    described: object = None
    note: str = ""  # why it has no frames
    refusal: str = ""  # why none of it is taken
    is_double: bool = False
    models: dict[str, Model] = field(default_factory=dict)


class NodeRegistry:
    """`introduce` gets each camera before its first frame, and may refuse it by an InputError."""

    def __init__(self, introduce: Callable[[Camera, bool], None]) -> None:
        self._introduce = introduce
        self._sources: dict[tuple[int, str], RemoteCamera] = {}
        self._holders: dict[str, RemoteCamera] = {}
        self._models: dict[str, Model] = {}
        self._polled_s: dict[str, float] = {}

    def is_new(self, frame: FrameMessage) -> bool:
        source = self._sources.get((frame.node, frame.camera))
        return source is None or frame.number > source.timing.number

    def take(self, frame: FrameMessage, arrived_s: float) -> Sightings | None:
        """A malformed frame raises ValueError, and changes nothing."""
        columns: dict[str, Any] = {} if frame.boxes is None else decode_columns(frame)
        source = self._sources.get((frame.node, frame.camera)) or self._register(frame, arrived_s)
        follows = frame.number == source.timing.number + 1
        if (sent_s := source.timing.sent_s(frame.number, frame.clock_s, arrived_s)) is None:
            return None
        source.note = "" if columns else frame.note
        if arrived_s < source.first_s + OVERLAP_S:  # later, a jump of its clock must not make it older
            source.started_s = min(source.started_s, sent_s - frame.up_s)
        if not self._holds_name(source, arrived_s) or not columns or not self._is_admitted(source, frame):
            return None
        if arrived_s - sent_s > STALE_S:
            return None
        source.framed_s = arrived_s
        if not follows:  # it tells the motion since a frame that was lost
            columns.pop("picture_motion", None)
        for column in BITS.keys() & columns.keys():
            source.models[column] = model = getattr(frame, column).model, getattr(frame, column).length
            if model != self._chosen(column, arrived_s):
                del columns[column]
        assert frame.size
        return single_frame(source.name, frame.size, sent_s - frame.age_s, columns)

    def states(self, now_s: float) -> list[CameraState]:
        doubled = {source.name for source in self._heard(now_s) if source.is_double}
        states = []
        for name, source in self._holders.items():
            if source.timing.heard_s < now_s - NO_PICTURE_S:
                cause = _doubled(name) if name in doubled else source.note or "its node is silent"
                states.append(CameraState(name, "lost", note=cause))
            elif source.note or source.framed_s < now_s - NO_PICTURE_S:
                is_new = source.framed_s == -math.inf and not source.refusal
                states.append(CameraState(name, "connecting" if is_new else "lost", note=source.refusal or source.note))
            else:
                note = _doubled(name) if name in doubled else self._complaint(source)
                states.append(CameraState(name, "running", note=note))
        return states

    def complaints(self, now_s: float) -> set[tuple[int, str]]:
        """For the nodes that are there: what is not taken from them."""
        return {(source.node, text) for source in self._heard(now_s) if (text := self._complaint(source))}

    def forget(self, now_s: float) -> None:
        self._sources = {key: each for key, each in self._sources.items() if each.timing.heard_s > now_s - FORGOTTEN_S}
        kept = set(self._sources.values())  # a camera that the map knows stays, to be shown as lost
        self._holders = {name: s for name, s in self._holders.items() if s in kept or s.framed_s > -math.inf}

    def _register(self, frame: FrameMessage, arrived_s: float) -> RemoteCamera:
        if not (name := tidy_name(frame.camera)):
            raise ValueError("its camera has no name")
        if len(self._sources) >= MOST_SOURCES:
            oldest = self._sources.pop(min(self._sources, key=lambda key: self._sources[key].timing.heard_s))
            if self._holders.get(oldest.name) is oldest and oldest.framed_s == -math.inf:
                del self._holders[oldest.name]
        source = self._sources[frame.node, frame.camera] = RemoteCamera(
            frame.node, name, arrived_s, arrived_s - frame.up_s
        )
        return source

    def _holds_name(self, source: RemoteCamera, now_s: float) -> bool:
        """Of two nodes with one name, the older has it, on every mapper. A later one takes over only as a restart."""
        holder = self._holders.setdefault(source.name, source)
        if holder is source or source.is_double:
            return holder is source
        older, younger = sorted((source, holder), key=lambda each: (each.started_s, each.node))
        younger.is_double = older.timing.heard_s > younger.first_s + OVERLAP_S
        if source is older or (not source.is_double and holder.timing.heard_s < now_s - SILENT_S):
            self._holders[source.name] = source
        return self._holders[source.name] is source

    def _is_admitted(self, source: RemoteCamera, frame: FrameMessage) -> bool:
        if (described := (frame.size, frame.lens, frame.mount, frame.moves)) != source.described:
            source.described, source.refusal = described, ""
            try:
                self._introduce(decode_camera(frame, source.name), frame.moves)
            except InputError as error:
                source.refusal = str(error)
        return not source.refusal

    def _chosen(self, column: str, now_s: float) -> Model | None:
        """A map learns from one model for good: that of most cameras at its start."""
        if column not in self._models and now_s > self._polled_s.setdefault(column, now_s) + POLL_S:
            votes = Counter(source.models[column] for source in self._sources.values() if column in source.models)
            self._models[column] = min(votes, key=lambda model: (-votes[model], model))
        return self._models.get(column)

    def _complaint(self, source: RemoteCamera) -> str:
        if source.is_double or source.refusal:
            return source.refusal or _doubled(source.name)
        for column, model in source.models.items():
            if (chosen := self._models.get(column, model)) != model:
                theirs, ours = (f"{name or 'no named model'} ({length} numbers)" for name, length in (model, chosen))
                return f"Camera {source.name}'s {column} is left out: it is from {theirs}, and the map's from {ours}."
        return ""

    def _heard(self, now_s: float) -> list[RemoteCamera]:
        return [source for source in self._sources.values() if source.timing.heard_s > now_s - NO_PICTURE_S]


def _doubled(name: str) -> str:
    return f"Two nodes call their camera {name}, and the later is left out. Start it again as OTHER_NAME=INPUT."
