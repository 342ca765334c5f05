"""A video's timestamps, made to rise."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import av
from av.container import InputContainer

CLOCK_RESET_S = 1.0  # a longer step back is a new clock; a shorter one is a stray frame

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class Survey:
    end_s: float
    overshoot_s: float  # how far past its aim a seek may land
    is_steady: bool  # whether the file's own timestamps needed no mending, so that seeking finds them
    file_end_s: float = math.inf  # the last timestamp of any stream


def rising(
    stamped: Iterable[tuple[float | None, Frame]], period_s: float, warn: Callable[[str], None]
) -> Iterator[tuple[float, Frame]]:
    """A missing timestamp follows the last, as does a clock that starts again. A stray one is left out."""
    last_s, shift_s = None, 0.0
    leap: tuple[float, Frame] | None = None  # held until the next frame shows whether it is a pause or a stray
    for stamp_s, frame in stamped:
        if leap and (stamp_s is None or stamp_s + shift_s >= leap[0] - CLOCK_RESET_S):
            last_s = leap[0]
            yield leap
        elif leap:
            warn(f"a frame after {last_s:.1f} s has a stray timestamp, and is left out.")
        leap, next_s = None, 0.0 if last_s is None else last_s + period_s
        time_s = round(next_s if stamp_s is None else stamp_s + shift_s, 6)
        if last_s is not None and stamp_s is not None and time_s > next_s + CLOCK_RESET_S:
            leap = time_s, frame
            continue
        if last_s is not None and time_s < last_s - CLOCK_RESET_S:
            warn(f"its clock starts again at {last_s:.1f} s. Its times are continued from there.")
            shift_s, time_s = shift_s + next_s - time_s, round(next_s, 6)
        if last_s is None or time_s > last_s:
            last_s = time_s
            yield time_s, frame
    if leap:
        yield leap


def survey(container: InputContainer, index: int, period_s: float, is_timed: bool, stretch: float) -> Survey:
    """Reads all packets and decodes none, for files that do not count their frames: their stated length is a guess."""
    file_end_s = -math.inf

    def stamped() -> Iterator[tuple[float | None, "av.Packet[Any]"]]:
        nonlocal file_end_s
        with suppress(av.FFmpegError):  # it is reported when the frames are read
            for packet in container.demux():
                if packet.pts is not None:
                    file_end_s = max(file_end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if not packet.size or packet.stream_index != index:
                    continue
                if not is_timed:
                    yield None, packet
                elif packet.dts is not None:  # unlike the times to show them, these always rise
                    yield stretch * float(packet.dts * packet.time_base), packet

    faults: list[str] = []
    end_s, key_s, key_gap_s = -math.inf, None, 0.0
    for time_s, packet in rising(stamped(), period_s, faults.append):
        delay = packet.pts - packet.dts if is_timed and packet.pts is not None and packet.dts is not None else 0
        end_s = max(end_s, time_s + stretch * float(delay * packet.time_base) + period_s)
        key_s = time_s if key_s is None else key_s
        key_gap_s = max(key_gap_s, time_s - key_s)
        key_s = time_s if packet.is_keyframe else key_s
    has_no_index = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    return Survey(end_s, key_gap_s if has_no_index else 0.0, is_timed and not faults, file_end_s)
