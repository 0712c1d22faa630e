"""Exact nearest neighbours by scanning. Sixteen queries share each instruction, and no distance matrix is stored."""

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel, kernel
from skysweep_kernels.support.simd import LANES, Lanes, allocate_aligned, any_lane, broadcast, load, store

_TILE = 8
_BLOCK_VALUES = 2**13


@kernel
def push_candidate(squares: np.ndarray, rows: np.ndarray, square: float, row: int) -> None:
    """Put a row in place of the farthest of a heap, if it is nearer. Of equals, the earlier row is the nearer."""
    if (square, row) >= (squares[0], rows[0]):
        return
    slot = 0
    while 2 * slot + 1 < len(rows):
        child = 2 * slot + 1
        if child + 1 < len(rows) and (squares[child + 1], rows[child + 1]) > (squares[child], rows[child]):
            child += 1
        if (squares[child], rows[child]) <= (square, row):
            break
        squares[slot], rows[slot], slot = squares[child], rows[child], child
    squares[slot], rows[slot] = square, row


@kernel
def _add_squared_difference(total: Lanes, query: Lanes, values: np.ndarray, offset: int) -> Lanes:
    difference = query - values[np.uint64(offset)]
    return total + difference * difference


@kernel
def _measure_tile(
    values: np.ndarray, offset: int, stride: int, width: int, queries: np.ndarray, first: int
) -> tuple[Lanes, ...]:
    """Squared distances of eight rows, `stride` values apart, from sixteen queries."""
    a = b = c = d = e = f = g = h = broadcast(0)
    for axis in range(width):
        query, index = load(queries, first + axis * LANES), offset + axis
        a, b = (
            _add_squared_difference(a, query, values, index),
            _add_squared_difference(b, query, values, index + stride),
        )
        c, d = (
            _add_squared_difference(c, query, values, index + 2 * stride),
            _add_squared_difference(d, query, values, index + 3 * stride),
        )
        e, f = (
            _add_squared_difference(e, query, values, index + 4 * stride),
            _add_squared_difference(f, query, values, index + 5 * stride),
        )
        g, h = (
            _add_squared_difference(g, query, values, index + 6 * stride),
            _add_squared_difference(h, query, values, index + 7 * stride),
        )
    return a, b, c, d, e, f, g, h


@kernel
def scan_points(points: np.ndarray, queries: np.ndarray, squares: np.ndarray, rows: np.ndarray) -> None:
    """Push every point to every query's heap, which is a row of `squares` and of `rows`."""
    (count, width), groups = points.shape, -(-len(queries) // LANES)
    values, by_lane = points.reshape(points.size), allocate_aligned(groups * width * LANES)
    limits, lane_distances = allocate_aligned(groups * LANES), allocate_aligned(LANES)
    by_lane[:] = 0
    limits[:] = -1
    for query in range(len(queries)):
        limits[query] = squares[query, 0]
        for axis in range(width):
            by_lane[(query // LANES * width + axis) * LANES + query % LANES] = queries[query, axis]
    block = max(1, _BLOCK_VALUES // (width * _TILE)) * _TILE
    for start in range(0, count, block):
        for group in range(groups):
            row, stop = start, min(start + block, count)
            while row < stop:
                # The last few rows go one at a time.
                size = _TILE if row + _TILE <= stop else 1
                tile = _measure_tile(values, row * width, width * (size > 1), width, by_lane, group * width * LANES)
                for member in range(size):
                    if any_lane(load(limits, group * LANES) > tile[member]):
                        store(lane_distances, 0, tile[member])
                        for query in range(group * LANES, (group + 1) * LANES):
                            if lane_distances[query % LANES] < limits[query]:
                                push_candidate(squares[query], rows[query], lane_distances[query % LANES], row + member)
                                limits[query] = squares[query, 0]
                row += size


def create_heaps(queries: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((queries, count), np.inf, np.float32), np.full((queries, count), -1, np.int64)


def sort_heaps(squares: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows from heaps, the nearest first."""
    order = np.lexsort((rows, squares))
    return np.sqrt(np.take_along_axis(squares, order, 1)), np.take_along_axis(rows, order, 1)


def find_nearest(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the distances and rows of the nearest points. Both are finite float32 matrices."""
    squares, rows = create_heaps(len(queries), min(count, len(points)))
    # Queries go in batches whose heaps stay in the cache.
    for start in range(0, len(queries) if len(points) else 0, 1024):
        part = slice(start, start + 1024)
        scan_points(points, queries[part], squares[part], rows[part])
    return sort_heaps(squares, rows)


@finite_kernel
def squared_distance(first: np.ndarray, second: np.ndarray) -> np.float32:
    total = np.float32(0)
    for axis in range(len(first)):
        total += (first[axis] - second[axis]) ** 2
    return total
