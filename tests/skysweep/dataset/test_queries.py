import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import votable
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import skysweep
from skysweep import SkysweepError
from skysweep.io.writers import write_rows
from skysweep.store.schema import Column
from toy_sky import random_stars

STARS = random_stars(80_000)
POSITIONS = SkyCoord(STARS["ra"].to_numpy(), STARS["dec"].to_numpy(), unit="deg")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("query")
    STARS.to_parquet(directory / "a.parquet")
    return skysweep.ingest(directory / "a.parquet", directory / "store").path


@given(st.floats(-10, 370), st.floats(-90, 90), st.floats(0.01, 200))
def test_cone_matches_astropy(store, ra, dec, radius):
    inside = POSITIONS.separation(SkyCoord(ra, dec, unit="deg")).deg <= radius
    assert set(skysweep.query(store, cone=(ra, dec, radius))["source_id"]) == set(STARS["source_id"][inside])


def test_where_top_and_columns_combine(store):
    expected = skysweep.query(store).query("mag < 13 and pmra > 0")[["dec", "source_id"]].head(700)
    actual = skysweep.query(store, where="mag < 13 and pmra > 0", top=700, columns=["dec", "source_id"])
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True))


def test_where_distinguishes_adjacent_ids(store):
    source_id = int(STARS["source_id"][5])
    assert skysweep.query(store, where=f"source_id == {source_id}")["source_id"].tolist() == [source_id]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "magg < 3"}, "The columns are"),
        ({"where": "mag"}, "true or false"),
        ({"where": "mag = 3"}, "cannot be used"),
        ({"where": "mag < @batch"}, "cannot be used"),
        ({"where": "mag < mag.mean()"}, "each row"),
        ({"table": "../x"}, "It has: objects"),
        ({"cone": (0, 95, 1)}, "--cone"),
        ({"top": -1}, "negative"),
    ],
)
def test_a_bad_query_names_its_cause(store, options, cause):
    with pytest.raises(SkysweepError, match=cause):
        skysweep.query(store, **options)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["parquet", "csv", "ecsv", "fits", "vot"])
@pytest.mark.parametrize("table", ["candidates", "members"])
def test_exports_read_back_exactly(result, tmp_path, ending, table):
    path, expected = tmp_path / f"rows.{ending}", skysweep.query(result, table=table)
    assert skysweep.export(result, path, table=table) == len(expected) > 0
    read = pd.read_parquet(path) if ending == "parquet" else Table.read(path, format={"vot": "votable"}.get(ending))
    for name in expected.select_dtypes("number"):
        np.testing.assert_array_equal(read[name], expected[name])
    with pytest.raises(SkysweepError, match="already exists"):
        skysweep.export(result, path)
    assert skysweep.export(result, path, table=table, where="rank < 0", overwrite=True) == 0


def test_text_in_a_csv_is_no_formula(tmp_path):
    names = np.array(["=1+1", "@x", "GD-1"], "T")
    write_rows(tmp_path / "a.csv", (Column("name", "str", "", ""),), iter([{"name": names}]), overwrite=False)
    assert pd.read_csv(tmp_path / "a.csv")["name"].tolist() == ["'=1+1", "'@x", "GD-1"]


def test_a_votable_is_valid_and_its_text_stays_text(tmp_path):
    rows = {
        "name": np.array(["</TD><b> & é", ""], "T"),
        "flag": np.array([True, False]),
        "x": np.array([1e-300, np.nan]),
    }
    schema = (
        Column("name", "str", "", "A <name>"),
        Column("flag", "bool", "", "Any"),
        Column("x", "float64", "deg", "Any"),
    )
    write_rows(tmp_path / "a.vot", schema, iter([rows]), overwrite=False)
    table = votable.parse_single_table(tmp_path / "a.vot", verify="exception").to_table()
    assert table["name"].tolist() == rows["name"].tolist() and table["flag"].tolist() == [True, False]
    assert table["x"].tolist() == [1e-300, None] and table["x"].unit == "deg"


def test_query_accepts_any_case_and_sexagesimal_angles(store):
    typed = skysweep.query(store, table="Objects", cone=("10:40:00", "-0:30:00", "40,5"), columns=["RA", "Source_ID"])
    assert len(typed)
    assert typed.equals(skysweep.query(store, cone=(160, -0.5, 40.5), columns=["ra", "source_id"]))
