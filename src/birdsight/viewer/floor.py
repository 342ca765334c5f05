"""The floor seen from above: an orthomosaic of the cameras' backgrounds.

A background is the temporal median of a few stills, with the people's boxes masked. Each is warped to the floor by
inverse perspective mapping, and they are blended with gain compensation and feathering.
"""

from collections.abc import Iterable, Iterator, Mapping

import cv2
import numpy as np

from birdsight.core import Array, Camera, Rig, Sightings, Tracks, TrackSource
from birdsight.io import Overlay
from birdsight.measurement import STANDING_M_S
from birdsight.perception import colour_distance, colours
from birdsight.viewer.levels import Shown, floor_rigs

MOST_STILLS, STILL_PX = 24, 640  # of each camera; their longer side
# A detector misses somebody now and then, so the boxes of nearby frames hide a still's people too.
NEARBY_S, BOX_GROWTH = 0.5, 0.12
# A pixel is kept if enough stills show it clear for their median to drop a person whom nobody boxed.
LEAST_CLEAR, LEAST_CLEAR_SHARE = 3, 0.25
SAME_FRAME_S, SAME_BOX_PX = 0.01, 8
SAME_COLOURS = 0.1  # a `colour_distance`: a box this like the median is a ghost in it
FLOOR_PX, FINEST_M = 1024, 0.015  # the longer side of the mosaic, and its smallest pixel
COARSE = 8  # the floor is projected at every so many pixels
BEYOND_PATHS_M = 1.0  # further from where people walk, the pictures may show walls and not floor
BETWEEN_PATHS_M = 5.0  # gaps between paths are filled up to twice this wide
EDGE_M, SLIVER_M = 0.15, 0.5  # the width of its fading edge, and half that of the narrowest strip that is kept
RIM, FEATHER = 0.02, 0.08  # of a picture's width: many have black rims, and a sharp edge would show as a seam
MOST_GAIN = 1.6  # between two cameras' exposures
SMEARED = 0.1  # floor that is seen in less than this share of the paths' usual detail is left out


class Stills:
    """Keeps a few small pictures from all over a recording, however long it turns out to be."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, Array]] = []

    def passing(self, frames: Iterable[tuple[float, Array]]) -> Iterator[tuple[float, Array]]:
        stride = 1
        for index, (time_s, picture) in enumerate(frames):
            if index % stride == 0:
                self.keep(time_s, picture)
            if len(self._kept) > MOST_STILLS:
                self._kept, stride = self._kept[::2], 2 * stride
            yield time_s, picture

    def keep(self, time_s: float, picture: Array) -> None:
        self._kept.append((time_s, shrunk(picture, STILL_PX)))

    def background(self, seen: Sightings) -> Array | None:
        """(H, W, 4) the scene without its people, from one camera's sightings. What they always hide is clear."""
        if len(self._kept) < LEAST_CLEAR:
            return None
        pictures = np.array([picture for _, picture in self._kept])
        clear = np.ones(pictures.shape[:3], bool)
        boxes, box_s = seen.boxes * pictures.shape[2] / seen.image_sizes[seen.frame_camera[0], 0], seen.time_s
        growth = BOX_GROWTH * (boxes[:, 2:] - boxes[:, :2]).mean(axis=1, keepdims=True) + 1
        boxes = (boxes + growth * (-1, -1, 1, 1)).clip(0).astype(int)
        for mask, picture, (time_s, _) in zip(clear, pictures, self._kept, strict=True):
            for x1, y1, x2, y2 in boxes[np.abs(box_s - time_s) <= NEARBY_S]:
                mask[y1:y2, x1:x2], picture[y1:y2, x1:x2] = False, 255
        count = clear.sum(axis=0)
        pictures.sort(axis=0, kind="stable")  # what is hidden goes last
        median = np.take_along_axis(pictures, (count // 2)[None, ..., None], axis=0)[0]
        kept = count >= max(LEAST_CLEAR, LEAST_CLEAR_SHARE * len(pictures))
        for x1, y1, x2, y2 in boxes[self._ghosts(seen, median)]:
            kept[y1:y2, x1:x2] = False
        return np.asarray(np.dstack([median, np.full_like(count, 255)]) * kept[..., None], np.uint8)

    def _ghosts(self, seen: Sightings, median: Array) -> Array:
        """The boxes in which the median has the colours that were seen: somebody is there who was mostly missed."""
        boxes = seen.boxes * median.shape[1] / seen.image_sizes[seen.frame_camera[0], 0]
        width = colours(median, boxes[:1]).shape[1] if len(boxes) else 0
        appearance = np.full((len(boxes), width), np.nan, np.float32)
        if seen.appearance is not None and seen.appearance.shape[1] >= width:
            appearance[:] = seen.appearance[:, :width]
        for time_s, picture in self._kept:
            near = (np.abs(seen.time_s - time_s) <= SAME_FRAME_S) & np.isnan(appearance).any(axis=1)
            appearance[near] = colours(picture, boxes[near]) if near.any() else 0
        rows = np.flatnonzero(~np.isnan(appearance).any(axis=1))
        rows = rows[np.unique(boxes[rows] // SAME_BOX_PX, axis=0, return_index=True)[1]]
        parts = [part for part in np.array_split(rows, len(rows) // 256 + 1) if len(part)]
        alike = [part[colour_distance(colours(median, boxes[part]), appearance[part]) < SAME_COLOURS] for part in parts]
        return np.concatenate([rows[:0], *alike])


def shrunk(picture: Array, longest_px: int) -> Array:
    factor = min(longest_px / max(picture.shape[:2]), 1)
    return cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def stitch_floors(rig: Rig, source: TrackSource, backgrounds: Mapping[str, Array | None]) -> dict[str, Overlay]:
    """By their files' names."""
    if all(each is None for each in backgrounds.values()):
        return {}
    rigs, tracks = floor_rigs(rig), Shown(rig, source).sample
    floors = {
        name: _stitched(own, _seen_by(own, tracks) if len(rigs) > 1 else tracks, backgrounds)
        for name, own in rigs.items()
    }
    return {name: floor for name, floor in floors.items() if floor}


def _seen_by(rig: Rig, tracks: Tracks) -> Tracks:
    tracks = tracks[tracks.level == rig.levels[0].name]
    feet_m, seen = np.column_stack([tracks.xy_m, np.zeros(len(tracks))]), np.zeros(len(tracks), bool)
    for camera in rig.placed:
        seen |= (np.abs(camera.project(feet_m) / camera.image_size - 0.5) <= 0.5).all(axis=1)
    return tracks[seen]


def _stitched(rig: Rig, tracks: Tracks, backgrounds: Mapping[str, Array | None]) -> Overlay | None:
    """Each spot comes mostly from the camera that sees it in most detail. Cameras that move have no background."""
    seen = [(c, back) for c in rig.placed if not c.moves and (back := backgrounds.get(c.name)) is not None]
    if not seen or not len(tracks):
        return None
    walking = ~(tracks.speed_m_s < STANDING_M_S)  # what never moves may be a coat on a wall
    paths_m = tracks.xy_m[walking] if walking.any() else tracks.xy_m
    low_m, high_m = np.percentile(paths_m, [0.5, 99.5], axis=0) + np.array([[-2.5], [2.5]]) * BEYOND_PATHS_M
    cell_m = COARSE * max(FINEST_M, (high_m - low_m).max() / FLOOR_PX)
    columns, rows = np.ceil((high_m - low_m) / cell_m).astype(int)
    x_m, y_m = np.meshgrid(*(low_m[axis] + (np.arange(n) + 0.5) * cell_m for axis, n in enumerate((columns, rows))))
    floor_m, size = np.dstack([x_m, y_m, np.zeros_like(x_m)]), (columns * COARSE, rows * COARSE)
    walked = _walked_mask(paths_m, low_m, cell_m, (rows, columns))
    colour, (weight, finest) = np.zeros((*size[::-1], 3), np.float32), np.zeros((2, *size[::-1]), np.float32)
    for camera, background in seen:
        warped, detail, feather = _warped(camera, background, floor_m, size)
        own_weight, finest = (feather * detail) ** 2, np.maximum(finest, detail * (feather > 0))
        shared = (weight > 0) & (own_weight > 0) & (walked > 0)
        if shared.any():  # cameras differ in exposure and tint, which would show as seams
            ratios = colour[shared][::7] / weight[shared][::7, None] / np.maximum(warped[shared][::7], 1)
            warped = warped * np.median(ratios, axis=0).clip(1 / MOST_GAIN, MOST_GAIN)
        colour += warped * own_weight[..., None]
        weight += own_weight
    usual = np.median(finest[*_cells(paths_m, low_m, cell_m / COARSE, finest.shape)])
    if not (sharp := (finest > SMEARED * usual) & (weight > 0)).any():
        return None
    alpha = np.minimum(walked, _opened(sharp, cell_m / COARSE))
    picture = np.dstack([colour / np.maximum(weight, 1e-30)[..., None] * (alpha > 0)[..., None], 255 * alpha])
    edge_m = np.array([low_m, low_m + np.array([columns * cell_m, 0])])
    return Overlay(picture.round().clip(0, 255).astype(np.uint8)[::-1], edge_m)


def _warped(camera: Camera, background: Array, floor_m: Array, size: tuple[int, int]) -> tuple[Array, Array, Array]:
    """A background seen from above, its pixels for each cell, and a weight that falls to 0 at its edges."""
    pixels = camera.project(floor_m) * background.shape[1] / camera.image_size[0] - 0.5
    (u_y, v_y), (u_x, v_x) = (np.moveaxis(gradient, -1, 0) for gradient in np.gradient(pixels, axis=(0, 1)))
    detail = np.nan_to_num(np.abs(u_x * v_y - u_y * v_x)).clip(max=1e4).astype(np.float32)
    where = cv2.resize(np.nan_to_num(pixels, nan=-1e6).clip(-1e6, 1e6).astype(np.float32), size)
    rim = max(1, round(RIM * background.shape[1]))
    inward_px = cv2.distanceTransform(np.pad(background[rim:-rim, rim:-rim, 3], rim), cv2.DIST_L2, 3)
    feather = np.clip((inward_px - 1.5) / (FEATHER * background.shape[1]), 0, 1)
    warped, edge = (cv2.remap(each, where[..., 0], where[..., 1], cv2.INTER_LINEAR) for each in (background, feather))
    return warped[..., :3], cv2.resize(detail, size), edge


def _walked_mask(paths_m: Array, low_m: Array, cell_m: float, shape: tuple[int, int]) -> Array:
    """1 near and between the paths, fading to 0 away from them."""
    reach = round(BETWEEN_PATHS_M / cell_m) + 1
    untrodden = np.ones(shape, np.uint8)
    untrodden[*_cells(paths_m, low_m, cell_m, shape)] = 0
    far = cv2.distanceTransform(np.pad(untrodden, reach, constant_values=1), cv2.DIST_L2, 5) * cell_m > BETWEEN_PATHS_M
    depth_m = cv2.distanceTransform((~far).astype(np.uint8), cv2.DIST_L2, 5)[reach:-reach, reach:-reach] * cell_m
    smooth_m = cv2.resize(cv2.GaussianBlur(depth_m, (0, 0), 1.5), None, fx=COARSE, fy=COARSE)
    return np.asarray(np.clip((smooth_m - BETWEEN_PATHS_M + BEYOND_PATHS_M) / EDGE_M, 0, 1), np.float32)


def _opened(mask: Array, cell_m: float) -> Array:
    """A morphological opening, which drops slivers, fading to 0 at its edge."""
    core = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5) * cell_m > SLIVER_M
    apart_m = cv2.distanceTransform((~core).astype(np.uint8), cv2.DIST_L2, 5) * cell_m
    return np.asarray(np.clip((SLIVER_M - apart_m) / EDGE_M, 0, 1) * mask)


def _cells(places_m: Array, low_m: Array, cell_m: float, shape: tuple[int, ...]) -> Array:
    """(2, N) the rows and columns of those places that lie on the grid."""
    cells = ((places_m - low_m) // cell_m).astype(int)[:, ::-1]
    return np.asarray(cells[((cells >= 0) & (cells < shape)).all(axis=1)].T)
