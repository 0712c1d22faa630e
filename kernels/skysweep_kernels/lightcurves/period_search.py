"""One period from all the bands of a star that varies.

A fine Fourier spectrum proposes frequencies: its peaks with the bands in phase, with each band on its own, and with
harmonics summed, as narrow eclipses need. Fourier series then evaluate them.

References
----------
VanderPlas, J. T., & Ivezić, Ž. 2015, ApJ, 812, 18 (multiband periodograms).
"""

import numpy as np

from skysweep_kernels.lightcurves.fourier import allocate_grid, choose_block_size, compute_fourier_sums, load_sums
from skysweep_kernels.lightcurves.harmonic_fit import HARMONICS, WORK_SIZE, Fit, Signal, find_best_fit
from skysweep_kernels.lightcurves.periodogram import find_highest_peaks
from skysweep_kernels.support.compilation import kernel
from skysweep_kernels.support.order_statistics import select_rank
from skysweep_kernels.support.simd import LANES, allocate_aligned, load, store
from skysweep_kernels.support.statistics import compute_moments, sum_squared_steps

NAMES = ("period", "period_power", "period_evidence", "period_cycles")
MIN_PERIOD = 0.029
MIN_POINTS = 12
_MIN_BAND_POINTS = 3
_OVERSAMPLING = 4
_MAX_FREQUENCIES = 2**23
# Standard deviations by which scatter or smoothness must exceed that of noise.
_VARIES = 3.0
# No star follows its model exactly, so more points than this add little certainty.
_MAX_INDEPENDENT_POINTS = 500
# Cycles a day. Each range proposes its own peaks, so that the many aliases above cannot crowd out a long period.
_RANGES = (0.0, 0.5, 4.0, 1e9)
_PEAKS = 5
_WELL_EXPLAINED = 0.8
# Cycles a day, between the solar and the sidereal day.
_DAILY = 1.0014

_NO_FIT = (-np.inf, np.nan, np.nan)


@kernel
def _is_variable(edges: np.ndarray, mag: np.ndarray, error: np.ndarray) -> bool:
    """By more scatter than the errors allow or, whatever the errors, by neighbours that are too alike."""
    chi2 = freedom = steps = 0.0
    for band in range(len(edges) - 1):
        values, errors = mag[edges[band] : edges[band + 1]], error[edges[band] : edges[band + 1]]
        if len(values) < _MIN_BAND_POINTS:
            continue
        mean, deviation, _, _ = compute_moments(values)
        if deviation == 0:
            continue
        total = weighted = squares = 0.0
        for point in range(len(values)):
            weight, offset = 1 / (errors[point] * errors[point]), values[point] - mean
            total, weighted, squares = total + weight, weighted + weight * offset, squares + weight * offset * offset
        chi2 += squares - weighted * weighted / total
        freedom += len(values) - 1
        steps += sum_squared_steps(values) / deviation**2
    if freedom + 1 < MIN_POINTS:
        return False
    # Without errors chi2 is NaN, and the star is searched.
    return not (chi2 < freedom + _VARIES * np.sqrt(2 * freedom)) or steps < 2 * (freedom - _VARIES * np.sqrt(freedom))


@kernel
def _weigh_band(time: np.ndarray, mag: np.ndarray, error: np.ndarray, value: np.ndarray, weight: np.ndarray) -> float:
    """Fill in values and weights, and return the part of the weighted squares that noise explains, or -1 if flat."""
    count = len(mag)
    value[:] = mag
    # The few most extreme points are clipped; fewer on the faint side, where eclipses are.
    brightest, faintest = select_rank(value, (count + 70) // 100), select_rank(value, count - 1 - (count + 150) // 250)
    for point in range(count):
        value[point] = min(max(mag[point], brightest), faintest)
    mean, deviation, _, _ = compute_moments(value)
    if deviation == 0:
        return -1.0
    total = weighted = noise = 0.0
    first = last = 0
    for point in range(count):
        while time[first] < time[point] - 0.2:
            first += 1
        while last < count and time[last] <= time[point] + 0.2:
            last += 1
        variance = error[point] ** 2 if error[point] > 0 else 0.0
        # A night of hundreds of points would otherwise swamp the rest.
        weight[point] = min(1.0, (4 / (last - first)) ** 0.75) / (variance / deviation**2 + 0.1)
        total += weight[point]
        weighted += weight[point] * (value[point] - mean)
        noise += weight[point] * variance
    squares = 0.0
    for point in range(count):
        value[point] -= mean + weighted / total
        squares += weight[point] * value[point] ** 2
    amplitude = np.sqrt(max(squares - noise, 0.15 * squares) / total)
    for point in range(count):
        value[point] /= amplitude
        weight[point] *= (amplitude / deviation) ** 2
    return noise / deviation**2


@kernel
def _measure_smoothness(edges: np.ndarray, time: np.ndarray, value: np.ndarray) -> float:
    products, squares, pairs = 0.0, 0.0, 0
    for band in range(len(edges) - 1):
        for point in range(edges[band] + 1, edges[band + 1]):
            if time[point] - time[point - 1] > 0.5:
                products += 2 * value[point] * value[point - 1]
                squares += value[point] ** 2 + value[point - 1] ** 2
                pairs += 1
    return products / squares if pairs >= 2 * MIN_POINTS else 0.0


@kernel
def _build_signal(edges: np.ndarray, time: np.ndarray, mag: np.ndarray, error: np.ndarray) -> tuple[Signal, float]:
    """The object's usable bands, and the fraction of their variance that is not noise."""
    size = edges[-1] - edges[0]
    band_edges, times = np.zeros(len(edges), np.int64), np.empty(size)
    value, weight = np.empty(size, np.float32), np.empty(size, np.float32)
    bands, noise, earliest, latest = 0, 0.0, np.inf, -np.inf
    for band in range(len(edges) - 1):
        start, stop = edges[band], edges[band + 1]
        offset, end = band_edges[bands], band_edges[bands] + stop - start
        if stop - start < _MIN_BAND_POINTS:
            continue
        explained = _weigh_band(
            time[start:stop], mag[start:stop], error[start:stop], value[offset:end], weight[offset:end]
        )
        if explained >= 0:
            for point in range(stop - start):
                times[offset + point] = time[start + point]
            noise, earliest, latest = noise + explained, min(earliest, time[start]), max(latest, time[stop - 1])
            bands += 1
            band_edges[bands] = end
    total = spread = squares = 0.0
    for point in range(band_edges[bands]):
        times[point] -= (earliest + latest) / 2
        total, spread = total + weight[point], spread + weight[point] ** 2
        squares += weight[point] * value[point] ** 2
    smoothness = _measure_smoothness(band_edges[: bands + 1], times, value)
    points = 1 / (spread / total**2 + 1 / _MAX_INDEPENDENT_POINTS)
    return Signal(
        band_edges[: bands + 1], times, value, weight, latest - earliest, squares, smoothness, points
    ), 1 - noise / squares


@kernel
def _compute_spectra(signal: Signal, step: float, frequencies: int) -> tuple[np.ndarray, np.ndarray]:
    """Power at each multiple of `step`, with the bands in phase and with each on its own."""
    bands, size = len(signal.edges) - 1, signal.edges[-1]
    block = choose_block_size(2 * size // bands, frequencies)
    grid, sums = allocate_grid(block), allocate_aligned(2 * block)
    coherent = allocate_aligned(-(-frequencies // block) * block)
    incoherent = allocate_aligned(len(coherent))
    turns, weighted = np.empty(size), np.empty(size, np.float32)
    scales = np.zeros(bands)
    for band in range(bands):
        for point in range(signal.edges[band], signal.edges[band + 1]):
            turns[point], weighted[point] = signal.time[point] * step, signal.value[point] * signal.weight[point]
            scales[band] += signal.weight[point]
    for first in range(0, frequencies, block):
        sums[:] = 0
        incoherent[first : first + block] = 0
        for band in range(bands):
            start, stop, scale = signal.edges[band], signal.edges[band + 1], 1 / scales[band]
            compute_fourier_sums(grid, block, turns[start:stop], weighted[start:stop], first)
            for offset in range(0, block, LANES):
                c, s = load_sums(grid, block, offset)
                store(incoherent, first + offset, load(incoherent, first + offset) + (c * c + s * s) * scale)
                c, s = c + load(sums, 2 * offset), s + load(sums, 2 * offset + LANES)
                store(sums, 2 * offset, c)
                store(sums, 2 * offset + LANES, s)
                store(coherent, first + offset, c * c + s * s)
    return coherent[:frequencies], incoherent[:frequencies]


@kernel
def _choose_grid(signal: Signal) -> tuple[float, int]:
    step = 1 / (_OVERSAMPLING * signal.span)
    return step, int(min(1 / (MIN_PERIOD * step), _MAX_FREQUENCIES)) + 2 * _OVERSAMPLING


@kernel
def _is_searchable(signal: Signal) -> bool:
    return signal.edges[-1] >= MIN_POINTS and signal.span > MIN_PERIOD


@kernel
def compute_spectrum(
    edges: np.ndarray, time: np.ndarray, mag: np.ndarray, error: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a frequency step, and the approximate fraction of one object's variance that a sine at each explains."""
    signal, _ = _build_signal(edges, time, mag, error)
    if not _is_searchable(signal):
        return 0.0, np.empty(0, np.float32)
    step, frequencies = _choose_grid(signal)
    return step, _compute_spectra(signal, step, frequencies)[1] * np.float32(2 / signal.squares)


@kernel
def _add_harmonics(power: np.ndarray, summed: np.ndarray, halvings: int) -> None:
    """summed[k] holds half the harmonics of the frequency whose 2**halvings-th is k. Add the odd ones."""
    shift, half = np.uint64(halvings), np.uint64(1 << halvings >> 1)
    for odd in range(1, 1 << halvings, 2):
        for top in range(np.uint64(len(summed))):
            summed[top] += power[(top * np.uint64(odd) + half) >> shift]


@kernel
def _append_peaks(power: np.ndarray, first: int, scale: float, max_peaks: int, trials: np.ndarray, count: int) -> int:
    """Add the frequencies of the highest peaks to the trials, unless they are there, and return the new count."""
    indices = np.empty(max_peaks, np.int64)
    for peak in range(find_highest_peaks(power[first:], indices)):
        trials[count] = (first + indices[peak]) * scale
        is_new = True
        for earlier in trials[:count]:
            is_new &= abs(earlier - trials[count]) > 0.3
        count += is_new
    return count


@kernel
def _find_first_aliased(frequency: float, span: float, harmonics: int) -> int:
    """The first harmonic that nightly sampling turns into a slow change, or 0."""
    for harmonic in range(1, harmonics + 1):
        days = round(harmonic * frequency / _DAILY)
        if days and abs(harmonic * frequency - days * _DAILY) < max(4 / span, 0.004 * days):
            return harmonic
    return 0


@kernel
def _evaluate_trials(
    signal: Signal, trials: np.ndarray, step: float, half_range: float, best: Fit, work: np.ndarray
) -> Fit:
    for trial in trials:
        frequency = trial * step
        if frequency * signal.span < 0.8:
            continue
        # Many harmonics of a few cycles could follow any slow wandering, and so could the daily alias of one.
        harmonics = int(min(max(frequency * signal.span / 2, 2), HARMONICS, max(signal.points / 6, 1)))
        aliased = _find_first_aliased(frequency, signal.span, harmonics) if signal.smoothness > 0.5 else 0
        harmonics = max(aliased - 1, 1) if aliased else harmonics
        evidence, frequency, fraction = find_best_fit(signal, frequency, half_range * step, harmonics, work)
        # Every decade of period is as likely as any other.
        evidence -= np.log(frequency * signal.span)
        if aliased == 1 and fraction < signal.smoothness:
            evidence -= 0.5 * abs(evidence)
        if evidence > best[0]:
            best = (evidence, frequency, fraction)
    return best


@kernel
def _find_strongest_harmonic(power: np.ndarray, index: float) -> int:
    strongest = 1
    for harmonic in range(2, min(HARMONICS, int((len(power) - 1) / index)) + 1):
        if power[round(harmonic * index)] > power[round(strongest * index)]:
            strongest = harmonic
    return strongest


@kernel
def _is_period_multiple(signal: Signal, shorter: Fit, longer: Fit, cycles: int) -> bool:
    """Whether a longer period is only some cycles of a shorter one, which differ by chance.

    A giant's cycles all differ, so each is worth a few points here, however well it is sampled.
    """
    points = min(signal.points, 2 * shorter[1] * signal.span)
    gain = points * np.log((1 - shorter[2]) / (1 - longer[2]))
    nearly_as_good = shorter[2] > 0.7 * longer[2] and shorter[0] > 0.6 * longer[0]
    return nearly_as_good and (cycles > 2 or gain < 2 * np.log(points) + 8)


@kernel
def _search_period(signal: Signal, intrinsic: float, work: np.ndarray) -> Fit:
    step, frequencies = _choose_grid(signal)
    coherent, incoherent = _compute_spectra(signal, step, frequencies)
    trials, count = np.empty(100), 0
    for part in range(len(_RANGES) - 1):
        first, last = max(int(_RANGES[part] / step) - 1, 2), int(min(_RANGES[part + 1] / step + 2, frequencies))
        count = _append_peaks(coherent[:last], first, 1.0, _PEAKS, trials, count)
        count = _append_peaks(incoherent[:last], first, 1.0, _PEAKS // 2, trials, count)
    best = _evaluate_trials(signal, trials[:count], step, 0.8, _NO_FIT, work)

    if not best[2] > _WELL_EXPLAINED * intrinsic:
        evaluated_count, summed = count, coherent.copy()
        for halvings in range(1, 5):
            # Narrow eclipses belong to longer periods, so the longer sums stop sooner.
            summed = summed[: frequencies >> max(halvings - 2, 0)]
            _add_harmonics(coherent, summed, halvings)
            count = _append_peaks(summed, 2 * _OVERSAMPLING << halvings, 0.5**halvings, _PEAKS, trials, count)
        best = _evaluate_trials(signal, trials[evaluated_count:count], step, 0.3, best, work)
    if np.isnan(best[1]):
        return best
    # A narrow eclipse also folds, less well, at a small fraction of its period.
    multiples = 3 if best[2] > _WELL_EXPLAINED * intrinsic else 6
    for number in range(multiples):
        trials[number] = best[1] / step / (number + 1)
    best = _evaluate_trials(signal, trials[:multiples], step, 0.15, best, work)

    cycles = _find_strongest_harmonic(coherent, best[1] / step)
    if cycles > 1:
        trials[0] = cycles * best[1] / step
        shorter = _evaluate_trials(signal, trials[:1], step, 0.8, _NO_FIT, work)
        best = shorter if _is_period_multiple(signal, shorter, best, cycles) else best
    trials[0] = best[1] / step
    return _evaluate_trials(signal, trials[:1], step, 0.06, best, work)


@kernel
def find_periods(
    edges: np.ndarray, bands: int, time: np.ndarray, mag: np.ndarray, error: np.ndarray, everywhere: bool
) -> np.ndarray:
    """Find one period from all the bands of each object.

    Parameters
    ----------
    edges : int64 array
        Curve c is points ``edges[c]`` to ``edges[c + 1]``, in order of time.
    bands : int
        The number of consecutive curves of each object.
    time : float64 array
        Days.
    mag, error : float32 array
        Magnitudes and their errors.
    everywhere : bool
        Whether to search the objects that fail the variability test too.

    Returns
    -------
    float64 array (objects, len(NAMES))
        The period is in days. NaN for an object that was not searched.
    """
    periods = np.full(((len(edges) - 1) // bands, len(NAMES)), np.nan)
    work = allocate_aligned(WORK_SIZE)
    for row in range(len(periods)):
        object_edges = edges[row * bands : (row + 1) * bands + 1]
        if not (everywhere or _is_variable(object_edges, mag, error)):
            continue
        signal, intrinsic = _build_signal(object_edges, time, mag, error)
        if not _is_searchable(signal):
            continue
        evidence, frequency, fraction = _search_period(signal, intrinsic, work)
        if not np.isnan(frequency):
            periods[row, 0], periods[row, 1] = 1 / frequency, fraction
            periods[row, 2], periods[row, 3] = evidence, frequency * signal.span
    return periods
