from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from skysweep import SkysweepError
from skysweep.searches.transits import window_labels

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)).map(lambda item: [item[0], sum(item)]), max_size=5)


def to_day_set(intervals):
    return {day for start, end in intervals for day in range(int(start), int(end))}


def compute_day_overlap(first, second):
    return (
        len(to_day_set(first) & to_day_set(second)) / len(to_day_set(first) | to_day_set(second))
        if first or second
        else 1
    )


@given(st.lists(spans, min_size=1, max_size=5), spans)
def test_agreement_and_consensus_match_integer_day_sets(marked, model):
    tagged = list(map(window_labels.normalize_windows, marked))
    assert list(map(to_day_set, tagged)) == list(map(to_day_set, marked))
    pairs = combinations(marked, 2) if len(marked) > 1 else [(marked[0], model)]
    assert window_labels.compute_agreement(tagged, window_labels.normalize_windows(model)) == pytest.approx(
        np.mean([compute_day_overlap(*pair) for pair in pairs])
    )
    majority = {day for day in range(50) if sum(day in to_day_set(intervals) for intervals in marked) > len(marked) / 2}
    assert to_day_set(window_labels.compute_consensus(tagged)) == majority


def test_thompson_sampling_matches_beta_posteriors():
    rng, arms = np.random.default_rng(0), {11: (1, 0.9), 12: (3, 0.2), 99: (2, 0.0)}
    drawn = [window_labels.choose_next_star(np.array([10, 11, 12]), arms, rng) for _ in range(4000)]
    posteriors = [stats.beta(1, 1), stats.beta(1.1, 1.9), stats.beta(3.4, 1.6)]
    for star, posterior in zip((10, 11, 12), posteriors, strict=True):
        grid = np.linspace(0, 1, 2001)
        probability = integrate.trapezoid(
            posterior.pdf(grid) * np.prod([item.cdf(grid) for item in posteriors if item is not posterior], 0), grid
        )
        assert drawn.count(star) / 4000 == pytest.approx(probability, abs=0.025)


@pytest.mark.parametrize("bad", [[[2, 1]], [[1, 1]], [[0, np.inf]], [[1]], [1, 2], [["a", "b"]]])
def test_invalid_windows_are_rejected(bad):
    with pytest.raises(SkysweepError):
        window_labels.normalize_windows(bad)
