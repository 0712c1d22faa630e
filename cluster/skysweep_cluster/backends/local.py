"""A Dask cluster on this machine, reachable from loopback only."""

import logging
import os
import subprocess
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from skysweep_cluster.backend import JobRecord, JobRequest, JobStatus
from skysweep_cluster.connection import DASHBOARD_ADDRESS, LOOPBACK, UNATTENDED, Connection, silence_scheduler
from skysweep_cluster.job_files import read_log_tail

WORKER_BYTES = 2 * 10**9


class LocalBackend:
    is_local, has_job_queue, has_shared_filesystem = True, False, True

    def validate_settings(self) -> None:
        """It has no settings besides Dask's."""

    def get_default_worker_count(self) -> int:
        """One worker per core, as far as memory allows."""
        return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES))

    def get_lookup_settings(self) -> dict[str, Any]:
        return {}

    @contextmanager
    def connect(self, job_name: str, worker_count: int, log_directory: Path | None) -> Iterator[Connection]:
        with start_local_client(worker_count) as client:
            yield Connection(client, client.dashboard_link)

    def submit_job(self, request: JobRequest) -> JobRecord:
        with (request.directory / "driver.log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, *request.arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {UNATTENDED: "1"},
                start_new_session=True,
            )
        return {"job": f"process {process.pid}", "log": log.name, "pid": process.pid}

    def get_job_status(self, job_name: str, job: JobRecord) -> JobStatus:
        return JobStatus(log_tail=read_log_tail(Path(job["log"])) if "log" in job else "")

    def cancel_job(self, job_name: str) -> None:
        """There is no queue, and the workers exit with their client."""


@contextmanager
def start_local_client(workers: int) -> Iterator[Client]:
    """Start single-threaded workers: processes, or a thread of this process where one is enough."""
    in_processes = workers > 1
    with ExitStack() as stack:
        stack.enter_context(silence_scheduler())
        stack.enter_context(threadpool_limits(1))
        if in_processes:
            stack.enter_context(_hide_main_module())
            # By default a worker that takes 15 s to restart is removed permanently, and with none left the run hangs.
            stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "24h"}))
        else:
            # Once it has freed a block this large, glibc keeps freed arrays for reuse, as the workers' settings ask.
            bytes(31 * 2**20)
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=in_processes,
            host=LOOPBACK,
            # Other users of a login node can reach loopback, and a scheduler runs any code it is sent.
            protocol="tls://",
            security=True,
            dashboard_address=DASHBOARD_ADDRESS,
            # A thread shares the caller's memory, which Dask should not limit.
            memory_limit="auto" if in_processes else 0,
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep spawned workers from running the user's script again, so that it needs no main guard."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
