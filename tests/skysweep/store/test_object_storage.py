"""On a real S3 server."""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

import skysweep
from app_client import AppClient
from comparing import assert_same_tables
from skysweep import SkysweepError
from skysweep.core.filesystem import resolve_path
from skysweep.engine.partitioned_table import read_partition, write_partition
from skysweep.store import locks
from skysweep.store.writer import open_writer

pytestmark = pytest.mark.slow


def upload_files(paths, directory):
    for path in paths:
        (UPath(directory) / path.name).write_bytes(path.read_bytes())
    return directory


def test_stars_go_from_a_bucket_to_a_result_in_it(bucket, survey, result, tmp_path):
    skysweep.export(survey, f"{bucket}/stars/[a] b.parquet")
    stars = skysweep.ingest(f"{bucket}/stars/*.parquet", f"{bucket}/stars [1].zarr")
    assert_same_tables(survey, stars, ["objects", "index"])
    actual = skysweep.find_streams(f"{bucket}/stars [1].zarr/", f"{bucket}/streams.zarr", workers=2)
    assert_same_tables(result, actual)
    assert {path.name for path in UPath(actual.path).iterdir()} == {
        *actual.table_names,
        "zarr.json",
        "performance.html",
    }
    assert "Stellar streams" in skysweep.report(f"{bucket}/streams.zarr").read_text()
    assert len(skysweep.export_tracks(actual, f"{bucket}/tracks")) == 2
    matched = skysweep.find_streams(survey, tmp_path / "named", known=f"{bucket}/tracks")
    assert skysweep.query(matched)["name"].tolist() == ["skysweep-1"]
    members = xr.open_zarr(f"{bucket}/streams.zarr", group="members")
    np.testing.assert_array_equal(members["source_id"], result.table("members").read()["source_id"])
    with pytest.raises(SkysweepError, match="already exists"):
        skysweep.find_streams(stars, f"{bucket}/streams.zarr")
    with pytest.raises(SkysweepError, match="is not a skysweep store"):
        skysweep.find_streams(stars, f"{bucket}/stars", overwrite=True)


@pytest.mark.parametrize(
    "pattern",
    [
        "gaia/formats/archive_dr3*",
        "gaia/m33*",
        "gaia/formats/dr3_1000rows.fits",
        "ztf/irsa_query.csv",
        "ztf/bts_snia.parquet",
        "ztf/bulk_dr5.parquet",
        "transits/kic1430163/*",
    ],
)
def test_each_format_reads_as_it_does_from_a_disk(bucket, data, tmp_path, pattern):
    paths = sorted(data.glob(pattern))
    remote = skysweep.ingest(upload_files(paths, f"{bucket}/{tmp_path.name}"), f"{bucket}/{tmp_path.name}.zarr")
    assert_same_tables(skysweep.ingest(paths, tmp_path / "local"), remote)


def test_the_miner_keeps_its_index_in_a_bucket_and_a_result_can_be_replaced(bucket, variables, tmp_path):
    local = skysweep.mine(variables, tmp_path / "mined", templates=20)
    remote = skysweep.mine(variables, f"{bucket}/mined", templates=20)
    assert_same_tables(local, remote)
    object_id = skysweep.query(variables, top=1)["object_id"][0]
    pd.testing.assert_frame_equal(skysweep.find_similar(remote, object_id), skysweep.find_similar(local, object_id))
    flares = skysweep.find_flares(variables, f"{bucket}/mined", overwrite=True)
    assert {path.name for path in UPath(flares.path).iterdir()} == {
        *flares.table_names,
        "zarr.json",
        "performance.html",
    }


def test_remote_store_path_is_accepted_as_any_path(bucket, variables, tmp_path):
    copy = skysweep.ingest(variables, f"{bucket}/copy").path
    first = skysweep.query(copy, top=1)["object_id"][0]
    assert skysweep.query(copy, ids=first)["object_id"].tolist() == [first]
    skysweep.export(copy, copy.with_name("known.csv"))
    actual = skysweep.find_anomalies(copy, copy.with_name("odd"), known=copy.with_name("known.csv"), top=5)
    assert skysweep.query(actual)["known"].ne("").all()
    assert_same_tables(skysweep.open_store(copy), skysweep.ingest(copy, tmp_path / "back"))
    with skysweep.review(actual.path, port=0, wait=False) as server:
        assert AppClient(server.url).load_page(server.link).get_api("entries").json()["total"] == 5


@pytest.fixture(scope="module")
def partition_file(bucket):
    rows = np.arange(60_000)
    columns = {"n": rows, "half": rows.astype("f4") / 2, "odd": rows % 2 == 1, "text": "é" + rows.astype("T")}
    return write_partition(resolve_path(f"{bucket}/piece"), columns).path, columns


@given(
    st.slices(60_000).filter(lambda rows: rows.step in (None, 1))
    | st.lists(st.integers(0, 59_999), max_size=5).map(lambda rows: np.array(rows, int))
)
def test_any_rows_of_a_remote_partition_file_are_read(partition_file, rows):
    path, columns = partition_file
    for name, values in read_partition(path, rows=rows).items():
        np.testing.assert_array_equal(values, columns[name][rows])


def test_a_plan_in_a_bucket_takes_relative_paths_from_there(bucket, variables):
    plan = UPath(f"{bucket}/plans/mine.toml")
    plan.write_text(f'survey = "{variables.path}"\n[searches.flares]')
    assert str(skysweep.sweep(str(plan))["flares"].path) == f"{bucket}/plans/mine-sweep/flares.zarr"
    assert skysweep.status(str(plan))[0]["state"] == "finished"


def test_a_missing_shard_is_an_error(bucket, variables):
    features = skysweep.compute_features(variables, f"{bucket}/features", periodogram=False)
    (features.path / "features" / "ra" / "c" / "0").unlink()
    with pytest.raises(SkysweepError, match="missing or damaged"):
        skysweep.query(features)


def test_lock_is_exclusive_and_ends_with_its_process(bucket):
    hold = "import sys, skysweep.store.writer as d\nwith d.open_writer(sys.argv[1], False): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", hold, f"{bucket}/held"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(SkysweepError, match="Another run is writing"), open_writer(f"{bucket}/held", False):
            pass
        holder.kill()
    with open_writer(f"{bucket}/held", False) as writer:
        assert json.loads((writer.work_directory / "lock-2").read_text())["renewed"] <= time.time()


def test_writer_with_an_expired_lease_cannot_publish(bucket, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(locks._Lease, "_renew_periodically", lambda self: None)
    with open_writer(f"{bucket}/lapsed", False) as expired, open_writer(f"{bucket}/lapsed", False) as second:
        with pytest.raises(SkysweepError, match="Another run"):
            expired.publish_tables(expired.get_staging_directory("a"), "stars", [], {})
        assert second.publish_tables(second.get_staging_directory("b"), "stars", [], {}).kind == "stars"


@pytest.mark.parametrize(
    ("url", "cause"),
    [("nosuch://a/b", "cannot be reached"), ("s3:/sky/x", "lost a slash"), ("ftp://me:secret@127.0.0.1/x", "password")],
)
def test_a_bad_url_is_rejected(url, cause):
    with pytest.raises(SkysweepError, match=cause):
        skysweep.info(url)


def test_wrong_credentials_are_reported(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    done = subprocess.run([sys.executable, "-m", "skysweep", "info", f"{bucket}/x"], capture_output=True, text=True)
    assert done.returncode == 1 and "credentials" in done.stderr and "Traceback" not in done.stderr
