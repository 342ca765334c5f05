"""A scene's pictures: people as sprites, by the painter's algorithm, over a ray-cast floor, walls and sky.

Crisp, evenly coloured figures look like chairs to a detector. So each is painted small, given folds, and enlarged.
Places in the picture are complex numbers x + iy.
"""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import cv2
import numpy as np

from birdsight.core import Array, Camera, InputError, run_starts
from birdsight.simulation.crowd import PART, RADIUS
from birdsight.simulation.scene import Scene
from birdsight.simulation.silhouettes import in_frustum, project_people

Colour = tuple[float, ...]

FOLD_DEPTH = 0.24
SKINS = ((236, 192, 166), (219, 168, 135), (190, 138, 102), (146, 98, 68), (104, 70, 50))
HAIRS = ((28, 24, 22), (58, 40, 28), (96, 64, 38), (168, 132, 78), (140, 138, 136))
TROUSERS = ((34, 36, 42), (44, 62, 104), (72, 96, 138), (84, 84, 88), (118, 100, 72), (62, 74, 52), (92, 44, 44))
SHOES = ((26, 26, 28), (62, 42, 30), (222, 222, 218))

SHIFT = 4  # OpenCV draws in sixteenths of a pixel
# Each shape is painted dark and then again, narrower and lighter, towards the light: brightness and width.
COATS = ((0.7, 1.0), (0.92, 0.76), (1.08, 0.4))
SHADOW = ((7.5, 20), (6, 40), (4.5, 60))  # widths in ankle radii, and opacities
LIGHT = -0.6 - 0.35j
FURTHEST_PX = 20_000  # a part beyond this, or at NaN, lies beside the lens and not in the picture
RING = np.exp(2j * np.pi * np.arange(12) / 12)
Sphere = tuple[complex, float]

PAINTED_STATURE_PX = 100
MARGIN = 0.11  # statures round the middles of the parts, which hold the body and its shadow

TILE_M = 0.4
PANEL_M = 1.6
SKY = (196, 214, 232)
HAZE_M = 400.0
TEXTURE_PX = 1024  # both textures repeat after this many texels
TEXEL_M = 0.0125
TRACED_PX = 640  # rays vary smoothly, so they are traced on a grid no wider than this and then enlarged

FRAMES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Outfit:
    skin: Colour
    hair: Colour
    top: Colour
    front: Colour  # the shirt under an open jacket
    trousers: Colour
    shoes: Colour
    backpack: Colour | None
    short_sleeves: bool
    folds: Array  # a small RGBA picture of factors near 1, to stretch over the figure


def outfit(seed: int, person: int, alike: float = 0.0) -> Outfit:
    """`alike` is the share of people who are in pairs with the same top and trousers."""
    own = _own_outfit(seed, person)
    if person % 2 == 0 or np.random.default_rng([seed, person, 1]).random() >= alike:
        return own
    other = _own_outfit(seed, person - 1)
    return replace(own, top=other.top, trousers=other.trousers)


def _own_outfit(seed: int, person: int) -> Outfit:
    rng = np.random.default_rng([seed, person])
    skin, hair, trousers, shoes = (choices[rng.integers(len(choices))] for choices in (SKINS, HAIRS, TROUSERS, SHOES))

    def dyed(hue: float, saturation: float, value: float) -> Colour:
        return tuple(255 * channel for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))

    hue = (seed + person) * 0.381966  # the golden angle keeps the first few people apart
    top = dyed(hue, rng.uniform(0.35, 0.85), rng.uniform(0.35, 0.85))
    front = dyed(rng.random(), rng.uniform(0, 0.25), rng.uniform(0.75, 0.95))
    backpack = dyed(rng.random(), rng.uniform(0.1, 0.6), rng.uniform(0.15, 0.4)) if rng.random() < 0.35 else None
    folds = (1 + rng.normal(0, FOLD_DEPTH, (44, 18, 1)) * (1, 1, 1, 0)).astype(np.float32)
    return Outfit(skin, hair, top, front, trousers, shoes, backpack, rng.random() < 0.35, folds)


def paint_person(picture: Array, pixels: Array, radius_px: Array, bearing_rad: float, outfit: Outfit) -> None:
    """On RGBA, from each body part's place and radius. The camera lies `bearing_rad` to the left of their heading."""
    places, radii = (pixels @ (1, 1j)).tolist(), radius_px.tolist()

    def sphere(part: str, size: float = 1.0, towards: str | None = None, share: float = 0.0) -> Sphere:
        place = places[PART[part]]
        return place + share * (places[PART[towards or part]] - place), size * radii[PART[part]]

    def leg(side: str) -> None:
        ankle, knee = side + "ankle", side + "knee"
        _solid(picture, [sphere(ankle, 0.75, knee, -0.05), sphere(side + "toe")], outfit.shoes)
        _solid(picture, [sphere(knee, 1.08), sphere(ankle, 0.85, knee, 0.1)], outfit.trousers)
        _solid(picture, [sphere(side + "hip", 1.05), sphere(knee, 1.08)], outfit.trousers)

    def arm(side: str) -> None:
        elbow, wrist = side + "elbow", side + "wrist"
        _solid(picture, [sphere(wrist, 0.7), sphere(wrist, 0.6, elbow, -0.15)], outfit.skin)
        forearm = outfit.skin if outfit.short_sleeves else outfit.top
        _solid(picture, [sphere(elbow, 0.92), sphere(wrist, 0.72, elbow, 0.2)], forearm)
        _solid(picture, [sphere(side + "shoulder", 1, elbow, 0.1), sphere(elbow, 1.1)], outfit.top)

    near, far = ("left_", "right_") if np.sin(bearing_rad) > 0 else ("right_", "left_")
    facing, head = np.cos(bearing_rad), sphere("head")
    forward = (sphere("left_eye", 1, "right_eye", 0.5)[0] - head[0]) / 0.05  # one stature ahead, in pixels
    upper, lower = sphere("chest", 0.72, "head", 0.1), sphere("belly", 0.7)
    pack = [(place - 0.07 * forward, radius) for place, radius in (upper, lower)]

    _shadow(picture, *sphere("left_ankle", 1, "right_ankle", 0.5))
    if outfit.backpack and facing > 0:
        _solid(picture, pack, outfit.backpack)
    arm(far)
    leg(far)
    leg(near)
    _solid(picture, [sphere("head", 0.42, "chest", 0.15), sphere("head", 0.46, "chest", 0.55)], outfit.skin)
    shoulders = [sphere(side + "shoulder", 1, side + "elbow", 0.1) for side in (near, far)]
    waist = [sphere(side + "hip", 1.05, "belly", 0.3) for side in (near, far)]
    _solid(picture, [sphere("chest"), sphere("chest", 0.55, "head", 0.4), *shoulders, *waist], outfit.top)
    if facing > 0.15:
        shirt = [
            (place + 0.06 * forward, 0.4 * facing * radius)
            for place, radius in (sphere("chest", 1, "head", 0.25), lower)
        ]
        _solid(picture, shirt, outfit.front)
    if outfit.backpack and facing <= 0:
        _solid(picture, pack, outfit.backpack)
    arm(near)

    up = (head[0] - places[PART["chest"]]) / 0.193
    hair = [(head[0] + 0.008 * up, 0.86 * head[1]), (head[0] - 0.008 * (up + forward), 0.8 * head[1])]
    _solid(picture, hair, outfit.hair)
    if facing > -0.55:
        size = head[1] * min(0.62 + 0.3 * facing, 0.72)
        face = head[0] + (0.03 - 0.012 * facing) * forward
        _solid(picture, [(face - 0.006 * up, size), (face - 0.03 * up, 0.8 * size)], outfit.skin)
    for side, turn_rad in (("left_", 0.4), ("right_", -0.4)):
        if np.cos(bearing_rad - turn_rad) > 0.2:
            _solid(picture, [(sphere(side + "eye")[0] - 0.008 * up, 0.11 * head[1])], (40, 30, 28), coats=1)


def _shadow(picture: Array, feet: complex, size_px: float) -> None:
    if abs(feet) < FURTHEST_PX:
        for width, opacity in SHADOW:
            cv2.ellipse(
                picture, ((feet.real, feet.imag), (width * size_px, width * size_px / 3), 0), (0, 0, 0, opacity), -1
            )


def _solid(picture: Array, spheres: Sequence[Sphere], colour: Colour, coats: int = len(COATS)) -> None:
    """The hull of the spheres."""
    centres = np.array([centre for centre, _ in spheres]) - (0.5 + 0.5j)  # OpenCV counts from a pixel's middle
    rim = (centres[:, None] + np.array([max(radius - 0.5, 0.1) for _, radius in spheres])[:, None] * RING).ravel()
    if not abs(rim).max() < FURTHEST_PX:
        return
    spine = np.repeat(centres + LIGHT * 0.6 * spheres[0][1], len(RING))
    for coat, (brightness, width) in enumerate(COATS[:coats]):
        corners = ((spine + width * (rim - spine)) * 2**SHIFT).view(float).astype(np.int32).reshape(-1, 2)
        shade = [*(channel * brightness for channel in colour), 255]
        cv2.fillConvexPoly(picture, cv2.convexHull(corners), shade, cv2.LINE_8 if coat else cv2.LINE_AA, SHIFT)


def composite_person(
    picture: Array, pixels: Array, radius_px: Array, bearing_rad: float, outfit: Outfit, wall_m: Array, range_m: float
) -> None:
    """The person is `range_m` away, and shows only in pixels whose `wall_m` is further."""
    stature_px = float(np.nanmean(radius_px / RADIUS))
    reach = [np.fmin.reduce(pixels) - MARGIN * stature_px, np.fmax.reduce(pixels) + MARGIN * stature_px]
    (x1, y1), (x2, y2) = np.clip(reach, 0, picture.shape[1::-1]).astype(int).tolist()
    size = np.array([x2 - x1, y2 - y1])
    if not size.all():
        return
    width, height = np.ceil(size * min(PAINTED_STATURE_PX / stature_px, 1)).astype(int).tolist()
    sprite = np.zeros((height, width, 4), np.uint8)  # colours are multiplied by their opacity
    paint_person(
        sprite, (pixels - (x1, y1)) * (width, height) / size, radius_px * height / size[1], bearing_rad, outfit
    )

    sprite = cv2.multiply(sprite, cv2.resize(outfit.folds, (width, height)), dtype=cv2.CV_8U)
    sprite = cv2.resize(cv2.GaussianBlur(sprite, (3, 3), 0.6), (x2 - x1, y2 - y1))
    if wall_m[y1:y2, x1:x2].min() < range_m:
        sprite[wall_m[y1:y2, x1:x2] < range_m] = 0
    behind = cv2.cvtColor(255 - cv2.extractChannel(sprite, 3), cv2.COLOR_GRAY2RGB)
    patch = picture[y1:y2, x1:x2]
    patch[:] = cv2.add(cv2.multiply(patch, behind, scale=1 / 255), cv2.cvtColor(sprite, cv2.COLOR_RGBA2RGB))


def background(camera: Camera, walls_m: Array, seed: int) -> tuple[Array, Array]:
    """The RGB picture, and each pixel's distance along the floor to the wall that it shows, or infinity."""
    assert camera.world_from_camera is not None and camera.lens is not None
    x, y, z = camera.world_from_camera[:3, 3].tolist()
    ray_x, ray_y, ray_z = _rays(camera)
    rng = np.random.default_rng(seed)
    floor_colour = rng.uniform(135, 160) + rng.uniform(0, 1) * np.array([14, 4, -12])
    wall_colour = rng.uniform(175, 200) + rng.uniform(-1, 1) * np.array([12, 3, -12])

    reach = z / np.maximum(-ray_z, 1e-4)
    picture = _sample(_texture(rng, floor_colour, TILE_M), x + reach * ray_x, y + reach * ray_y)
    # Far tiles are finer than the pixels. Fading them to their mean keeps them from flickering.
    detail = np.exp(-((reach**2 / (z * camera.lens.fy) / 0.25) ** 2))[..., None]
    picture = picture * detail + floor_colour.astype(np.float32) * (1 - detail)
    picture += (np.array(SKY, np.float32) - picture) * np.minimum(reach / HAZE_M, 1)[..., None]

    wall_reach, along_m, light = np.full_like(reach, np.inf), np.zeros_like(reach), np.ones_like(reach)
    for x0, y0, x1, y1, height_m in walls_m.tolist():
        run_x, run_y = x1 - x0, y1 - y0
        cross = ray_x * run_y - ray_y * run_x + 1e-9
        hit, share = ((x0 - x) * run_y - (y0 - y) * run_x) / cross, ((x0 - x) * ray_y - (y0 - y) * ray_x) / cross
        shown = (
            (hit > 0) & (hit < np.minimum(reach, wall_reach)) & (abs(share - 0.5) <= 0.5) & (z + hit * ray_z < height_m)
        )
        length_m = abs(complex(run_x, run_y))
        wall_reach[shown], along_m[shown] = hit[shown], share[shown] * length_m
        light[shown] = 0.86 + 0.14 * abs(run_x) / length_m
    on_wall = np.isfinite(wall_reach)
    up_m = z + np.where(on_wall, wall_reach, 0) * ray_z
    light *= np.where(up_m < 0.12, 0.55, 1).astype(np.float32)  # a skirting board
    picture[on_wall] = (_sample(_texture(rng, wall_colour, PANEL_M), along_m, up_m) * light[..., None])[on_wall]
    return cv2.GaussianBlur(picture, (3, 3), 0.7).clip(0, 255).astype(np.uint8), wall_reach * np.hypot(ray_x, ray_y)


def _rays(camera: Camera) -> list[Array]:
    assert camera.world_from_camera is not None and camera.lens is not None
    step = max(max(camera.image_size) / TRACED_PX, 1)
    axes = [(np.arange(round(side / step)) + 0.5) * side / round(side / step) for side in camera.image_size]
    rays = camera.lens.rays(np.dstack(np.meshgrid(*axes))) @ camera.world_from_camera[:3, :3].T
    return [cv2.resize(rays[..., axis].astype(np.float32), camera.image_size) for axis in range(3)]


def _texture(rng: np.random.Generator, colour: Array, tile_m: float) -> Array:
    """Tiles of slightly different shades, with joints and grain."""
    size, tile = (TEXTURE_PX, TEXTURE_PX), round(tile_m / TEXEL_M)
    shade = np.kron(rng.normal(1, 0.035, (TEXTURE_PX // tile,) * 2), np.ones((tile, tile)))
    shade += cv2.resize(rng.normal(0, 0.02, (24, 24)), size) + cv2.resize(rng.normal(0, 0.015, (256, 256)), size)
    joint = np.arange(TEXTURE_PX) % tile < 2
    shade[joint[:, None] | joint] *= 0.84
    texture: Array = (shade[..., None] * colour).astype(np.float32)
    return texture


def _sample(texture: Array, u_m: Array, v_m: Array) -> Array:
    u, v = ((metres / TEXEL_M % TEXTURE_PX).astype(np.float32) for metres in (u_m, v_m))
    return cv2.remap(texture, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def pictures(scene: Scene, camera_name: str) -> Iterator[tuple[float, Array]]:
    """Each frame's time on the camera's own clock, and its RGB picture. Frames are drawn as they are asked for."""
    if camera_name not in scene.rig.names:
        raise InputError(f"The scene has no camera {camera_name!r}. It has {', '.join(scene.rig.names)}.")
    scenario, dressed = scene.scenario, cache(partial(outfit, scene.seed, alike=scene.scenario.alike))
    for camera, times_s, own_s in scenario.cameras[scene.rig.names.index(camera_name)].shots(scenario.duration_s):
        empty, wall_range_m = background(camera, scenario.walls_m, scene.seed)
        for first in range(0, len(times_s), FRAMES_AT_ONCE):
            frames = slice(first, first + FRAMES_AT_ONCE)
            silhouettes = project_people(camera, in_frustum(camera, scene.crowd, times_s[frames]), scenario.walls_m)
            people, towards = silhouettes.people, silhouettes.towards_m @ (1, 1j)
            bearing_rad, range_m = np.angle(towards) - people.heading_rad, np.abs(towards)
            pixels, radius_px = silhouettes.pixels, silhouettes.radius_px
            starts = run_starts(people.instant, FRAMES_AT_ONCE)
            for frame, time_s in enumerate(own_s[frames]):
                picture = empty.copy()
                rows = starts[frame] + np.flatnonzero(silhouettes.in_frame[starts[frame] : starts[frame + 1]])
                for row in rows[np.argsort(-range_m[rows])]:
                    look = (pixels[row], radius_px[row], bearing_rad[row], dressed(people.person[row]))
                    composite_person(picture, *look, wall_range_m, range_m[row])
                yield float(time_s), picture
