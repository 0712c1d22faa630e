import os
import signal
import subprocess
import sys
import time

import healpy
import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import skysweep
from comparing import assert_same_tables
from skysweep import SkysweepError
from skysweep.engine.patches import plan_patches
from skysweep.engine.runner import TaskRunner
from skysweep.store.sky_index import SkyIndex


@given(st.integers(0, 191), st.floats(0, 9))
def test_patch_contains_all_rows_within_its_margin(pixel, margin):
    # A survey with one row at the centre of each index pixel of one patch, and of every 37th elsewhere.
    pixels = np.union1d(np.arange(0, 12 * 4**7, 37), np.arange(pixel * 4**5, (pixel + 1) * 4**5))
    index = SkyIndex(pixels, np.arange(len(pixels) + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SkyIndex, "get_occupied_pixels", lambda self, order: np.array([pixel]))
        (planned,) = plan_patches(index, 2, margin)
    is_included = np.zeros(len(pixels), bool)
    is_included[np.concatenate([np.arange(*rows) for rows in planned.row_ranges])] = True
    vectors = np.array(healpy.pix2vec(128, pixels, nest=True)).T
    distance = np.degrees(np.arccos((vectors @ vectors[pixels // 4**5 == pixel].T).max(axis=1).clip(-1, 1)))
    assert is_included[distance <= margin].all()
    assert not is_included[distance > margin + 3.5].any()


def test_only_unfinished_or_changed_tasks_run_again(tmp_path):
    def run_item(item, setting, directory):
        if item == 2 and not (directory / "repaired").exists():
            raise SkysweepError("item 2 is bad")
        with (directory / "calls").open("a") as calls:
            calls.write(f"{item}")
        return item * setting

    def run_stage(setting):
        (tmp_path / "calls").write_text("")
        with TaskRunner(tmp_path, workers=1) as runner:
            return runner.map("stage", run_item, [1, 2, 3], setting, tmp_path), sorted((tmp_path / "calls").read_text())

    with pytest.raises(SkysweepError, match="item 2 is bad"):
        run_stage(10)
    (tmp_path / "repaired").touch()
    assert run_stage(10) == ([10, 20, 30], ["2"])
    next(tmp_path.glob("checkpoints/*/*")).write_bytes(b"")
    assert len(run_stage(10)[1]) == 1
    assert run_stage(7) == ([7, 14, 21], ["1", "2", "3"])


@pytest.mark.slow
def test_result_does_not_depend_on_worker_count(survey, result, tmp_path):
    assert_same_tables(result, skysweep.find_streams(survey.path, tmp_path / "two", workers=2))


@pytest.mark.slow
def test_external_scheduler_is_used_and_left_running(survey, result, tmp_path):
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, memory_limit=0, **loopback) as cluster:
        assert_same_tables(result, skysweep.find_streams(survey, tmp_path / "a", cluster=cluster.scheduler_address))
        assert cluster.status.name == "running"


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_result(survey, result, tmp_path):
    to = tmp_path / "result"
    command = [sys.executable, "-m", "skysweep", "streams", survey.path, "--to", to, "--workers"]
    process = subprocess.Popen([*command, "2"], stderr=subprocess.DEVNULL)
    while not list(to.glob(".skysweep-work/checkpoints/*/[!.]*")):
        assert process.poll() is None
        time.sleep(0.01)
    workers = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    with pytest.raises(SkysweepError, match="unfinished"):
        skysweep.query(to)

    rerun = subprocess.run([*command, "1"], capture_output=True, text=True, check=True)
    assert "resuming" in rerun.stderr
    assert "Dashboard: http://127.0.0.1:" in rerun.stderr
    assert_same_tables(result, skysweep.open_store(to))
    assert not (to / ".skysweep-work").exists()
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in workers if worker.is_running())


@pytest.mark.slow
def test_result_records_its_provenance(survey, result):
    details = skysweep.info(result.path)
    assert details["inputs"] == [{"path": str(survey.path), "id": survey.header["id"]}]
    assert details["settings"]["seed"] == 0
    assert details["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize("inside", ["", "objects"])
def test_a_result_never_replaces_its_survey(survey, inside):
    with pytest.raises(SkysweepError, match="over or inside its survey"):
        skysweep.find_streams(survey.path, survey.path / inside, overwrite=True)
