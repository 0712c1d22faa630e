"""A random forest classifier. scikit-learn fits it, and it is then plain arrays, which are saved without pickle."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skysweep_kernels.models.forest_predict import average_votes


def grow_forest(scaled: np.ndarray, targets: np.ndarray, trees: int, seed: int, **options: Any) -> Any:
    """Fit extremely randomised trees (Geurts et al. 2006), whose mean boundary lies midway between sparse examples."""
    from sklearn.ensemble import ExtraTreesClassifier

    max_features = max(1, min(20, int(0.4 * scaled.shape[1])))
    return ExtraTreesClassifier(trees, max_features=max_features, random_state=seed, **options).fit(scaled, targets)


@dataclass(frozen=True)
class RandomForest:
    roots: np.ndarray
    nodes: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray  # class probabilities, by node

    @classmethod
    def from_sklearn(cls, forest: Any, class_count: int) -> "RandomForest":
        """Convert a forest whose targets were a subset of ``range(class_count)``."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees)])
        nodes = np.concatenate([np.c_[tree.feature, tree.children_left, tree.children_right] for tree in trees])
        is_leaf = nodes[:, 1] < 0
        nodes[:, 1:] += np.repeat(roots[:-1], np.diff(roots))[:, None]
        nodes[is_leaf] = np.flatnonzero(is_leaf)[:, None] * [0, 1, 1]
        votes = np.zeros((len(nodes), class_count), np.float32)
        votes[:, forest.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
        return cls(roots[:-1], nodes.astype(np.int32), np.concatenate([tree.threshold for tree in trees]), votes)

    def predict_probabilities(self, scaled: np.ndarray) -> np.ndarray:
        return average_votes(self.roots, self.nodes, self.thresholds, self.votes, np.ascontiguousarray(scaled))
