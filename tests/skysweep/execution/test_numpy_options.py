"""An option given as a numpy value has the effect and the record of the equal Python value."""

import json
from functools import partial

import numpy as np
import pytest

import skysweep
from comparing import assert_same_tables
from toy_curves import build_long_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def small_survey(tmp_path_factory):
    return skysweep.simulate_lightcurves(tmp_path_factory.mktemp("survey") / "curves", objects=60, workers=1)


def assert_same_results(function, directory, numpy_options):
    python_options = json.loads(json.dumps(numpy_options, default=lambda value: value.tolist()))
    expected = function(to=directory / "python", workers=1, **python_options)
    actual = function(to=directory / "numpy", workers=np.int64(1), **numpy_options)
    assert json.dumps(actual.header["settings"]) == json.dumps(expected.header["settings"])
    assert_same_tables(expected, actual)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "find_anomalies",
            {"top": np.int8(100), "seed": np.uint32(3), "grouping": np.False_, "false_rate": np.float32(0.1)},
        ),
        ("inject_flares", {"sigmas": np.array([4, 8]), "count": np.int8(70), "threshold": np.float32(4.7)}),
        ("fit_curves", {"ids": np.arange(1, 3), "around": (np.int64(50), np.float32(99.5))}),
    ],
)
def test_search_takes_numpy_options(small_survey, tmp_path, name, options):
    if "ids" in options:
        options = options | {"ids": small_survey.table().read()["object_id"][:2]}
    assert_same_results(partial(getattr(skysweep, name), small_survey), tmp_path, options)


def test_simulation_takes_numpy_options(tmp_path):
    options = {"objects": np.int16(300), "points": np.uint8(200), "bands": np.array(["g", "r"]), "seed": np.int64(1)}
    assert_same_results(skysweep.simulate_lightcurves, tmp_path, options)


def test_ingest_takes_numpy_options(tmp_path):
    build_long_table().to_parquet(tmp_path / "curves.parquet")
    assert_same_results(partial(skysweep.ingest, tmp_path / "curves.parquet"), tmp_path, {"join": np.float32(0.5)})
