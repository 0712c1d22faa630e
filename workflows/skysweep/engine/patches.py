"""Dividing a survey into patches: HEALPix pixels with margins, or row ranges."""

from dataclasses import dataclass

import hpgeom
import numpy as np

from skysweep.core.spherical_geometry import to_unit_vectors
from skysweep.store.schema import INDEX_ORDER
from skysweep.store.sky_index import SkyIndex, find_cone_pixels


@dataclass(frozen=True)
class Patch:
    """One pixel of the sky, and the rows of the survey that lie in it or within its margin."""

    order: int
    pixel: int
    row_ranges: np.ndarray

    def __str__(self) -> str:
        ra, dec = self.centre
        return f"patch {self.pixel} of order {self.order} (RA {ra:.1f}, Dec {dec:.1f})"

    @property
    def centre(self) -> tuple[float, float]:
        ra, dec = hpgeom.pixel_to_angle(2**self.order, self.pixel)
        return float(ra), float(dec)

    @property
    def rows(self) -> int:
        return int(np.diff(self.row_ranges).sum())

    def contains_positions(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """Return whether each position is in the pixel itself. Every position is in exactly one patch."""
        return hpgeom.angle_to_pixel(2**self.order, ra, dec) == self.pixel


def plan_patches(index: SkyIndex, order: int, margin: float) -> list[Patch]:
    """Divide a survey into HEALPix pixels with margins, for `SearchContext.map_sky`.

    Parameters
    ----------
    index : SkyIndex
        The survey's ``sky_index``.
    order : int
        The HEALPix order of the pixels.
    margin : float
        The minimum width of the margin around each pixel, in degrees.

    Returns
    -------
    list of Patch
        One for each occupied pixel, by descending row count. Each has ``pixel`` and ``row_ranges``.

    Examples
    --------
    >>> patches = plan_patches(context.survey.sky_index, order=3, margin=0.5)  # doctest: +SKIP
    """
    patches = [
        Patch(order, pixel, index.get_row_ranges(*_find_pixels_near(order, pixel, margin)))
        for pixel in index.get_occupied_pixels(order).tolist()
    ]
    return sorted(patches, key=lambda patch: (-patch.rows, patch.pixel))


@dataclass(frozen=True)
class RowPatch:
    """A range of objects, for searches that need no margin. Consecutive rows of a survey are close on the sky.

    Parameters
    ----------
    start, stop : int
        The first row, and the row after the last.

    Examples
    --------
    >>> RowPatch(0, 10).row_ranges.tolist()
    [[0, 10]]
    """

    start: int
    stop: int

    def __str__(self) -> str:
        return f"the patch of rows {self.start:,} to {self.stop:,}"

    @property
    def row_ranges(self) -> np.ndarray:
        """The range as an array of shape (1, 2), which the functions that read tables take."""
        return np.array([[self.start, self.stop]])


def plan_row_patches(rows: int, rows_per_patch: float) -> list[RowPatch]:
    """Divide a table into row ranges.

    Parameters
    ----------
    rows : int
        The table's row count.
    rows_per_patch : float
        The row count of every patch but the last.

    Returns
    -------
    list of RowPatch

    Examples
    --------
    >>> plan_row_patches(5, 3)
    [RowPatch(start=0, stop=3), RowPatch(start=3, stop=5)]
    """
    step = max(1, int(rows_per_patch))
    return [RowPatch(start, min(start + step, rows)) for start in range(0, rows, step)]


def _find_pixels_near(order: int, pixel: int, margin: float) -> tuple[np.ndarray, int]:
    fine_order = min(INDEX_ORDER, order + 4)
    shift = 2 * (fine_order - order)
    if margin <= 0:
        return np.arange(pixel << shift, (pixel + 1) << shift), fine_order
    steps, radius = 8, hpgeom.max_pixel_radius(2**order)
    # Cones on points of the outline, widened to cover the outline between the points.
    search_radius = np.hypot(margin, radius / steps) + hpgeom.max_pixel_radius(2**fine_order)
    outline = to_unit_vectors(*hpgeom.boundaries(2**order, pixel, step=steps))
    ra, dec = hpgeom.pixel_to_angle(2**order, pixel)
    nearby_pixels = find_cone_pixels(ra, dec, radius + search_radius, fine_order)
    cosines = (outline @ np.stack(hpgeom.pixel_to_vector(2**fine_order, nearby_pixels))).max(axis=0)
    return nearby_pixels[(cosines >= np.cos(np.radians(search_radius))) | (nearby_pixels >> shift == pixel)], fine_order
