import os
import re
import shutil
import subprocess
import sys
import threading
import urllib.request

import pytest
from distributed import LocalCluster

import skysweep
from comparing import assert_same_tables
from skysweep import SkysweepError
from skysweep.engine import tasks
from skysweep.engine.patches import plan_patches, plan_row_patches
from skysweep.engine.runner import TaskRunner
from skysweep.engine.sky_progress import SkyProgress
from systems.machine import SKYSWEEP, Machine, require_programs, wait_for

pytestmark = pytest.mark.slow

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


def test_transient_error_is_retried(tmp_path):
    def run_item(item, directory):
        if not (directory / str(item)).exists():
            (directory / str(item)).touch()
            raise ConnectionResetError
        return -item

    with TaskRunner(tmp_path, workers=1) as runner:
        assert runner.map("stage", run_item, [1, 2], tmp_path) == [-1, -2]


def test_patch_that_kills_its_workers_is_reported_and_others_finish(tmp_path):
    def run_item(patch, directory):
        if patch.start == 20:
            os._exit(1)
        (directory / f"done-{patch.start}").touch()

    with pytest.raises(SkysweepError) as raised, TaskRunner(tmp_path, workers=2) as runner:
        runner.map("stage", run_item, plan_row_patches(80, 10), tmp_path)
    assert str(raised.value).startswith("the patch of rows 20 to 30: each worker that ran it died")
    assert "1 of 8 patches failed" in str(raised.value) and len(list(tmp_path.glob("done-*"))) == 7


def test_damaged_patches_are_reported_and_only_they_rerun(wide, tmp_path):
    stars = shutil.copytree(wide[0].path, tmp_path / "stars")
    shard = stars / "objects" / "pmra" / "c" / "1"
    content = shard.read_bytes()
    shard.write_bytes(content[:100])
    command = [*SKYSWEEP, "streams", stars, "--to", tmp_path / "r"]
    failed = subprocess.run(command, capture_output=True, text=True)
    count, patches = map(int, re.search(r"(\d+) of (\d+) patches failed", failed.stderr).groups())
    assert failed.returncode == 1 and 0 < count < patches
    assert len(re.findall(r"patch \d+ of order 2 \(RA .*missing or damaged", failed.stderr)) == count
    (status,) = skysweep.status(tmp_path / "r")
    assert (status["state"], status["stage"]["failed"], status["stage"]["done"]) == ("failed", count, patches - count)
    with pytest.raises(SkysweepError, match="unfinished"):
        skysweep.query(tmp_path / "r")

    shard.write_bytes(content)
    assert (
        f"resuming, with {patches - count} of {patches}"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )
    assert_same_tables(wide[1], skysweep.open_store(tmp_path / "r"))


def test_a_full_disk_loses_nothing_that_is_done(curves, features, tmp_path):
    require_programs("unshare", root=True)
    # The disk grows until the features fit, so that it fills in every part of the work.
    script = """
        mount -t tmpfs -o size=64k none "$0/disk"
        for size in 64 2500 4500 5500 6500 8000 20000; do
            mount -o remount,size=${size}k "$0/disk"
            "$@" --to "$0/disk/r" && break
        done
        cp -r "$0/disk/r" "$0/copy"
    """
    (tmp_path / "disk").mkdir()
    arguments = ["unshare", "--mount", "bash", "-c", script, tmp_path, *SKYSWEEP, "features", curves.path]
    stderr = subprocess.run(arguments, capture_output=True, text=True).stderr
    assert stderr.count("Error:") == stderr.count("no space left on device") >= 3 and "Traceback" not in stderr
    assert "compute features: resuming" in stderr
    assert_same_tables(features, skysweep.open_store(tmp_path / "copy"))


def test_a_lost_scheduler_ends_the_run_and_the_same_command_resumes(wide, tmp_path):
    with Machine(tmp_path, isolated=False) as machine:
        file = tmp_path / "scheduler.json"
        quiet = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
        scheduler = machine.start("scheduler", sys.executable, "-m", "dask", "scheduler", "--port", 0, *quiet)
        machine.start(
            "worker", sys.executable, "-m", "dask", "worker", "--nthreads", 1, "--no-nanny", *quiet, stop="kill"
        )
        address = wait_for(lambda: file.exists() and re.search(r"tcp://[\d.:]+", file.read_text()))[0]
        command = [*SKYSWEEP, "streams", wide[0].path, "--to", tmp_path / "r"]
        client = machine.start("client", *command, "--cluster", address, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="3s")
        wait_for(
            lambda: any(tmp_path.glob("r/.skysweep-work/checkpoints/*/[!.]*")), explain=lambda: machine.log("client")
        )
        scheduler.kill()
        assert client.wait(90) == 1 and "The scheduler was lost" in machine.log("client")
        assert "resuming" in machine.attempt(*command).stderr
    assert_same_tables(wide[1], skysweep.open_store(tmp_path / "r"))


def test_an_ingest_resumes_in_another_process(survey, tmp_path):
    skysweep.export(survey, tmp_path / "stars.csv")
    stop_late = (
        "import sys, skysweep.cli.main, skysweep.store.writer as d\n"
        "d.StoreWriter.publish_tables = lambda *_, **__: sys.exit(1); skysweep.cli.main.main()"
    )
    arguments = ["ingest", tmp_path / "stars.csv", "--to", tmp_path / "s"]
    subprocess.run(
        [sys.executable, "-c", stop_late, *arguments], env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True
    )
    subprocess.run([*SKYSWEEP, *arguments], env=os.environ | {"PYTHONHASHSEED": "2"}, capture_output=True, check=True)
    assert skysweep.info(tmp_path / "s")["timing"]["stages"] == {}


def test_workers_of_another_version_are_rejected(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "compute_source_hash", lambda: threading.current_thread().name)
    with (
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        pytest.raises(SkysweepError, match="another version"),
    ):
        skysweep.find_streams(survey, tmp_path / "r", cluster=cluster.scheduler_address)


def test_the_sky_map_shows_patches_done_failed_and_waiting(survey, tmp_path):
    patches, pages = plan_patches(survey.sky_index, 3, 0), []

    def run_item(patch, directory):
        if patch.pixel == patches[0].pixel:
            raise SkysweepError("<b>bad</b>")
        if patch.pixel == patches[-1].pixel:
            wait_for((directory / "page-read").exists)

    def poll_dashboard(runner):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        link = wait_for(lambda: runner.pool.progress.connection).dashboard
        try:
            wait_for(
                lambda: (
                    pages.append(direct.open(link.replace("status", "sky")).read().decode())
                    or " 1 waiting" in pages[-1].replace(">", " ")
                ),
                30,
            )
            pages.append(direct.open(link).read().decode())
        finally:
            (tmp_path / "page-read").touch()

    with pytest.raises(SkysweepError, match="bad"), TaskRunner(tmp_path, workers=2) as runner:
        runner.pool.progress.sky = SkyProgress(survey.sky_index)
        threading.Thread(target=poll_dashboard, args=[runner]).start()
        runner.map("search", run_item, patches, tmp_path)
    cells = {state: shape.count("Z") for state, shape in re.findall(r'<path class="([wdf])" d="([^"]*)"', pages[-2])}
    owners = survey.sky_index.pixels >> 8
    expected = {"f": sum(owners == patches[0].pixel), "w": sum(owners == patches[-1].pixel)}
    assert cells == expected | {"d": len(owners) - sum(expected.values())}
    assert "&lt;b&gt;bad" in pages[-2] and 'href="sky"' in pages[-1]
