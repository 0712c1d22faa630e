"""The Lomb-Scargle periodogram on the light-curve package's default grid, and the features of its shape.

References
----------
Lomb, N. R. 1976, Ap&SS, 39, 447.
Scargle, J. D. 1982, ApJ, 263, 835.
Malanchev, K. L., et al. 2021, MNRAS, 502, 5147.
"""

import numpy as np

from skysweep_kernels.lightcurves.fourier import allocate_grid, choose_block_size, compute_fourier_sums, load_sums
from skysweep_kernels.support.compilation import finite_kernel, kernel
from skysweep_kernels.support.order_statistics import select_quantile, select_quartiles
from skysweep_kernels.support.simd import LANES, any_lane, load, store, where
from skysweep_kernels.support.statistics import (
    compute_cusum_range,
    compute_fraction_beyond,
    compute_moments,
    find_maximum,
    sum_squared_steps,
)

RESOLUTION = 10
SHORTEST_STEP = 300 / 86400
MAX_FREQUENCIES = 2**24
PEAKS = 5
NAMES = (
    *(f"{name}_{peak}" for peak in range(PEAKS) for name in ("period", "period_s_to_n")),
    "periodogram_amplitude",
    "periodogram_percent_amplitude",
    "periodogram_standard_deviation",
    "periodogram_beyond_1_std",
    "periodogram_beyond_2_std",
    "periodogram_beyond_3_std",
    "periodogram_eta",
    "periodogram_cusum",
    "periodogram_inter_percentile_range_25",
)
# Where the sine and the cosine are this nearly one function of the times, their sums' errors would be magnified.
_DEGENERATE = 0.005


@kernel
def compute_frequency_grid(time: np.ndarray, by_median: bool) -> tuple[float, int]:
    """The step, in cycles a day, and the power of two of steps that comes nearest to twice the Nyquist frequency."""
    count = len(time)
    interval = (time[-1] - time[0]) / (count - 1)
    step = 1 / (RESOLUTION * count * interval)
    if by_median:
        intervals = np.empty(count - 1)
        for index in range(count - 1):
            intervals[index] = time[index + 1] - time[index]
        interval = max(select_quantile(intervals, 0.5), SHORTEST_STEP)
    target_count = min(max(1 / (interval * step), 16.0), MAX_FREQUENCIES)
    return step, 1 << int(np.log2(target_count) + 0.5)


@kernel
def _compute_exact_power(turns: np.ndarray, values: np.ndarray, number: int) -> float:
    sums = window = 0j
    for point in range(len(turns)):
        angle = 2 * np.pi * number * turns[point]
        phasor = complex(np.cos(angle), np.sin(angle))
        sums += values[point] * phasor
        window += phasor * phasor
    count, size = len(turns), abs(window)
    along = (abs(sums) ** 2 + (sums * sums * window.conjugate()).real / size) / 2
    across = max(abs(sums) ** 2 - along, 0.0)
    return along / (count + size) + (across / (count - size) if count - size > 1e-9 * count else 0.0)


@kernel
def lomb_scargle(time: np.ndarray, mag: np.ndarray, step: float, steps: int) -> np.ndarray:
    """Power of the standardized magnitudes at 0, 1, ... `steps` times `step` cycles a day."""
    count = len(time)
    mean, deviation, _, _ = compute_moments(mag)
    turns, doubled = np.empty(count), np.empty(count)
    values, ones = np.empty(count, np.float32), np.ones(count, np.float32)
    for point in range(count):
        turns[point] = (time[point] - time[0]) * step
        doubled[point] = 2 * turns[point]
        values[point] = (mag[point] - mean) / deviation if deviation > 0 else 0.0
    block = choose_block_size(count, steps)
    signal, window = allocate_grid(block), allocate_grid(block)
    power = np.empty(1 + -(-steps // block) * block, np.float32)
    power[0] = 0
    for first in range(1, steps + 1, block):
        compute_fourier_sums(signal, block, turns, values, first)
        compute_fourier_sums(window, block, doubled, ones, first)
        for offset in range(0, block, LANES):
            (c, s), (c2, s2) = load_sums(signal, block, offset), load_sums(window, block, offset)
            above = (c * c + s * s) * count - (c * c - s * s) * c2 - 2 * c * s * s2
            below = count * count - (c2 * c2 + s2 * s2)
            degenerate = below * -1 > -_DEGENERATE * count * count
            store(power, first + offset, where(degenerate, -1, where(above > 0, above / below, 0)))
            if any_lane(degenerate):
                for number in range(first + offset, first + offset + LANES):
                    if power[number] < 0:
                        power[number] = _compute_exact_power(turns, values, number)
    return power[: steps + 1]


@finite_kernel
def find_highest_peaks(power: np.ndarray, indices: np.ndarray) -> int:
    """Put the highest local maxima of float32 values in `indices`, the highest first, and return their count."""
    count, floor = 0, np.float32(-1e30)
    for start in range(1, len(power) - 1, LANES):
        if start + LANES < len(power):
            here = load(power, start)
            if not any_lane((here > floor) & (here > load(power, start - 1)) & (here > load(power, start + 1))):
                continue
        for index in range(start, min(start + LANES, len(power) - 1)):
            if power[index] > floor and power[index - 1] < power[index] > power[index + 1]:
                count = min(count + 1, len(indices))
                slot = count - 1
                while slot and power[indices[slot - 1]] < power[index]:
                    indices[slot] = indices[slot - 1]
                    slot -= 1
                indices[slot] = index
                if count == len(indices):
                    floor = power[indices[count - 1]]
    return count


@kernel
def compute_periodogram_features(
    edges: np.ndarray, time: np.ndarray, mag: np.ndarray, by_median: bool, with_quantiles: bool
) -> np.ndarray:
    """Compute the features of each curve's periodogram.

    Parameters
    ----------
    edges : int64 array
        Curve c is points ``edges[c]`` to ``edges[c + 1]``, in order of time.
    time : float64 array
        Days.
    mag : float32 array
        Magnitudes.
    by_median : bool
        Whether the Nyquist frequency comes from the median interval, not the mean.
    with_quantiles : bool
        Whether to compute the quantiles and the cumulative sum of the spectrum, which are slower.

    Returns
    -------
    float32 array (curves, len(NAMES))
        Periods are in days.
    """
    features = np.full((len(edges) - 1, len(NAMES)), np.nan, np.float32)
    indices = np.empty(PEAKS, np.int64)
    for curve in range(len(edges) - 1):
        start, stop = edges[curve], edges[curve + 1]
        if stop - start < 2 or time[stop - 1] == time[start]:
            continue
        step, steps = compute_frequency_grid(time[start:stop], by_median)
        power = lomb_scargle(time[start:stop], mag[start:stop], step, steps)
        mean, deviation, _, _ = compute_moments(power)
        row = features[curve]
        row[:] = 0
        if deviation == 0:
            continue
        for peak in range(find_highest_peaks(power, indices)):
            row[2 * peak] = 1 / (indices[peak] * step)
            row[2 * peak + 1] = (power[indices[peak]] - mean) / deviation
        shape, max_power = row[2 * PEAKS :], find_maximum(power)
        shape[0], shape[1], shape[2], shape[7], shape[8] = max_power / 2, np.nan, deviation, np.nan, np.nan
        for sigmas in range(1, 4):
            shape[2 + sigmas] = compute_fraction_beyond(power, mean, sigmas * deviation)
        shape[6] = sum_squared_steps(power) / (steps * deviation**2)
        if with_quantiles:
            shape[7] = compute_cusum_range(power, mean) / (len(power) * deviation)
            lower, median, upper = select_quartiles(power)
            shape[1], shape[8] = max(max_power - median, median), upper - lower
    return features
