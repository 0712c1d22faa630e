"""Slurm's job scripts, from dask-jobqueue's settings. It pastes paths in as they are, so they are quoted here."""

import math
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes
from dask_jobqueue.slurm import SLURMJob

from skysweep_cluster.connection import (
    DASK_SETTINGS,
    UNATTENDED,
    WORKER_OPTIONS,
    ClusterError,
    build_tls_settings,
    to_environment,
)

WORKER_BYTES = 3 * 10**9
_MAX_JOBS = 64
_MAX_RESTARTS = 30
_WARNING_SECONDS = 30
_WORDS = ("queue", "account", "walltime", "interface", "job-cpu", "job-mem", "death-timeout")


def get_setting(name: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{name}", None)


def validate_settings() -> None:
    words = {f"jobqueue.slurm.{name}": get_setting(name) for name in _WORDS}
    words |= {
        f"skysweep.slurm.{name}": dask.config.get(f"skysweep.slurm.{name}")
        for name in ("driver-queue", "driver-walltime")
    }
    for name, value in words.items():
        if value is not None and not re.fullmatch(r"[\w.,:+@/-]+", str(value)):
            raise ClusterError(f"{name} must be one plain word, not {value!r}.")
        if name.endswith("walltime") and value is not None and not isinstance(value, str):
            # YAML reads 1:30:00 as 5400, which Slurm would take for minutes.
            raise ClusterError(f'Put {name} in quotes, as in "04:00:00".')
    try:
        build_worker_script("tls://host:1", Path(), 1)
        build_driver_script(["true"])
    except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise ClusterError(f"The settings under jobqueue.slurm make no job ({error}).") from error


def compute_job_size(workers: int) -> tuple[int, int]:
    """Return the cores and the workers of a job. Small jobs start soonest, but sites limit their number."""
    cores = int(dask.config.get("jobqueue.slurm.cores") or math.ceil(workers / _MAX_JOBS))
    return cores, int(dask.config.get("jobqueue.slurm.processes") or cores)


def _get_python_command() -> str:
    # A site may give a whole command here, such as one that enters a container.
    return str(get_setting("python") or shlex.quote(sys.executable))


def _quote_path(path: str) -> str:
    """Quote a path, except for variables such as $TMPDIR, which differ from node to node."""
    parts = re.split(r"(\$\w+|\$\{\w+\})", path)
    return "".join(f'"{part}"' if number % 2 else shlex.quote(part) for number, part in enumerate(parts))


def _get_prologue() -> list[str]:
    lines = get_setting("job-script-prologue") or []
    return [lines] if isinstance(lines, str) else list(lines)


def build_worker_lines(
    address: str, key_directory: Path, name: str, workers: int, threads: int, memory: int | str
) -> list[str]:
    """`name` is a shell word, already quoted."""
    words: list[object] = [
        address,
        "--nworkers",
        workers,
        "--nthreads",
        threads,
        "--memory-limit",
        memory,
        *WORKER_OPTIONS,
    ]
    words += ["--death-timeout", get_setting("death-timeout") or 60]
    words += ["--interface", get_setting("interface")] if get_setting("interface") else []
    words += dask.config.get("jobqueue.slurm.worker-extra-args") or []
    scratch = (
        _quote_path(str(get_setting("local-directory"))) if get_setting("local-directory") else '"${TMPDIR:-/tmp}"'
    )
    exports = [
        f"export {key}={shlex.quote(value)}"
        for key, value in to_environment(DASK_SETTINGS | build_tls_settings(".")).items()
    ]
    command = f"exec {_get_python_command()} -m distributed.cli.dask_worker {shlex.join(map(str, words))}"
    return [
        *_get_prologue(),
        *exports,
        f"cd {shlex.quote(str(key_directory))} || exit 1",
        f'{command} --name {name} --local-directory {scratch}/"skysweep-$(id -u)"',
    ]


def _build_script(lines: Sequence[str], cores: int, memory: int, **job: object) -> str:
    """The job's name and its log are given to sbatch as arguments."""
    with dask.config.set({"jobqueue.slurm.log-directory": None, "jobqueue.slurm.name": None}):
        header = SLURMJob("", name="", cores=cores, processes=1, memory=memory, **job)
    return "\n".join([header.shebang, header.job_header, *lines, ""])


def build_worker_script(address: str, key_directory: Path, total_worker_count: int) -> str:
    cores, workers = compute_job_size(total_worker_count)
    memory = parse_bytes(dask.config.get("jobqueue.slurm.memory") or WORKER_BYTES * cores)
    lines = build_worker_lines(
        address, key_directory, '"$SLURM_JOB_ID"', workers, max(1, cores // workers), memory // workers
    )
    return _build_script(lines, cores, memory)


def build_driver_script(arguments: Sequence[str]) -> str:
    """Runs Python with these arguments. The job requeues itself before its time limit."""
    driver_settings = dask.config.get("skysweep.slurm")
    lines = [
        f"#SBATCH --requeue --open-mode=append --signal=B:USR1@{_WARNING_SECONDS}",
        *_get_prologue(),
        f"""trap '[ "${{SLURM_RESTART_COUNT:-0}}" -lt {_MAX_RESTARTS} ] && scontrol requeue "$SLURM_JOB_ID"' USR1""",
        f"{UNATTENDED}=1 {_get_python_command()} {shlex.join(arguments)} &",
        "driver=$!",
        # A signal ends a wait, so the script must wait again.
        'while kill -0 "$driver" 2>/dev/null; do wait "$driver"; status=$?; done',
        'exit "${status:-1}"',
    ]
    unset = dict.fromkeys(["jobqueue.slurm.walltime", "jobqueue.slurm.job-cpu", "jobqueue.slurm.job-mem"])
    with dask.config.set(unset):
        memory = parse_bytes(driver_settings["driver-memory"])
        return _build_script(
            lines, 1, memory, walltime=driver_settings["driver-walltime"], queue=driver_settings["driver-queue"]
        )
