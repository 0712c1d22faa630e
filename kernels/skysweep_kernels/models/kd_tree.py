"""A k-d tree on sixteen projected coordinates, which finds exact neighbours in any number of dimensions.

A projected distance is never more than the true one. So whole leaves are pruned by their boxes, then rows by
their projections, and only the few that are left are measured in full. Sixteen boxes are tested at once, which is
quicker than descending to them.

References
----------
Bentley, J. L. 1975, Communications of the ACM, 18, 509.
"""

from typing import NamedTuple

import numpy as np

from skysweep_kernels.models.neighbours import push_candidate, squared_distance
from skysweep_kernels.support.compilation import finite_kernel, kernel
from skysweep_kernels.support.order_statistics import select_rank
from skysweep_kernels.support.simd import LANES, allocate_aligned, any_lane, broadcast, load, store, where

AXES = 16
_LEAF = 192
_SAMPLE = 31
# The first queries may exceed the budget, since a scan for one query costs as much as for sixteen.
_GRACE = 8
_FAR = 1e18


class Tree(NamedTuple):
    edges: np.ndarray  # each leaf's first group of LANES slots
    rows: np.ndarray  # of the points, for each slot; -1 pads a leaf
    heads: np.ndarray  # projections: [group, axis, lane]
    boxes: np.ndarray  # [group of leaves, axis, low or high, lane]


@finite_kernel
def _split_rows(heads: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> int:
    """Partition the rows near the median of the axis on which a sample is widest, and return the first part's size."""
    stride, total, squares = len(rows) // _SAMPLE, broadcast(0), broadcast(0)
    for member in range(_SAMPLE):
        offset = load(heads, rows[member * stride] * AXES) - load(heads, rows[0] * AXES)
        total, squares = total + offset, squares + offset * offset
    store(keys, 0, squares - total * total / _SAMPLE)
    axis = np.argmax(keys[:AXES])
    for member in range(_SAMPLE):
        keys[member] = heads[rows[member * stride], axis]
    pivot, size = select_rank(keys[:_SAMPLE], _SAMPLE // 2), 0
    for slot in range(len(rows)):
        row = rows[slot]
        rows[slot] = rows[np.uint64(size)]
        rows[np.uint64(size)] = row
        size += heads[np.uint64(row), np.uint64(axis)] < pivot
    return size if len(rows) // 16 < size < len(rows) else len(rows) // 2


@kernel
def build_tree(heads: np.ndarray) -> Tree:
    """From a float32 matrix with AXES columns."""
    order, keys = np.arange(len(heads)), np.empty(2 * LANES, np.float32)
    stack, cuts = [(0, len(heads))], [0]
    while stack:
        start, stop = stack.pop()
        if stop - start <= _LEAF:
            cuts.append(stop)
        else:
            middle = start + _split_rows(heads, order[start:stop], keys)
            stack.append((middle, stop))
            stack.append((start, middle))
    leaves = len(cuts) - 1
    edges = np.zeros(leaves + 1, np.int64)
    for leaf in range(leaves):
        edges[leaf + 1] = edges[leaf] - (cuts[leaf] - cuts[leaf + 1]) // LANES
    rows = np.full(edges[-1] * LANES, -1, np.int32)
    blocked, boxes = allocate_aligned(len(rows) * AXES), allocate_aligned(-(-leaves // LANES) * AXES * 2 * LANES)
    blocked[:], boxes[:] = _FAR, _FAR
    for leaf in range(leaves):
        low, high = broadcast(_FAR), broadcast(-_FAR)
        for member in range(cuts[leaf + 1] - cuts[leaf]):
            slot, row = edges[leaf] * LANES + member, order[cuts[leaf] + member]
            rows[slot], head = row, load(heads, row * AXES)
            low, high = where(low > head, head, low), where(head > high, head, high)
            for axis in range(AXES):
                blocked[np.uint64((slot // LANES * AXES + axis) * LANES + slot % LANES)] = heads[np.uint64(row), axis]
        store(keys, 0, low)
        store(keys, LANES, high)
        for axis in range(AXES):
            offset = (leaf // LANES * AXES + axis) * 2 * LANES + leaf % LANES
            boxes[offset], boxes[offset + LANES] = keys[axis], keys[LANES + axis]
    return Tree(edges, rows, blocked, boxes)


@kernel
def _compute_box_bounds(tree: Tree, head: np.ndarray, bounds: np.ndarray) -> None:
    for first in range(0, len(bounds), LANES):
        total = broadcast(0)
        for axis in range(AXES):
            offset = (first * AXES + axis * LANES) * 2
            below, above = load(tree.boxes, offset) - head[axis], head[axis] - load(tree.boxes, offset + LANES)
            gap = where(below > 0, below, where(above > 0, above, 0))
            total += gap * gap
        store(bounds, first, total)


@kernel
def search_tree(
    tree: Tree,
    points: np.ndarray,
    queries: np.ndarray,
    heads: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    budget: float,
) -> int:
    """Find the nearest points of each query in turn, until the budget is exceeded.

    Parameters
    ----------
    tree : Tree
        Built from the projections of `points`.
    points, queries : float32 array (rows, features)
        The full vectors.
    heads : float32 array (queries, AXES)
        The queries' projections.
    squares, rows : array (queries, neighbours)
        The heaps to fill: squared distances, and rows of `points`.
    budget : float
        The mean fraction of the points that one query may measure in full.

    Returns
    -------
    int
        The number of queries that were completed.
    """
    leaves = len(tree.edges) - 1
    bounds, lane_distances, cost = allocate_aligned(-(-leaves // LANES) * LANES), allocate_aligned(LANES), 0.0
    candidates, measured = np.empty(_LEAF + LANES, np.int64), np.empty(_LEAF + LANES, np.float32)
    for query in range(len(queries)):
        head, heap, heap_rows = heads[query], squares[query], rows[query]
        _compute_box_bounds(tree, head, bounds)
        # Allows for the rounding of the projections.
        slack, limit = 2e-5 * np.sqrt(np.sum(head * head)), np.float32(_FAR)
        first_few = min(2 + 2 * len(heap) // _LEAF, leaves)
        for turn in range(first_few + leaves):
            # The nearest leaves go first, to tighten the limit.
            leaf = np.argmin(bounds[:leaves]) if turn < first_few else turn - first_few
            if bounds[leaf] > limit:
                continue
            if cost > budget * len(points) * (query + _GRACE) + 20 * len(heap):
                heap[:], heap_rows[:] = np.inf, -1
                return query
            bounds[leaf], near = np.inf, 0
            for group in range(tree.edges[leaf], tree.edges[leaf + 1]):
                even = odd = broadcast(0)
                for axis in range(0, AXES, 2):
                    one = load(tree.heads, (group * AXES + axis) * LANES) - head[axis]
                    other = load(tree.heads, (group * AXES + axis + 1) * LANES) - head[axis + 1]
                    even, odd = even + one * one, odd + other * other
                cost += 0.5
                if not any_lane(broadcast(limit) > even + odd):
                    continue
                store(lane_distances, 0, even + odd)
                for lane in range(LANES):
                    candidates[near] = tree.rows[group * LANES + lane]
                    near += lane_distances[lane] < limit
            # With no branch between the rows, their cache misses overlap.
            for member in range(near):
                measured[member] = squared_distance(points[candidates[member]], queries[query])
            for member in range(near):
                push_candidate(heap, heap_rows, measured[member], candidates[member])
            cost, limit = cost + near, np.float32(min((np.sqrt(heap[0]) * 1.0001 + slack) ** 2 + 1e-30, _FAR))
    return len(queries)
