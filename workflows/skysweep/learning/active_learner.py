"""The active learner: fits a method to the answers, and suggests the next objects."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.learning.forests import AAD, PineForest
from skysweep.learning.object_pool import ObjectPool
from skysweep.learning.process_method import GaussianProcessMethod
from skysweep.models.gaussian_process import select_recent_balanced

MAX_ANSWERS_USED = 2000


class ScoringModel(Protocol):
    def score_features(self, values: np.ndarray, anomaly_rank: np.ndarray) -> np.ndarray:
        """Score imputed `values`, given `anomaly_rank` from 0 to 1. A higher score is more likely to be positive."""


class LearningMethod(Protocol):
    def __init__(self, pool: ObjectPool, seed: int) -> None: ...

    def fit_model(self, features: np.ndarray, labels: np.ndarray) -> ScoringModel:
        """Fit to the imputed `features` of the labelled objects, in chronological order."""

    def score_slots(self, model: Any, slots: np.ndarray) -> np.ndarray: ...

    def select_shortlist(self, positives: np.ndarray, extra_count: int) -> np.ndarray:
        """Return the slots to score, allowing for `extra_count` of them to be excluded."""


METHODS: dict[str, type[LearningMethod]] = {"default": GaussianProcessMethod, "aad": AAD, "pineforest": PineForest}


def validate_method(name: str) -> str:
    if (normalized := "".join(filter(str.isalpha, name.lower()))) not in METHODS:
        raise SkysweepError(f"--method takes {', '.join(METHODS)}, not {name!r}.")
    return normalized


class ActiveLearner:
    """`answers` map rows of the object index to labels, in chronological order."""

    def __init__(self, pool: ObjectPool, method: str, seed: int) -> None:
        self.pool, self._method = pool, METHODS[method](pool, seed)
        self._answers: Mapping[int, bool] | None = None
        self._is_candidate = np.zeros(len(pool.rows), bool)
        self._is_candidate[pool.ranked_slots] = True

    def get_model(self, answers: Mapping[int, bool]) -> ScoringModel:
        if answers != self._answers:
            rows, labels = np.array(list(answers), int), np.array(list(answers.values()), bool)
            used = select_recent_balanced(labels, MAX_ANSWERS_USED)
            usable, features = self.pool.read_values(rows[used])
            labels = labels[used][usable]
            self._model = self._method.fit_model(features, labels)
            self._positives, self._answers = features[labels], answers
        return self._model

    def suggest_rows(self, answers: Mapping[int, bool], skipped: Collection[int] = (), count: int = 1) -> list[int]:
        """Return the `count` highest-scoring rows that are neither answered nor `skipped`."""
        model, excluded = self.get_model(answers), self.pool.find_slots(np.array([*answers, *skipped], int))
        available = self._is_candidate.copy()
        available[excluded[excluded >= 0]] = False
        slots = self._method.select_shortlist(self._positives, len(excluded))
        slots = slots[available[slots]]
        scores, best = self._method.score_slots(model, slots), []
        for _ in range(min(count, len(slots))):
            best.append(scores.argmax())
            scores[best[-1]] = -np.inf
        return self.pool.rows[slots[np.array(best, int)]].tolist()

    def score_candidates(self, answers: Mapping[int, bool]) -> np.ndarray:
        """Return the score of each of the pool's `ranked_slots`."""
        return self._method.score_slots(self.get_model(answers), self.pool.ranked_slots)
