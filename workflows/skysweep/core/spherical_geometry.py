"""Spherical geometry with unit vectors, which have no singularity at RA 0 or the poles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def to_unit_vectors(ra: ArrayLike, dec: ArrayLike) -> np.ndarray:
    """Return the unit vectors, along a new last axis, of positions in degrees."""
    lon, lat = np.radians(ra), np.radians(dec)
    cos_lat = np.cos(lat)
    return np.stack([cos_lat * np.cos(lon), cos_lat * np.sin(lon), np.sin(lat)], axis=-1)


GALACTIC_POLE = to_unit_vectors(192.85948, 27.12825)


def to_ra_dec(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return RA in [0, 360) and Dec, in degrees, of `vectors` of any norm."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return wrap_ra(np.degrees(np.arctan2(y, x))), np.degrees(np.arctan2(z, np.hypot(x, y)))


def wrap_ra(ra: np.ndarray) -> np.ndarray:
    # Twice, because a tiny negative angle rounds to 360.0 the first time.
    return ra % 360 % 360


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_separation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angle between unit vectors, in degrees."""
    chord = np.linalg.norm(first - second, axis=-1)
    return np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))


def compute_arc_lengths(positions: np.ndarray) -> np.ndarray:
    """Return the cumulative arc length along a path of unit vectors, in degrees."""
    return np.r_[0, np.cumsum(compute_separation(positions[1:], positions[:-1]))]


def is_in_cone(ra: np.ndarray, dec: np.ndarray, centre_ra: float, centre_dec: float, radius: float) -> np.ndarray:
    """Return a mask of the positions within `radius` degrees. The haversine is accurate at small radii."""
    dec_term, ra_term = (np.sin(np.radians(angle) / 2) ** 2 for angle in (dec - centre_dec, ra - centre_ra))
    haversine = dec_term + ra_term * np.cos(np.radians(dec)) * np.cos(np.radians(centre_dec))
    return haversine <= (np.sin(np.radians(radius) / 2) ** 2 if radius < 180 else np.inf)


def get_tangent_basis(ra: ArrayLike, dec: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the east and north unit vectors of the tangent plane at each position."""
    lon, lat = np.radians(ra), np.radians(dec)
    sin_lon, cos_lon, sin_lat = np.sin(lon), np.cos(lon), np.sin(lat)
    east = np.stack([-sin_lon, cos_lon, np.zeros_like(lon)], axis=-1)
    return east, np.stack([-sin_lat * cos_lon, -sin_lat * sin_lon, np.cos(lat)], axis=-1)


def to_motion_vectors(ra: ArrayLike, dec: ArrayLike, pmra: ArrayLike, pmdec: ArrayLike) -> np.ndarray:
    """Return proper motions as tangent vectors. `pmra` includes cos(dec)."""
    east, north = get_tangent_basis(ra, dec)
    return east * np.asarray(pmra)[..., None] + north * np.asarray(pmdec)[..., None]


def get_star_vectors(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vectors and motion vectors of a table's `ra`, `dec`, `pmra` and `pmdec`."""
    ra, dec = table["ra"], table["dec"]
    return to_unit_vectors(ra, dec), to_motion_vectors(ra, dec, table["pmra"], table["pmdec"])


def to_motion_components(ra: ArrayLike, dec: ArrayLike, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the east and north components of `vectors` at `ra`, `dec`."""
    east, north = get_tangent_basis(ra, dec)
    return (vectors * east).sum(axis=-1), (vectors * north).sum(axis=-1)


@dataclass(frozen=True)
class GreatCircleFrame:
    """Rotated coordinates: `phi1` runs along a great circle from an origin, and `phi2` across it."""

    axes: np.ndarray  # rows: the origin, the direction of growing phi1 there, the pole

    @classmethod
    def from_position(cls, ra: float, dec: float, position_angle: float = 90.0) -> "GreatCircleFrame":
        """Return the frame whose equator passes through `ra`, `dec` at `position_angle` degrees east of north."""
        east, north = get_tangent_basis(ra, dec)
        angle = np.radians(position_angle)
        return cls.from_direction(to_unit_vectors(ra, dec), np.sin(angle) * east + np.cos(angle) * north)

    @classmethod
    def from_direction(cls, origin: np.ndarray, direction: np.ndarray) -> "GreatCircleFrame":
        pole = normalize_vectors(np.cross(origin, direction))
        return cls(np.array([normalize_vectors(origin), np.cross(pole, normalize_vectors(origin)), pole]))

    def to_coordinates(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `phi1` in [-180, 180) and `phi2` of unit vectors."""
        phi1, phi2 = to_ra_dec(positions @ self.axes.T)
        return (phi1 + 180) % 360 - 180, phi2

    def to_positions(self, phi1: ArrayLike, phi2: ArrayLike) -> np.ndarray:
        return to_unit_vectors(phi1, phi2) @ self.axes

    def to_motion_components(
        self, phi1: ArrayLike, phi2: ArrayLike, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return to_motion_components(phi1, phi2, vectors @ self.axes.T)

    def to_motion_vectors(self, phi1: ArrayLike, phi2: ArrayLike, pm1: ArrayLike, pm2: ArrayLike) -> np.ndarray:
        return to_motion_vectors(phi1, phi2, pm1, pm2) @ self.axes
