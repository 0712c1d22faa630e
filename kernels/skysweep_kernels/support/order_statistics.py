"""Quantiles, as the light-curve package defines them: Hazen's, with the k-th of n values at (k - 1/2) / n.

References
----------
Hyndman, R. J., & Fan, Y. 1996, The American Statistician, 50, 361 (definition 5).
"""

import numpy as np

from skysweep_kernels.support.compilation import kernel

_BINS = 2**11


@kernel
def _bracket_rank(count: int, fraction: float) -> tuple[int, int, float]:
    position = min(max(count * fraction - 0.5, 0.0), count - 1.0)
    return int(position), min(int(position) + 1, count - 1), position - int(position)


@kernel
def get_quantile(ordered: np.ndarray, fraction: float) -> float:
    below, above, weight = _bracket_rank(len(ordered), fraction)
    return ordered[below] + weight * (np.float64(ordered[above]) - ordered[below])


@kernel
def get_quantile_range(ordered: np.ndarray, fraction: float) -> float:
    return get_quantile(ordered, 1 - fraction) - get_quantile(ordered, fraction)


@kernel
def _find_deviation_of_rank(ordered: np.ndarray, centre: float, rank: int) -> float:
    """The values nearest a centre are consecutive, so bisect for where they start."""
    low, high = 0, len(ordered) - 1 - rank
    while low < high:
        middle = (low + high) >> 1
        later = centre - ordered[middle] > ordered[middle + rank + 1] - centre
        low, high = (middle + 1 if later else low), (high if later else middle)
    return max(abs(centre - ordered[low]), abs(ordered[low + rank] - centre))


@kernel
def get_median_deviation(ordered: np.ndarray, centre: float) -> float:
    count = len(ordered)
    return (
        _find_deviation_of_rank(ordered, centre, (count - 1) // 2)
        + _find_deviation_of_rank(ordered, centre, count // 2)
    ) / 2


@kernel
def select_rank(values: np.ndarray, rank: int) -> float:
    """Rearrange values about the one of this rank, and return it."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[(low + high) >> 1], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if rank <= right:
            high = right
        elif rank >= left:
            low = left
        else:
            break
    return values[rank]


@kernel
def _select_between(values: np.ndarray, below: int, above: int, weight: float) -> float:
    lower = upper = np.float64(select_rank(values, below))
    if above > below:
        upper = values[above]
        for value in values[above:]:
            upper = min(upper, value)
    return lower + weight * (upper - lower)


@kernel
def select_quantile(values: np.ndarray, fraction: float) -> float:
    """Rearranges the values."""
    below, above, weight = _bracket_rank(len(values), fraction)
    return _select_between(values, below, above, weight)


@kernel
def _select_quantile_by_bins(
    values: np.ndarray, fraction: float, cumulative_counts: np.ndarray, scratch: np.ndarray
) -> float:
    below, above, weight = _bracket_rank(len(values), fraction)
    first, last = (
        np.searchsorted(cumulative_counts, below, "right") - 1,
        np.searchsorted(cumulative_counts, above, "right") - 1,
    )
    bits, lowest, key_span = values.view(np.uint32), np.uint32(first << 20), np.uint32(((last + 1 - first) << 20) - 1)
    count = 0
    for index in range(len(bits)):
        if np.uint32(bits[index] - lowest) <= key_span:
            scratch[count] = values[index]
            count += 1
    return _select_between(scratch[:count], below - cumulative_counts[first], above - cumulative_counts[first], weight)


@kernel
def select_quartiles(values: np.ndarray) -> tuple[float, float, float]:
    """Of many float32 values that are not negative. Their leading bits show which few can be a quartile."""
    bits, scratch = values.view(np.uint32), np.empty_like(values)
    cumulative_counts = np.zeros(_BINS + 1, np.int32)
    for index in range(len(bits)):
        cumulative_counts[(bits[index] >> 20 & (_BINS - 1)) + 1] += 1
    for index in range(_BINS):
        cumulative_counts[index + 1] += cumulative_counts[index]
    return (
        _select_quantile_by_bins(values, 0.25, cumulative_counts, scratch),
        _select_quantile_by_bins(values, 0.5, cumulative_counts, scratch),
        _select_quantile_by_bins(values, 0.75, cumulative_counts, scratch),
    )
