import light_curve as lc
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import skysweep
from real_events import iterate_bts_curves
from skysweep.models.curve_models import CurveModel
from skysweep.models.formulas import Formula
from skysweep_kernels.models.curve_fits import fit_shapes
from skysweep_kernels.models.shapes import BAZIN_PROGRAM, compute_shape

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "pi")}
# Each formula, and the ranges of its parameters over 80 days.
PLANTED = {
    "A * (t + C) * exp(B * (t + C))": {"A": (5, 20), "B": (-0.12, -0.05), "C": (0.5, 6)},
    "A * exp(B * (t + C) ** 2)": {"A": (5, 20), "B": (-0.006, -0.002), "C": (-50, -30)},
    "A * exp(B * t) + C": {"A": (5, 20), "B": (-0.1, -0.04), "C": (2, 8)},
    "A / (B + (t + C) ** 2)": {"A": (500, 2000), "B": (50, 200), "C": (-50, -30)},
}


def evaluate_formula(text, time, parameters):
    return eval(text, FUNCTIONS | parameters | {"t": time})


def build_store(directory, fluxes, time, noise):
    rng = np.random.default_rng(0)
    tables = [
        pd.DataFrame({"id": index, "mjd": 58000 + time, "flux": flux, "fluxerr": noise * flux.max()})
        for index, flux in enumerate(fluxes)
    ]
    table = pd.concat(tables)
    table.assign(flux=table["flux"] + table["fluxerr"] * rng.normal(size=len(table))).to_parquet(
        directory / "a.parquet"
    )
    return skysweep.ingest(directory / "a.parquet", directory / "curves")


def test_bazin_fits_of_real_supernovae_are_no_worse_than_light_curves(data):
    curves = list(iterate_bts_curves(data))[::8]
    time, flux, error = map(np.concatenate, zip(*curves, strict=True))
    edges = np.cumsum([0, *(len(curve[0]) for curve in curves)])
    actual = fit_shapes(BAZIN_PROGRAM, 3, True, 0, edges, time, flux, error**-2)[:, 0]
    reference = lc.BazinFit("ceres").many(curves, n_jobs=1, fill_value=np.nan)[:, -1]
    assert np.median(actual) <= np.nanmedian(reference)
    assert np.mean(actual > 1.5 * reference + 0.1) < 0.05


@pytest.mark.parametrize(
    ("model", "function", "truth"),
    [
        (
            "bazin",
            lambda t, a, t0, rise, fall, b: a * np.exp((t0 - t) / fall) / (1 + np.exp((t0 - t) / rise)) + b,
            (9, 30, 3, 14, 2),
        ),
        ("linexp", lambda t, a, b, c, d: a * (t + c).clip(0) * np.exp(b * (t + c)) + d, (2, -0.1, -20, 3)),
        ("A * sin(B * t + C) + D", lambda t, a, b, c, d: a * np.sin(b * t + c) + d, (2, 0.2, 1, 5)),
    ],
    ids=["bazin", "linexp", "formula"],
)
@pytest.mark.slow
def test_fits_attain_scipy_minimum_without_initial_guess(tmp_path, model, function, truth):
    time, grid = np.r_[0, np.sort(np.random.default_rng(1).uniform(0, 100, 70))], np.linspace(0, 100, 20001)
    store = build_store(tmp_path, [function(time, *truth)], time, 0.02)
    result = skysweep.fit_curves(store, tmp_path / "fits", model=model)
    fit, points = skysweep.query(result).iloc[0].to_dict(), skysweep.query(store, table="points")
    best, _ = curve_fit(function, time, points["flux"], truth, points["fluxerr"])
    np.testing.assert_allclose(
        CurveModel.from_name(model).compute_flux(fit, 58000 + grid), function(grid, *best), atol=0.02
    )
    chi2 = (((points["flux"] - function(time, *best)) / points["fluxerr"]) ** 2).sum()
    assert fit["reduced_chi2"] == pytest.approx(chi2 / (len(time) - len(truth)), rel=1e-3)
    if "rise" in fit:
        event = function(grid, *best) - best[-1]
        half = grid[event > event.max() / 2][[0, -1]] - grid[event.argmax()]
        np.testing.assert_allclose(
            [fit["peak_time"] - 58000, -fit["rise"], fit["fall"]], [grid[event.argmax()], *half], atol=0.1
        )
    assert "<img" in skysweep.report(result).read_text()


@pytest.mark.parametrize(
    "text",
    [
        "A * t ** B - C / (t + 2)",
        "A * sqrt(t) * cos(B * t) + C",
        "A / (t - B) ** 2 / log(t + C)",
        "A * (t ** B) ** C",
        "C + -t * A * B ** t",
    ],
)
def test_formula_matches_python_and_round_trips_as_text(text):
    time, values, formula = (
        np.linspace(1, 3, 5),
        {"A": 1.5, "B": 0.7, "C": 0.3, "amplitude": 1.0},
        Formula.from_text(text),
    )
    shape = compute_shape(formula.program, np.array([values[name] for name in formula.parameters]), time)
    expected = evaluate_formula(text, time, values)
    np.testing.assert_allclose(values[formula.amplitude] * shape + values.get(formula.baseline, 0), expected)
    np.testing.assert_allclose(evaluate_formula(str(formula), time, values), expected)


@pytest.mark.parametrize(
    "text", ["basin", "__import__('os').getcwd()", "t.real", "A * t; 1", "t" + "+t" * 400, "band * t"]
)
def test_invalid_model_text_is_rejected(text):
    with pytest.raises(skysweep.SkysweepError):
        CurveModel.from_name(text)


@pytest.mark.parametrize("planted", PLANTED)
@pytest.mark.slow
def test_a_planted_formula_is_recovered(tmp_path, planted):
    rng = np.random.default_rng(2)
    time = np.r_[0, np.sort(rng.uniform(0, 80, 45))]
    drawn = [{name: rng.uniform(*limits) for name, limits in PLANTED[planted].items()} for _ in range(5)]
    *fluxes, test_flux = (evaluate_formula(planted, time, parameters) for parameters in drawn)
    result = skysweep.find_formula(build_store(tmp_path, fluxes, time, 0.015), tmp_path / "formula", parameters=3)
    best = skysweep.query(result).iloc[0]
    assert best["reduced_chi2"] < 1.3
    # The same family, however it is written, fits a new curve that has no noise.
    (tmp_path / "new").mkdir()
    fit = skysweep.fit_curves(
        build_store(tmp_path / "new", [test_flux], time, 1e-5), tmp_path / "fit", model=best["formula"]
    )
    assert skysweep.query(fit)["reduced_chi2"][0] < 3, best["formula"]


@pytest.mark.parametrize(("name", "value"), [("around", (0, 0)), ("around", (-1, 5)), ("parameters", 7), ("steps", 0)])
def test_invalid_settings_are_rejected_before_the_survey_is_opened(tmp_path, name, value):
    with pytest.raises(skysweep.SkysweepError, match=f"^{name} must be"):
        skysweep.find_formula(tmp_path / "missing", tmp_path / "formula", **{name: value})
