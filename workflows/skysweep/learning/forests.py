"""Active learning with an isolation forest: AAD (Das et al. 2017) and SNAD's PineForest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from skysweep.learning.object_pool import ObjectPool
from skysweep.models.outlier_methods import compute_mean_path_length
from skysweep.store.schema import expand_ranges
from skysweep_kernels.models.forest import Forest, average_leaves, find_leaves, predict_forest
from skysweep_kernels.models.isolation import grow_trees

TREE_COUNT, EXTRA_TREE_COUNT = 100, 400
_SAMPLES_PER_TREE = 256
# AAD's hinge is at this quantile of the prior scores. The margin is in standard deviations of those scores.
_BUDGET, _MARGIN = 0.97, 10.0
_RIDGE, _MAX_STEPS = 1e-3, 30
# PineForest only selects isolation trees, so its top objects are among the most anomalous in its initial forest.
_SHORTLIST_SIZE = 2**16
_MAX_CACHED_FORESTS = 100


@dataclass(frozen=True)
class ScoringForest:
    forest: Forest  # with higher leaf values for positives

    def score_features(self, values: np.ndarray, anomaly_rank: np.ndarray) -> np.ndarray:
        return predict_forest(self.forest, values)


def _grow_forest(columns: np.ndarray, trees: int, rng: np.random.Generator) -> Forest:
    """Grow an isolation forest whose leaf values are path lengths."""
    edges, features, splits, leaves = grow_trees(columns, trees, min(_SAMPLES_PER_TREE, columns.shape[1]), rng)
    return Forest(edges, features, splits, np.maximum(leaves[:, 0] + compute_mean_path_length(leaves[:, 1]), 1))


def _find_leaves(forest: Forest, values: np.ndarray) -> np.ndarray:
    """Return, for each row and tree, the index of its leaf in the forest's `leaf_values`."""
    return find_leaves(forest, values).T + forest.split_edges[:-1] + np.arange(len(forest.split_edges) - 1)


class AAD:
    """Keeps the trees fixed, and fits the smallest change of leaf weights that satisfies each answer's margin."""

    def __init__(self, pool: ObjectPool, seed: int) -> None:
        self._pool, sample = pool, pool.values[pool.sample]
        paths = _grow_forest(sample.T.copy(), TREE_COUNT, np.random.default_rng(seed))
        self._gains = 1 / paths.leaf_values
        prior_scores = predict_forest(paths._replace(leaf_values=self._gains), sample)
        self._prior_forest = paths._replace(
            leaf_values=(self._gains - np.quantile(prior_scores, _BUDGET)) / (prior_scores.std() or 1)
        )

    @cached_property
    def _leaf_indices(self) -> np.ndarray:
        return find_leaves(self._prior_forest, self._pool.values)

    def fit_model(self, features: np.ndarray, labels: np.ndarray) -> ScoringForest:
        leaves, signs = _find_leaves(self._prior_forest, features), np.where(labels, 1.0, -1.0)
        gradients = sparse.csr_array(
            ((signs[:, None] * self._gains[leaves]).ravel(), leaves.ravel(), TREE_COUNT * np.arange(len(features) + 1)),
            (len(features), len(self._gains)),
        )
        gram, deficits = (
            (gradients @ gradients.T).toarray(),
            _MARGIN - signs * predict_forest(self._prior_forest, features),
        )
        # Newton's method for a squared hinge: solve on the violated margins, until that active set converges.
        active, multipliers = deficits > 0, np.zeros(len(features))
        for _ in range(_MAX_STEPS if active.any() else 0):
            multipliers[:] = 0
            block = gram[np.ix_(active, active)] + _RIDGE * np.eye(active.sum())
            multipliers[active] = solve(block, deficits[active], assume_a="pos")
            active, previous = gram @ multipliers < deficits, active
            if (active == previous).all() or not active.any():
                break
        return ScoringForest(
            self._prior_forest._replace(
                leaf_values=self._prior_forest.leaf_values + TREE_COUNT * self._gains * (multipliers @ gradients)
            )
        )

    def score_slots(self, model: ScoringForest, slots: np.ndarray) -> np.ndarray:
        return average_leaves(model.forest, self._leaf_indices)[slots]

    def select_shortlist(self, positives: np.ndarray, extra_count: int) -> np.ndarray:
        return self._pool.ranked_slots


class PineForest:
    """Grows extra trees at each answer, and keeps those whose path lengths agree best with all the answers."""

    def __init__(self, pool: ObjectPool, seed: int) -> None:
        self._pool, self._seed, self._columns = pool, seed, pool.values[pool.sample].T.copy()
        self._forest = self._grow_trees(TREE_COUNT, 0)
        prior_scores = predict_forest(self._forest, pool.values)[pool.ranked_slots]
        self._ranked_slots = pool.ranked_slots[np.argsort(-prior_scores, kind="stable")]
        # Cached by their answers, so that an undo restores the previous forest.
        self._forests = {hash((b"", b"")): self._forest}

    def _grow_trees(self, trees: int, answer_count: int) -> Forest:
        forest = _grow_forest(self._columns, trees, np.random.default_rng([self._seed, answer_count]))
        return forest._replace(leaf_values=-forest.leaf_values)

    def fit_model(self, features: np.ndarray, labels: np.ndarray) -> ScoringForest:
        key = hash((features.tobytes(), labels.tobytes()))
        if key not in self._forests:
            combined = _concatenate_forests(self._forest, self._grow_trees(EXTRA_TREE_COUNT, len(labels)))
            merits = np.where(labels, 1, -1) @ combined.leaf_values[_find_leaves(combined, features)]
            self._forests[key] = _select_trees(combined, np.argsort(-merits, kind="stable")[:TREE_COUNT])
            if len(self._forests) > _MAX_CACHED_FORESTS:
                del self._forests[list(self._forests)[1]]
        self._forest = self._forests[key]
        return ScoringForest(self._forest)

    def score_slots(self, model: ScoringForest, slots: np.ndarray) -> np.ndarray:
        return predict_forest(model.forest, self._pool.values[slots])

    def select_shortlist(self, positives: np.ndarray, extra_count: int) -> np.ndarray:
        return np.sort(self._ranked_slots[: _SHORTLIST_SIZE + extra_count])


def _concatenate_forests(left: Forest, right: Forest) -> Forest:
    edges = np.r_[left.split_edges, left.split_edges[-1] + right.split_edges[1:]]
    return Forest(edges, *map(np.concatenate, zip(left[1:], right[1:], strict=True)))


def _select_trees(forest: Forest, trees: np.ndarray) -> Forest:
    starts, counts = forest.split_edges[trees], np.diff(forest.split_edges)[trees]
    splits, leaves = expand_ranges(starts, counts), expand_ranges(starts + trees, counts + 1)
    return Forest(
        np.r_[0, np.cumsum(counts)], forest.features[splits], forest.splits[splits], forest.leaf_values[leaves]
    )
