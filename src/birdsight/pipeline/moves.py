"""The record of a map's changes of frame, which runs and live maps both keep."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from birdsight.analytics.frames import Similarity, chained, landmarks
from birdsight.core import Rig, Scale
from birdsight.io.documents import Document


class FrameMove(Document):
    turn: tuple[float, float]
    shift_m: tuple[float, float]
    is_pin: bool  # whether the map is pinned after it
    origin_deg: tuple[float, float] | None
    landmarks_before: dict[str, list[list[float]]]
    made_s: float = 0.0  # Unix time
    points: str = ""  # a digest of a pin's
    undoes: bool = False  # the last pin
    scale: Scale | None = None  # that an undoing brings back
    former: tuple[Scale, tuple[float, float] | None] | None = None  # the rig's scale and origin before it

    @classmethod
    def of(cls, move: Similarity, rig: Rig, **others: Any) -> "FrameMove":
        turn, shift_m = ((complex(each).real, complex(each).imag) for each in (move.turn, move.shift_m))
        before = {"landmarks_before": landmarks(rig), "former": (rig.scale, rig.origin_deg)}
        return cls.model_validate({"turn": turn, "shift_m": shift_m, "made_s": time.time()} | before | others)

    @property
    def move(self) -> Similarity:
        return Similarity(complex(*self.turn), complex(*self.shift_m))

    def rig(self, rig: Rig) -> Rig:
        scale = self.scale or (Scale() if self.is_pin else rig.scale)
        return replace(self.move.rig(rig), scale=scale, origin_deg=self.origin_deg)


def total(moves: Sequence[FrameMove]) -> Similarity:
    return chained(*(each.move for each in moves))


def standing_pins(moves: Sequence[FrameMove]) -> list[int]:
    """The indices of those that have been neither undone nor given up for another frame."""
    pins: list[int] = []
    for index, each in enumerate(moves):
        pins = pins[:-1] if each.undoes else [*pins, index] if each.is_pin else []
    return pins
