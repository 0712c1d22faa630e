"""An exclusive lock on a work directory. It ends with its process, so it never needs manual removal."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import create_exclusive, is_remote, list_names, read_bytes, remove_path, write_atomic
from skysweep.core.processes import describe_current_process, has_ended

log = logging.getLogger(__name__)

LOCK_FILE = "lock"
RENEWAL_SECONDS = 2.0
# A lease expires after this many renewal intervals without a renewal.
_MAX_MISSED_RENEWALS = 6


@contextmanager
def acquire_lock(directory: Path, target: Path, can_remove: Callable[[], bool]) -> Iterator[Callable[[], None]]:
    """Lock `directory`, and remove it on exit if `can_remove()`. Yield a function that raises if the lock is lost."""
    busy_error = SkysweepError(f"Another run is writing {target}. Wait for it, or stop it.")
    if is_remote(directory):
        with _Lease(directory, busy_error, can_remove) as lease:
            yield lease.verify_ownership
        return
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise busy_error from None
    try:
        yield lambda: None
    finally:
        if can_remove():
            remove_path(directory)
            with suppress(OSError):
                target.rmdir()
        lock.release()


class _Lease:
    """Object storage has no locks, but only one writer can create an object. The highest number holds the lease."""

    def __init__(self, directory: Path, busy_error: SkysweepError, can_remove: Callable[[], bool]) -> None:
        self._directory, self._busy_error, self._can_remove = directory, busy_error, can_remove
        self._stop_event = threading.Event()
        self._renewer = threading.Thread(target=self._renew_periodically, daemon=True)

    def __enter__(self) -> "_Lease":
        last = self._read_last_number()
        if last and self._is_live(self._get_lease_path(last)):
            raise self._busy_error
        self._number = last + 1
        try:
            create_exclusive(self._get_lease_path(self._number))
        except FileExistsError:
            raise self._busy_error from None
        self._renew_lease()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._renewer.join()
        with suppress(OSError, SkysweepError):
            self.verify_ownership()
            if self._can_remove():
                remove_path(self._directory)
            else:
                write_atomic(self._get_lease_path(self._number), json.dumps({"released": True}))

    def verify_ownership(self) -> None:
        if self._read_last_number() != self._number:
            raise self._busy_error

    def _get_lease_path(self, number: int) -> Path:
        return self._directory / f"{LOCK_FILE}-{number}"

    def _read_last_number(self) -> int:
        names = list_names(self._directory)
        return max((int(name.partition("-")[2]) for name in names if name.startswith(LOCK_FILE)), default=0)

    def _is_live(self, file: Path) -> bool:
        with suppress(FileNotFoundError):
            initial = read_bytes(file)
            holder = json.loads(initial or "{}")
            if holder.get("released") or has_ended(holder):
                return False
            log.info("Waiting a few seconds to see whether another run is alive")
            # Compare contents and not timestamps, since the clocks of two hosts may differ.
            for _ in range(_MAX_MISSED_RENEWALS):
                time.sleep(RENEWAL_SECONDS)
                if (now := read_bytes(file)) != initial:
                    return "released" not in json.loads(now)
        return False

    def _renew_lease(self) -> None:
        holder = describe_current_process() | {"renewed": time.time()}
        write_atomic(self._get_lease_path(self._number), json.dumps(holder))

    def _renew_periodically(self) -> None:
        while not self._stop_event.wait(RENEWAL_SECONDS):
            # If the lease expires and is taken, `verify_ownership` stops this run before it publishes.
            with suppress(Exception):
                self.verify_ownership()
                self._renew_lease()
