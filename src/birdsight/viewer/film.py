"""The film: each frame has the cameras' pictures, with the map's grid and people projected into them, beside the map.

`view` shows the same pictures and marks, through `Playback` and `Annotator`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import TypeAlias

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Clock, Level, Tracks, ahead, person_colours, stretches
from birdsight.io import Footage, Sampling
from birdsight.viewer.blurring import Blur
from birdsight.viewer.calendar import SEAM_S
from birdsight.viewer.levels import Shown, ShownLevel, on_level, title
from birdsight.viewer.report import Pieces, map_bounds_m

Colour: TypeAlias = tuple[int, ...]

PAGE, FLOOR, GRID, TEXT, MUTED = (23, 27, 34), (15, 18, 23), (38, 44, 55), (230, 233, 239), (154, 164, 180)
ACCENT, BAD = (116, 167, 255), (255, 139, 130)
FRACTION_BITS, FARTHEST_PX = 4, 1e5  # OpenCV draws from fixed-point coordinates, which must not overflow

GRID_STEPS_M = (1, 2, 5, 10, 20, 50, 100)
MOST_GRID_LINES = 40
POINTS_PER_LINE = 65
RING_M, RING_POINTS = 0.3, 16

HELD_S = 120.0
HUES = 144  # after so many, people's colours repeat

RATE_HZ = 15.0  # faster footage is thinned to this
SEEK_S = 4.0  # a longer jump ahead is quicker from a key frame
FURTHEST_S = 1.5  # a frame further than this from the time asked for shows another moment

MAP_PX, CAMERAS_PX = 640, 1280  # the map's side, which is the video's height, and the most that cameras take beside it
MARGIN_PX, GAP_PX = 44, 4
TRAIL_S, PERSON_M = 4.0, 0.22
MOST_LABELS, MOST_NAMES = 60, 24  # of people and of cameras: more would hide the map
WHITE_PAPER = 220  # a plan whose median level is higher would outshine the people, and is inverted
CAMERA_SHAPE = np.array([-8 - 5j, 3 - 5j, 3 - 2j, 10 - 6j, 10 + 6j, 3 + 2j, 3 + 5j, -8 + 5j])
DISC = np.exp(1j * np.linspace(1, 1 + 2 * np.pi, 21))
DROP = np.append(np.exp(1j * np.linspace(1, 2 * np.pi - 1, 20)), 1.85)


def draw_lines(picture: Array, paths: list[Array], colour: Colour, width: int = 1, closed: bool = False) -> None:
    cv2.polylines(picture, [_fixed_point(path) for path in paths], closed, colour, width, cv2.LINE_AA, FRACTION_BITS)


def draw_trails(picture: Array, points: Array, owners: Array, colours: "_Colours", width: int) -> None:
    """A line through each owner's points."""
    order = np.argsort(owners, kind="stable")
    numbers, starts = np.unique(owners[order], return_index=True)
    for number, path in zip(numbers, np.split(_fixed_point(points[order]), starts)[1:], strict=True):
        cv2.polylines(picture, [path], False, colours[number], width, cv2.LINE_AA, FRACTION_BITS)


def fill_shapes(picture: Array, shapes: Array, colours: Sequence[Colour]) -> None:
    """`shapes` are (N, K, 2) corners."""
    for corners, colour in zip(_fixed_point(shapes), colours, strict=True):
        cv2.fillPoly(picture, [corners], colour, cv2.LINE_AA, FRACTION_BITS)


def label(picture: Array, text: str, at: ArrayLike, colour: Colour, ground: Colour | None, align: float = 0.5) -> None:
    """Centred on `at`, or starting there with `align` 0. It is moved as needed to lie within the picture."""
    sprite = _sprite(text, colour, ground)[: picture.shape[0], : picture.shape[1]]
    height, width = sprite.shape[:2]
    room = picture.shape[1] - width, picture.shape[0] - height
    left, top = np.clip(np.round(np.subtract(at, (align * width, height / 2))), 0, room).astype(int)
    under = picture[top : top + height, left : left + width]
    under[:] = under + (sprite[..., :3] - under) * (sprite[..., 3:] / 255)


@lru_cache(maxsize=1024)
def _sprite(text: str, colour: Colour, ground: Colour | None) -> Array:
    sprite = Image.new("RGBA", (round(_font().getlength(text)) + 8, 18), (*(ground or colour), 0))
    pen = ImageDraw.Draw(sprite)
    if ground:
        pen.rounded_rectangle((0, 0, sprite.width - 1, sprite.height - 1), 4, ground)
    pen.text((4, 9), text, colour, _font(), "lm")
    return np.asarray(sprite, np.float32)


@cache
def _font() -> ImageFont.FreeTypeFont:
    import matplotlib  # slow to import, and `view` writes no labels

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf"), 12)


def _fixed_point(pixels: Array) -> Array:
    return np.asarray(np.round(np.clip(pixels, -FARTHEST_PX, FARTHEST_PX) * 2**FRACTION_BITS), np.int32)


@dataclass(frozen=True, eq=False)
class Annotations:
    """In the camera's pixels."""

    grid: list[Array]  # (K, 2) lines
    person: Array  # (N,) ids, far people first
    rings: Array  # (N, RING_POINTS, 2) on the floor round them
    heads: Array  # (N, 2)


class _People:
    """Who is where between the rows. They are those whom the page's map shows then, in the same places."""

    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks
        order, opens, _ = pieces = Pieces.of(tracks)
        self._margin_s, self._opens, self._next = pieces.margin_s, np.empty_like(opens), np.empty_like(order)
        self._opens[order], self._piece = opens, np.empty_like(order)
        self._piece[order] = opens.cumsum()
        self._next[order] = np.where(np.roll(opens, -1), order, np.roll(order, -1))  # a piece's last row has itself
        self._longest_s = (tracks.time_s[self._next] - tracks.time_s).max(initial=self._margin_s)

    def at(self, time_s: float) -> Tracks:
        tracks, margin_s = self._tracks, self._margin_s
        rows = np.arange(*np.searchsorted(tracks.time_s, [time_s - self._longest_s, time_s + margin_s]))
        from_s, to_s = tracks.time_s[rows], tracks.time_s[self._next[rows]]
        shown = (time_s >= from_s - margin_s * self._opens[rows]) & (time_s < to_s + margin_s * (to_s == from_s))
        share = np.clip((time_s - from_s) / np.maximum(to_s - from_s, 1e-9), 0, 1)[shown, None]
        people, ahead_m = tracks[rows[shown]], tracks.xy_m[self._next[rows[shown]]]
        return replace(people, xy_m=people.xy_m + share * (ahead_m - people.xy_m))

    def trails(self, from_s: float, to_s: float) -> Tracks:
        """Of each person, only the latest piece."""
        rows = np.arange(*np.searchsorted(self._tracks.time_s, [from_s, to_s + self._margin_s]))
        ids, person = np.unique(self._tracks.id[rows], return_inverse=True)
        np.maximum.at(latest := np.zeros(len(ids), int), person, self._piece[rows])
        return self._tracks[rows[(self._piece[rows] == latest[person]) & (self._tracks.time_s[rows] < to_s)]]


class Annotator:
    """For one level. Of a long recording, it holds the minutes that it was last asked about."""

    def __init__(self, whole: Shown, level: Level, shown: ShownLevel) -> None:
        self.shown, self._whole, self._level, self._held = shown, whole, level, lru_cache(2)(self._read)
        self.bounds_m = bounds_m = map_bounds_m(shown.rig, shown.sample)
        self.step_m = next((m for m in GRID_STEPS_M if np.ptp(bounds_m, axis=0).max() <= m * MOST_GRID_LINES), 1000)
        (left, bottom), (right, top) = (np.array([np.floor, np.ceil][i](bounds_m[i] / self.step_m)) for i in (0, 1))
        ends = [((x, bottom, 0), (x, top, 0)) for x in np.arange(left, right + 1)]
        ends += [((left, y, 0), (right, y, 0)) for y in np.arange(bottom, top + 1)]
        from_m, to_m = np.moveaxis(np.array(ends) * self.step_m, 1, 0)
        self.grid_m = np.linspace(from_m, to_m, POINTS_PER_LINE, axis=1)

    def around(self, time_s: float) -> _People:
        return self._held(time_s // HELD_S if self._whole.whole is None else None)

    def _read(self, number: float | None) -> _People:
        if number is None:
            return _People(self.shown.sample)
        rows = self._whole.tracks.between((number - 0.25) * HELD_S, (number + 1.25) * HELD_S)
        return _People(on_level(rows, self._level))

    def marks(self, camera: Camera, time_s: float) -> Annotations | None:
        """None while the camera is off the map."""
        pose = camera.pose_at(time_s)
        if pose is None or camera.lens is None:
            return None
        camera, size = replace(camera, world_from_camera=pose), camera.image_size
        people = self.around(time_s).at(time_s)
        people = people[np.argsort(-np.linalg.norm(people.xy_m - pose[:2, 3], axis=1))]
        feet_m = np.column_stack([people.xy_m, people.z_m - camera.level.height_m])
        angles = np.linspace(0, 2 * math.pi, RING_POINTS, endpoint=False)
        rings = camera.project(feet_m[:, None] + RING_M * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))
        heads = camera.project(feet_m + np.array([0, 0, ASSUMED_STATURE_M]))
        shown = _within(heads, size, 0) | _within(rings, size, 0).any(axis=1)
        shown &= _within(heads, size, 2) & _within(rings, size, 2).all(axis=1)
        grid = []
        for line in camera.project(self.grid_m):
            edges = np.flatnonzero(np.diff(_within(line, size, 0.5), prepend=False, append=False)).reshape(-1, 2)
            grid += [line[start:end] for start, end in edges if end - start > 1]
        return Annotations(grid, people.id[shown], rings[shown], heads[shown])


def _within(pixels: Array, size: tuple[int, int], slack: float) -> Array:
    return np.asarray((np.abs(pixels / size - 0.5) <= 0.5 + slack).all(axis=-1))


class Playback:
    """Decodes on from where it was, so that playing costs no more than reading the file once."""

    def __init__(self, camera: Camera, footage: Footage, rate_hz: float = RATE_HZ, seek_s: float = SEEK_S) -> None:
        self.camera, self._footage, self._rate_hz, self._seek_s, self._lock = camera, footage, rate_hz, seek_s, Lock()
        self._frames: Iterator[tuple[float, Array]] = iter(())
        self._asked_s = math.inf
        self._held: tuple[float, Array] | None = None
        self._next: tuple[float, Array] | None = None

    def at(self, time_s: float, within_s: float = FURTHEST_S) -> tuple[float, Array] | None:
        """The nearest frame with its time on the map's clock, or None while the camera was not recording."""
        own_s = time_s - self.camera.clock_offset_s(time_s)
        if not self._footage.span_s[0] - FURTHEST_S <= own_s <= self._footage.span_s[1] + FURTHEST_S:
            return None
        with self._lock:
            if not 0 <= own_s - self._asked_s <= self._seek_s:
                self._frames = self._footage.frames(Sampling(self._rate_hz, own_s - FURTHEST_S / 3))
                self._held, self._next = next(self._frames, None), next(self._frames, None)
            while self._held and self._next and self._next[0] - own_s < own_s - self._held[0]:
                self._held, self._next = self._next, next(self._frames, None)
            self._asked_s, held = own_s, self._held
        if held is None or abs(held[0] - own_s) > within_s:
            return None
        return float(self.camera.reference_time(np.array(held[0]))), held[1]


class Site:
    """An annotator for each level of a map and its groups. The map's name is ""."""

    def __init__(self, maps: Mapping[str, Shown]) -> None:
        self.maps = maps
        self.levels: dict[tuple[str, Level], Annotator] = {
            (group, level): Annotator(each, level, own)
            for group, each in maps.items()
            for level, own in each.levels().items()
        }
        self.cameras = {camera.name: camera for each in maps.values() for camera in each.rig.cameras}
        self.groups = {name: group for group, each in maps.items() for name in each.rig.names}

    def marks(self, camera: Camera, time_s: float) -> Annotations | None:
        annotator = self.levels.get((self.groups[camera.name], camera.level))
        return annotator.marks(camera, time_s) if annotator else None


class _Colours:
    """By their ids. In a short recording, people have the colours that they have on the page."""

    def __init__(self, maps: Mapping[str, Shown]) -> None:
        short = [each.whole.id for each in maps.values() if each.whole is not None]
        self._ids = np.unique(np.concatenate(short)) if len(short) == len(maps) else None
        self._hues: list[Colour] = [tuple(rgb) for rgb in person_colours(HUES).tolist()]

    def __getitem__(self, person: int) -> Colour:
        return self._hues[(person if self._ids is None else int(np.searchsorted(self._ids, person))) % HUES]


class Film:
    """`blurs` are by the cameras' names."""

    def __init__(self, site: Site, playbacks: Sequence[Playback], blurs: Mapping[str, Blur]) -> None:
        self._site, self._colours, self._blurs, self._maps = site, _Colours(site.maps), blurs, list[_Map]()
        for (group, level), each in site.levels.items():
            name = title(group, level) if len(site.levels) > 1 else ""
            recorded_s = site.maps[group].recorded_by(each.shown.rig.names)
            self._maps.append(_Map(each, name, self._colours, site.maps[""].dates, recorded_s))
        self._playbacks, self._tiles = playbacks, dict[Playback, tuple[float | None, Array]]()
        self._layouts = _layout([each.camera.image_size for each in playbacks]), _layout([(1, 1)] * len(self._maps))

    def frame(self, time_s: float) -> Array:
        maps = (cv2.resize(each.at(time_s), self._layouts[1][1], interpolation=cv2.INTER_AREA) for each in self._maps)
        tiles = [self._tile(playback, time_s) for playback in self._playbacks], list(maps)
        return np.hstack([_tiled(own, *layout) for own, layout in zip(tiles, self._layouts, strict=True)])

    def _tile(self, playback: Playback, time_s: float) -> Array:
        camera, (shown_s, picture) = playback.camera, playback.at(time_s) or (None, None)
        if playback in self._tiles and self._tiles[playback][0] == shown_s:
            return self._tiles[playback][1]
        factor = min((np.array(self._layouts[0][1]) - GAP_PX) / camera.image_size)
        width, height = (max(1, round(side * factor)) for side in camera.image_size)
        tile, marks = np.full((height, width, 3), FLOOR, np.uint8), None
        if shown_s is not None and picture is not None:
            tile = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
            if blur := self._blurs.get(camera.name):
                tile = blur.applied(tile, float(camera.own_time(np.array(shown_s))))
            marks = self._site.marks(camera, shown_s)
        if marks:
            draw_lines(gridded := tile.copy(), [line * factor for line in marks.grid], (255, 255, 255))
            tile = cv2.addWeighted(tile, 0.6, gridded, 0.4, 0)
            for person, ring, head in zip(marks.person, marks.rings * factor, marks.heads * factor, strict=True):
                draw_lines(tile, [ring], self._colours[person], 2, closed=True)
                label(tile, str(person), head - (0, 12), FLOOR, self._colours[person])
        note = "" if marks else " · no picture" if picture is None else " · lost" if camera.stays() else " · not placed"
        label(tile, camera.name + note, (6, height - 15), BAD if note else TEXT, PAGE, 0)
        self._tiles[playback] = shown_s, tile
        return tile


class _Map:
    def __init__(
        self, annotator: Annotator, name: str, colours: _Colours, clock: Clock | None, recorded_s: Array | None
    ) -> None:
        self._clock, self._recorded_s = (
            clock,
            None if recorded_s is None else recorded_s + np.array([-1, 1]) * SEAM_S / 4,
        )
        self._annotator, self._rig, self._colours = annotator, annotator.shown.rig, colours
        self._centre_m = annotator.bounds_m.mean(axis=0)
        self._px_per_m = (MAP_PX - 2 * MARGIN_PX) / np.ptp(annotator.bounds_m, axis=0).max()
        self._floor = self._draw_floor(annotator.shown)
        if name:
            label(self._floor, name, (10, 17), TEXT, PAGE, 0)

    def _pixels(self, xy_m: Array) -> Array:
        return np.asarray(MAP_PX / 2 + (xy_m - self._centre_m) * (self._px_per_m, -self._px_per_m))

    def _draw_floor(self, shown: ShownLevel) -> Array:
        floor = np.full((MAP_PX, MAP_PX, 3), FLOOR, np.uint8)
        draw_lines(floor, list(self._pixels(self._annotator.grid_m[:, [0, -1], :2])), GRID)
        for under in [shown.plan] if shown.plan else shown.floors.values():
            left, right = self._pixels(under.edge_m) @ (1, 1j)
            factor = min(1, abs(right - left) / under.picture.shape[1])
            small = cv2.resize(under.picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
            turn = (right - left) / small.shape[1]
            corner = left - 1j * turn * small.shape[0]
            matrix = np.array([[turn.real, -turn.imag, corner.real], [turn.imag, turn.real, corner.imag]])
            laid = cv2.warpAffine(small, matrix, (MAP_PX, MAP_PX)).astype(float)
            if np.median(small[..., :3]) > WHITE_PAPER:
                laid[..., :3] += 280 - 2 * laid[..., :3].mean(axis=2, keepdims=True)
            floor = (floor + (laid[..., :3].clip(0, 255) - floor) * laid[..., 3:] / 255 * 0.7).astype(np.uint8)
        for name, shape in shown.shapes.items():
            parts = shapely.get_parts(shape.boundary if shape.area else shape)
            draw_lines(floor, [self._pixels(shapely.get_coordinates(part)) for part in parts], ACCENT, 2)
            middle = self._pixels(shapely.get_coordinates(shape.centroid)[0])
            label(floor, name, middle, ACCENT, PAGE)
        bar = np.array([(0, -6), (0, 0), (1, 0), (1, -6)]) * (self._annotator.step_m * self._px_per_m, 1)
        draw_lines(floor, [bar + np.array([14, MAP_PX - 14])], TEXT)
        assumed = ", by an assumed stature" if self._rig.scale.source == "assumed stature" else ""
        label(floor, f"{self._annotator.step_m} m{assumed}", (18 + bar[2, 0], MAP_PX - 17), MUTED, None, 0)
        return floor

    def _draw_cameras(self, picture: Array, time_s: float) -> None:
        posed = {camera.name: pose for camera in self._rig.cameras if (pose := camera.pose_at(time_s)) is not None}
        places = self._pixels(np.reshape([pose[:2, 3] for pose in posed.values()], (-1, 2)))
        facing = np.array([ahead(pose) for pose in posed.values()], complex)
        fill_shapes(picture, _placed(CAMERA_SHAPE * facing[:, None], places), [TEXT] * len(posed))
        for name, at, way in zip(posed, places, facing, strict=True) if len(posed) <= MOST_NAMES else ():
            label(picture, name, at + np.array([0, math.copysign(20, way.imag)]), TEXT, None)

    def _draw_people(self, picture: Array, people: Tracks, trails: Tracks) -> None:
        radius, places = np.clip(PERSON_M * self._px_per_m, 3.5, 12), self._pixels(people.xy_m)
        trails, few = trails[np.isin(trails.id, people.id)], len(people) <= MOST_LABELS
        points, owners = np.vstack([self._pixels(trails.xy_m), places]), np.append(trails.id, people.id)
        draw_trails(picture, points, owners, self._colours, 2 if few else 1)
        turns = np.exp(1j * np.radians(people.heading_deg))[:, None]
        shapes = radius * np.where(np.isnan(turns), DISC, DROP * turns)
        fill_shapes(picture, _placed(shapes, places), [self._colours[person] for person in people.id])
        for person, at in zip(people.id, places, strict=True):
            name = str(person)
            if radius >= 4 * len(name) + 3:
                label(picture, name, at, FLOOR, None)
            elif few:
                label(picture, name, at - (0, radius + 10), self._colours[person], None)

    def at(self, time_s: float) -> Array:
        picture, around = self._floor.copy(), self._annotator.around(time_s)
        self._draw_cameras(picture, time_s)
        self._draw_people(picture, people := around.at(time_s), around.trails(time_s - TRAIL_S, time_s))
        clock = f"{self._clock.local(round(time_s, 3)):%a %F %T %Z}" if self._clock else f"{time_s:.1f} s"
        count = "1 person" if len(people) == 1 else f"{len(people)} people"
        if not people and self._recorded_s is not None and not stretches.during(self._recorded_s, np.array(time_s)):
            picture, count = picture // 2, "not recorded"
        label(picture, f"{clock} · {count}", (MAP_PX - 10, 17), TEXT, PAGE, 1)
        return picture


def _layout(sizes: Sequence[tuple[int, int]]) -> tuple[int, tuple[int, int]]:
    """The number of columns that gives the largest pictures, and the even size of each one's cell."""
    if not sizes:
        return 0, (0, 0)
    aspect = float(np.median([width / height for width, height in sizes]))
    widths = {n: min(CAMERAS_PX / n, aspect * MAP_PX / math.ceil(len(sizes) / n)) for n in range(1, len(sizes) + 1)}
    columns = max(widths, key=lambda n: round(widths[n]))
    return columns, (int(widths[columns]) // 2 * 2, int(widths[columns] / aspect))


def _tiled(tiles: Sequence[Array], columns: int, size: tuple[int, int]) -> Array:
    (width, height), rows = size, math.ceil(len(tiles) / max(columns, 1))
    picture = np.full((MAP_PX, columns * width, 3), PAGE, np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        top = (MAP_PX - rows * height + height - tile.shape[0]) // 2 + row * height
        left = (width - tile.shape[1]) // 2 + column * width
        picture[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return picture


def _placed(shapes: Array, places: Array) -> Array:
    return np.asarray(places[:, None] + np.stack([shapes.real, -shapes.imag], axis=-1))
