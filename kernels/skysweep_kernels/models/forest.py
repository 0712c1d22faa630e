"""Scoring rows by a forest of shallow trees, with no branch that depends on the data.

A tree's leaves are numbered from left to right, and each row carries the first leaf that it can still reach. Splits
are visited in preorder. One whose own first leaf is the row's moves the row on, if it goes right, to the first leaf of
its right side. Every row meets every split, but an isolation tree has few, and sixteen rows take one instruction.

References
----------
Liu, F. T., Ting, K. M., & Zhou, Z.-H. 2008, Proc. IEEE ICDM, 413.
"""

from typing import NamedTuple

import numpy as np

from skysweep_kernels.support.compilation import kernel
from skysweep_kernels.support.simd import LANES, Lanes, allocate_aligned, broadcast, load, store, where

_BLOCK = 6 * LANES
_ROWS_IN_CACHE = 4096


class Forest(NamedTuple):
    split_edges: np.ndarray  # where each tree's splits start; tree t's leaves start t indices further on
    features: np.ndarray
    splits: np.ndarray  # float32 rows: the threshold, the first leaf, the first leaf on the right
    leaf_values: np.ndarray


@kernel
def _apply_split(leaf: Lanes, block: np.ndarray, offset: int, threshold: Lanes, first: Lanes, right: Lanes) -> Lanes:
    return where((load(block, offset) > threshold) & (leaf == first), right, leaf)


@kernel
def _find_leaves(forest: Forest, tree: int, block: np.ndarray, leaves: np.ndarray) -> None:
    # Six vectors at once, since each must wait for its own last step. More would not fit in AVX2's registers.
    a = b = c = d = e = f = broadcast(0)
    features, splits = forest.features, forest.splits
    for split in range(np.uint64(forest.split_edges[tree]), np.uint64(forest.split_edges[tree + 1])):
        offset = features[split] * _BLOCK
        threshold, first, right = broadcast(splits[split, 0]), broadcast(splits[split, 1]), broadcast(splits[split, 2])
        a = _apply_split(a, block, offset, threshold, first, right)
        b = _apply_split(b, block, offset + LANES, threshold, first, right)
        c = _apply_split(c, block, offset + 2 * LANES, threshold, first, right)
        d = _apply_split(d, block, offset + 3 * LANES, threshold, first, right)
        e = _apply_split(e, block, offset + 4 * LANES, threshold, first, right)
        f = _apply_split(f, block, offset + 5 * LANES, threshold, first, right)
    for number, lanes in enumerate((a, b, c, d, e, f)):
        store(leaves, number * LANES, lanes)


@kernel
def _fill_block(block: np.ndarray, rows: np.ndarray, start: int) -> None:
    for row in range(min(_BLOCK, len(rows) - start)):
        for feature in range(rows.shape[1]):
            block[np.uint64(feature * _BLOCK + row)] = rows[np.uint64(start + row), np.uint64(feature)]


@kernel
def find_leaves(forest: Forest, rows: np.ndarray) -> np.ndarray:
    """For each tree and each float32 row, the number of its leaf within the tree, which has at most 256."""
    block, leaves = allocate_aligned(rows.shape[1] * _BLOCK), allocate_aligned(_BLOCK)
    block[:] = 0
    reached = np.empty((len(forest.split_edges) - 1, len(rows)), np.uint8)
    for start in range(0, len(rows), _BLOCK):
        _fill_block(block, rows, start)
        for tree in range(len(reached)):
            _find_leaves(forest, tree, block, leaves)
            for row in range(min(_BLOCK, len(rows) - start)):
                reached[tree, np.uint64(start + row)] = np.int32(leaves[row])
    return reached


@kernel
def average_leaves(forest: Forest, reached: np.ndarray) -> np.ndarray:
    """What `predict_forest` returns, from the result of `find_leaves`."""
    totals, values = np.zeros(reached.shape[1], np.float32), forest.leaf_values.astype(np.float32)
    for start in range(0, len(totals), _ROWS_IN_CACHE):
        batch_totals = totals[start : start + _ROWS_IN_CACHE]
        for tree in range(len(reached)):
            tree_values, leaves = values[forest.split_edges[tree] + tree :], reached[tree, start:]
            for row in range(len(batch_totals)):
                batch_totals[row] += tree_values[leaves[row]]
    return totals / np.float32(len(reached))


@kernel
def predict_forest(forest: Forest, rows: np.ndarray) -> np.ndarray:
    """For float32 rows, the mean over the trees of the value of the leaf reached."""
    count, width = rows.shape
    trees = len(forest.split_edges) - 1
    block, leaves = allocate_aligned(width * _BLOCK), allocate_aligned(_BLOCK)
    block[:] = 0
    totals = np.zeros(count + _BLOCK)
    for start in range(0, count, _BLOCK):
        _fill_block(block, rows, start)
        for tree in range(trees):
            _find_leaves(forest, tree, block, leaves)
            first = np.uint64(forest.split_edges[tree] + tree)
            for row in range(_BLOCK):
                totals[np.uint64(start + row)] += forest.leaf_values[first + np.uint64(np.int32(leaves[row]))]
    return totals[:count] / trees
