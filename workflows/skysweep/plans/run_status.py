"""`status`: a run as its records and its cluster describe it."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, read_bytes, resolve_path, write_atomic
from skysweep.core.processes import find_local_process, has_ended
from skysweep.engine.pool import translate_cluster_errors
from skysweep.plans.plan import read_plan
from skysweep.plans.validation import SWEEP_DIRECTORY
from skysweep.store.reader import WORK_DIRECTORY, read_header
from skysweep.store.schema import PROGRESS_FILE, RUN_DIRECTORY
from skysweep_cluster import ClusterError, Site, build_job_name
from skysweep_cluster.backend import JobStatus

log = logging.getLogger(__name__)

SUBMITTED_FILE = "submitted.json"
ACTIVE = ("queued", "running")
# A run on another machine reports every few seconds.
_HEARTBEAT_TIMEOUT_SECONDS = 120
_SUBMISSION_TIMEOUT_SECONDS = 90
_LISTING_DAYS = 30


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return json.loads(read_bytes(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}


@dataclass(frozen=True)
class SweepRun:
    directory: Path
    state_directory: Path
    progress: dict[str, Any]
    submitted: dict[str, Any]

    @classmethod
    def from_directory(cls, directory: Path) -> "SweepRun | None":
        for state_directory in (directory / SWEEP_DIRECTORY, directory / WORK_DIRECTORY / RUN_DIRECTORY):
            progress, submitted = (
                _read_record(state_directory / PROGRESS_FILE),
                _read_record(state_directory / SUBMITTED_FILE),
            )
            if progress or submitted:
                # A sweep that was once submitted may since have been run by hand.
                return cls(directory, state_directory, progress, submitted if progress.get("unattended", True) else {})
        return cls(directory, directory, {"state": "finished"}, {}) if read_header(directory) else None

    @classmethod
    def from_argument(cls, sweep: PathLike) -> "SweepRun":
        directory = resolve_path(sweep)
        if directory.is_file():
            with (plan := read_plan(directory)).site.apply_settings():
                directory = resolve_path(plan.to)
        if not (run := cls.from_directory(directory)):
            raise SkysweepError(f"No sweep has been started in {directory}.")
        return run

    @property
    def name(self) -> str:
        return build_job_name(str(self.directory))

    @property
    def is_submitted(self) -> bool:
        return bool(self.submitted)

    @property
    def site(self) -> Site:
        record = self.submitted or self.progress
        return Site(record.get("where", "local"), record.get("site", {}))

    def get_status(self) -> dict[str, Any]:
        progress, site = self.progress, self.site
        state, error = progress.get("state", "queued"), progress.get("error", "")
        with site.apply_settings():
            job = JobStatus() if state == "finished" else site.backend.get_job_status(self.name, self.submitted)
            alive = state in (*ACTIVE, "stopped") and self._is_alive(job)
            if state in ACTIVE and not alive:
                # Without progress, the driver failed before it could record why.
                state, error = "stopped", "" if progress else job.log_tail
            elif state == "stopped" and alive and self.is_submitted:
                # Slurm has put it back in the queue.
                state = "queued"
        record = {
            "target": str(self.directory),
            "state": state,
            "cluster": site.where,
            "error": error,
            "jobs": job.states,
        }
        record |= {key: self.submitted[key] for key in ("job", "log") if key in self.submitted}
        record |= {
            key: progress[key] for key in ("steps", "step", "stage") if progress.get(key) and state != "finished"
        }
        if state == "running":
            record |= {key: (progress | self.submitted).get(key) for key in ("workers", "dashboard", "tunnel")}
            record |= {"seconds": time.time() - progress["started"], **_estimate_time_left(progress)}
        return record

    def _is_alive(self, job: JobStatus) -> bool:
        if self.is_submitted and "job" not in self.submitted:
            return time.time() - self.submitted["submitted"] < _SUBMISSION_TIMEOUT_SECONDS
        if self.is_submitted and self.site.backend.has_job_queue:
            return job.is_active
        process = self.progress.get("process") or self.submitted["process"]
        last_update_time = self.progress.get("updated") or self.submitted["submitted"]
        return bool(find_local_process(process)) or (
            not has_ended(process) and time.time() - last_update_time < _HEARTBEAT_TIMEOUT_SECONDS
        )


def _estimate_time_left(progress: dict[str, Any]) -> dict[str, float]:
    """Extrapolate the stage from its finished tasks, and add the estimates of later steps."""
    stage, workers = progress.get("stage"), progress.get("workers")
    if not (stage and workers and stage["done"] > stage["resumed"]):
        return {}
    tasks = stage["tasks"] - stage["done"] - stage["failed"]
    stage_seconds = stage["task_seconds"] / (stage["done"] - stage["resumed"]) * max(tasks / workers, min(tasks, 0.5))
    steps = progress.get("steps", {})
    later_steps_seconds = sum(step["cpu_seconds"] for step in steps.values() if step["state"] == "waiting")
    step_seconds = steps.get(progress.get("step"), {}).get("cpu_seconds", 0) - progress.get("step_seconds", 0)
    total_seconds = max(stage_seconds, step_seconds / workers) + later_steps_seconds / workers
    return {"stage_seconds_left": stage_seconds, "seconds_left": total_seconds}


def _get_registry_directory() -> Path:
    return user_state_path("skysweep") / "sweeps"


def register_sweep(directory: Path) -> None:
    # A home directory that is full or read-only costs only the listing.
    with suppress(OSError):
        write_atomic(_get_registry_directory() / build_job_name(str(directory)), str(directory))


def list_submitted_statuses() -> list[dict[str, Any]]:
    """Return the statuses of this user's recent sweeps, oldest first. Unreachable ones are logged and skipped."""
    statuses = []
    for entry in sorted(_get_registry_directory().glob("skysweep-*"), key=lambda entry: entry.stat().st_mtime):
        if time.time() - entry.stat().st_mtime > _LISTING_DAYS * 86400:
            continue
        target = entry.read_text(encoding="utf-8")
        try:
            if run := SweepRun.from_directory(resolve_path(target)):
                statuses.append(run.get_status())
        except (SkysweepError, ClusterError, OSError) as error:
            log.warning("%s cannot be looked up from here: %s", target, error)
    return statuses


def status(sweep: PathLike | None = None) -> list[dict[str, Any]]:
    """Return the state, progress, remaining time, failures and dashboard address of sweeps.

    Parameters
    ----------
    sweep : path, optional
        A plan, its output directory, or one search's result. By default every sweep submitted in the last 30 days.

    Returns
    -------
    list of dict
        One record per sweep. Its ``state`` is "queued", "running", "finished", "failed", "cancelled" or "stopped".
        While it runs, ``seconds_left`` is the estimated remaining time in seconds.

    Examples
    --------
    >>> status("gaia.toml")[0]["state"]  # doctest: +SKIP
    'running'
    """
    with translate_cluster_errors():
        return list_submitted_statuses() if sweep is None else [SweepRun.from_argument(sweep).get_status()]
