import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep_kernels.cutouts.stamp_features import NAMES, compute_stamp_features

Y, X = np.mgrid[-31:32, -31:32]


def measure_stamp(signal, seed=0, level=0.0, gain=1.0):
    images = np.random.default_rng(seed).normal(size=(1, 3, 63, 63)) + signal
    return pd.Series(compute_stamp_features((level + gain * images).astype(np.float32), np.array([63]))[0], NAMES)


def make_gaussian(sigma, y=0.0, x=0.0):
    return np.exp(-((Y - y) ** 2 + (X - x) ** 2) / (2 * sigma**2))


@given(st.floats(0.7, 2), st.floats(-0.5, 0.5), st.sampled_from([1, -1]))
def test_a_gaussians_width_and_offset_are_recovered_for_either_sign(sigma, x, sign):
    features = measure_stamp(sign * 200 * make_gaussian(sigma, 0, x))
    assert features["difference_width"] == pytest.approx(sigma, rel=0.04)
    assert features["difference_offset"] == pytest.approx(abs(x), abs=0.13) and features["difference_elongation"] < 0.06
    assert features["difference_snr"] == pytest.approx(
        200 * sigma * np.sqrt(np.pi * (1 - 4 * np.pi * sigma**2 / 121)), rel=0.08
    )


def test_features_are_invariant_to_gain_and_sky_level():
    signal = 30 * make_gaussian(1.2)
    np.testing.assert_allclose(measure_stamp(signal, level=500, gain=70), measure_stamp(signal), rtol=0.02, atol=0.02)


def test_each_artefact_raises_the_corresponding_feature():
    baseline = measure_stamp(30 * make_gaussian(1))
    streak = measure_stamp(3 * np.exp(-((Y * np.cos(0.5) - X * np.sin(0.5)) ** 2) / 2))
    assert streak["streak_both_sides"] > 10 > 3 > baseline["streak_both_sides"]
    assert streak["streak_tilt"] == pytest.approx(28.6, abs=3)
    assert measure_stamp(30 * (make_gaussian(1) - make_gaussian(1, 0, 3)))["dipole"] == pytest.approx(1.5, abs=0.25)
    assert baseline["dipole"] < 0.1
    assert measure_stamp(-2.0 * (X == 1))["central_line"] > 10 > 4 > baseline["central_line"]
    bright = 1e5 * make_gaussian(2)
    assert measure_stamp(np.minimum(bright, 3000))["saturated_pixels"] == (bright > 2910).sum()
    masked = measure_stamp(np.where(X > 9, np.nan, 0))
    assert (masked["masked_distance"], masked["masked_share"]) == pytest.approx((10, 22 / 63))


@given(st.sampled_from([np.nan, np.inf, 0.0, 3e38, -1e-40]), st.floats(0, 1), st.integers(0, 31), st.booleans())
def test_features_are_never_infinite(value, fraction, half, flat):
    rng = np.random.default_rng(0)
    images = np.where(rng.random((2, 3, 63, 63)) <= fraction, value, rng.normal(size=(2, 3, 63, 63)) * (not flat))
    assert not np.isinf(compute_stamp_features(images.astype(np.float32), np.full(2, 2 * half + 1))).any()
