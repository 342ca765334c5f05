"""A decoded frame as a player would show it on an ordinary screen."""

from dataclasses import dataclass
from functools import cache

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type

from birdsight.core import Array

PQ, HLG = 16, 18  # H.273's numbers for the two kinds of HDR
WHITE_NITS, HLG_PEAK_NITS, HLG_GAMMA = 203.0, 1000.0, 1.2  # of a white sheet, and of the screen, by BT.2408
BRIGHTEST = 4.0  # times white: all that is brighter comes out the same
KNEE = 0.6  # of white: brighter light is squeezed, and dimmer light is not
SCREEN_GAMMA = 2.2
BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


@dataclass(frozen=True, eq=False)
class Display:
    pixel_aspect: float
    turn: Array  # (2, 2) takes a row x, y to where players show it
    transfer: int

    @classmethod
    def of(cls, stream: av.VideoStream, first: av.VideoFrame) -> "Display":
        data = first.side_data.get(Type.DISPLAYMATRIX)  # `first.rotation` would take a mirror for a half turn
        turn = np.eye(2) if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2]
        codec = stream.codec_context
        return cls(float(stream.sample_aspect_ratio or codec.sample_aspect_ratio or 1), turn, int(codec.color_trc))

    def picture(self, frame: av.VideoFrame) -> Array:
        """(H, W, 3) RGB, upright and with square pixels."""
        picture: Array = frame.to_ndarray(width=round(frame.width * self.pixel_aspect), format="rgb24", threads=1)
        if frame.interlaced_frame:
            picture = _one_field(picture)
        if self.transfer in (PQ, HLG):
            light: Array = cv2.transform(cv2.LUT(picture, _light(self.transfer)), BT709_FROM_BT2020)
            picture = np.take(_levels(), light)
        (a, b), (c, d) = self.turn
        picture, down, across = (picture, d, a) if abs(a) >= abs(b) else (picture.swapaxes(0, 1), b, c)
        return np.ascontiguousarray(picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


def _one_field(picture: Array) -> Array:
    """The odd rows show another instant. A filter that compares frames would need those that sampling skips."""
    even, whole = picture[::2], picture.copy()
    between = cv2.addWeighted(even, 0.5, np.concatenate([even[1:], even[-1:]]), 0.5, 0)
    whole[1::2] = between[: len(picture) // 2]
    return whole


@cache
def _light(transfer: int) -> Array:
    """(256,) each level's light by BT.2100, with 65535 for BRIGHTEST."""
    level = np.arange(256) / 255
    if transfer == PQ:
        power = level ** (32 / 2523)
        nits = 10_000 * ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    else:
        scene = np.where(level <= 0.5, level**2 / 3, (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = HLG_PEAK_NITS * scene**HLG_GAMMA
    return np.asarray((65535 * (nits / WHITE_NITS / BRIGHTEST).clip(0, 1)).round(), np.uint16)


@cache
def _levels() -> Array:
    """(65536,) the ordinary level for that light."""
    light = np.linspace(0, BRIGHTEST, 65536)
    shown = np.where(light < KNEE, light, KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE)))
    return np.asarray((255 * shown ** (1 / SCREEN_GAMMA)).round(), np.uint8)
