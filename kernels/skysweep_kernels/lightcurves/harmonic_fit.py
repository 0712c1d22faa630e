"""Evaluating trial periods by Fourier series, sixteen neighbouring frequencies at a time.

One Cholesky factor gives the fit for every number of harmonics. The bands either share one shape or each have their
own, or they show one eclipse. The Bayesian information criterion chooses among all of these.

References
----------
Palmer, D. M. 2009, ApJ, 695, 496.
Schwarz, G. 1978, Annals of Statistics, 6, 461.
"""

from typing import NamedTuple

import numpy as np

from skysweep_kernels.support.compilation import kernel
from skysweep_kernels.support.simd import LANE_NUMBERS, LANES, broadcast, cos_sin, load, store, where

HARMONICS = 12
_TERMS = 2 * HARMONICS + 1
# For each multiple of the phase: the weighted cosine and sine, and both times the brightness.
_SUMS = 4 * _TERMS * LANES
_FITS = HARMONICS * LANES
WORK_SIZE = 2 * _SUMS + _TERMS * (_TERMS + 2) * LANES + 2 * _FITS
# Regularizes the fit where the phases have gaps.
_RIDGE = 0.002
_ECLIPSE_PHASES = 64
# An eclipse's depth, width and phase, of which the last is one of many tried.
_ECLIPSE_TERMS = 4


def _build_eclipse_tables() -> tuple[np.ndarray, np.ndarray]:
    """For eclipses of two widths at each phase, the Fourier coefficients of the shape and of its square."""
    angles = 2 * np.pi * np.arange(_ECLIPSE_PHASES) / _ECLIPSE_PHASES
    multiples = np.arange(1, HARMONICS + 1)[:, None]
    shapes = np.array(
        [
            (np.exp(-((multiples / bandwidth) ** 2) / 2) * np.cos(multiples * (angles - centre))).sum(axis=0)
            for bandwidth, stride in ((4.0, 2), (9.0, 1))
            for centre in angles[::stride]
        ]
    )
    tables = (np.fft.rfft(values)[:, :_TERMS].conj() * np.r_[1, [2] * (_TERMS - 1)] for values in (shapes, shapes**2))
    shape, square = ((table / _ECLIPSE_PHASES).astype(np.complex64).view(np.float32) for table in tables)
    return shape, square


_ECLIPSES, _SQUARED_ECLIPSES = _build_eclipse_tables()

Fit = tuple[float, float, float]  # evidence, frequency, fraction of the variance


class Signal(NamedTuple):
    """One object's bands, each scaled to the same amplitude about zero."""

    edges: np.ndarray
    time: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    span: float
    squares: float  # the weighted sum of squared values
    smoothness: float  # the fraction of their variance that carries over from one night to the next
    points: float  # how many independent points they are worth


@kernel
def _add_lanes(work: np.ndarray, index: int, lanes: np.ndarray) -> None:
    store(work, index, load(work, index) + lanes)


@kernel
def _sum_band(signal: Signal, band: int, frequency: float, step: float, harmonics: int, sums: np.ndarray) -> None:
    sums[:_SUMS] = 0
    for point in range(signal.edges[band], signal.edges[band + 1]):
        time, value, weight = signal.time[point], signal.value[point], signal.weight[point]
        phase = time * frequency
        cosine, sine = cos_sin(load(LANE_NUMBERS, 0) * (time * step) + (phase - np.floor(phase)))
        twice = 2 * cosine
        c, s, last_c, last_s = broadcast(weight), broadcast(0), cosine * weight, sine * -weight
        for multiple in range(2 * harmonics + 1):
            index = 4 * LANES * multiple
            _add_lanes(sums, index, c)
            _add_lanes(sums, index + LANES, s)
            if multiple <= harmonics:
                _add_lanes(sums, index + 2 * LANES, c * value)
                _add_lanes(sums, index + 3 * LANES, s * value)
            c, s, last_c, last_s = twice * c - last_c, twice * s - last_s, c, s


@kernel
def _get_term_product(sums: np.ndarray, row: int, column: int) -> np.ndarray:
    """The weighted product of two of the terms 1, cos x, sin x, cos 2x, ..., for row >= column."""
    high, low = (row + 1) // 2, (column + 1) // 2
    less, more = 4 * LANES * (high - low), 4 * LANES * (high + low)
    row_sine, column_sine = row > 0 and row % 2 == 0, column > 0 and column % 2 == 0
    if row_sine == column_sine:
        return load(sums, less) * 0.5 + load(sums, more) * (-0.5 if row_sine else 0.5)
    return load(sums, more + LANES) * 0.5 + load(sums, less + LANES) * (0.5 if row_sine else -0.5)


@kernel
def _add_explained(sums: np.ndarray, harmonics: int, factor: np.ndarray, explained: np.ndarray) -> None:
    """Add, for each number of harmonics, the squares that the fit explains. The factoring is L D L', without roots."""
    ridge, total = load(sums, 0) * _RIDGE, broadcast(0)
    scaled, solved = _TERMS * _TERMS * LANES, _TERMS * (_TERMS + 1) * LANES
    for row in range(2 * harmonics + 1):
        pivot = _get_term_product(sums, row, row) + ridge
        rest = load(sums, (4 * ((row + 1) // 2) + (3 if row > 0 and row % 2 == 0 else 2)) * LANES)
        for column in range(row):
            entry = _get_term_product(sums, row, column)
            for inner in range(column):
                entry -= load(factor, scaled + inner * LANES) * load(factor, (column * _TERMS + inner) * LANES)
            store(factor, scaled + column * LANES, entry)
            multiplier = entry * load(factor, column * (_TERMS + 1) * LANES)
            store(factor, (row * _TERMS + column) * LANES, multiplier)
            pivot -= multiplier * entry
            rest -= multiplier * load(factor, solved + column * LANES)
        inverse = 1 / where(pivot > ridge, pivot, ridge)
        store(factor, row * (_TERMS + 1) * LANES, inverse)
        store(factor, solved + row * LANES, rest)
        total += rest * rest * inverse
        if row > 0 and row % 2 == 0:
            _add_lanes(explained, (row // 2 - 1) * LANES, total)


@kernel
def _fit_eclipse(sums: np.ndarray) -> np.ndarray:
    """The squares that the best single eclipse explains. A few points in one cannot pay for a long series."""
    total, best = load(sums, 0), broadcast(0)
    for row in range(len(_ECLIPSES)):
        product = mean = square = broadcast(0)
        for term in range(2 * _TERMS):
            index = (term // 2 * 4 + term % 2) * LANES
            square += load(sums, index) * _SQUARED_ECLIPSES[row, term]
            if term < 2 * (HARMONICS + 1):
                mean += load(sums, index) * _ECLIPSES[row, term]
                product += load(sums, index + 2 * LANES) * _ECLIPSES[row, term]
        explained = product * product / (square - mean * mean / total + total * 0.1)
        best = where((product > 0) & (explained > best), explained, best)
    return best


@kernel
def _select_better_fit(signal: Signal, explained: np.ndarray, terms: int, lowest: float, step: float, best: Fit) -> Fit:
    lane = np.argmax(explained[:LANES])
    fraction = min(explained[lane] / signal.squares, 0.999)
    evidence = -(signal.points * np.log(1 - fraction) + terms * np.log(signal.points)) / 2
    return (evidence, lowest + lane * step, fraction) if evidence > best[0] else best


@kernel
def find_best_fit(
    signal: Signal, centre: float, half_range: float, harmonics: int, work: np.ndarray
) -> tuple[float, float, float]:
    """Return the evidence, frequency and explained fraction of the best fit within `half_range` of `centre`."""
    step, bands = 2 * half_range / (LANES - 1), len(signal.edges) - 1
    sums, shared, fits = work[:_SUMS], work[_SUMS : 2 * _SUMS], work[2 * _SUMS : 2 * _SUMS + 2 * _FITS]
    factor = work[2 * _SUMS + 2 * _FITS :]
    shared[:] = 0
    fits[:] = 0
    for band in range(bands):
        _sum_band(signal, band, centre - half_range, step, harmonics, sums)
        for index in range(0, _SUMS, LANES):
            _add_lanes(shared, index, load(sums, index))
        if bands > 1:
            _add_explained(sums, harmonics, factor, fits[_FITS:])
    _add_explained(shared, harmonics, factor, fits)

    best = (-np.inf, centre, 0.0)
    for model in range(min(bands, 2)):
        for count in range(1, harmonics + 1):
            terms = 2 * count * (bands if model else 1)
            if terms > signal.points / 3 and (model or count > 1):
                break
            best = _select_better_fit(
                signal, fits[model * _FITS + (count - 1) * LANES :], terms, centre - half_range, step, best
            )
    if harmonics == HARMONICS and best[2] < 0.7:
        store(fits, 0, _fit_eclipse(shared))
        best = _select_better_fit(signal, fits, _ECLIPSE_TERMS, centre - half_range, step, best)
    return best
