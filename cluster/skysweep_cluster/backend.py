"""The interface that every kind of cluster implements."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from skysweep_cluster.connection import Connection

# What `submit_job` returns: "job" and "log" to display, and optionally "pid", "dashboard" and "tunnel".
JobRecord = dict[str, Any]


@dataclass(frozen=True)
class JobRequest:
    """A Python process to run unattended."""

    name: str
    arguments: Sequence[str]
    worker_count: int
    directory: Path  # for its log; unused by a backend without a shared file system
    scheduler_option: str  # appended with the address of a scheduler that the backend starts for the job


@dataclass(frozen=True)
class JobStatus:
    is_active: bool = False
    states: list[str] = field(default_factory=list)  # a line for each kind of queued job or pod
    log_tail: str = ""


class ClusterBackend(Protocol):
    """The local machine, an external scheduler, Slurm or Kubernetes. Methods read the active Dask configuration."""

    is_local: bool  # its workers share this machine's cores
    has_job_queue: bool  # otherwise a submitted job is a process here, which its caller monitors and signals
    has_shared_filesystem: bool

    def validate_settings(self) -> None:
        """Raise ClusterError for settings that would fail later. No cluster is contacted."""

    def get_default_worker_count(self) -> int: ...

    def get_lookup_settings(self) -> dict[str, Any]:
        """Return the settings with which another process finds the jobs that this one submits."""

    def connect(
        self, job_name: str, worker_count: int, log_directory: Path | None
    ) -> AbstractContextManager[Connection]:
        """Start workers. `log_directory`, if given, is on a disk that they share."""

    def submit_job(self, request: JobRequest) -> JobRecord: ...

    def get_job_status(self, job_name: str, job: JobRecord) -> JobStatus:
        """`job` is empty for a run that was not submitted."""

    def cancel_job(self, job_name: str) -> None:
        """Remove the queued jobs or pods of that name, the workers' included."""
