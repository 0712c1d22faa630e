"""Workers as Slurm jobs, or as steps of the allocation that this process is in. The scheduler runs in this process."""

import math
import os
import re
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Scheduler, Security, SpecCluster

from skysweep_cluster.backend import JobRecord, JobRequest, JobStatus
from skysweep_cluster.backends.slurm.commands import (
    build_environment,
    cancel_jobs_by_id,
    cancel_jobs_by_name,
    get_clusters,
    list_jobs,
    run_command,
    submit_job,
)
from skysweep_cluster.backends.slurm.job_supervisor import JobSupervisor, Launcher
from skysweep_cluster.backends.slurm.scripts import (
    build_driver_script,
    build_worker_lines,
    build_worker_script,
    compute_job_size,
    get_setting,
    validate_settings,
)
from skysweep_cluster.connection import (
    DASHBOARD_ADDRESS,
    LOOPBACK,
    UNATTENDED,
    ClusterError,
    Connection,
    get_key_files,
    silence_scheduler,
)
from skysweep_cluster.job_files import create_shared_directory, read_log_tail

_WORKER_SUFFIX = "-worker"
_CANCEL_SECONDS = 90


class _JobLauncher:
    def __init__(self, name: str, address: str, directory: Path, logs: Path) -> None:
        self._name, self._address, self._key_directory, self._logs = name + _WORKER_SUFFIX, address, directory, logs
        self._workers = 0
        self._submitted_jobs: set[str] = set()

    def count_jobs(self, workers: int) -> int:
        # The first request fixes the size of a job.
        self._workers = self._workers or workers
        return math.ceil(workers / compute_job_size(self._workers)[1])

    def launch_job(self) -> str:
        script = build_worker_script(self._address, self._key_directory, self._workers)
        self._submitted_jobs.add(job := submit_job(self._name, script, self._logs, "worker-%j.log"))
        return job

    def list_active_jobs(self) -> set[str]:
        return {job for job, _, state, *_ in list_jobs(self._name) if state != "COMPLETING"}

    def read_job_log(self, job: str) -> str:
        return read_log_tail(self._logs / f"worker-{job}.log")

    def stop_all(self) -> None:
        cancel_jobs_by_name(self._name)
        # A site's submit filter may have renamed them. Slurm rejects the id of a job that it has purged.
        with suppress(ClusterError):
            cancel_jobs_by_id(self._submitted_jobs)


class _StepLauncher:
    """One step on each node of this allocation."""

    def __init__(self, address: str, directory: Path, logs: Path) -> None:
        self._address, self._key_directory, self._logs = address, directory, logs
        nodes = run_command("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        self._cores = dict(zip(nodes, _list_allocated_cores(), strict=True))
        self._workers: dict[str, int] = {}
        self._steps: dict[str, tuple[str, subprocess.Popen[bytes]]] = {}
        self._numbers = count(1)

    def count_jobs(self, workers: int) -> int:
        for node, cores in self._cores.items():
            if (left := workers - sum(self._workers.values())) > 0 and node not in self._workers:
                self._workers[node] = min(cores, left)
        return len(self._workers)

    def launch_job(self) -> str:
        busy = {self._steps[step][0] for step in self.list_active_jobs()}
        node, step = next(node for node in self._workers if node not in busy), f"step{next(self._numbers)}"
        lines = build_worker_lines(self._address, self._key_directory, step, self._workers[node], 1, "auto")
        words = ["srun", "--overlap", "--nodes=1", "--ntasks=1", f"--nodelist={node}"]
        words += [f"--cpus-per-task={self._cores[node]}", "bash", "-c", "\n".join(lines)]
        environment = build_environment() | {"SLURM_JOB_ID": os.environ["SLURM_JOB_ID"]}
        with (self._logs / f"worker-{step}.log").open("wb") as log:
            self._steps[step] = (
                node,
                subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment),
            )
        return step

    def list_active_jobs(self) -> set[str]:
        return {step for step, (_, process) in self._steps.items() if process.poll() is None}

    def read_job_log(self, job: str) -> str:
        return read_log_tail(self._logs / f"worker-{job}.log")

    def stop_all(self) -> None:
        for _, process in self._steps.values():
            process.terminate()
        for _, process in self._steps.values():
            process.wait()


def _list_allocated_cores() -> list[int]:
    """Return the CPUs of each node of a usable enclosing allocation. Slurm writes them as in 16(x2),8."""
    if UNATTENDED in os.environ or not dask.config.get("skysweep.slurm.use-allocation"):
        return []
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cores) for cores, nodes in groups for _ in range(int(nodes or 1))]


def _build_tunnel_command(port: int) -> str:
    host, login = socket.gethostname(), os.environ.get("SLURM_SUBMIT_HOST")
    jump = ["-J", login] if login and login.split(".")[0] != host.split(".")[0] else []
    return shlex.join(["ssh", "-N", "-L", f"{port}:{LOOPBACK}:{port}", *jump, host])


class SlurmBackend:
    is_local, has_job_queue, has_shared_filesystem = False, True, True

    def validate_settings(self) -> None:
        validate_settings()

    def get_default_worker_count(self) -> int:
        return sum(_list_allocated_cores()) or dask.config.get("skysweep.slurm.workers")

    def get_lookup_settings(self) -> dict[str, Any]:
        clusters = get_clusters()
        return {"jobqueue": {"slurm": {"job-extra-directives": [f"--clusters={clusters}"]}}} if clusters else {}

    @contextmanager
    def connect(self, job_name: str, worker_count: int, log_directory: Path | None) -> Iterator[Connection]:
        in_allocation = worker_count <= sum(_list_allocated_cores())
        if not in_allocation:
            # A client that was killed may have left some in the queue.
            cancel_jobs_by_name(job_name + _WORKER_SUFFIX)
        directory = create_shared_directory(log_directory, job_name)
        logs = (
            create_shared_directory(Path(str(get_setting("log-directory"))).expanduser().resolve(), job_name)
            if get_setting("log-directory")
            else directory
        )
        with ExitStack() as stack:
            stack.enter_context(silence_scheduler())
            # Anyone who can talk to a scheduler can run code as its owner. Only the owner can read this directory.
            security, keys = Security.temporary(), Path(stack.enter_context(tempfile.TemporaryDirectory(dir=directory)))
            for file, content in get_key_files(security).items():
                (keys / file).touch(0o600)
                (keys / file).write_text(content)
            site = dask.config.get("jobqueue.slurm.scheduler-options") or {}
            options = {"dashboard_address": DASHBOARD_ADDRESS, "port": 0} | {
                key.replace("-", "_"): site[key] for key in site
            }
            if get_setting("interface") and "host" not in options:
                options.setdefault("interface", get_setting("interface"))
            address_options = {"host", "interface"} & set(options)
            options |= {"protocol": "tls://", "security": security} | ({} if address_options else {"host": "0.0.0.0"})
            cluster = stack.enter_context(
                SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)
            )
            scheduler = cluster.scheduler
            # Dask would offer the address of the default route, which on a login node the workers cannot reach.
            address = scheduler.address if address_options else f"tls://{socket.gethostname()}:{scheduler.port}"
            client = stack.enter_context(Client(address, security=security, set_as_default=False))
            launcher: Launcher = (
                _StepLauncher(address, keys, logs) if in_allocation else _JobLauncher(job_name, address, keys, logs)
            )
            supervisor = stack.enter_context(JobSupervisor(launcher, client.close))
            scheduler.add_plugin(supervisor, name="skysweep-job-supervisor")
            supervisor.request_workers(worker_count)
            port = scheduler.http_server.port
            dashboard = f"http://{LOOPBACK}:{port}/status"
            yield Connection(
                client,
                dashboard,
                _build_tunnel_command(port),
                supervisor.request_workers,
                lambda: supervisor.error_message,
            )

    def submit_job(self, request: JobRequest) -> JobRecord:
        """The batch job starts its own workers."""
        job_id = submit_job(request.name, build_driver_script(request.arguments), request.directory, "driver.log")
        return {"job": f"job {job_id}", "log": str(request.directory / "driver.log")}

    def get_job_status(self, job_name: str, job: JobRecord) -> JobStatus:
        jobs = list_jobs(job_name, job_name + _WORKER_SUFFIX)
        driver_lines = [
            f"job {job_id} is {state.lower()}" + f" ({reasons[0]})" * (state == "PENDING" and reasons[0] != "None")
            for job_id, name, state, *reasons in jobs
            if name == job_name
        ]
        states = [state for _, name, state, *_ in jobs if name != job_name]
        counts = ", ".join(f"{states.count(state)} {state.lower()}" for state in sorted(set(states)))
        log_tail = read_log_tail(Path(job["log"])) if "log" in job else ""
        return JobStatus(bool(driver_lines), driver_lines + [f"worker jobs: {counts}"] * bool(states), log_tail)

    def cancel_job(self, job_name: str) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        # Repeated, since the driver may replace a worker in its last moment.
        while True:
            cancel_jobs_by_name(job_name)
            cancel_jobs_by_name(job_name + _WORKER_SUFFIX)
            if not list_jobs(job_name, job_name + _WORKER_SUFFIX):
                return
            if time.monotonic() > deadline:
                raise ClusterError(f"Slurm has not yet ended the jobs named {job_name}. Run this again in a minute.")
            time.sleep(1)
