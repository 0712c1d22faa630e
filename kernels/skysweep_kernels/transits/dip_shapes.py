"""The shape of a transit, and whether one dip has it."""

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel, kernel

NAMES = ("time", "duration", "depth", "gain", "rival_gain", "points", "shoulder")
_INGRESSES = (0.12, 0.4)
_RECOVERIES = (0.15, 0.4, 1.0, 1e6)
_BASELINE_TERMS, _SMOOTH_TERMS = 3, 5
_MAX_STEPS = 32


@finite_kernel
def _integrate_trapezoid(offset: float, half: float, ingress: float) -> float:
    """Under a trapezoid of height 1, from its middle."""
    outside = min(max(half - abs(offset), 0.0), ingress)
    return np.sign(offset) * (min(abs(offset), half - ingress) + (ingress - outside * outside / ingress) / 2)


@finite_kernel
def compute_trapezoid(offsets: np.ndarray, duration: float, ingress_fraction: float, exposure: float) -> np.ndarray:
    """From 0 outside to 1 at the bottom, averaged over each exposure. An ingress is up to half of the duration."""
    shape, half, ingress = np.empty(len(offsets)), duration / 2, duration * min(max(ingress_fraction, 1e-3), 0.5)
    for point in range(len(offsets)):
        later = _integrate_trapezoid(offsets[point] + exposure / 2, half, ingress)
        shape[point] = (later - _integrate_trapezoid(offsets[point] - exposure / 2, half, ingress)) / exposure
    return shape


@kernel
def select_separated_peaks(time: np.ndarray, scores: np.ndarray, durations: np.ndarray, min_score: float) -> np.ndarray:
    """The points whose boxes reach a score and overlap no stronger one's, the strongest first."""
    above = np.flatnonzero(scores >= min_score)
    taken, selected = np.zeros(len(time), np.bool_), [0][:0]
    for point in above[np.argsort(-scores[above], kind="mergesort")]:
        first = np.searchsorted(time, time[point] - 0.6 * durations[point])
        last = np.searchsorted(time, time[point] + 0.6 * durations[point], "right")
        if not taken[first:last].any():
            taken[first:last] = True
            selected.append(point)
    return np.array(selected)


@finite_kernel
def _fit_over_baseline(
    shape: np.ndarray, roots: np.ndarray, basis: np.ndarray, residuals: np.ndarray
) -> tuple[float, float]:
    """The height that fits a shape to what the baseline has left, and the chi-square that it gains."""
    overlap = size = first = second = third = 0.0
    for point in range(len(shape)):
        value = shape[point] * roots[point]
        overlap += value * residuals[point]
        size += value * value
        first += value * basis[0, point]
        second += value * basis[1, point]
        third += value * basis[2, point]
    residual_norm = size - first * first - second * second - third * third
    return (overlap / residual_norm, overlap * overlap / residual_norm) if residual_norm > 1e-4 * size else (0.0, 0.0)


@kernel
def _build_polynomial_basis(offsets: np.ndarray, roots: np.ndarray) -> np.ndarray:
    basis, positions = np.empty((_SMOOTH_TERMS, len(offsets))), offsets / np.abs(offsets).max()
    for term in range(_SMOOTH_TERMS):
        basis[term] = basis[term - 1] * positions if term else roots
        for earlier in range(term):
            basis[term] -= np.sum(basis[term] * basis[earlier]) * basis[earlier]
        basis[term] /= np.sqrt(np.sum(basis[term] ** 2)) + 1e-30
    return basis


@kernel
def _fit_best_artefact(
    offsets: np.ndarray, roots: np.ndarray, basis: np.ndarray, residuals: np.ndarray, duration: float
) -> float:
    """What is gained by a smooth trough, one stray point, or a jump that decays in either direction of time."""
    best = max(np.sum(residuals * basis[3]) ** 2 + np.sum(residuals * basis[4]) ** 2, np.max(residuals * residuals))
    inside = np.flatnonzero(np.abs(offsets) < duration)
    if not len(inside):
        return best
    # The steepest steps are where a jump can be.
    steps = np.abs(residuals[1:] / roots[1:] - residuals[:-1] / roots[:-1])
    shape = np.empty(len(offsets))
    for group in np.array_split(inside, min(len(inside), _MAX_STEPS)):
        jump = min(group[0] + np.argmax(steps[min(group[0], len(steps) - 1) : group[-1] + 1]), len(steps) - 1)
        for recovery in _RECOVERIES:
            fading = np.exp(-np.abs(offsets - offsets[jump]) / (recovery * duration))
            shape[: jump + 1], shape[jump + 1 :] = 0, fading[jump + 1 :]
            best = max(best, _fit_over_baseline(shape, roots, basis, residuals)[1])
            shape[: jump + 1], shape[jump + 1 :] = fading[: jump + 1], 0
            best = max(best, _fit_over_baseline(shape, roots, basis, residuals)[1])
    return best


@kernel
def classify_dips(
    time: np.ndarray, flux: np.ndarray, weights: np.ndarray, edges: np.ndarray, exposure: float, centres: np.ndarray,
    durations: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Fit a trapezoid and several artefacts to each dip, over a parabola, within its segment.

    Parameters
    ----------
    time : float64 array
        Days.
    flux, weights : array
        The flux and its inverse variance, which is 0 for a masked point.
    edges : int array
        The first point of each segment, and the end of the last.
    exposure : float
        Days.
    centres, durations : array
        The initial estimates, in days.

    Returns
    -------
    float64 array (dips, len(NAMES))
        ``gain`` is the decrease of chi-square by a transit, and ``rival_gain`` the largest by an artefact. ``shoulder``
        is the time covered on the dip's sparser side, over its duration.
    """
    results = np.zeros((len(centres), len(NAMES)))
    for dip in range(len(centres)):
        centre, duration = centres[dip], durations[dip]
        results[dip, :2] = centre, duration
        segment = np.searchsorted(edges, min(np.searchsorted(time, centre), len(time) - 1), "right") - 1
        half_window = max(2.2 * duration, duration / 2 + 8 * exposure)
        first = max(edges[segment], np.searchsorted(time, centre - half_window))
        near = first + np.flatnonzero(
            weights[first : min(edges[segment + 1], np.searchsorted(time, centre + half_window))] > 0
        )
        if len(near) < 2 * _SMOOTH_TERMS:
            continue
        offsets, roots = time[near] - centre, np.sqrt(weights[near])
        basis, residuals = _build_polynomial_basis(offsets, roots), (flux[near] - flux[near[0]]) * roots
        for term in range(_BASELINE_TERMS):
            residuals -= np.sum(residuals * basis[term]) * basis[term]
        gain = depth = middle = 0.0
        length = duration
        for stride in (0.2, 0.06):
            start_middle, start_length = middle, length
            for trial_length in start_length * np.exp(1.2 * stride * np.arange(-2, 3)):
                for trial_middle in start_middle + stride * duration * np.arange(-2, 3):
                    for ingress in _INGRESSES:
                        shape = compute_trapezoid(offsets - trial_middle, trial_length, ingress, exposure)
                        height, gained = _fit_over_baseline(shape, roots, basis, residuals)
                        if height < 0 and gained > gain:
                            gain, depth, middle, length = gained, -height, trial_middle, trial_length
        sides = min(np.sum(offsets < middle - length / 2), np.sum(offsets > middle + length / 2))
        points = np.sum(np.abs(offsets - middle) < length / 2)
        rival = _fit_best_artefact(offsets, roots, basis, residuals, length)
        results[dip] = centre + middle, length, depth, gain, rival, float(points), sides * exposure / length
    return results
