import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skysweep.searches.streams.calibration import NullTail
from skysweep.searches.streams.density import BinnedValues, ConditionalDensity
from skysweep.searches.streams.dust import deredden_stars


def draw_null_scores(rng, trials=3000):
    """A tail like the search's own, though not of the form that is fitted."""
    return rng.gamma(2.5, 1.9, trials)


def test_false_alarm_rate_is_calibrated():
    rng = np.random.default_rng(0)
    probabilities = np.array(
        [
            NullTail.from_scores(draw_null_scores(rng)).compute_false_alarm(draw_null_scores(rng).max())
            for _ in range(400)
        ]
    )
    assert 0.02 < (probabilities < 0.1).mean() < 0.12


def test_more_trials_raise_the_threshold():
    rng = np.random.default_rng(0)
    few, many = (
        NullTail.from_scores(draw_null_scores(rng, trials)).compute_threshold(0.01) for trials in (1000, 100_000)
    )
    assert many > few + 3


@given(st.integers(0, 500), st.floats(1e-30, 0.5))
def test_the_threshold_is_the_score_of_that_false_alarm(trials, probability):
    tail = NullTail.from_scores(draw_null_scores(np.random.default_rng(0), trials))
    assert tail.compute_false_alarm(tail.compute_threshold(probability)) == pytest.approx(probability, rel=1e-6)


def test_densities_and_ranks_within_groups_are_the_true_ones():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 2, 400_000)
    truth = stats.norm(groups, 0.3 + 0.2 * groups)
    values = truth.rvs(random_state=rng)
    values[:10] = np.nan
    fitted = ConditionalDensity(BinnedValues.around_median(values, 96), groups)
    assert (fitted.compute_inverse_density()[:10] == 0).all()
    assert np.median(np.abs(fitted.compute_inverse_density() * truth.pdf(values) - 1)[10:]) < 0.04
    assert np.abs(fitted.compute_ranks() - truth.cdf(values))[10:].max() < 0.05


def test_a_dust_lane_is_taken_out_of_the_colours():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-8, 8, (2, 400_000)).astype(np.float32)
    reddening = 0.12 * np.exp(-0.5 * (y - 0.3 * x) ** 2)
    true = 0.5 + rng.gamma(2, 0.3, len(x))
    stars = {"x": x, "y": y, "color": np.float32(true + reddening), "mag": np.float32(rng.uniform(15, 20, len(x)))}
    deredden_stars(stars)
    error = stars["color"] - true
    assert abs(np.nanmean(error[reddening > 0.1]) - np.nanmean(error[reddening < 0.01])) < 0.02
