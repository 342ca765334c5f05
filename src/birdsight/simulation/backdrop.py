"""The empty place as one camera sees it: a tiled floor, panelled walls and the sky."""

import cv2
import numpy as np

from birdsight.core import Array, Camera

TILE_M = 0.4
PANEL_M = 1.6
SKY = (196, 214, 232)
HAZE_M = 400.0
TEXTURE_PX = 1024  # both textures repeat after this many texels
TEXEL_M = 0.0125
TRACED_PX = 640  # rays vary smoothly, so they are traced on a grid no wider than this and then enlarged


def backdrop(camera: Camera, walls_m: Array, seed: int) -> tuple[Array, Array]:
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
