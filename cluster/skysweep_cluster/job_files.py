"""The directory and the log of an unattended job."""

import os
from contextlib import suppress
from pathlib import Path

import dask.config
from platformdirs import user_state_path

_LOG_TAIL_LINES = 15


def create_shared_directory(directory: Path | None, job_name: str) -> Path:
    """Create `directory` or, for a result that is not on a disk, one that every node sees."""
    configured = dask.config.get("jobqueue.slurm.shared-temp-directory", None)
    base_directory = Path(os.path.expandvars(str(configured or user_state_path("skysweep")))).expanduser()
    directory = directory or base_directory.resolve() / job_name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def read_log_tail(log: Path) -> str:
    with suppress(OSError):
        return "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:])
    return f"Nothing: {log} was not written. Check that the nodes can see its directory."
