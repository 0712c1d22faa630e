"""KNN-DD (Borne & Vedachalam 2012): a point's distances to its neighbours, against theirs to each other."""

import numpy as np

from skysweep_kernels.models.neighbours import squared_distance
from skysweep_kernels.support.compilation import finite_kernel, kernel


@finite_kernel
def compare_distances(points: np.ndarray, reference: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Compare each point's distances to its neighbours with their distances to each other.

    Parameters
    ----------
    points, reference : float32 array (rows, features)
        The points to score, and those that hold their neighbours.
    neighbours : int array (points, neighbours)
        Rows of `reference`.

    Returns
    -------
    float64 array (points, 3)
        The one-sided Kolmogorov-Smirnov statistics for a point that is farther and that is nearer than its neighbours,
        and the ratio of the mean distances.
    """
    count = neighbours.shape[1]
    pairs = count * (count - 1) // 2
    point_distances, mutual = np.empty(count, np.float32), np.empty(pairs, np.float32)
    results = np.empty((len(points), 3))
    for point in range(len(points)):
        pair = 0
        for first in range(count):
            neighbour = reference[neighbours[point, first]]
            point_distances[first] = np.sqrt(squared_distance(points[point], neighbour))
            for second in range(first):
                mutual[pair] = np.sqrt(squared_distance(neighbour, reference[neighbours[point, second]]))
                pair += 1
        farther = nearer = 0.0
        for distance in point_distances:
            point_below = point_up_to = mutual_below = mutual_up_to = 0
            for other in range(count):
                point_below += point_distances[other] < distance
                point_up_to += point_distances[other] <= distance
            for other in range(pairs):
                mutual_below += mutual[other] < distance
                mutual_up_to += mutual[other] <= distance
            farther = max(farther, mutual_below / pairs - point_below / count)
            nearer = max(nearer, point_up_to / count - mutual_up_to / pairs)
        results[point, 0], results[point, 1] = farther, nearer
        results[point, 2] = (point_distances.mean() + 1e-12) / (mutual.mean() + 1e-12)
    return results


@kernel
def compute_ks_p_value(statistic: float, first: int, second: int) -> float:
    """The exact two-sided chance of a Kolmogorov-Smirnov statistic this large between samples of these sizes.

    Merged samples are a random path across a grid. Each cell holds the chance that a path to it has strayed that far.
    """
    limit = round(statistic * first * second)
    strayed = np.zeros(second + 1)
    for row in range(first + 1):
        for column in range(second + 1):
            if abs(row * second - column * first) >= limit:
                strayed[column] = 1.0
            elif row + column:
                left = strayed[column - 1] if column else 0.0
                strayed[column] = (row * strayed[column] + column * left) / (row + column)
    return strayed[second]
