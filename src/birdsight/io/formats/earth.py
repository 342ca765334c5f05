"""Latitude and longitude as metres east and north of an origin, on the plane that touches WGS 84 there."""

import numpy as np

from birdsight.core import Array

EQUATOR_RADIUS_M = 6_378_137.0
ECCENTRICITY_SQUARED = 6.69437999014e-3
ROUNDS = 4  # each gains three digits within 10 km


def to_metres(lon_lat_deg: Array, origin_deg: tuple[float, float]) -> Array:
    """(..., 2) longitudes and latitudes, in GeoJSON's order → (..., 2) east and north. The origin is lat, lon."""
    lat = np.radians(origin_deg[0])
    outward, east, polar = _from_centre(lon_lat_deg[..., 1], lon_lat_deg[..., 0] - origin_deg[1])
    origin_outward, _, origin_polar = _from_centre(np.array(origin_deg[0]), np.array(0.0))
    north = (polar - origin_polar) * np.cos(lat) - (outward - origin_outward) * np.sin(lat)
    return np.stack([east, north], axis=-1)


def to_degrees(xy_m: Array, origin_deg: tuple[float, float]) -> Array:
    origin, step_deg = np.array(origin_deg[::-1]), 1e-4
    metres_per_deg = np.diag(to_metres(origin + step_deg * np.eye(2), origin_deg)) / step_deg
    lon_lat_deg = origin + xy_m / metres_per_deg
    for _ in range(ROUNDS - 1):
        lon_lat_deg += (xy_m - to_metres(lon_lat_deg, origin_deg)) / metres_per_deg
    lon_lat_deg[..., 0] = (lon_lat_deg[..., 0] + 180) % 360 - 180
    return np.asarray(lon_lat_deg)


def _from_centre(lat_deg: Array, lon_deg: Array) -> tuple[Array, Array, Array]:
    lat, lon = np.radians(lat_deg), np.radians(lon_deg)
    radius_m = EQUATOR_RADIUS_M / np.sqrt(1 - ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    ring_m = radius_m * np.cos(lat)
    return ring_m * np.cos(lon), ring_m * np.sin(lon), radius_m * (1 - ECCENTRICITY_SQUARED) * np.sin(lat)
