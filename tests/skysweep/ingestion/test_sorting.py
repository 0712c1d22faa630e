import healpy
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skysweep
from skysweep import SkysweepError
from skysweep.ingestion import duplicates, inputs, row_store, sorted_runs, spill
from skysweep.store import zarr_layout
from toy_sky import by_id, random_stars

SMALL_LIMITS = [
    (zarr_layout, "CHUNK_ROWS", 16),
    (zarr_layout, "SHARD_ROWS", 64),
    (spill, "RUN_ROWS", 50),
    (sorted_runs, "_MARK_INTERVAL", 7),
    (duplicates, "_IDS_PER_TASK", 90),
    (row_store, "BYTES_PER_TASK", 6000),
    (inputs, "_FILES_PER_CHECK", 2),
]


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(1, 400), st.integers(1, 7), st.booleans(), st.integers(0, 99))
def test_overlapping_files_give_each_star_once_in_healpix_order(tmp_path_factory, count, files, crowded, seed):
    directory, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(seed)
    stars = random_stars(count, seed)
    if crowded:
        stars["ra"], stars["dec"] = rng.choice([0.0, 10.0, 359.0], count), rng.choice([-90.0, 0.0, 90.0], count)
    downloads = [stars.sample(frac=rng.uniform(0.6, 1.5), replace=True, random_state=rng) for _ in range(files)]
    for number, download in enumerate(downloads):
        download.to_parquet(directory / f"{number}.parquet", index=False)
    with pytest.MonkeyPatch.context() as patch:
        for setting in SMALL_LIMITS:
            patch.setattr(*setting)
        store = skysweep.ingest(f"{directory}/*.parquet", directory / "store", workers=1)

    stored, expected = skysweep.query(store), pd.concat(downloads).drop_duplicates("source_id")
    pd.testing.assert_frame_equal(by_id(stored), by_id(expected), check_exact=True)
    assert store.header["summary"]["rows_left_out"].get("repeated id", 0) == sum(map(len, downloads)) - len(expected)
    pixels = healpy.ang2pix(2**29, stored["ra"].to_numpy(), stored["dec"].to_numpy(), nest=True, lonlat=True)
    assert (np.diff(pixels) >= 0).all()
    index = skysweep.query(store, table="index")
    np.testing.assert_array_equal(np.repeat(index["pixel"], index["count"]), pixels >> 44)


@pytest.mark.slow
def test_a_large_file_is_read_in_parts_by_several_workers(tmp_path):
    stars = random_stars(2_300_000)
    stars.to_parquet(tmp_path / "a.parquet", row_group_size=300_000)
    stored = skysweep.query(skysweep.ingest(tmp_path / "a.parquet", tmp_path / "store", workers=2))
    pd.testing.assert_frame_equal(by_id(stored), by_id(stars), check_exact=True)


def test_fullest_duplicate_survives_across_a_pixel_edge(tmp_path):
    (tmp_path / "a.csv").write_text("source_id,ra,dec,pmra,pmdec\n1,359.99999,0,,\n")
    (tmp_path / "b.csv").write_text("source_id,ra,dec,pmra,pmdec,mag\n1,0.00001,0,3,4,15\n")
    assert skysweep.query(skysweep.ingest(tmp_path, tmp_path / "store")).to_numpy().tolist() == [[1, 1e-5, 0, 3, 4, 15]]


def test_distinct_stars_with_one_id_are_stored_and_reported(tmp_path, caplog):
    for seed in (1, 2):
        random_stars(20, seed).assign(source_id=range(20)).to_csv(tmp_path / f"{seed}.csv", index=False)
    assert skysweep.ingest(tmp_path, tmp_path / "store").table().rows == 40
    assert "share an id with a star elsewhere on the sky: 20" in caplog.text


def test_excluded_rows_are_counted(tmp_path):
    (tmp_path / "a.csv").write_text("source_id,ra,dec,pmra,pmdec\n1,-10,0,,\n2,,5,1,1\n,3,4,1,1\n")
    store = skysweep.ingest(tmp_path / "a.csv", tmp_path / "store")
    assert skysweep.query(store)["ra"].tolist() == [350]
    assert store.header["summary"]["rows_left_out"] == {"no position": 1, "no id": 1}


def test_rerun_reads_only_the_file_that_failed(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(row_store, "BYTES_PER_TASK", 1)
    random_stars(100).assign(source_id=range(100)).to_csv(tmp_path / "a.csv", index=False)
    text = random_stars(20_000).to_csv(index=False)
    (tmp_path / "b.csv").write_text(text + "1,2,x,4,5,6\n")
    with pytest.raises(SkysweepError, match=r"b\.csv"):
        skysweep.ingest(tmp_path, tmp_path / "store", workers=1)
    (tmp_path / "b.csv").write_text(text)
    caplog.set_level("INFO", "skysweep")
    assert skysweep.ingest(tmp_path, tmp_path / "store", workers=1).table().rows == 20_100
    assert "read stars: resuming, with 1 of 2 done" in caplog.text


def test_nothing_is_overwritten_unasked_or_lost_to_a_failed_overwrite(tmp_path):
    random_stars(10).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "b.csv").write_text(random_stars(20_000).to_csv(index=False) + "1,2,x,4,5,6\n")
    skysweep.ingest(tmp_path / "a.csv", tmp_path / "store")
    with pytest.raises(SkysweepError, match="--overwrite"):
        skysweep.ingest(tmp_path / "a.csv", tmp_path / "store")
    with pytest.raises(SkysweepError, match="not a number"):
        skysweep.ingest(tmp_path / "b.csv", tmp_path / "store", overwrite=True)
    assert len(skysweep.query(tmp_path / "store")) == 10
    for target in (tmp_path, tmp_path / "a.csv"):
        with pytest.raises(SkysweepError, match="not a skysweep store"):
            skysweep.ingest(tmp_path / "a.csv", target, overwrite=True)
