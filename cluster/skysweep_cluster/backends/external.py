"""A scheduler that is already running at an address."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

from skysweep_cluster.backends.local import LocalBackend
from skysweep_cluster.connection import ClusterError, Connection, silence_scheduler


class ExternalBackend(LocalBackend):
    """A submitted job is a local process, as only its workers are elsewhere."""

    is_local = False

    def __init__(self, address: str) -> None:
        self._address = address

    @contextmanager
    def connect(self, job_name: str, worker_count: int, log_directory: Path | None) -> Iterator[Connection]:
        with silence_scheduler():
            try:
                client = Client(self._address, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise ClusterError(f"No scheduler answers at {self._address} ({error}).") from error
            with client:
                yield Connection(client, client.dashboard_link)
