"""Growing isolation trees (Liu et al. 2008), fast enough to grow hundreds after each answer.

References
----------
Liu, F. T., Ting, K. M., & Zhou, Z.-H. 2008, Proc. IEEE ICDM, 413.
"""

import numpy as np

from skysweep_kernels.support.compilation import kernel

# A feature that has one value in a node is skipped, at most this many times.
_TRIES = 8


@kernel
def _find_extremes(column: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    low = high = column[rows[0]]
    for row in rows:
        low, high = min(low, column[row]), max(high, column[row])
    return low, high


@kernel
def _partition_rows(column: np.ndarray, rows: np.ndarray, threshold: np.float32) -> int:
    """Move the rows that go left to the front, and count them."""
    left = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[left] = rows[left], row
        left += column[row] <= threshold
    return left


@kernel
def grow_trees(
    columns: np.ndarray, trees: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow isolation trees.

    Parameters
    ----------
    columns : float32 array (features, rows)
        The sample.
    trees, size : int
        The number of trees, and of rows in each.
    rng : numpy.random.Generator
        Draws the rows and the splits.

    Returns
    -------
    tuple of arrays
        The first three arrays of a `forest.Forest`, and each leaf's depth and number of rows.
    """
    max_depth = int(np.ceil(np.log2(size)))
    edges, features = np.zeros(trees + 1, np.int64), np.empty(trees * size, np.int64)
    splits, leaves = np.empty((trees * size, 3), np.float32), np.empty((trees * size, 2), np.int64)
    order, split, leaf = np.arange(columns.shape[1]), 0, 0
    for tree in range(trees):
        for index in range(size):
            other = index + int(rng.random() * (len(order) - index))
            order[index], order[other] = order[other], order[index]
        first_leaf = leaf
        # The rows of a node, its depth, and the split whose right side it is.
        stack = [(0, size, 0, -1)]
        while stack:
            start, stop, depth, parent = stack.pop()
            if parent >= 0:
                splits[parent, 2] = leaf - first_leaf
            left = 0
            for _ in range(_TRIES if depth < max_depth and stop - start > 1 else 0):
                feature = int(rng.random() * len(columns))
                low, high = _find_extremes(columns[feature], order[start:stop])
                threshold = np.float32(low + rng.random() * (float(high) - low))
                if threshold < high:
                    left = _partition_rows(columns[feature], order[start:stop], threshold)
                    features[split], splits[split, 0], splits[split, 1] = feature, threshold, leaf - first_leaf
                    break
            if left:
                stack.append((start + left, stop, depth + 1, split))
                stack.append((start, start + left, depth + 1, -1))
                split += 1
            else:
                leaves[leaf, 0], leaves[leaf, 1] = depth, stop - start
                leaf += 1
        edges[tree + 1] = split
    return edges, features[:split].copy(), splits[:split].copy(), leaves[:leaf].copy()
