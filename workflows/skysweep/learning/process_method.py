"""The default method of active learning: the posterior mean of a Gaussian process fitted to the answers."""

from dataclasses import dataclass

import numpy as np

from skysweep.learning.object_pool import ObjectPool
from skysweep.models.gaussian_process import compute_similarity, solve_process_weights
from skysweep.models.quantile_scaler import QuantileScaler
from skysweep.store.schema import split_batches

# The prior probability that an object is interesting, and its range from the least to the most anomalous object.
_PRIOR, _PRIOR_RANGE = 0.1, 0.05
_LENGTH_SCALE = 0.5
# A large pool is scored by a shortlist: the most anomalous, a random sample, and the neighbours of recent positives.
_SHORTLIST_SIZE = 8192
_RECENT_POSITIVES, _NEIGHBOURS_PER_POSITIVE = 32, 512
_BATCH_ROWS = 1024


@dataclass(frozen=True)
class GaussianProcess:
    scaler: QuantileScaler
    support: np.ndarray  # scaled features of the labelled objects
    weights: np.ndarray

    def score_scaled(self, scaled: np.ndarray, anomaly_rank: np.ndarray) -> np.ndarray:
        batches = split_batches(scaled, _BATCH_ROWS)
        learned = [compute_similarity(batch, self.support, _LENGTH_SCALE) @ self.weights for batch in batches]
        return _PRIOR + _PRIOR_RANGE * (anomaly_rank - 0.5) + np.concatenate(learned)

    def score_features(self, values: np.ndarray, anomaly_rank: np.ndarray) -> np.ndarray:
        return self.score_scaled(self.scaler.scale_features(values), anomaly_rank)


class GaussianProcessMethod:
    def __init__(self, pool: ObjectPool, seed: int) -> None:
        self._pool, self._shuffled = pool, np.random.default_rng(seed).permutation(pool.ranked_slots)
        self._neighbours: dict[bytes, np.ndarray] = {}

    def fit_model(self, features: np.ndarray, labels: np.ndarray) -> GaussianProcess:
        scaled = self._pool.scaler.scale_features(features)
        return GaussianProcess(self._pool.scaler, scaled, solve_process_weights(scaled, labels - _PRIOR, _LENGTH_SCALE))

    def score_slots(self, model: GaussianProcess, slots: np.ndarray) -> np.ndarray:
        return model.score_scaled(self._pool.scaled[slots], self._pool.anomaly_rank[slots])

    def select_shortlist(self, positives: np.ndarray, extra_count: int) -> np.ndarray:
        pool, size, cache = self._pool, _SHORTLIST_SIZE + extra_count, self._neighbours
        if len(pool.ranked_slots) <= 2 * size:
            return pool.ranked_slots
        recent = {values.tobytes(): values for values in positives[-_RECENT_POSITIVES:]}
        self._neighbours = {
            key: cache[key] if key in cache else pool.find_nearest(values, _NEIGHBOURS_PER_POSITIVE)[0]
            for key, values in recent.items()
        }
        return np.unique(np.concatenate([pool.ranked_slots[:size], self._shuffled[:size], *self._neighbours.values()]))
