"""Reading the light curves of a store's objects."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from skysweep.engine.patches import RowPatch, plan_row_patches
from skysweep.lightcurves.batch import DEFAULT_ZERO_POINT, NANOJANSKY_ZERO_POINT, Curves
from skysweep.store.lookup import find_limit_ranges
from skysweep.store.reader import Store, to_row_ranges
from skysweep.store.schema import (
    CENTROIDS,
    FIRST_POINT,
    LIMIT_TABLE,
    OBJECT_ROW,
    POINT_COUNT,
    Columns,
    expand_ranges,
    find_run_starts,
    take_rows,
)
from skysweep_kernels.lightcurves.ragged import find_band_edges

# Few enough to stay in the processor's cache.
BATCH_POINTS = 3 * 2**17
_MAX_OBJECTS_PER_PATCH = 2**19
_MIN_PATCHES, _MAX_PATCHES = 128, 4096


def get_bands(survey: Store) -> tuple[str, ...]:
    return next(column.labels for column in survey.table("points").schema if column.name == "band")


def plan_curve_patches(survey: Store, min_points: int, max_points: int) -> list[RowPatch]:
    """Return patches of equal object counts, each with about `min_points` to `max_points` points.

    Parameters
    ----------
    survey : Store
        A store of light curves.
    min_points, max_points : int
        The range of points per patch. A very large survey exceeds the maximum, which bounds the task count.

    Returns
    -------
    list of RowPatch
        In row order.

    Examples
    --------
    >>> patches = plan_curve_patches(context.survey, 2**20, 2**24)  # doctest: +SKIP
    """
    objects, points = survey.table("objects").rows, survey.table("points").rows
    return plan_row_patches(objects, get_objects_per_patch(objects, points, min_points, max_points))


def get_objects_per_patch(objects: float, points: float, min_points: float, max_points: float) -> int:
    # A patch is read in batches, so in a large survey it may exceed `max_points`, which bounds the task count.
    patch_points = max(min(max(points / _MIN_PATCHES, min_points), max_points), points / _MAX_PATCHES)
    return max(1, int(min(objects * patch_points / max(points, 1), _MAX_OBJECTS_PER_PATCH)))


def iterate_curve_batches(
    survey: Store, row_ranges: np.ndarray, centroids: bool = False, limits: bool = False
) -> Iterator[tuple[Columns, Curves]]:
    """Yield the objects in the sorted `row_ranges` and their curves, in batches of about BATCH_POINTS points.

    Parameters
    ----------
    survey : Store
        A store of light curves.
    row_ranges : int array (ranges, 2)
        Ranges of objects, such as a patch's ``row_ranges``.
    centroids, limits : bool
        Whether to read the centroids, and the upper limits, where the store has them.

    Yields
    ------
    tuple of dict and Curves
        The objects' columns, and their points. Curve c, one for each object and band, is points ``edges[c]`` to
        ``edges[c + 1]``, and times are in MJD.

    Examples
    --------
    >>> sum(len(curves) for _, curves in iterate_curve_batches(survey, patch.row_ranges))  # doctest: +SKIP
    """
    objects, points, bands = survey.table("objects").read(ranges=row_ranges), survey.table("points"), get_bands(survey)
    starts, sizes = objects.pop(FIRST_POINT.name), objects[POINT_COUNT.name]
    brightness = points.schema[3]
    is_calibrated = brightness.unit in ("mag", "nJy")
    names = points.names[1:5] + [name for name in CENTROIDS if centroids and name in points.names]
    # A limit in magnitudes cannot be compared with an uncalibrated flux.
    has_limits = limits and is_calibrated and LIMIT_TABLE in survey.table_names
    rows = expand_ranges(row_ranges[:, 0], row_ranges[:, 1] - row_ranges[:, 0]) if has_limits else None
    cuts = find_run_starts((np.cumsum(sizes) - sizes) // BATCH_POINTS)
    for first, last in pairwise([*cuts, len(sizes)]):
        begins, ends = starts[first:last], starts[first:last] + sizes[first:last]
        gaps = begins[1:] > ends[:-1]
        time, band, value, error, *centroid_columns = points.read(
            names, np.stack([begins[np.r_[True, gaps]], ends[np.r_[gaps, True]]], axis=1)
        ).values()
        edges = find_band_edges(sizes[first:last], band, len(bands))
        curves = Curves(
            bands,
            edges,
            time,
            value,
            error,
            brightness.name == "flux",
            NANOJANSKY_ZERO_POINT if is_calibrated else DEFAULT_ZERO_POINT,
            np.stack(centroid_columns) if centroid_columns else None,
            None if rows is None else _read_limits(survey, rows[first:last], bands),
        )
        yield take_rows(objects, slice(first, last)), curves


def _read_limits(survey: Store, object_rows: np.ndarray, bands: tuple[str, ...]) -> Curves:
    table = survey.table(LIMIT_TABLE)
    ranges = find_limit_ranges(table, to_row_ranges(object_rows))
    time, band, limit, object_row = table.read(["time", "band", "limit", OBJECT_ROW.name], ranges).values()
    counts = np.bincount(np.searchsorted(object_rows, object_row), minlength=len(object_rows))
    return Curves(bands, find_band_edges(counts, band, len(bands)), time, limit, np.full(len(time), np.nan, np.float32))


def read_curves(survey: Store, rows: np.ndarray) -> Curves:
    """Return the curves and upper limits of the objects at `rows`, in that order."""
    distinct, order = np.unique(rows, return_inverse=True)
    parts = [curves for _, curves in iterate_curve_batches(survey, to_row_ranges(distinct), limits=True)]
    return _concatenate_curves(parts).take(order)


def _concatenate_curves(parts: list[Curves]) -> Curves:
    edges = np.r_[0, np.cumsum(np.concatenate([np.diff(part.edges) for part in parts]))]
    time, value, error = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("time", "value", "error")
    )
    limit_parts = [part.limits for part in parts if part.limits is not None]
    limits = _concatenate_curves(limit_parts) if limit_parts else None
    return Curves(parts[0].bands, edges, time, value, error, parts[0].is_flux, parts[0].zero_point, None, limits)
