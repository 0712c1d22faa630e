"""Replaces lost worker jobs, which dask-jobqueue does not do, within a budget of submissions."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from distributed import Scheduler, SchedulerPlugin

from skysweep_cluster.connection import ClusterError

log = logging.getLogger("skysweep.cluster")

# Polling more often burdens a shared controller. The scheduler reports a lost worker immediately.
_POLL_SECONDS, _FAST_POLL_SECONDS, _FAST_POLL_DURATION_SECONDS = 15.0, 2.0, 10.0
# Enough for the retries of one task that kills every job that runs it.
_EXTRA_SUBMISSIONS = 6
# One submission replaces the job, and the other lets the job count recover after an outage.
_REFUND_PER_HEALTHY_JOB = 2
_MIN_IDLE_UPTIME_SECONDS = 60.0


class Launcher(Protocol):
    """Starts jobs, whose workers are named after them: JOB, or JOB-N."""

    def count_jobs(self, workers: int) -> int: ...
    def launch_job(self) -> str: ...
    def list_active_jobs(self) -> set[str]: ...
    def read_job_log(self, job: str) -> str: ...
    def stop_all(self) -> None: ...


class JobSupervisor(SchedulerPlugin):
    """Every submission spends the budget, and only the end of a healthy job refunds it.

    A job is healthy once it has finished a task, or has stayed connected while there was no task to run. So the number
    of submissions is bounded whether jobs fail to start, die after connecting, or are missing from the queue's listing.
    """

    def __init__(self, launcher: Launcher, on_failure: Callable[[], None]) -> None:
        self.error_message = ""
        self._launcher, self._on_failure = launcher, on_failure
        self._target_job_count = self._used_submissions = 0
        self._jobs: set[str] = set()
        self._healthy_jobs: set[str] = set()
        self._last_failed_job = ""
        self._has_warned = False
        # Each connected worker's job and connection time, by address. The scheduler's thread changes it.
        self._workers: dict[str, tuple[str, float]] = {}
        self._last_event_time = time.monotonic()
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll_jobs, daemon=True)

    def __enter__(self) -> "JobSupervisor":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self._launcher.stop_all()

    def request_workers(self, worker_count: int) -> None:
        with self._lock:
            self._target_job_count = max(self._target_job_count, self._launcher.count_jobs(worker_count))
            if not self._jobs:
                # Synchronous, so that a rejection reaches the caller. The other jobs follow in the background.
                self._submit_job()
            self._last_event_time = time.monotonic()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._workers[worker] = str(scheduler.workers[worker].name).partition("-")[0], time.monotonic()

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._last_event_time = time.monotonic()
        if worker in self._workers:
            job, connection_time = self._workers[worker]
            if not scheduler.tasks and time.monotonic() - connection_time >= _MIN_IDLE_UPTIME_SECONDS:
                self._healthy_jobs.add(job)
            del self._workers[worker]

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if finish == "memory" and details.get("worker") in self._workers:
            self._healthy_jobs.add(self._workers[details["worker"]][0])

    @property
    def _has_budget(self) -> bool:
        return self._used_submissions < 2 * self._target_job_count + _EXTRA_SUBMISSIONS

    def _poll_jobs(self) -> None:
        poll_time = 0.0
        while not self._stop_event.wait(0.2):
            now = time.monotonic()
            is_recent_event = now - self._last_event_time < _FAST_POLL_DURATION_SECONDS
            if now - poll_time < (_FAST_POLL_SECONDS if is_recent_event else _POLL_SECONDS):
                continue
            poll_time = now
            # A busy controller, or a limit on queued jobs, may reject a request now and accept it later.
            with self._lock, suppress(ClusterError):
                self._update_jobs()
                self._submit_missing_jobs()
            if self.error_message:
                self._on_failure()
                return

    def _update_jobs(self) -> None:
        # The listing may omit a connected job, or include one whose submission appeared to time out.
        live_jobs = self._launcher.list_active_jobs() | {job for job, _ in self._workers.copy().values()}
        for job in sorted(self._jobs - live_jobs):
            self._last_event_time = time.monotonic()
            if job in self._healthy_jobs:
                self._healthy_jobs.remove(job)
                self._used_submissions = max(0, self._used_submissions - _REFUND_PER_HEALTHY_JOB)
            else:
                self._last_failed_job = job
            if self._has_budget:
                log.info("Worker job %s has ended, and is replaced", job)
        self._jobs = live_jobs

    def _submit_missing_jobs(self) -> None:
        while len(self._jobs) < self._target_job_count and not self._stop_event.is_set():
            if not self._has_budget:
                self._report_exhausted_budget()
                return
            try:
                self._submit_job()
            except ClusterError as error:
                # While other jobs exist, the cause may be the site's limit on their number.
                if not self._jobs:
                    self._used_submissions += 1
                    self.error_message = "" if self._has_budget else str(error)
                raise

    def _submit_job(self) -> None:
        self._jobs.add(self._launcher.launch_job())
        self._used_submissions += 1

    def _report_exhausted_budget(self) -> None:
        if self._jobs and self._has_warned:
            return
        message = (
            "Worker jobs keep ending, or leaving the queue's listing, before they finish a task. "
            f"The log of job {self._last_failed_job} ends:\n{self._launcher.read_job_log(self._last_failed_job)}"
        )
        if self._jobs:
            log.warning("%s\nContinuing with %d of %d jobs.", message, len(self._jobs), self._target_job_count)
            self._has_warned = True
        else:
            self.error_message = message
