"""A classifier of artefacts on light-curve features: the sum of a random forest and a Gaussian process."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from skysweep.models.gaussian_process import compute_similarity, select_recent_balanced, solve_process_weights
from skysweep.models.quantile_scaler import QuantileScaler
from skysweep.models.random_forest import RandomForest, grow_forest
from skysweep.store.schema import Columns, split_batches

_TREE_COUNT, _LENGTH_SCALE = 200, 1.0
_MAX_SUPPORT_ROWS = 4000
# The keys of a stored model, by group, in the order of the fields that they fill. They are part of the store format.
_STORED_KEYS = {
    "scale": ("quantiles", "normals"),
    "woods": ("roots", "nodes", "thresholds", "votes"),
    "process": ("stretch", "known", "weights", "calibration"),
}


@dataclass(frozen=True)
class FeatureClassifier:
    scaler: QuantileScaler
    forest: RandomForest
    feature_weights: np.ndarray  # from the forest's feature importances
    support: np.ndarray  # scaled and weighted features of the process's training rows
    weights: np.ndarray
    calibration: np.ndarray  # the slope and intercept that convert a score to log odds

    @classmethod
    def from_examples(cls, values: np.ndarray, is_artefact: np.ndarray, seed: int) -> "FeatureClassifier":
        scaler = QuantileScaler.from_sample(np.where(np.isfinite(values).any(axis=0), values, 0))
        scaled = scaler.fill_and_scale(values)
        forest = grow_forest(scaled, is_artefact.astype(int), _TREE_COUNT, seed)
        feature_weights = np.sqrt(forest.feature_importances_ * scaled.shape[1]).astype(np.float32)
        rows = select_recent_balanced(is_artefact, _MAX_SUPPORT_ROWS)
        support = scaled[rows] * feature_weights
        weights = solve_process_weights(support, is_artefact[rows] - 0.5, _LENGTH_SCALE)
        return cls(scaler, RandomForest.from_sklearn(forest, 2), feature_weights, support, weights, np.r_[1.0, 0.0])

    def score_features(self, values: np.ndarray) -> np.ndarray:
        parts = []
        for scaled in map(self.scaler.fill_and_scale, split_batches(values, 2048)):
            process = compute_similarity(scaled * self.feature_weights, self.support, _LENGTH_SCALE) @ self.weights
            parts.append(process + self.forest.predict_probabilities(scaled)[:, 1] - 0.5)
        return np.concatenate(parts).astype(float)

    def fit_calibration(self, scores: np.ndarray, is_artefact: np.ndarray) -> "FeatureClassifier":
        """Return a copy that is calibrated by logistic regression on out-of-fold `scores`."""
        from sklearn.linear_model import LogisticRegression

        line = LogisticRegression(C=100).fit(scores[:, None], is_artefact)
        return replace(self, calibration=np.r_[line.coef_[0], line.intercept_])

    def to_probability(self, scores: np.ndarray) -> np.ndarray:
        return expit(np.polyval(self.calibration, scores))

    def to_arrays(self) -> dict[str, Columns]:
        scaler, forest, *process = vars(self).values()
        groups = zip(_STORED_KEYS.items(), (vars(scaler).values(), vars(forest).values(), process), strict=True)
        return {group: dict(zip(keys, arrays, strict=True)) for (group, keys), arrays in groups}

    @classmethod
    def from_arrays(cls, groups: dict[str, Columns]) -> "FeatureClassifier":
        scaler, forest, process = ([groups[group][key] for key in keys] for group, keys in _STORED_KEYS.items())
        return cls(QuantileScaler(*scaler), RandomForest(*forest), *process)
