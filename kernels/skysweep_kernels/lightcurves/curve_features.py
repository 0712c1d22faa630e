"""The light-curve package's statistics of one band of a light curve, for many curves at once.

Curve c is points edges[c] to edges[c + 1], in order of time. A statistic that needs more points is NaN, and one
that divides by the spread is 0 for a flat curve.

References
----------
Malanchev, K. L., et al. 2021, MNRAS, 502, 5147.
"""

import math

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel, kernel
from skysweep_kernels.support.order_statistics import get_median_deviation, get_quantile, get_quantile_range
from skysweep_kernels.support.statistics import (
    compute_cusum_range,
    compute_fraction_beyond,
    compute_moments,
    find_maximum,
    sum_squared_steps,
)

_SHAPE = ("skew", "kurtosis", "cusum", "weighted_mean", "chi2", "stetson_K")
_IN_TIME = (
    "eta",
    "eta_e",
    "maximum_slope",
    "linear_trend",
    "linear_trend_sigma",
    "linear_fit_slope",
    "linear_fit_slope_sigma",
    "linear_fit_reduced_chi2",
)
_IN_ORDER = (
    "median",
    "amplitude",
    "percent_amplitude",
    "median_absolute_deviation",
    "inter_percentile_range_2",
    "inter_percentile_range_10",
    "inter_percentile_range_25",
    "magnitude_percentage_ratio_40_5",
    "magnitude_percentage_ratio_20_5",
    "magnitude_percentage_ratio_20_10",
    "percent_difference_magnitude_percentile_5",
    "percent_difference_magnitude_percentile_10",
    "percent_difference_magnitude_percentile_20",
    "median_buffer_range_percentage_5",
)
MAGNITUDE_NAMES = ("mean", "standard_deviation", "beyond_1_std", "beyond_2_std", *_SHAPE, *_IN_TIME, *_IN_ORDER)
# The rest of the Miner's features, which cost as much again.
FLUX_NAMES = (
    "median_buffer_range_percentage_10",
    "median_buffer_range_percentage_20",
    "anderson_darling_normal",
    *(f"{name}_flux" for name in ("anderson_darling_normal", "mean_variance", "excess_variance", *_SHAPE)),
)
_TIME_OFFSET = 4 + len(_SHAPE)
_ORDER_OFFSET = _TIME_OFFSET + len(_IN_TIME)

_TABLE_RANGE, _TABLE_STEPS = 30, 32


def _build_log_normal_table() -> np.ndarray:
    """Taylor coefficients of the log of the normal distribution function, at z and at -z."""
    z = np.arange(-_TABLE_RANGE * _TABLE_STEPS, _TABLE_RANGE * _TABLE_STEPS + 1) / _TABLE_STEPS
    value = np.log([math.erfc(-one / math.sqrt(2)) / 2 for one in z])
    slope = np.exp(-(z**2) / 2 - value) / math.sqrt(2 * math.pi)
    bend = -slope * (z + slope) / 2
    return np.ascontiguousarray(np.stack([value, slope, bend, value[::-1], -slope[::-1], bend[::-1]], axis=1))


_LOG_NORMAL = _build_log_normal_table()


@kernel
def _pad_curves(edges: np.ndarray, mag: np.ndarray, starts: np.ndarray, widths: np.ndarray) -> np.ndarray:
    padded = np.empty(widths.sum(), np.float32)
    for curve in range(len(starts)):
        source, target = np.uint64(edges[curve]), np.uint64(starts[curve])
        for step in range(np.uint64(edges[curve + 1] - edges[curve])):
            padded[target + step] = mag[source + step]
        padded[starts[curve] + edges[curve + 1] - edges[curve] : starts[curve] + widths[curve]] = np.inf
    return padded


def sort_curves(edges: np.ndarray, mag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each curve's values in order, and where each curve starts among them.

    numpy's sort is twenty times as fast as numba's, so curves are padded to a few lengths and sorted as rows.
    """
    lengths = np.diff(edges)
    grain = np.maximum(16, 2 ** np.frexp(lengths)[1].astype(np.int64) // 8)
    widths = -(-lengths // grain) * grain
    order = np.argsort(widths)
    starts = np.empty_like(widths)
    starts[order] = np.cumsum(widths[order]) - widths[order]
    padded, offset = _pad_curves(edges, mag, starts, widths), 0
    for width, count in zip(*np.unique(widths[widths > 0], return_counts=True), strict=True):
        padded[offset : offset + width * count].reshape(count, width).sort()
        offset += width * count
    return padded, starts


@kernel
def _divide_or_zero(above: float, below: float) -> float:
    return above / below if below != 0 else 0.0


@kernel
def _write_shape_features(
    values: np.ndarray, error: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> tuple[float, float]:
    """Write _SHAPE, leave the inverse errors in `weights`, and return the mean and the standard deviation."""
    n = np.float64(len(values))
    mean, deviation, third, fourth = compute_moments(values)
    weight = weighted = 0.0
    for index in range(len(values)):
        weights[index] = np.float32(1) / error[index]
        square = np.float64(weights[index]) ** 2
        weight += square
        weighted += square * (values[index] - mean)
    centre = mean + weighted / weight
    chi2 = absolute = 0.0
    for index in range(len(values)):
        residual = (values[index] - centre) * weights[index]
        chi2 += residual * residual
        absolute += abs(residual)
    out[3] = centre
    if n >= 2:
        out[2] = _divide_or_zero(compute_cusum_range(values, mean), n * deviation)
        out[4], out[5] = chi2 / (n - 1), absolute / np.sqrt(n * chi2)
    if n >= 3:
        out[0] = _divide_or_zero(n * third, (n - 1) * (n - 2) * deviation**3)
    if n >= 4:
        out[1] = _divide_or_zero(
            n * (n + 1) * fourth - 3 * (n - 1) ** 3 * deviation**4, (n - 1) * (n - 2) * (n - 3) * deviation**4
        )
    return mean, deviation


@finite_kernel
def _measure_slopes(time: np.ndarray, mag: np.ndarray, scratch: np.ndarray) -> tuple[float, float]:
    """The sum of the squared slopes between neighbours, and the steepest, less those at one time."""
    total = 0.0
    for index in range(len(time) - 1):
        interval = np.float32(time[index + 1] - time[index])
        scratch[index] = abs(mag[index + 1] - mag[index]) / interval if interval > 1e-20 else np.float32(0)
        total += np.float64(scratch[index]) ** 2
    return total, find_maximum(scratch[: len(time) - 1])


@kernel
def _write_time_features(
    time: np.ndarray, mag: np.ndarray, weights: np.ndarray, mean: float, deviation: float, out: np.ndarray
) -> None:
    """Write _IN_TIME, overwriting the weights."""
    n, span, origin = np.float64(len(time)), time[-1] - time[0], time[len(time) // 2]
    out[0] = _divide_or_zero(sum_squared_steps(mag), (n - 1) * deviation**2)
    if span == 0:
        return
    t = tt = tm = w = wt = wtt = wm = wtm = wmm = 0.0
    for index in range(len(time)):
        x, y, weight = time[index] - origin, mag[index] - mean, np.float64(weights[index]) ** 2
        t, tt, tm = t + x, tt + x * x, tm + x * y
        w, wt, wtt = w + weight, wt + weight * x, wtt + weight * x * x
        wm, wtm, wmm = wm + weight * y, wtm + weight * x * y, wmm + weight * y * y
    total, out[2] = _measure_slopes(time, mag, weights)
    out[1] = _divide_or_zero(span**2 * total, (n - 1) ** 3 * deviation**2)
    if n < 3:
        return
    tt -= t * t / n
    out[3], out[4] = tm / tt, np.sqrt(max((n - 1) * deviation**2 - tm * tm / tt, 0.0) / ((n - 2) * tt))
    wtt, wtm, wmm = wtt - wt * wt / w, wtm - wt * wm / w, wmm - wm * wm / w
    out[5], out[6], out[7] = wtm / wtt, 1 / np.sqrt(wtt), abs(wmm - wtm * wtm / wtt) / (n - 2)


@finite_kernel
def _compute_median_buffer(ordered: np.ndarray, median: float, fraction: float) -> float:
    half_width, within = fraction * (np.float64(ordered[-1]) - ordered[0]) / 2, 0
    for index in range(len(ordered)):
        within += abs(ordered[index] - median) < half_width
    return within / len(ordered) if half_width > 0 else 1.0


@kernel
def _write_order_features(ordered: np.ndarray, out: np.ndarray) -> None:
    median, minimum, maximum = get_quantile(ordered, 0.5), np.float64(ordered[0]), np.float64(ordered[-1])
    five, ten, twenty = (
        get_quantile_range(ordered, 0.05),
        get_quantile_range(ordered, 0.1),
        get_quantile_range(ordered, 0.2),
    )
    out[0], out[1], out[2] = median, (maximum - minimum) / 2, max(maximum - median, median - minimum)
    out[3] = get_median_deviation(ordered, median)
    out[4], out[5], out[6] = get_quantile_range(ordered, 0.02), ten, get_quantile_range(ordered, 0.25)
    out[7], out[8], out[9] = (
        _divide_or_zero(get_quantile_range(ordered, 0.4), five),
        _divide_or_zero(twenty, five),
        _divide_or_zero(twenty, ten),
    )
    out[10], out[11], out[12] = five / median, ten / median, twenty / median
    out[13] = _compute_median_buffer(ordered, median, 0.05)


@kernel
def compute_mag_features(
    edges: np.ndarray, time: np.ndarray, mag: np.ndarray, error: np.ndarray, ordered: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Compute the statistics of magnitudes.

    Parameters
    ----------
    edges : int64 array
        Curve c is points ``edges[c]`` to ``edges[c + 1]``, in order of time.
    time : float64 array
        Days.
    mag, error : float32 array
        Magnitudes and their errors.
    ordered, starts : array
        The result of `sort_curves`.

    Returns
    -------
    float32 array (curves, len(MAGNITUDE_NAMES))
        NaN where a curve has too few points.
    """
    features = np.full((len(starts), len(MAGNITUDE_NAMES)), np.nan, np.float32)
    weights = np.empty(len(mag), np.float32)
    for curve in range(len(starts)):
        start, stop = edges[curve], edges[curve + 1]
        if stop == start:
            continue
        row, values = features[curve], mag[start:stop]
        mean, deviation = _write_shape_features(values, error[start:stop], weights, row[4:])
        row[0] = mean
        _write_order_features(ordered[starts[curve] : starts[curve] + stop - start], row[_ORDER_OFFSET:])
        if stop - start >= 2:
            row[1] = deviation
            row[2], row[3] = (
                compute_fraction_beyond(values, mean, deviation),
                compute_fraction_beyond(values, mean, 2 * deviation),
            )
            _write_time_features(time[start:stop], values, weights, mean, deviation, row[_TIME_OFFSET:])
    return features


@finite_kernel
def _compute_anderson_darling(ordered: np.ndarray, mean: float, deviation: float) -> float:
    """A negative deviation suits values in falling order."""
    n, total = len(ordered), 0.0
    for index in range(n):
        z = (ordered[index] - mean) / deviation
        entry = np.uint64((min(max(z, -_TABLE_RANGE), _TABLE_RANGE) + _TABLE_RANGE) * _TABLE_STEPS + 0.5)
        step = z - (np.int64(entry) / _TABLE_STEPS - _TABLE_RANGE)
        below = _LOG_NORMAL[entry, 0] + step * (_LOG_NORMAL[entry, 1] + step * _LOG_NORMAL[entry, 2])
        above = _LOG_NORMAL[entry, 3] + step * (_LOG_NORMAL[entry, 4] + step * _LOG_NORMAL[entry, 5])
        total += (2 * index + 1) * below + (2 * (n - index) - 1) * above
    return (1 + 4 / n - 25 / n**2) * (-n - total / n)


@finite_kernel
def _write_excess_fluxes(mag: np.ndarray, origin: float, out: np.ndarray) -> None:
    """Flux over that of magnitude `origin`, less 1, by a series and squarings that vectorize where exp does not."""
    for index in range(len(mag)):
        x = min(max(origin - mag[index], -40.0), 40.0) * (0.4 * np.log(10) / 128)
        x *= 1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040)))))
        for _ in range(7):
            x *= 2 + x
        out[index] = x


@kernel
def compute_flux_features(
    edges: np.ndarray, mag: np.ndarray, error: np.ndarray, ordered: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Compute the statistics of fluxes, relative to the median.

    Parameters
    ----------
    edges : int64 array
        Curve c is points ``edges[c]`` to ``edges[c + 1]``, in order of time.
    mag, error : float32 array
        Magnitudes and their errors.
    ordered, starts : array
        The result of `sort_curves`.

    Returns
    -------
    float32 array (curves, len(FLUX_NAMES))
        NaN where a curve has too few points.
    """
    features = np.full((len(starts), len(FLUX_NAMES)), np.nan, np.float32)
    work = np.empty((3, len(mag)), np.float32)
    for curve in range(len(starts)):
        start, count = edges[curve], edges[curve + 1] - edges[curve]
        if count == 0:
            continue
        row, in_order = features[curve], ordered[starts[curve] : starts[curve] + count]
        median = get_quantile(in_order, 0.5)
        row[0], row[1] = _compute_median_buffer(in_order, median, 0.1), _compute_median_buffer(in_order, median, 0.2)
        flux, flux_error, mag_error = work[0, :count], work[1, :count], error[start : start + count]
        _write_excess_fluxes(mag[start : start + count], median, flux)
        noise = 0.0
        for index in range(count):
            flux_error[index] = 0.4 * np.log(10) * (1.0 + flux[index]) * mag_error[index]
            noise += np.float64(flux_error[index]) ** 2
        excess, deviation = _write_shape_features(flux, flux_error, work[2], row[6:])
        if count >= 2:
            row[4], row[5] = deviation / (1 + excess), (deviation**2 - noise / count) / (1 + excess) ** 2
        if count >= 4 and deviation > 0:
            mean, spread, _, _ = compute_moments(in_order)
            row[2] = _compute_anderson_darling(in_order, mean, spread)
            _write_excess_fluxes(in_order, median, flux)
            row[3] = _compute_anderson_darling(flux, excess, -deviation)
    return features
