"""The connection that every backend returns, and the Dask settings that they share."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask.config
from distributed import Client, Security
from distributed.comm import CommClosedError
from tornado.util import TimeoutError as TornadoTimeout

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787
# Set in the environment of a run that was submitted.
UNATTENDED = "SKYSWEEP_UNATTENDED"
# The dashboard has no login.
DASHBOARD_ADDRESS = f"{LOOPBACK}:{DASHBOARD_PORT}"
# A worker serves its own dashboard on every interface by default.
WORKER_OPTIONS = ("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0")

DASK_SETTINGS: dict[str, Any] = {
    # Kernels hold a worker for seconds by design; sampling their stacks only costs time.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    # Dask's own monitoring uses the workers' CPU time.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "5s",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.scheduler.work-stealing-interval": "1s",
    # Workers keep no data that could be spilled, so one that paused for memory would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    # The caller retries such a task itself, in isolation.
    "distributed.scheduler.allowed-failures": 1,
}
# Dask has glibc release every large array at once, and a third of a worker's time went to page faults.
MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}


def _should_log(record: logging.LogRecord) -> bool:
    """Closing a client abandons the sends and fetches that are in flight, and each would be reported."""
    abandoned = record.getMessage().startswith(("Future exception was never retrieved", "Exception in callback"))
    return not (abandoned and record.exc_info and isinstance(record.exc_info[1], TornadoTimeout | CommClosedError))


for _logger in ("asyncio", "tornado.application"):
    logging.getLogger(_logger).addFilter(_should_log)


class ClusterError(Exception):
    """A cluster cannot be started or reached. The message names the cause."""


@dataclass
class Connection:
    client: Client
    dashboard: str  # its URL, once any tunnel is open
    tunnel: str = ""  # the command that opens one
    scale_workers: Callable[[int], None] = lambda workers: None
    get_error: Callable[[], str] = lambda: ""  # why the cluster was abandoned, if it was


def to_environment(settings: dict[str, Any]) -> dict[str, str]:
    """Encode settings as the environment variables of a Dask process."""
    names = {key: "DASK_" + key.upper().replace(".", "__").replace("-", "_") for key in settings}
    return {names[key]: repr(value) for key, value in settings.items()} | {
        name: str(value) for name, value in MALLOC_SETTINGS.items()
    }


def get_key_files(security: Security) -> dict[str, str]:
    """A temporary certificate is its own authority, and serves every role."""
    keys = security.get_tls_config_for_role("worker")
    return {"cert.pem": keys["cert"], "key.pem": keys["key"]}


def build_tls_settings(directory: str) -> dict[str, Any]:
    """Return the TLS settings of a process that reads its keys from a directory."""
    files = {f"{role}.{file}": file for role in ("scheduler", "worker", "client") for file in ("cert", "key")}
    paths = {
        f"distributed.comm.tls.{key}": f"{directory}/{file}.pem" for key, file in (files | {"ca-file": "cert"}).items()
    }
    return paths | {"distributed.comm.require-encryption": True}


@contextmanager
def silence_scheduler() -> Iterator[None]:
    """Suppress the logs and warnings of a scheduler or a client in this process."""
    # Dask's own silencing misses the handlers that a script's logging.basicConfig() adds.
    dask_logger = logging.getLogger("distributed")
    level = dask_logger.level
    dask_logger.setLevel(logging.CRITICAL)
    warnings.filterwarnings(
        "ignore",
        message=r"Port \d+ is already in use|Sending large graph|Couldn't detect a suitable IP",
        module="distributed",
    )
    malloc = {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC_SETTINGS.items()}
    try:
        with dask.config.set(DASK_SETTINGS | malloc):
            yield
    finally:
        dask_logger.setLevel(level)
