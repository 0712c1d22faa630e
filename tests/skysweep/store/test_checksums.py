"""Damage to any stored file is an error that names the file, on reading and in `verify`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from hypothesis import assume, given
from hypothesis import strategies as st

import skysweep
from crash_points import read_snapshot
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.dataset import verification
from skysweep.store import zarr_layout
from skysweep.store.checksums import append_checksum
from skysweep.store.reader import Table
from skysweep.store.schema import Column


@pytest.fixture(scope="module")
def stars(tmp_path_factory):
    """A survey with two chunks in each shard."""
    directory, rng, row_count = tmp_path_factory.mktemp("stars"), np.random.default_rng(0), 40_000
    columns = {name: rng.uniform(1, 9, row_count) for name in ("ra", "dec", "pmra", "pmdec")}
    pd.DataFrame(columns).assign(source_id=np.arange(row_count)).to_parquet(directory / "stars.parquet")
    return skysweep.ingest(directory / "stars.parquet", directory / "stars.zarr")


@pytest.fixture
def store_path(stars, tmp_path):
    return shutil.copytree(stars.path, tmp_path / "copy.zarr")


def flip_bit(path, offset, bit=0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    path.write_bytes(content)


def get_verify_error(path, **options):
    with pytest.raises(SkysweepError) as raised:
        skysweep.verify_store(path, **options)
    return str(raised.value)


def test_checksum_has_the_check_value_of_crc32c():
    assert append_checksum(b"123456789")[-4:] == (0xE3069283).to_bytes(4, "little")


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (Column("x", "float64", "", "x"), np.arange(10.0)),
        (Column("x", "str", "", "x"), list("abcdefghié")),
        (Column("x", "float32", "", "x", shape=(2, 2)), np.arange(12).reshape(3, 2, 2)),
    ],
    ids=["numbers", "text", "images"],
)
def test_flip_in_any_byte_of_a_shard_is_detected(tmp_path, monkeypatch, column, values):
    for name, value in {"CHUNK_ROWS": 4, "SHARD_ROWS": 16, "IMAGES_PER_SHARD": 4}.items():
        monkeypatch.setattr(zarr_layout, name, value)
    zarr_layout.write_table(tmp_path, (column,), {"x": values})
    (shard,) = (path for path in (tmp_path / "x" / "c").rglob("*") if path.is_file())
    for offset in range(shard.stat().st_size):
        flip_bit(shard, offset, offset % 8)
        with pytest.raises(SkysweepError, match=re.escape(f"{shard} is missing or damaged")):
            Table(tmp_path).read()
        flip_bit(shard, offset, offset % 8)
    np.testing.assert_array_equal(Table(tmp_path).read()["x"], values)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 2**19))
def test_zeroed_range_is_detected(stars, tmp_path_factory, position, length):
    table_path = shutil.copytree(stars.path / "objects", tmp_path_factory.mktemp("zeroed") / "objects")
    original = (shard := table_path / "pmra" / "c" / "0").read_bytes()
    start = int(position * len(original))
    damaged = (original[:start] + bytes(length) + original[start + length :])[: len(original)]
    assume(damaged != original)
    shard.write_bytes(damaged)
    with pytest.raises(SkysweepError, match=re.escape(str(shard))):
        Table(table_path).read(["pmra"])


def test_xarray_checks_the_same_checksum(store_path):
    flip_bit(store_path / "objects" / "pmra" / "c" / "0", 5000)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(store_path, group="objects")["pmra"].load()


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text"),
    [
        ("zarr.json", '"kind": "stars"', '"kind": "stare"'),
        ("zarr.json", '"format_version": 2', '"format_version": 1'),
        ("zarr.json", '"skysweep": {', '"skysweeq": {'),
        ("zarr.json", "skysweep_crc32c", "skysweep_crc32b"),
        ("zarr.json", '"attributes"', "\0" * 12),
        ("objects/zarr.json", "40000", "30000"),
        ("objects/zarr.json", '"int64"', '"float64"'),
        ("objects/zarr.json", "mas / yr", "was / yr"),
    ],
)
def test_changed_metadata_is_an_error(store_path, file_name, old_text, new_text):
    path = store_path / file_name
    path.write_text(path.read_text().replace(old_text, new_text))
    with pytest.raises(SkysweepError, match=re.escape(f"{path} is missing or damaged")):
        skysweep.query(store_path)
    assert str(path) in get_verify_error(store_path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_store_is_intact_after_zarr_rewrites_its_metadata(stars, store_path):
    xr.Dataset({"weight": ("row", [1.0])}).to_zarr(store_path, group="user_table", mode="a")
    for path in (store_path, store_path / "objects"):
        zarr.open_group(path).attrs["comment"] = "added by a user"
    assert (store_path / "zarr.json").read_text().count("\n") > 100
    pd.testing.assert_frame_equal(skysweep.query(store_path), skysweep.query(stars))
    assert skysweep.verify_store(store_path)["has_checksums"]


def test_verify_reads_every_file_and_writes_nothing(store_path):
    snapshot = read_snapshot(store_path)
    outcome = CliRunner().invoke(main, ["verify", str(store_path)])
    file_count = sum(content is not None for content in snapshot.values())
    assert (outcome.exit_code, outcome.stdout) == (0, f"All {file_count} files are intact: {store_path}\n")
    assert read_snapshot(store_path) == snapshot


def test_verify_names_damage_to_each_file(store_path):
    for path in [path for path in store_path.rglob("*") if path.is_file()]:
        original = path.read_bytes()
        if path.name == "zarr.json":
            path.write_bytes(original.replace(b'"shape": [', b'"shape": [1', 1))
        else:
            flip_bit(path, 20)
        assert f"{path} is missing or damaged" in get_verify_error(store_path)
        path.write_bytes(original)


@pytest.mark.slow
def test_verify_on_workers_lists_all_damaged_files(store_path, monkeypatch):
    monkeypatch.setattr(verification, "_MAX_FILES_PER_TASK", 2)
    flipped, missing = store_path / "objects" / "ra" / "c" / "0", store_path / "index" / "count" / "c" / "0"
    flip_bit(flipped, 100_000)
    missing.unlink()
    outcome = CliRunner().invoke(main, ["verify", str(store_path), "--workers", "2", "--cluster", "local"])
    assert outcome.exit_code == 1 and "Dashboard" in outcome.stderr and "2 of 19 files failed" in outcome.stderr
    assert set(re.findall(r"(\S+) is missing or damaged", outcome.stderr)) == {str(flipped), str(missing)}


@pytest.mark.slow
def test_verify_detects_damage_in_a_bucket(stars, bucket):
    store = skysweep.ingest(stars, f"{bucket}/verified.zarr")
    assert skysweep.verify_store(store)["file_count"] == 19
    flip_bit(shard := store.path / "objects" / "dec" / "c" / "0", 100_000)
    assert f"{shard} is missing or damaged" in get_verify_error(store)


@pytest.mark.slow
def test_damaged_neighbour_index_is_an_error(tmp_path):
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "c"])
    features.assign(id=np.arange(300)).to_parquet(tmp_path / "features.parquet")
    survey = skysweep.ingest(tmp_path / "features.parquet", tmp_path / "features.zarr", kind="features")
    result = skysweep.mine(survey, tmp_path / "mined.zarr", like=[1], workers=1)
    index_files = sorted(result.path.glob("neighbours/*/*.npy"))
    assert len(index_files) > 2
    for path in index_files:
        flip_bit(path, -1)
        with pytest.raises(SkysweepError, match=re.escape(f"{path} is missing or damaged")):
            skysweep.find_similar(result, 1)
        assert str(path) in get_verify_error(result)
        flip_bit(path, -1)
    assert len(skysweep.find_similar(result, 1)) == 20
    index_files[0].unlink()
    assert str(index_files[0]) in get_verify_error(result)
