"""A star's slow variations as a robust penalized spline, and the noise that is left.

A curve is cut into segments at its gaps: segment s is points edges[s] to edges[s + 1]. Nothing passes between them.

References
----------
Eilers, P. H. C., & Marx, B. D. 1996, Statistical Science, 11, 89.
Beaton, A. E., & Tukey, J. W. 1974, Technometrics, 16, 147 (the biweight).
"""

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel, kernel
from skysweep_kernels.support.order_statistics import select_rank

_KNOTS_PER_WINDOW = 6
_THIRD_DIFFERENCE = (1.0, -3.0, 3.0, -1.0)
_BIWEIGHT_CUTOFF = 4.685
# So that a segment that is all masked, or a single point, still has one answer.
_MIN_WEIGHT, _RIDGE = 1e-6, 1e-10


@finite_kernel
def _evaluate_cubic_basis(position: float) -> tuple[float, float, float, float]:
    first, last = (1 - position) ** 3 / 6, position**3 / 6
    second = 2 / 3 - position * position * (1 - position / 2)
    return first, second, 1 - first - second - last, last


@finite_kernel
def _solve_banded(bands: np.ndarray, values: np.ndarray) -> None:
    """In place, for a symmetric matrix whose row r holds its entries r to r + 3."""
    count = len(values)
    for row in range(count):
        for below in range(1, min(4, count - row)):
            factor = bands[row, below] / bands[row, 0]
            for column in range(below, 4):
                bands[row + below, column - below] -= factor * bands[row, column]
            values[row + below] -= factor * values[row]
    for row in range(count - 1, -1, -1):
        for below in range(1, min(4, count - row)):
            values[row] -= bands[row, below] * values[row + below]
        values[row] /= bands[row, 0]


@finite_kernel
def _fit_spline(time: np.ndarray, values: np.ndarray, weights: np.ndarray, window: float, trend: np.ndarray) -> None:
    """It follows half of a sine whose period is the window, and nearly all of a slower one."""
    rate = _KNOTS_PER_WINDOW / window
    intervals = int((time[-1] - time[0]) * rate) + 1
    origin = (time[0] + time[-1] - intervals / rate) / 2
    bands, coefficients, total = np.zeros((intervals + 3, 4)), np.zeros(intervals + 3), 0.0
    for point in range(len(time)):
        position, weight = (time[point] - origin) * rate, max(weights[point], _MIN_WEIGHT)
        knot = min(int(position), intervals - 1)
        basis = _evaluate_cubic_basis(position - knot)
        total += weight
        for one in range(4):
            coefficients[knot + one] += weight * basis[one] * (values[point] - values[0])
            for other in range(one, 4):
                bands[knot + one, other - one] += weight * basis[one] * basis[other]
    stiffness = 0.7 * total / intervals
    for knot in range(intervals):
        for one in range(4):
            for other in range(one, 4):
                bands[knot + one, other - one] += stiffness * _THIRD_DIFFERENCE[one] * _THIRD_DIFFERENCE[other]
    bands[:, 0] += _RIDGE * stiffness
    _solve_banded(bands, coefficients)
    for point in range(len(time)):
        position = (time[point] - origin) * rate
        knot = min(int(position), intervals - 1)
        basis, level = _evaluate_cubic_basis(position - knot), values[0]
        for one in range(4):
            level += basis[one] * coefficients[knot + one]
        trend[point] = level


@kernel
def _estimate_sigma(sizes: np.ndarray) -> float:
    """The standard deviation that the median of some absolute values implies. Rearranges them."""
    return 1.4826 * select_rank(sizes, len(sizes) // 2) if len(sizes) else 0.0


@kernel
def fit_trend(
    time: np.ndarray, values: np.ndarray, weights: np.ndarray, edges: np.ndarray, window: float, rounds: int
) -> np.ndarray:
    """Fit a robust penalized spline to each segment.

    Parameters
    ----------
    time : float64 array
        Days.
    values, weights : array
        The flux, and weights of about 1, or 0 for a masked point.
    edges : int array
        The first point of each segment, and the end of the last.
    window : float
        The period, in days, of a sine whose amplitude the trend halves.
    rounds : int
        The number of fits. Each after the first down-weights outliers.

    Returns
    -------
    float64 array (points,)
        The trend.
    """
    trend, used, sizes = np.empty(len(time)), weights.copy(), np.empty(len(time))
    for segment in range(len(edges) - 1):
        start, stop = edges[segment], edges[segment + 1]
        for round_ in range(rounds):
            _fit_spline(time[start:stop], values[start:stop], used[start:stop], window, trend[start:stop])
            if round_ == rounds - 1:
                break
            count = 0
            for point in range(start, stop):
                sizes[count] = abs(values[point] - trend[point]) * np.sqrt(weights[point])
                count += weights[point] > 0
            squared_cutoff = (_BIWEIGHT_CUTOFF * _estimate_sigma(sizes[:count])) ** 2 + 1e-30
            for point in range(start, stop):
                square = (values[point] - trend[point]) ** 2 * weights[point] / squared_cutoff
                # The biweight, with a tail that lets a range which the trend has lost pull it back.
                used[point] = weights[point] * max(max(1 - square, 0.0) ** 2, 0.02 / (1 + square) ** 2)
    return trend


@kernel
def estimate_local_scatter(
    time: np.ndarray, scaled: np.ndarray, usable: np.ndarray, edges: np.ndarray, days: float
) -> np.ndarray:
    """At each point: its segment's scatter or, where that is clearly more, the scatter of the `days` around it."""
    overall = max(_estimate_sigma(np.abs(scaled[usable])), 1e-9)
    scatter = np.empty(len(time))
    for segment in range(len(edges) - 1):
        start, stop = edges[segment], edges[segment + 1]
        sizes = np.abs(scaled[start:stop][usable[start:stop]])
        # A short segment's own scatter is uncertain, and its trend has taken some of it.
        level = max((len(sizes) * _estimate_sigma(sizes) + 50 * overall) / (len(sizes) + 50), 0.3 * overall)
        blocks = max(1, min(int((time[stop - 1] - time[start]) / days), (stop - start) // 40))
        for block in range(blocks):
            first, last = start + (stop - start) * block // blocks, start + (stop - start) * (block + 1) // blocks
            # Steps from point to point, which a transit hardly changes.
            steps = np.abs(scaled[first + 1 : last] - scaled[first : last - 1])
            near = _estimate_sigma(steps) / np.sqrt(2) / (1 + 2.5 / np.sqrt(len(steps) + 1))
            scatter[first:last] = max(level, near)
    return scatter


@finite_kernel
def sum_boxes(time: np.ndarray, values: np.ndarray, weights: np.ndarray, duration: float) -> np.ndarray:
    """For a box centred on each point: its weighted sum, in units of what white noise would give."""
    sums, first, last, total, weight = np.empty(len(time)), 0, 0, 0.0, 0.0
    for point in range(len(time)):
        while last < len(time) and time[last] <= time[point] + duration / 2:
            total += weights[last] * values[last]
            weight += weights[last]
            last += 1
        while time[first] < time[point] - duration / 2:
            total -= weights[first] * values[first]
            weight -= weights[first]
            first += 1
        sums[point] = total / np.sqrt(weight) if weights[point] > 0 and weight > 0 else 0.0
    return sums


@kernel
def estimate_spread(values: np.ndarray) -> float:
    """The standard deviation of those that are not 0, with the tails beyond three and a half of it left out."""
    sizes = np.abs(values[values != 0])
    limit, total, count = 3.5 * _estimate_sigma(sizes), 0.0, 0
    for size in sizes:
        total += size * size * (size < limit)
        count += size < limit
    return np.sqrt(total / count) if count else 1.0


@kernel
def find_spikes(scaled: np.ndarray, limit: float) -> np.ndarray:
    """The points above a limit and, where two or more make a flare, its rise and decay."""
    spikes = scaled > limit
    for point in np.flatnonzero(spikes[:-1] & (scaled[1:] > limit / 2)):
        after = point + 1
        while after < len(scaled) and not spikes[after] and scaled[after] > 0.5:
            spikes[after] = True
            after += 1
    return spikes
