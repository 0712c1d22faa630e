"""`submit` and `cancel`."""

import json
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, is_remote, remove_path, resolve_path, write_atomic
from skysweep.core.processes import describe_process, find_local_process
from skysweep.engine.pool import translate_cluster_errors
from skysweep.plans.plan import Plan, read_plan
from skysweep.plans.run_status import ACTIVE, SUBMITTED_FILE, SweepRun, list_submitted_statuses, register_sweep
from skysweep.plans.validation import SWEEP_DIRECTORY, ValidatedPlan
from skysweep.store.locks import acquire_lock
from skysweep.store.schema import PROGRESS_FILE
from skysweep_cluster import JobRequest, build_job_name
from skysweep_cluster.job_files import create_shared_directory

_STOP_TIMEOUT_SECONDS = 20


def submit(
    plan: PathLike, *, cluster: str | None = None, workers: int | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Validate a plan, and run it unattended in a Slurm job, a DaskJob or a background process.

    Parameters
    ----------
    plan : path
        The plan, a TOML file.
    cluster : str, optional
        Overrides the plan's cluster: ``"local"``, ``"slurm"``, ``"kubernetes"``, a scheduler's address or a profile.
    workers : int, optional
        Overrides the plan's number of workers.
    overwrite : bool
        Whether a finished store whose inputs or settings have changed is replaced. Otherwise it is an error.

    Returns
    -------
    dict
        The sweep's `status`.

    Examples
    --------
    >>> submit("gaia.toml", cluster="slurm")["job"]  # doctest: +SKIP
    """
    parsed_plan = read_plan(plan, cluster, workers)
    with translate_cluster_errors(), parsed_plan.site.apply_settings():
        ValidatedPlan.from_plan(parsed_plan, overwrite)
        directory = resolve_path(parsed_plan.to)
        state_directory = directory / SWEEP_DIRECTORY
        _require_no_active_run(directory)
        with acquire_lock(state_directory, directory, lambda: False):
            _require_no_active_run(directory)
            remove_path(state_directory / PROGRESS_FILE)
            site = parsed_plan.site.to_lookup_site()
            record = {
                "name": build_job_name(str(directory)),
                "where": site.where,
                "site": site.settings,
                "submitted": time.time(),
            }
            write_atomic(state_directory / SUBMITTED_FILE, json.dumps(record))
        # The lock is released first, since the job may start at once.
        try:
            record |= _submit_driver(parsed_plan, directory, overwrite)
        except BaseException:
            remove_path(state_directory / SUBMITTED_FILE)
            raise
        write_atomic(state_directory / SUBMITTED_FILE, json.dumps(record))
        register_sweep(directory)
        return SweepRun.from_argument(directory).get_status()


def _require_no_active_run(directory: Path) -> None:
    if (earlier := SweepRun.from_directory(directory)) and earlier.get_status()["state"] in ACTIVE:
        raise SkysweepError(f"A sweep into {directory} is running already. See `skysweep status`, or cancel it.")


def _submit_driver(plan: Plan, directory: Path, overwrite: bool) -> dict[str, Any]:
    site, name, state_directory = plan.site, build_job_name(str(directory)), directory / SWEEP_DIRECTORY
    if site.backend.has_shared_filesystem:
        state_directory = create_shared_directory(None if is_remote(state_directory) else state_directory, name)
        (plan_copy := state_directory / "plan.json").touch(0o600)
        plan_copy.write_text(plan.to_json(with_site=True), encoding="utf-8")
    else:
        # The site's settings may hold secrets, and a job that is given its scheduler does not need them.
        write_atomic(plan_copy := state_directory / "plan.json", plan.to_json(with_site=False))
    arguments = ["-m", "skysweep", "sweep", str(plan_copy), *["--overwrite"] * overwrite]
    worker_count = plan.workers or site.default_worker_count
    job = site.backend.submit_job(JobRequest(name, arguments, worker_count, state_directory, "--cluster"))
    return job | ({"process": describe_process(psutil.Process(job.pop("pid")))} if "pid" in job else {})


def cancel(sweep: PathLike | None = None) -> dict[str, Any]:
    """Stop a sweep and its workers. Finished tasks are kept, so the sweep can be resumed.

    Parameters
    ----------
    sweep : path, optional
        A plan, its output directory, or one search's result. By default the only active submitted sweep.

    Returns
    -------
    dict
        The sweep's `status`.

    Examples
    --------
    >>> cancel("gaia.toml")["state"]  # doctest: +SKIP
    'cancelled'
    """
    with translate_cluster_errors():
        run = _get_only_active_run() if sweep is None else SweepRun.from_argument(sweep)
        was_active = run.get_status()["state"] in ACTIVE
        if was_active and not (run.is_submitted and run.site.backend.has_job_queue):
            _stop_process(run)
        with run.site.apply_settings():
            run.site.backend.cancel_job(run.name)
        run = SweepRun.from_argument(run.directory)
        if was_active and run.get_status()["state"] != "finished":
            write_atomic(
                run.state_directory / PROGRESS_FILE, json.dumps(run.progress | {"state": "cancelled", "error": ""})
            )
        return SweepRun.from_argument(run.directory).get_status()


def _get_only_active_run() -> SweepRun:
    active = [run["target"] for run in list_submitted_statuses() if run["state"] in ACTIVE]
    if len(active) != 1:
        listing = "".join(f"\n  {target}" for target in active)
        raise SkysweepError(f"{len(active)} submitted sweeps are active. Name a plan or a result to cancel.{listing}")
    return SweepRun.from_argument(active[0])


def _stop_process(run: SweepRun) -> None:
    process_record = run.progress.get("process") or run.submitted.get("process", {})
    if not (process := find_local_process(process_record)):
        raise SkysweepError(
            f"{run.directory} is being written by a process on {process_record.get('host')}. Cancel it there."
        )
    # Unless it is the command, it may be a notebook's kernel, which an interrupt leaves alive.
    is_command = run.is_submitted or run.progress.get("ends_cleanly")
    signals = [signal.SIGTERM, signal.SIGKILL] if is_command else [signal.SIGINT, signal.SIGTERM]
    for signal_number in signals:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            has_stopped = not is_command and SweepRun.from_argument(run.directory).progress.get("state") != "running"
            if has_stopped or not find_local_process(process_record):
                return
            time.sleep(0.1)
