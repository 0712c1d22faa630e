"""On a real Slurm, which the tests start. `slurm` runs commands as root, and `user` as an ordinary user."""

import json
import re
import shutil
import signal
import sys
import time

import pytest

import skysweep
from comparing import assert_same_tables
from systems.machine import SKYSWEEP, Machine, require_programs, wait_for
from systems.slurm import PROGRAMS, clear_queue, list_queue, start_slurm
from systems.users import create_user_session, prepare_user

pytestmark = pytest.mark.slow

# Each of these would do harm, or break the job, if it were pasted into a script.
AWKWARD = 'it\'s $(touch pwned) `x` 100%j; "a"\n#SBATCH -p none'
# Defaults from a login profile. Each hides our jobs from squeue or scancel, or changes what sbatch does.
LOGIN_VARIABLES = {
    "SQUEUE_STATES": "COMPLETED",
    "SQUEUE_PARTITION": "debug",
    "SQUEUE_ACCOUNT": "other",
    "SQUEUE_FORMAT2": "jobid,username",
    "SCANCEL_STATE": "PENDING",
    "SCANCEL_PARTITION": "debug",
    "SBATCH_WAIT": "1",
    "SBATCH_ARRAY_INX": "1-2",
    "SBATCH_ERROR": "/dev/null",
    "SBATCH_PARTITION": "debug",
    "SBATCH_MEM_PER_CPU": "100",
    "SBATCH_NO_REQUEUE": "1",
    "LOGNAME": "daemon",
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    require_programs(*PROGRAMS, root=True)
    with Machine(tmp_path_factory.mktemp("slurm"), private_mounts=True) as machine:
        prepare_user(machine, tmp_path_factory.getbasetemp())
        start_slurm(machine)
        yield machine


@pytest.fixture
def slurm(started):
    yield started
    clear_queue(started)


@pytest.fixture
def user(slurm, survey, wide, tmp_path):
    for store in (survey, wide[0]):
        store.path.parent.chmod(0o755)
    return create_user_session(slurm, tmp_path)


def list_checkpoints(result):
    return list(result.glob(".skysweep-work/checkpoints/*/[!.]*"))


def write_plan(directory, survey, **settings):
    lines = [
        f"survey = {json.dumps(str(survey.path))}",
        'to = "out"',
        "[searches.streams]",
        "[cluster]",
        'where = "slurm"',
        "workers = 1",
    ]
    directory.mkdir(exist_ok=True)
    (directory / "plan.toml").write_text(
        "\n".join([*lines, *(f"settings.{key} = {json.dumps(value)}" for key, value in settings.items())])
    )
    return directory / "plan.toml"


def status(machine, *words):
    return json.loads(machine.run(*SKYSWEEP, "status", *words, "--json"))


def test_cancelled_workers_are_replaced_and_the_result_is_the_local_one(slurm, user, wide, tmp_path):
    to = tmp_path / AWKWARD / "streams.zarr"
    client = user.start("client", *SKYSWEEP, "streams", wide[0].path, "--to", to, "--cluster", "slurm", "--workers", 2)
    wait_for(lambda: list_checkpoints(to) or client.poll() is not None, explain=lambda: slurm.log("client"))
    first = list_queue(slurm)
    assert first, slurm.log("client")
    keys = [(key.stat().st_mode & 0o077, key.parent.stat().st_mode & 0o077) for key in to.rglob("key.pem")]
    slurm.run("scancel", *first)
    assert client.wait(300) == 0, slurm.log("client")

    assert len(first) == 2 and "is replaced" in (slurm.directory / "client.log").read_text()
    assert_same_tables(wide[1], skysweep.open_store(to))
    assert len(skysweep.query(to)) == 2
    assert "search_for_streams" in (to / "performance.html").read_text()
    assert keys == [(0, 0)] and not list(tmp_path.rglob("pwned")) and not list(to.rglob("*.pem"))
    wait_for(lambda: not list_queue(slurm), 30)


def test_the_scheduler_refuses_a_stranger_and_a_killed_client_is_resumed(slurm, user, wide, tmp_path):
    to = tmp_path / "streams.zarr"
    command = [*SKYSWEEP, "streams", wide[0].path, "--to", to, "--cluster", "slurm", "--workers", 1]
    client = user.start("client", *command)
    wait_for(lambda: list_checkpoints(to), explain=lambda: slurm.log("client"))
    (job,) = list_queue(slurm)
    exposed = slurm.exposed_ports()
    assert len(exposed) >= 2 and all(exposed.values())
    slurm.run("scontrol", "suspend", job)
    port = re.search(r"tls://\S+:(\d+)", slurm.run("scontrol", "write", "batch_script", job, "-"))[1]
    stranger = "import sys, distributed as d; d.Client(sys.argv[1], timeout=2, security=d.Security.temporary())"
    assert "SSL" in slurm.attempt(sys.executable, "-c", stranger, f"tls://127.0.0.1:{port}").stderr
    local_result = "import sys, distributed; distributed.Client(sys.argv[1], timeout=2)"
    assert "CommClosedError" in slurm.attempt(sys.executable, "-c", local_result, f"tcp://127.0.0.1:{port}").stderr
    assert "Another run is writing" in user.attempt(*command).stderr
    client.send_signal(signal.SIGKILL)
    client.wait()
    assert status(user, to)[0]["state"] == "stopped"

    rerun = user.attempt(*command)
    assert rerun.returncode == 0 and "resuming" in rerun.stderr
    assert_same_tables(wide[1], skysweep.open_store(to))
    wait_for(lambda: not list_queue(slurm), 30)


@pytest.mark.parametrize("account", ["user", "slurm"], ids=["ordinary_user", "root"])
def test_a_submitted_sweep_is_watched_cancelled_and_resumed(slurm, wide, tmp_path, account, request):
    plan = write_plan(tmp_path / AWKWARD, wide[0])
    user = request.getfixturevalue(account)
    assert re.search(r"slurm, job \d+", user.run(*SKYSWEEP, "submit", plan))
    assert "running already" in user.attempt(*SKYSWEEP, "submit", plan).stderr
    result = plan.parent / "out" / "streams.zarr"
    record = plan.parent / "out" / ".skysweep-sweep" / "progress.json"
    wait_for(lambda: record.exists() and (json.loads(record.read_text())["stage"] or {}).get("done"))
    workers = sorted(list_queue(slurm), key=int)[1:]
    slurm.run("scontrol", "suspend", ",".join(workers))
    output = user.run(*SKYSWEEP, "status")
    assert re.search(r"search for streams: \d+ of \d+ done", output) and "time left" in output and "ssh -N -L" in output

    assert "cancelled" in user.run(*SKYSWEEP, "cancel")
    assert not list_queue(slurm)
    assert "unfinished" in user.attempt(*SKYSWEEP, "query", result).stderr

    user.run(*SKYSWEEP, "submit", plan)
    wait_for(lambda: not list_queue(slurm), 300)
    assert status(user, plan)[0]["state"] == "finished"
    assert "resuming" in (plan.parent / "out" / ".skysweep-sweep" / "driver.log").read_text()
    assert_same_tables(wide[1], skysweep.open_store(result))
    assert not list(tmp_path.rglob("pwned"))


def test_a_sweep_inside_an_allocation_uses_its_nodes_and_submits_nothing(slurm, user, survey, result, tmp_path):
    command = [*SKYSWEEP, "streams", survey.path, "--to", tmp_path / "r", "--cluster", "slurm", "--workers", 2]
    job = user.start("allocation", "salloc", "--nodes=2", "--ntasks-per-node=1", "--mem=3G", *command)
    steps = wait_for(
        lambda: len(matches := slurm.run("squeue", "-h", "--steps", "-o", "%N").split()) == 2 and matches,
        60,
        lambda: slurm.log("allocation"),
    )
    assert sorted(steps) == ["east", "west"] and len(list_queue(slurm)) == 1
    assert job.wait(300) == 0, slurm.log("allocation")
    assert_same_tables(result, skysweep.open_store(tmp_path / "r"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"jobqueue.slurm.queue": "nowhere"}, "invalid partition"),
        ({"jobqueue.slurm.job-script-prologue": ["echo no such module", "exit 1"]}, "no such module"),
    ],
)
def test_workers_that_cannot_start_end_the_sweep_with_the_cause(slurm, user, survey, tmp_path, settings, cause):
    failed = user.attempt(*SKYSWEEP, "sweep", write_plan(tmp_path, survey, **settings))
    assert failed.returncode == 1 and cause in failed.stderr and "Traceback" not in failed.stderr
    wait_for(lambda: not list_queue(slurm), 30)


@pytest.mark.parametrize("variables", [{}, LOGIN_VARIABLES], ids=["no_variables", "login_variables"])
def test_jobs_in_a_hidden_partition_are_listed_submitted_once_and_cancelled(slurm, user, survey, tmp_path, variables):
    # Only the worker sleeps, so it stays in the queue without connecting.
    prologue = ['case "$SLURM_JOB_NAME" in *-worker) sleep 300;; esac']
    plan = write_plan(
        tmp_path, survey, **{"jobqueue.slurm.queue": "hidden", "jobqueue.slurm.job-script-prologue": prologue}
    )
    submission = user.start("submit", *SKYSWEEP, "submit", plan, **variables)
    assert submission.wait(120) == 0, slurm.log("submit")
    wait_for(lambda: len(list_queue(slurm, "--states=RUNNING")) >= 2)
    time.sleep(5)  # Two polls of the queue.
    jobs = slurm.run("squeue", "--all", "-h", "--sort=i", "-o", "%P %u %m").splitlines()
    assert jobs == ["hidden nobody 8G", "hidden nobody 3G"]
    assert not user.run("squeue", "-h"), "the partition is not hidden from this user"
    (run_status,) = json.loads(user.run(*SKYSWEEP, "status", plan, "--json", **variables))
    assert run_status["state"] == "running" and "worker jobs: 1 running" in run_status["jobs"]
    assert "cancelled" in user.run(*SKYSWEEP, "cancel", plan, **variables)
    assert not list_queue(slurm)


def test_jobs_that_squeue_never_lists_are_bounded_and_cancelled(slurm, user, survey, tmp_path):
    # As a site's submit filter might: it renames each job, and holds it.
    wrapper = tmp_path / "bin" / "sbatch"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("sbatch")} "$@" --hold --job-name=renamed\n')
    wrapper.chmod(0o755)
    search_path = f"{wrapper.parent}:{user.environment['PATH']}"
    process = user.attempt(*SKYSWEEP, "sweep", write_plan(tmp_path, survey), PATH=search_path)
    assert process.returncode == 1 and "leaving the queue's listing" in process.stderr
    assert not list_queue(slurm)
    assert len(list_queue(slurm, "--states=CANCELLED", "--name=renamed")) == 8


def test_verify_runs_on_workers_for_a_user_who_cannot_write_to_the_store(user, survey, tmp_path):
    store = shutil.copytree(survey.path, tmp_path / "stars.zarr")
    shard = store / "objects" / "pmra" / "c" / "0"
    shard.write_bytes(bytes(4096) + shard.read_bytes()[4096:])
    outcome = user.attempt(*SKYSWEEP, "verify", store, "--cluster", "slurm", "--workers", 1)
    assert outcome.returncode == 1 and "Dashboard" in outcome.stderr, outcome.stderr
    assert re.findall(r"(\S+) is missing or damaged", outcome.stderr) == [str(shard)]
