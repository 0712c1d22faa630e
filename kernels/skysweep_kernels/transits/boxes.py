"""Box least squares on the points themselves, near one period.

References
----------
Kovács, G., Zucker, S., & Mazeh, T. 2002, A&A, 391, 369.
"""

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel, kernel

_TRIALS_PER_SIDE = 4
_BINS_PER_DURATION = (6, 12, 24, 48)


@finite_kernel
def _find_best_box(
    depths: np.ndarray, weights: np.ndarray, starts: int, narrowest: int, gains: np.ndarray
) -> tuple[float, int, int]:
    """Its power, first bin and width, from running sums. `gains` are those of the widths from the narrowest up."""
    best, best_start, best_width = 0.0, 0, narrowest
    for number in range(len(gains)):
        width = narrowest + number
        for start in range(min(starts, len(depths) - width)):
            depth, weight = depths[start + width] - depths[start], weights[start + width] - weights[start]
            if depth > 0 and depth * depth * gains[number] > best * weight and weight > 1e-9 * weights[-1]:
                best, best_start, best_width = depth * depth * gains[number] / weight, start, width
    return best, best_start, best_width


@kernel
def _interpolate_gains(
    step: float, narrowest: int, widest: int, durations: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    return np.interp(step * np.arange(narrowest, max(widest, narrowest) + 1), durations, gains)


@kernel
def _locate_box(
    time: np.ndarray, depths: np.ndarray, weights: np.ndarray, period: float, step: float, longest: float,
    durations: np.ndarray, gains: np.ndarray,
) -> tuple[float, float]:  # fmt: skip
    """The epoch and the duration of the best box in one plain fold."""
    bins = max(4, int(period / step))
    step, widest = period / bins, min(int(longest / step) + 1, bins // 2)
    summed, weighted = np.zeros(bins + widest + 1), np.zeros(bins + widest + 1)
    for point in range(len(time)):
        cycles = (time[point] - time[0]) / period
        at = 1 + min(int((cycles - np.floor(cycles)) * bins), bins - 1)
        summed[at] += weights[point] * depths[point]
        weighted[at] += weights[point]
    summed[bins + 1 :], weighted[bins + 1 :] = summed[1 : widest + 1], weighted[1 : widest + 1]
    _, start, width = _find_best_box(
        np.cumsum(summed), np.cumsum(weighted), bins, 1, _interpolate_gains(step, 1, widest, durations, gains)
    )
    return time[0] + step * (start + width / 2), step * width


@kernel
def refine_box(
    time: np.ndarray, depths: np.ndarray, weights: np.ndarray, period: float, step: float, shortest: float,
    longest: float, durations: np.ndarray, gains: np.ndarray,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Refine a period from fast folding, on the unbinned points.

    Parameters
    ----------
    time : float64 array
        Days.
    depths, weights : array
        The relative flux deficit, which is positive in a dip, and its inverse variance.
    period, step : float
        The period, and the bin width of the fold that gave it, in days.
    shortest, longest : float
        The range of durations, in days.
    durations, gains : array
        `gains` scale the power of boxes of those `durations`.

    Returns
    -------
    tuple of float
        The power, and the period, epoch and duration in days.
    """
    epoch, duration = _locate_box(time, depths, weights, period, step / 2, longest, durations, gains)
    half_window = min(1.5 * duration + 3 * step, period / 2)
    cycles = np.rint((time - epoch) / period)
    near = np.flatnonzero((np.abs(time - epoch - cycles * period) < half_window) & (weights > 0))
    if not len(near):
        return 0.0, period, epoch, duration
    cycles, weight, depth = cycles[near], weights[near], weights[near] * depths[near]
    # About the middle transit, the period and the epoch are nearly independent.
    middle = np.rint(np.sum(cycles * weight) / weight.sum())
    epoch, cycles = epoch + middle * period, cycles - middle
    times, power = time[near], 0.0
    change = max(step, duration / 3) / max(np.abs(cycles).max(), 1.0) / _TRIALS_PER_SIDE * 1.5
    for fineness in _BINS_PER_DURATION:
        offsets, width = times - epoch - cycles * period, max(duration, shortest) / fineness
        looseness = 1 + 7 / fineness
        bins = 2 * int(min(half_window, max(duration, shortest) * looseness / 1.5 + 12 * step / fineness) / width) + 2
        narrowest = max(int(max(shortest, duration / looseness) / width), 1)
        widest = min(int(min(longest, max(duration, shortest) * looseness) / width) + 1, bins)
        width_gains = _interpolate_gains(width, narrowest, widest, durations, gains)
        power, moved, centre = -1.0, 0.0, 0.0
        for trial in range(2 * _TRIALS_PER_SIDE + 1):
            # The period as it is comes first, and so wins a tie.
            shift = change * ((trial + 1) // 2) * (1 if trial % 2 else -1)
            summed, weighted = np.zeros(bins + 1), np.zeros(bins + 1)
            for point in range(len(offsets)):
                position = (offsets[point] - shift * cycles[point]) / width + bins / 2
                if 0 <= position < bins:
                    summed[1 + int(position)] += depth[point]
                    weighted[1 + int(position)] += weight[point]
            trial_power, start, size = _find_best_box(
                np.cumsum(summed), np.cumsum(weighted), bins, narrowest, width_gains
            )
            if trial_power > power:
                power, moved, centre, duration = trial_power, shift, width * (start + (size - bins) / 2), width * size
        period, epoch, change = period + moved, epoch + centre, change / 3
    return power, period, epoch, duration
