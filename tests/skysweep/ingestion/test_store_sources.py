import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import skysweep
from comparing import assert_same_tables
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.ingestion import store_sources
from toy_sky import random_stars


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(store_sources, "BYTES_PER_TASK", 2**15)


def assert_join_matches_files(parts, directory, **options):
    files = [directory / f"{number}.parquet" for number in range(len(parts))]
    for part, file in zip(parts, files, strict=True):
        part.to_parquet(file)
    stores = [skysweep.ingest(file, file.with_suffix(".zarr"), **options) for file in files]
    expected = skysweep.ingest(files, directory / "whole", **options)
    assert_same_tables(expected, skysweep.ingest(directory / "?.zarr", directory / "of stores"))
    assert_same_tables(expected, skysweep.ingest([stores[0], *files[1:]], stores[0].path, overwrite=True, **options))
    return expected


def test_stars(tmp_path):
    stars = random_stars(3000).assign(ruwe=1.5)
    expected = assert_join_matches_files([stars[:2000].drop(columns="mag"), stars[1500:]], tmp_path, keep=["ruwe"])
    assert expected.table().rows == 3000


def test_features_with_text_ids(data, tmp_path):
    table = pd.read_parquet(data / "snad" / "features.parquet").iloc[:300, :12]
    text_rows = table[200:].astype({table.columns[0]: str})
    text_rows.iloc[::2, 0] = "ZTF" + text_rows.iloc[::2, 0]
    assert_join_matches_files([table[:200], text_rows], tmp_path, kind="features")


def test_light_curves_keep_their_aliases(data, tmp_path):
    points = pd.read_parquet(data / "ztf" / "white_dwarfs.parquet")
    files = [tmp_path / f"{name}.parquet" for name in "ab"]
    early = points["mjd"] < points["mjd"].median()
    points[early].to_parquet(files[0])
    points[~early | (points.index % 7 == 0)].to_parquet(files[1])
    expected = skysweep.ingest(files, tmp_path / "whole")
    joined = skysweep.ingest([skysweep.ingest(file, file.with_suffix("")) for file in files], tmp_path / "joined")
    for table, columns in (
        ("points", ["object_id", "band", "time", "mag", "magerr"]),
        ("aliases", ["id", "object_id"]),
    ):
        one, other = (skysweep.query(store, table=table)[columns].sort_values(columns) for store in (expected, joined))
        np.testing.assert_array_equal(one, other)
    assert joined.table("aliases").rows > 2 * joined.table().rows


@pytest.mark.slow
def test_alerts(data, alerts, tmp_path):
    inputs = [data / "alerts" / "ztf_alerts.tar.gz", data / "alerts" / "rubin"]
    expected = skysweep.ingest(inputs, tmp_path / "whole")
    joined = skysweep.ingest([alerts, skysweep.ingest(inputs[1], tmp_path / "rubin")], tmp_path / "joined")
    for name in ("objects", "images"):
        one, other = (
            store.table(name).read_rows(skysweep.query(store)["candid"].argsort()) for store in (expected, joined)
        )
        assert list(one) == list(other)
        for column in one:
            np.testing.assert_array_equal(one[column], other[column])
    candid = skysweep.query(joined)["candid"][5]
    assert skysweep.query(joined, ids=[candid])["candid"].tolist() == [candid]


def test_numbered_rows_stay_distinct(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    stores = [skysweep.ingest(tmp_path / "a.csv", tmp_path / name, kind="features") for name in "bc"]
    joined = skysweep.query(skysweep.ingest(stores, tmp_path / "joined"))
    assert sorted(joined["object_id"]) == ["b:0", "b:1", "c:0", "c:1"]


@pytest.mark.slow
def test_a_search_of_two_sectors_is_that_of_one_store_of_both(data, tmp_path):
    files = sorted((data / "transits" / "kepler20").glob("*.fits*"))[:4]
    halves = [str(skysweep.ingest(files[half::2], tmp_path / f"{half}.zarr").path) for half in (0, 1)]
    command = ["-q", "transits", *halves, "--signals", "1", "--to", str(tmp_path / "two.zarr")]
    assert CliRunner().invoke(main, command).exit_code == 0
    one = skysweep.find_transits(skysweep.ingest(files, tmp_path / "all"), tmp_path / "one", signals=1)
    assert one.table().rows
    assert_same_tables(one, skysweep.open_store(tmp_path / "two.zarr"))
    merged = skysweep.open_store(tmp_path / "two.survey.zarr")
    again = skysweep.find_flares(halves[::-1], tmp_path / "two.zarr", overwrite=True)
    assert again.find_source("lightcurves").header["id"] == merged.header["id"]
    (tmp_path / "plan.toml").write_text('inputs = "?.zarr"\n[searches.flares]')
    assert skysweep.estimate(tmp_path / "plan.toml").attrs["points"] == merged.table("points").rows


def test_a_search_does_not_overwrite_a_survey_that_has_the_name_of_its_copy(tmp_path):
    stores = []
    for number, name in enumerate(("a", "b", "odd.survey.zarr")):
        (tmp_path / "rows.csv").write_text(f"id,x\n{number},2\n")
        stores.append(skysweep.ingest(tmp_path / "rows.csv", tmp_path / name, kind="features"))
    with pytest.raises(SkysweepError, match="holds something else"):
        skysweep.find_anomalies(stores[:2], tmp_path / "odd.zarr", overwrite=True)
    assert skysweep.query(stores[2].path)["object_id"].tolist() == [2]


@pytest.mark.slow
def test_incompatible_stores_are_reported(survey, result, curves, features, tmp_path):
    for stores, cause in (([survey, curves], "cannot share"), ([result], "only surveys"), ([features], "computed")):
        with pytest.raises(SkysweepError, match=cause):
            skysweep.ingest(stores, tmp_path / "joined")
