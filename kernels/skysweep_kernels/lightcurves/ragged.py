"""Sorting light curves: by object, then band, then time."""

import numpy as np

from skysweep_kernels.support.compilation import kernel

_MAX_BANDS = 128
# Points at one time are compared with this many before them.
_LOOK_BACK = 64


@kernel
def _merge_sort(rows: np.ndarray, time: np.ndarray, scratch: np.ndarray) -> None:
    """Stable. It merges runs that are already in order, and a curve is mostly a few of those."""
    count = len(rows)
    while True:
        start = runs = 0
        while start < count:
            middle = start + 1
            while middle < count and time[rows[middle - 1]] <= time[rows[middle]]:
                middle += 1
            if middle - start == count:
                return
            stop = min(middle + 1, count)
            while stop < count and time[rows[stop - 1]] <= time[rows[stop]]:
                stop += 1
            left, right = start, middle
            for slot in range(start, stop):
                first = right == stop or (left < middle and time[rows[left]] <= time[rows[right]])
                scratch[slot] = rows[left if first else right]
                left, right = left + first, right + (not first)
            start, runs = stop, runs + 1
        for slot in range(count):
            rows[slot] = scratch[slot]
        if runs <= 1:
            return


@kernel
def order_points(
    objects: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    time: np.ndarray,
    band: np.ndarray,
    value: np.ndarray,
    error: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the points in order, less exact duplicates, and how many each object has.

    Object i is fragments objects[i] to objects[i + 1], and a fragment is `counts` rows from `starts`.
    """
    rows, scratch = np.empty(len(time), np.int64), np.empty(len(time), np.int64)
    sizes, ends = np.zeros(len(objects) - 1, np.int64), np.empty(_MAX_BANDS + 1, np.int64)
    bands = 1
    for band_index in band:
        bands = max(bands, band_index + 1)
    output_count = 0
    for object_index in range(len(sizes)):
        first, fragments = output_count, range(objects[object_index], objects[object_index + 1])
        ends[: bands + 1] = 0
        for fragment in fragments:
            for row in range(starts[fragment], starts[fragment] + counts[fragment]):
                ends[band[row] + 1] += 1
        ends[0] = first
        for band_index in range(bands):
            ends[band_index + 1] += ends[band_index]
        for fragment in fragments:
            for row in range(starts[fragment], starts[fragment] + counts[fragment]):
                rows[ends[band[row]]] = row
                ends[band[row]] += 1
        start = first
        for band_index in range(bands):
            curve, curve_start = rows[start : ends[band_index]], output_count
            _merge_sort(curve, time, scratch)
            for row in curve:
                earlier, is_duplicate = output_count - 1, False
                while earlier >= max(curve_start, output_count - _LOOK_BACK) and time[rows[earlier]] == time[row]:
                    other = rows[earlier]
                    is_duplicate |= value[other] == value[row] and not abs(error[other] - error[row]) > 0
                    earlier -= 1
                if not is_duplicate:
                    rows[output_count] = row
                    output_count += 1
            start = ends[band_index]
        sizes[object_index] = output_count - first
    return rows[:output_count], sizes


@kernel
def find_band_edges(sizes: np.ndarray, band: np.ndarray, bands: int) -> np.ndarray:
    """Where each band of each object starts, and where the last ends."""
    edges, start = np.zeros(len(sizes) * bands + 1, np.int64), 0
    for object_index in range(len(sizes)):
        object_bands = band[start : start + sizes[object_index]]
        for band_index in range(1, bands):
            edges[object_index * bands + band_index] = start + np.searchsorted(object_bands, band_index)
        start += sizes[object_index]
        edges[(object_index + 1) * bands] = start
    return edges
