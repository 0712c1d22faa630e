"""The votes of a forest of deep trees, kept as plain arrays.

References
----------
Breiman, L. 2001, Machine Learning, 45, 5.
"""

import numpy as np

from skysweep_kernels.support.compilation import kernel

_BATCH_ROWS = 16


@kernel
def average_votes(
    roots: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray, votes: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each row, the mean of the votes of the leaves that it reaches.

    A node is its feature and its two children, which for a leaf are itself. Rows go down a tree together, since each
    step of one must wait for the last.
    """
    totals, current_nodes = np.zeros((len(rows), votes.shape[1]), np.float32), np.empty(_BATCH_ROWS, np.uint32)
    for start in range(0, len(rows), _BATCH_ROWS):
        row_batch = rows[start : start + _BATCH_ROWS]
        for root in roots:
            current_nodes[:], moving = root, True
            while moving:
                moving = False
                for row in range(len(row_batch)):
                    node = current_nodes[row]
                    current_nodes[row] = nodes[
                        node, np.uint64(1 + (row_batch[row, np.uint32(nodes[node, 0])] > thresholds[node]))
                    ]
                    moving |= current_nodes[row] != node
            for row in range(len(row_batch)):
                for kind in range(votes.shape[1]):
                    totals[start + row, kind] += votes[current_nodes[row], kind]
    return totals / np.float32(len(roots))
