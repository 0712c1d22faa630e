"""A kill or a failure at any point of an overwrite leaves the old store or the new one."""

import errno
import json
import os
import shutil
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import skysweep
from crash_points import read_snapshot, record_crash_points, restore_snapshot
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.core.filesystem import is_remote, list_names, read_bytes, resolve_path, write_atomic
from skysweep.engine.context import SearchOutput, open_search_context
from skysweep.store import locks, publication
from skysweep.store.header import HEADER_VALIDITY_SECONDS, PENDING_KEY, read_header
from skysweep.store.schema import Column
from skysweep.store.writer import StoreWriter, open_writer
from toy_curves import build_long_table

pytestmark = pytest.mark.slow

SCHEMA = (Column("value", "int64", "", "Any number"),)
OLD_CONTENT = {"tables": {"candidates": [1, 2], "obsolete": [3]}, "files": {"plots/a": b"old", "notes/n": b"old"}}
NEW_CONTENT = {"tables": {"candidates": [4, 5], "added": [6]}, "files": {"plots/b": b"new"}}


@pytest.fixture(params=["disk", "s3"])
def target(request, tmp_path, monkeypatch):
    # A restored lease names this process, which stands for one that was killed.
    monkeypatch.setattr(locks, "has_ended", lambda holder: True)
    monkeypatch.setattr(publication, "HEADER_VALIDITY_SECONDS", 0)
    directory = tmp_path if request.param == "disk" else f"{request.getfixturevalue('bucket')}/{tmp_path.name}"
    return resolve_path(f"{directory}/target.zarr")


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Two surveys of the same objects, each with its sorted times."""
    directory, table = tmp_path_factory.mktemp("nights"), build_long_table(objects=3, points=6)
    surveys = []
    for number in range(2):
        (points := table[number::2]).to_parquet(path := directory / f"{number}.parquet")
        surveys.append((skysweep.ingest(path, path.with_suffix(".zarr")), sorted(points["mjd"])))
    return surveys


@contextmanager
def record_publication(target):
    """Record from the start of the publication until the work directory has been removed."""
    calls, publish = [], StoreWriter.publish_tables
    with pytest.MonkeyPatch.context() as patch, record_crash_points(target, lambda: bool(calls)) as snapshots:
        patch.setattr(
            StoreWriter,
            "publish_tables",
            lambda *arguments, **options: calls.append(1) or publish(*arguments, **options),
        )
        yield snapshots


def write_result(survey, target, content):
    with open_search_context(survey, target, {}, 1, "local", True) as run:
        for name, data in content["files"].items():
            attachment, _, file_name = name.partition("/")
            write_atomic(run.add_attachment(attachment, "token") / file_name, data)
        tables = {name: (SCHEMA, {"value": values}) for name, values in content["tables"].items()}
        return run.commit("custom", SearchOutput(tables))


def read_result(target):
    store = skysweep.open_store(target)
    tables = {name: store.table(name).read()["value"].tolist() for name in store.table_names if name != "area"}
    files = {
        f"{attachment}/{name}": read_bytes(store.locate_member(attachment) / name)
        for attachment in store.header.get("attachments", ())
        for name in list_names(store.locate_member(attachment))
    }
    return {"tables": tables, "files": files}


def read_with_xarray(target, table, column):
    return xr.open_zarr(str(target), group=table, chunks=None)[column].values.tolist()


def read_times(target):
    return sorted(skysweep.query(target, table="points", columns=["time"])["time"])


def is_pending(snapshot):
    return PENDING_KEY in json.loads(snapshot["zarr.json"])["attributes"]["skysweep"]


@pytest.fixture
def result_snapshots(nights, target):
    write_result(nights[0][0], target, OLD_CONTENT)
    write_atomic(target / "user.txt", "not part of the store")
    with record_publication(target) as snapshots:
        write_result(nights[0][0], target, NEW_CONTENT)
    return snapshots


def test_kill_leaves_old_or_new_result_and_next_writer_recovers_it(target, result_snapshots):
    contents = []
    for snapshot in result_snapshots:
        restore_snapshot(target, snapshot)
        contents.append(content := read_result(target))
        assert content in (OLD_CONTENT, NEW_CONTENT)
        if is_pending(snapshot):
            with pytest.raises(KeyError):
                read_with_xarray(target, "candidates", "value")
            with open_writer(target, overwrite=True):
                pass
        assert read_result(target) == content
        assert read_with_xarray(target, "candidates", "value") == content["tables"]["candidates"]
        members = {*content["tables"], *(name.partition("/")[0] for name in content["files"])}
        assert set(list_names(target)) - {".skysweep-work", "performance.html"} == {
            *members,
            "area",
            "zarr.json",
            "user.txt",
        }
    commit_index = contents.index(NEW_CONTENT)
    assert commit_index > 0 and OLD_CONTENT not in contents[commit_index:]
    assert sum(map(is_pending, result_snapshots)) >= 8
    assert not any(name.startswith(".skysweep-work") for name in result_snapshots[-1])


def test_kill_during_recovery_leaves_the_new_result(target, result_snapshots):
    pending_snapshots = list(filter(is_pending, result_snapshots))
    restore_snapshot(target, pending_snapshots[len(pending_snapshots) // 2])
    output = CliRunner().invoke(main, ["verify", str(target)]).output
    assert "files are intact" in output and "overwrite of this store is unfinished" in output
    # Even a command that is then refused completes the publication.
    with record_crash_points(target) as snapshots, pytest.raises(SkysweepError, match="already exists"):
        skysweep.simulate_stars(target)
    assert len(snapshots) > 5 and read_snapshot(target).keys() == result_snapshots[-1].keys()
    for snapshot in snapshots:
        restore_snapshot(target, snapshot)
        assert read_result(target) == NEW_CONTENT


def test_removed_work_directory_is_an_error_and_the_store_can_be_written_again(nights, target, result_snapshots):
    snapshot = next(filter(is_pending, result_snapshots))
    restore_snapshot(target, {name: data for name, data in snapshot.items() if not name.startswith(".skysweep-work")})
    with pytest.raises(SkysweepError, match="work directory was removed"):
        skysweep.query(target)
    skysweep.ingest(nights[0][0], target, overwrite=True)
    assert read_times(target) == nights[0][1]


@pytest.mark.parametrize("scenario", ["in place", "from other stores", "first write"])
def test_kill_during_ingest_loses_no_point_and_the_same_command_completes(nights, target, scenario):
    (old_store, old_times), (night_store, night_times) = nights
    new_times = sorted(old_times + night_times)
    if scenario != "first write":
        restore_snapshot(
            target,
            {name: data for name, data in read_snapshot(old_store.path).items() if data or not is_remote(target)},
        )
    inputs = [target if scenario == "in place" else old_store, night_store]
    with record_publication(target) as snapshots:
        skysweep.ingest(inputs, target, overwrite=True)

    # Every state is read. A rerun takes a second in S3, so only a sample of them is rerun there.
    rerun_indices = set(np.linspace(0, len(snapshots) - 1, 4 if is_remote(target) else 25).astype(int))
    current_snapshot, observed_times = None, []
    for index, snapshot in enumerate(snapshots):
        restore_snapshot(target, snapshot, current_snapshot)
        current_snapshot = snapshot
        if scenario == "first write" and "zarr.json" not in snapshot:
            with pytest.raises(SkysweepError, match="unfinished"):
                read_times(target)
        else:
            observed_times.append(read_times(target))
        if index in rerun_indices or (not is_remote(target) and index < 25):
            skysweep.verify_store(skysweep.ingest(inputs, target, overwrite=True))
            assert sorted(read_with_xarray(target, "points", "time")) == new_times
            current_snapshot = None
    assert all(times in (old_times, new_times) for times in observed_times)
    assert observed_times[-1] == new_times and (scenario == "first write" or observed_times[0] == old_times)


def test_finished_plan_completes_an_interrupted_overwrite(nights, tmp_path):
    plan_path, target = tmp_path / "plan.toml", tmp_path / "sweep" / "survey.zarr"
    for store, _ in nights:
        plan_path.write_text(f'inputs = "{store.path}"\nto = "sweep"\n[searches.flares]')
        with record_publication(target) as snapshots:
            skysweep.sweep(plan_path, overwrite=True, workers=1)
    restore_snapshot(target, next(filter(is_pending, snapshots)))
    skysweep.sweep(plan_path, workers=1)
    assert sorted(read_with_xarray(target, "points", "time")) == nights[1][1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"candidates/x": b"x"}, "reserved or repeated"),
        ({"zarr.json/x": b"x"}, "reserved or repeated"),
        ({"figures/x": b"x"}, "figures is not part of the store"),
    ],
)
def test_conflicting_attachment_leaves_the_old_result(nights, tmp_path, files, message):
    write_result(nights[0][0], target := tmp_path / "result", OLD_CONTENT | {"files": {}})
    write_atomic(target / "figures" / "mine.png", b"the user's")
    with pytest.raises(SkysweepError, match=message):
        write_result(nights[0][0], target, NEW_CONTENT | {"files": files})
    assert read_result(target)["tables"] == OLD_CONTENT["tables"]
    assert list_names(target / "figures") == ["mine.png"]


def test_attachment_without_files_removes_its_predecessor(nights, tmp_path):
    write_result(nights[0][0], target := tmp_path / "result", OLD_CONTENT)
    with open_search_context(nights[0][0], target, {}, 1, "local", True) as run:
        run.add_attachment("plots", "token")
        run.commit("custom", SearchOutput({"candidates": (SCHEMA, {"value": [7]})}))
    assert set(list_names(target)) == {"zarr.json", "candidates", "area"}


def test_io_error_at_any_rename_leaves_the_old_or_the_new_survey(nights, tmp_path, monkeypatch):
    (old_store, old_times), (night_store, night_times) = nights
    target, publish_store, observed_times = tmp_path / "all.zarr", publication.publish_store, []

    def publish_with_failure(*arguments):
        remaining = iter(range(len(observed_times)))

        def wrap_operation(operation):
            def run_operation(*paths):
                if next(remaining, None) is None:
                    raise OSError(errno.EIO, "injected")
                return operation(*paths)

            return run_operation

        with pytest.MonkeyPatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(os, name, wrap_operation(getattr(os, name)))
            publish_store(*arguments)

    monkeypatch.setattr("skysweep.store.writer.publish_store", publish_with_failure)
    result = None
    while result is None:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(old_store.path, target)
        with suppress(OSError):
            result = skysweep.ingest([target, night_store], target, overwrite=True)
        observed_times.append(read_times(target))
    assert len(observed_times) > 8 and PENDING_KEY not in read_header(target)
    assert observed_times == [old_times] * 3 + [sorted(old_times + night_times)] * (len(observed_times) - 3)


def test_open_table_never_returns_rows_of_the_store_that_replaced_it(target, tmp_path, monkeypatch):
    monkeypatch.setattr(publication, "HEADER_VALIDITY_SECONDS", HEADER_VALIDITY_SECONDS)
    stars = pd.DataFrame({"source_id": [1, 2], "ra": [10.0, 20.0], "dec": 0.0, "pmra": 1.0, "pmdec": 1.0})
    stars.to_parquet(tmp_path / "old.parquet")
    stars.assign(pmra=2.0).to_parquet(tmp_path / "new.parquet")
    store = skysweep.ingest(tmp_path / "old.parquet", target)
    table = store.table()
    assert table.read(["pmra"])["pmra"].tolist() == [1, 1]
    skysweep.ingest(tmp_path / "new.parquet", target, overwrite=True)
    for read in (table.read, store.table):
        with pytest.raises(SkysweepError, match="was replaced or removed after it was opened"):
            read()
    assert skysweep.query(store)["pmra"].tolist() == [2, 2]
