"""Calibration of scores as false-alarm probabilities, from the same search on shuffled stars."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc, gammainccinv

# Twice a maximized log likelihood ratio has a tail shaped like a chi-square's. Its degrees of freedom, and the
# prior scale below, are those of the shuffled sweeps of eighty simulated fields, pooled.
_DEGREES_OF_FREEDOM = 12
# The chi-square tail underflows above this score, where it is nearly exponential.
_EXPONENTIAL_BEYOND = 500.0
_MIN_BASE = 12.0
_MIN_TAIL_SIZE, _MAX_TAIL_SIZE = 30, 300
# A prior on the exponential's scale, for small fields with few shuffled scores: its weight and its mean.
_PRIOR_SCORES, _PRIOR_SCALE = 80, 1.85


@dataclass(frozen=True)
class NullTail:
    """The upper tail of the scores of the shuffled sweep, which has as many trials as the real one.

    Their chi-square surprisal above `base` is fitted by an exponential, and the extrapolation is marginalized over that
    exponential's scale.
    """

    base: float
    count: int
    total_excess: float

    @classmethod
    def from_scores(cls, scores: np.ndarray) -> "NullTail":
        descending = np.sort(scores)[::-1]
        size = int(np.clip(len(descending) // 6, _MIN_TAIL_SIZE, _MAX_TAIL_SIZE))
        base = max(float(descending[size]), _MIN_BASE) if len(descending) > size else _MIN_BASE
        excess = [_compute_surprisal(score) - _compute_surprisal(base) for score in descending[descending > base]]
        return cls(base, len(excess), float(sum(excess)))

    def compute_false_alarm(self, score: float) -> float:
        """Return the probability that a sweep of this survey without streams reaches `score`."""
        if score < self.base:
            return 1.0
        ratio = (_compute_surprisal(score) - _compute_surprisal(self.base)) / (
            self.total_excess + _PRIOR_SCORES * _PRIOR_SCALE
        )
        return float(-np.expm1(-(self.count + 1) * (1 + ratio) ** -(self.count + _PRIOR_SCORES)))

    def compute_threshold(self, probability: float) -> float:
        ratio = (-np.log1p(-probability) / (self.count + 1)) ** (-1 / (self.count + _PRIOR_SCORES)) - 1
        surprisal = _compute_surprisal(self.base) + max(ratio, 0) * (self.total_excess + _PRIOR_SCORES * _PRIOR_SCALE)
        clipped = min(surprisal, _compute_surprisal(_EXPONENTIAL_BEYOND))
        return float(gammainccinv(_DEGREES_OF_FREEDOM / 2, np.exp(-clipped)) + surprisal - clipped)


def _compute_surprisal(score: float) -> float:
    clipped = min(score, _EXPONENTIAL_BEYOND)
    return float(-np.log(gammaincc(_DEGREES_OF_FREEDOM / 2, clipped))) + score - clipped
