import json
import shutil
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from mocpy import MOC

import skysweep
from skysweep import SkysweepError
from skysweep.store import reader, zarr_layout
from skysweep.store.reader import Table
from skysweep.store.schema import Column
from skysweep.store.writer import open_writer


@pytest.fixture
def copy(survey, tmp_path):
    return shutil.copytree(survey.path, tmp_path / "copy")


@pytest.mark.slow
def test_xarray_reads_identical_tables_without_warnings(survey, result):
    for store in (survey, result):
        for name in store.table_names:
            with warnings.catch_warnings(action="error"):
                reference = xr.open_zarr(store.path, group=name).compute()
            for column, values in store.table(name).read().items():
                np.testing.assert_array_equal(reference[column].values, values)


@pytest.mark.parametrize("dtype", ["str", "bool", "int8", "int64", "float32", "float64"])
def test_the_metadata_is_what_zarr_would_write(tmp_path, dtype):
    zarr_layout.create_table(tmp_path, (Column("x", dtype, "", "Anything"),), 40_000)
    blosc = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    options = {
        "chunks": (2**15,),
        "shards": (2**20,),
        "dimension_names": ["row"],
        "attributes": {"long_name": "Anything"},
    }
    zarr.create_array(
        reference := {}, shape=(40_000,), dtype=dtype, compressors=[blosc, zarr.codecs.Crc32cCodec()], **options
    )
    assert json.loads((tmp_path / "x" / "zarr.json").read_text()) == json.loads(reference["zarr.json"].to_bytes())


@given(st.integers(0, 70), st.lists(st.integers(0, 70), max_size=10))
def test_any_ranges_read_back_across_chunks_shards_and_batches(tmp_path_factory, rows, edges):
    path = tmp_path_factory.mktemp("table") / "table"
    table = {"number": np.arange(rows), "text": [f"é{row}" for row in range(rows)]}
    ranges = np.sort(np.minimum(edges[: len(edges) // 2 * 2], rows)).astype(int).reshape(-1, 2)
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in (
            (zarr_layout, "CHUNK_ROWS", 4),
            (zarr_layout, "SHARD_ROWS", 16),
            (reader, "BATCH_ROWS", 24),
        ):
            patch.setattr(module, name, value)
        zarr_layout.write_table(path, (Column("number", "int64", "", "n"), Column("text", "str", "", "t")), table)
        read = Table(path).read(ranges=ranges)
    expected = [row for start, stop in ranges for row in range(start, stop)]
    assert read["number"].tolist() == expected
    assert read["text"].tolist() == [f"é{row}" for row in expected]
    assert xr.open_zarr(path)["number"].values.tolist() == list(range(rows))


def test_part_of_a_shard_cannot_be_written(copy):
    with pytest.raises(ValueError, match="complete shard"):
        Table(copy / "objects").arrays["ra"].write_shard(0, np.zeros(10))


@pytest.mark.parametrize(
    "damage", [None, lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[1000:]]
)
def test_a_missing_or_cut_shard_is_an_error_not_zeros(copy, damage):
    shard = copy / "objects" / "pmra" / "c" / "0"
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    with pytest.raises(SkysweepError, match=r"pmra.*missing or damaged"):
        skysweep.query(copy)


def test_a_newer_format_is_rejected(copy):
    root = json.loads((copy / "zarr.json").read_text())
    root["attributes"]["skysweep"]["format_version"] += 1
    (copy / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(SkysweepError, match="Upgrade"):
        skysweep.open_store(copy)


def test_an_unfinished_store_is_rejected_by_name_and_has_one_writer(tmp_path):
    with open_writer(tmp_path / "half", overwrite=False):
        with pytest.raises(SkysweepError, match="Another run"), open_writer(tmp_path / "half", overwrite=True):
            pass
        with pytest.raises(SkysweepError, match="half is unfinished"):
            skysweep.info(tmp_path / "half")


@pytest.mark.slow
def test_the_moc_covers_the_stars_and_little_else(survey, result, tmp_path):
    import astropy.units as u

    moc = MOC.load(str(skysweep.export_area(result.path, tmp_path / "area.fits")))
    stars = pd.DataFrame(survey.table().read(["ra", "dec"]))
    assert moc.contains_lonlat(stars["ra"].to_numpy() * u.deg, stars["dec"].to_numpy() * u.deg).all()
    assert moc.sky_fraction * 41253 == pytest.approx(np.pi * 9**2, rel=0.08)


@pytest.mark.slow
def test_scattered_rows_do_not_each_hold_a_chunk(curves):
    points, starts = curves.table("points"), np.arange(0, 2_000_000, 70_000)
    tracemalloc.start()
    read = points.read(["time"], np.stack([starts, starts + 10], axis=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(read["time"]) == 290 and peak < 1e6
