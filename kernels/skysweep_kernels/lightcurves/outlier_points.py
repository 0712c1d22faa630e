"""The points that stand out from their own light curve."""

import numpy as np

from skysweep_kernels.support.compilation import kernel
from skysweep_kernels.support.order_statistics import get_median_deviation, get_quantile, select_rank

ODD_SIGMAS = 5.0
_MAX_PER_CURVE = 40
_MIN_POINTS = 5


@kernel
def find_outlier_points(
    edges: np.ndarray, bands: int, mag: np.ndarray, error: np.ndarray, ordered: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Find the points that deviate from their band's median by over ODD_SIGMAS.

    Parameters
    ----------
    edges : int64 array
        Curve c is points ``edges[c]`` to ``edges[c + 1]``, in order of time.
    bands : int
        The number of consecutive curves of each object.
    mag, error : float32 array
        Magnitudes and their errors.
    ordered, starts : array
        The result of `sort_curves`.

    Returns
    -------
    float32 array (points,)
        An outlier's fraction of its object's excess chi-square, and 0 for other points.
    """
    fractions, scratch = np.zeros(len(mag), np.float32), np.empty(len(mag), np.float32)
    for first in range(0, len(starts), bands):
        excess = 0.0
        for curve in range(first, first + bands):
            start, stop = edges[curve], edges[curve + 1]
            if stop - start < _MIN_POINTS:
                continue
            in_order = ordered[starts[curve] : starts[curve] + stop - start]
            median = get_quantile(in_order, 0.5)
            scatter, outlier_count = 1.4826 * get_median_deviation(in_order, median), 0
            for point in range(start, stop):
                noise = error[point] if error[point] > scatter else max(scatter, 1e-6)
                square = ((mag[point] - median) / noise) ** 2
                excess += max(square - 4, 0.0)
                if square > ODD_SIGMAS**2:
                    fractions[point] = scratch[outlier_count] = square - 4
                    outlier_count += 1
            if outlier_count > _MAX_PER_CURVE:
                threshold = select_rank(scratch[:outlier_count], outlier_count - _MAX_PER_CURVE)
                for point in range(start, stop):
                    fractions[point] *= fractions[point] >= threshold
        if excess > 0:
            for point in range(edges[first], edges[first + bands]):
                fractions[point] /= excess
    return fractions
