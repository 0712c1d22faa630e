"""The posterior mean of a Gaussian process with an exponential kernel, on quantile-scaled features."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

_NOISE_VARIANCE = 0.1


def compute_distances(scaled: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = scaled @ (-2 * others.T)
    squares += np.einsum("ij,ij->i", scaled, scaled)[:, None]
    squares += np.einsum("ij,ij->i", others, others)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def compute_similarity(scaled: np.ndarray, others: np.ndarray, length_scale: float) -> np.ndarray:
    """Return the kernel matrix. `length_scale` is in units of the RMS distance between two objects."""
    exponent = compute_distances(scaled, others)
    exponent *= np.float32(-1 / (length_scale * np.sqrt(2 * scaled.shape[1])))
    return np.exp(exponent, out=exponent)


def solve_process_weights(scaled: np.ndarray, values: np.ndarray, length_scale: float) -> np.ndarray:
    gram = compute_similarity(scaled, scaled, length_scale).astype(float)
    np.fill_diagonal(gram, 1 + _NOISE_VARIANCE)
    return (cho_solve(cho_factor(gram), values) if len(values) else values).astype(np.float32)


def select_recent_balanced(targets: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the last `max_count` boolean `targets`, reserving up to half for the minority class."""
    age = np.where(targets, np.cumsum(targets[::-1])[::-1], np.cumsum(~targets[::-1])[::-1])
    return np.sort(np.argsort(age, kind="stable")[:max_count])
