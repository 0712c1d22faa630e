import numpy as np
import pytest
from astropy.timeseries import BoxLeastSquares
from hypothesis import given
from hypothesis import strategies as st

from skysweep_kernels.transits import trends
from skysweep_kernels.transits.boxes import refine_box
from skysweep_kernels.transits.dip_shapes import compute_trapezoid
from skysweep_kernels.transits.fast_folding import WIDTHS, fold_periods

EVEN = np.array([0.0, 10.0]), np.ones(2)


def compute_reference_power(time, depths, weights, bins):
    """Return the power of the best box at a period of `bins` unit bins, by direct summation."""
    summed, weighted = (np.bincount(time.astype(int) % bins, values, bins) for values in (weights * depths, weights))
    boxes = [
        [sum(np.roll(values, -shift) for shift in range(width)) for values in (summed, weighted)] for width in WIDTHS
    ]
    return max((np.maximum(depth, 0) ** 2 / (weight + 1e-3)).max() for depth, weight in boxes)


@given(st.integers(32, 150), st.integers(2, 70), st.integers(0, 2**32))
def test_fast_folding_matches_direct_folding_at_an_integer_period(bins, rows, seed):
    rng = np.random.default_rng(seed)
    time = np.r_[0, np.flatnonzero(rng.random(bins * rows) < 0.8), bins * rows - 1] + 0.0
    depths = rng.normal(0, 0.02, len(time)) + ((time + rng.integers(bins)) % bins < 3)
    weights = rng.uniform(0.5, 2, len(time))
    (period,), (power,) = fold_periods(time, depths, weights, 1.0, bins, bins + 1, np.ones(len(WIDTHS), "f4"))
    expected = compute_reference_power(time, depths, weights, bins)
    assert power >= expected * (1 - 1e-3) and (period != bins or power == pytest.approx(expected, rel=2e-3))
    assert (period - bins) * (rows - 1) < 1.5


@given(st.floats(40, 120), st.integers(0, 2**32))
def test_any_period_is_recovered_across_gaps_and_refined_to_astropys_power(period, seed):
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, 4000, 6000))
    time = time[(time < 900) | (time > 2100)]
    depths = rng.normal(0, 1, len(time)) + 2 * ((time + rng.uniform(0, period)) % period < 4)
    weights = np.ones(len(time))
    periods, powers = fold_periods(time, depths, weights, 1.0, 38, 125, np.ones(len(WIDTHS), "f4"))
    _, refined_period, _, duration = refine_box(time, depths, weights, periods[powers.argmax()], 1.0, 1.0, 10.0, *EVEN)
    assert abs(refined_period / period - 1) * 4000 < 2
    power = refine_box(time, depths, weights, periods[powers.argmax()], 1.0, 1.0, 10.0, *EVEN)[0]
    best = BoxLeastSquares(time, -depths).power(
        period * (1 + np.linspace(-4e-4, 4e-4, 41)), [3.6, 4, 4.4], oversample=20
    )
    peak = best.power.argmax()
    inside = (
        np.abs((time - best.transit_time[peak] + best.period[peak] / 2) % best.period[peak] - best.period[peak] / 2)
        < best.duration[peak] / 2
    )
    assert power >= 0.98 * depths[inside].sum() ** 2 / inside.sum() and duration == pytest.approx(4, rel=0.2)


@given(st.floats(0.01, 0.5), st.floats(0.02, 2))
def test_a_trapezoid_is_averaged_over_each_exposure(ingress, exposure):
    offsets = np.linspace(-1.6, 1.6, 41)
    moments = offsets[:, None] + exposure * (np.arange(4000) / 4000 - 0.4998750)
    expected = np.clip((0.5 - np.abs(moments)) / ingress, 0, 1).mean(axis=1)
    np.testing.assert_allclose(compute_trapezoid(offsets, 1.0, ingress, exposure), expected, atol=1e-3)


@pytest.mark.parametrize(("period", "gain"), [(0.4, 0), (1, 0.5), (3, 1)])
def test_the_trend_has_half_gain_at_the_period_of_its_window(period, gain):
    time = np.arange(0, 40, 0.01)
    sine = np.sin(2 * np.pi * time / period)
    trend = trends.fit_trend(time, sine, np.ones(4000), np.array([0, 4000]), 1.0, 1)
    assert trend @ sine / (sine @ sine) == pytest.approx(gain, abs=0.04)


def test_segments_are_detrended_independently():
    time, edges, rng = np.arange(0, 4, 0.01), np.array([0, 200, 400]), np.random.default_rng(0)
    flux = rng.normal(1, 0.01, 400)
    base, stepped = (trends.fit_trend(time, flux + jump * (time >= 2), np.ones(400), edges, 1.0, 5) for jump in (0, 5))
    np.testing.assert_allclose(stepped - 5 * (time >= 2), base, atol=1e-6)
