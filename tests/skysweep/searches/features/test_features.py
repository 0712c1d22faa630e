import light_curve as lc
import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import peer_features
import skysweep
from skysweep.features.sets import FeatureSet
from skysweep.lightcurves import loader
from skysweep.lightcurves.loader import read_curves
from skysweep.searches.features.search import get_output_feature_set
from skysweep.searches.features.settings import FeatureSettings
from skysweep.simulation.lightcurves.variables import VARIABLES
from skysweep_kernels.lightcurves.periodogram import compute_frequency_grid, lomb_scargle
from toy_curves import build_curves, draw_nightly_times, match_periods


def get_peer_grid(time, mag, nyquist):
    return lc.Periodogram(resolution=10, max_freq_factor=2, nyquist=nyquist).freq_power(time, mag)[0]


def extract_features(extractor, *curve):
    names = (name.replace("periodogram_period_", "period_") for name in extractor.names)
    return dict(zip(names, extractor(*curve), strict=True))


def test_features_agree_with_the_light_curve_package_on_real_stars(variables):
    curves = read_curves(variables, np.arange(0, 208, 8))
    snad, miner = (pd.DataFrame(FeatureSet(name, ("g",)).compute_columns(curves)) for name in ("snad", "miner"))
    compared = 0
    for star in range(len(curves)):
        points = slice(*curves.edges[3 * star : 3 * star + 2])
        time, mag, error = (values[points].astype(float) for values in (curves.time, curves.value, curves.error))
        if np.median(np.diff(time)) < 0.02 or not np.diff(time).all():
            continue
        compared += 1
        flux = 10 ** (-0.4 * mag)
        expected = extract_features(
            peer_features.build_snad_extractor(freqs=get_peer_grid(time, mag, "median"), fast=False), time, mag, error
        )
        for name, value in snad.iloc[star].items():
            assert value == pytest.approx(expected[name.removesuffix("_g")], rel=1e-3, abs=1e-7), name
        expected = extract_features(
            peer_features.build_miner_extractor(freqs=get_peer_grid(time, mag, "average"), fast=False), time, mag, error
        )
        expected = {f"{name}_magn_g": value for name, value in expected.items()}
        of_flux = extract_features(
            peer_features.build_miner_flux_extractor(), time, flux, 0.4 * np.log(10) * flux * error
        )
        expected |= {f"{name}_flux_g": value for name, value in of_flux.items()}
        for name, value in miner.iloc[star].items():
            assert value == pytest.approx(expected[name], rel=1e-3, abs=1e-7), name
    assert compared >= 10


def test_features_match_snad_reference_values(data, tmp_path):
    store = skysweep.ingest(data / "snad" / "reference" / "curves", tmp_path / "curves")
    actual = skysweep.query(skysweep.compute_features(store, tmp_path / "features", set="snad")).sort_values(
        "object_id"
    )
    reference = pd.read_csv(data / "snad" / "reference" / "features_42.csv").set_index("name")
    assert list(actual.columns[3:]) == list(reference.columns)
    counts = skysweep.query(store).set_index("object_id")["row_size"]
    for _, row in actual.iterrows():
        name = max((name for name in reference.index if row["object_id"].startswith(name)), key=len)
        expected = reference.loc[name].copy()
        expected["eta_e"] /= (counts[row["object_id"]] - 1) ** 2
        # Its median buffer has another definition, and its periodogram was an approximate one.
        for feature in expected.index.drop(["stetson_K"] if name == "flat" else []):
            if not feature.startswith(("period", "median_buffer")):
                assert row[feature] == pytest.approx(expected[feature], rel=2e-3, abs=2e-6), (name, feature)
        if name.startswith(("Gaia16aye_2", "OGLE", "ZTF18ab")):
            assert any(row[f"period_{peak}"] == pytest.approx(expected["period_0"], rel=0.01) for peak in (0, 1))


def test_miner_column_names_match_the_paper(data):
    names = pd.read_csv(data / "snad" / "miner_templates_82.csv.gz").columns[1:]
    assert [column.name for column in FeatureSet.from_name("miner", ("r",)).columns] == list(names)


@given(st.integers(3, 700), st.sampled_from(["nightly", "even", "one night"]), st.integers(0, 99))
@pytest.mark.slow
def test_power_is_exact_at_every_frequency(count, sampling, seed):
    rng = np.random.default_rng(seed)
    time = {
        "nightly": draw_nightly_times(rng, count),
        "even": 58000 + np.arange(count) + rng.normal(0, 0.01, count),
        "one night": 58000 + np.r_[np.sort(rng.uniform(0, 0.1, count - 1)), 9],
    }[sampling]
    step, steps = compute_frequency_grid(time, True)
    mag = (np.sin(2 * np.pi * time * step * steps * rng.random()) + rng.normal(size=count)).astype("f4")
    frequencies = np.arange(1, steps + 1) * step
    exact = lc.Periodogram(freqs=2 * np.pi * frequencies, fast=False).power(time - time[0], mag.astype(float))
    assert np.abs(lomb_scargle(time, mag, step, steps)[1:] - exact).max() < 0.005 * exact.max()


@given(
    st.lists(
        st.lists(
            st.tuples(
                st.sampled_from([0, 1e-9, 1, 1, 2.5, 400]) | st.floats(0, 50),
                st.sampled_from([0, 17, 17]) | st.floats(-80, 80, width=32),
                st.sampled_from([np.nan, 1e-25, 0.1, 0.1, 50]),
            ),
            max_size=30,
        ),
        min_size=2,
        max_size=2,
    ),
    st.booleans(),
)
def test_degenerate_curves_give_finite_values_or_nan(bands, is_flux):
    curves = build_curves([[np.reshape(sorted(points), (-1, 3)).T for points in bands]], ("g", "r"), is_flux)
    for name in ("default", "miner"):
        values = pd.DataFrame(FeatureSet(name, ("g", "r"), all_periods=True).compute_columns(curves))
        assert not np.isinf(values).any(axis=None)
        assert np.isnan(values.filter(regex="^mean_(magn_)?g$").iloc[0, 0]) == (not bands[0])


@pytest.mark.slow
def test_real_variables_get_their_catalogue_periods(variables, data, tmp_path):
    actual = skysweep.query(skysweep.compute_features(variables, tmp_path / "features")).set_index("object_id")
    truth = pd.read_csv(data / "ztf" / "variables_truth.csv").set_index("id")
    assert match_periods(actual["period"], truth["period"][actual.index]).mean() >= 0.96


@pytest.mark.parametrize("kind", [kind for kind, (_, _, periods) in VARIABLES.items() if periods])
def test_sparse_five_band_curves_get_their_periods(kind):
    rng, (model, _, limits) = np.random.default_rng(1), VARIABLES[kind]
    periods, stars = np.exp(rng.uniform(*np.log(limits), 30)), []
    for period in periods:
        time, band = draw_nightly_times(rng, 250, 3300), rng.permutation(250) % 5
        mag = 18 + 0.3 * band + model(time, band / 3, period, rng) + rng.normal(0, 0.03, 250)
        stars.append([(time[band == value], mag[band == value], np.full(50, 0.03)) for value in range(5)])
    actual = FeatureSet("default", tuple("ugriz")).compute_columns(build_curves(stars, "ugriz"))["period"]
    assert match_periods(actual, periods).mean() >= 0.9


def test_period_search_covers_its_range_and_skips_constant_stars():
    rng, periods = np.random.default_rng(2), [0.0301, 0.5012, 1.05, 480, np.inf]
    time = draw_nightly_times(rng, 300)
    stars = [
        [(time, 0.2 * np.sin(2 * np.pi * time / value) + rng.normal(0, 0.05, 300), [0.05] * 300)] for value in periods
    ]
    actual = FeatureSet("default", ("r",)).compute_columns(build_curves(stars))["period"]
    np.testing.assert_allclose(actual, [*periods[:-1], np.nan], rtol=0.01)


@pytest.mark.slow
def test_features_do_not_depend_on_batches(curves, features, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "BATCH_POINTS", 30_000)
    recomputed = skysweep.query(skysweep.compute_features(curves, tmp_path / "features", set="snad", workers=1))
    pd.testing.assert_frame_equal(recomputed, skysweep.query(features)[recomputed.columns], check_exact=True)
    assert "period" not in recomputed
    assert xarray.open_zarr(features.path, group="features")["period"].attrs["units"] == "d"
    assert skysweep.query(features, ids=[17])["object_id"].tolist() == [17]


def test_explicit_defaults_equal_omitted_settings():
    settings = FeatureSettings(set="default", periodogram=True, all_periods=False)
    assert settings == FeatureSettings() and settings.get_non_defaults() == {}
    assert get_output_feature_set(settings) == "default"
    assert get_output_feature_set(FeatureSettings(periodogram=False)) is None


@pytest.mark.slow
def test_header_records_only_the_feature_set(features):
    """Labels identify a survey by a hash of these settings."""
    expected = {"set": "default", "bands": ["g", "r"], "periodogram": True, "all_periods": False}
    assert features.header["settings"] == {"features": expected}
