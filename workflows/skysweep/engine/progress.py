"""The progress of a run: in a file for `status`, and on the scheduler for the sky map."""

import json
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client

from skysweep.core.filesystem import write_atomic
from skysweep.core.processes import describe_current_process
from skysweep.engine.dashboard import update_sky_page
from skysweep.engine.sky_progress import SkyProgress
from skysweep.store.schema import PROGRESS_FILE
from skysweep_cluster import Connection
from skysweep_cluster.connection import UNATTENDED

SECONDS_BETWEEN_REPORTS = 2.0
_MAX_RECORDED_FAILURES = 100


class Progress:
    def __init__(self, directory: Path | None, target: Path) -> None:
        self.record: dict[str, Any] = {
            "target": str(target),
            "unattended": UNATTENDED in os.environ,
            "process": describe_current_process(),
            "ends_cleanly": signal.getsignal(signal.SIGTERM) is signal.default_int_handler,
        }
        self.record |= {"started": time.time(), "state": "running", "stage": None}
        self.sky: SkyProgress | None = None
        self._file = directory and directory / PROGRESS_FILE
        self.connection: Connection | None = None
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def start_reporting(self) -> None:
        if not self._thread:
            self._thread = threading.Thread(target=self._report_periodically, daemon=True)
            self._thread.start()

    def stop_reporting(self, error: BaseException | None) -> None:
        if self._thread and not self._ended.is_set():
            self._ended.set()
            self._thread.join()
            state = "finished" if error is None else "failed" if isinstance(error, Exception) else "stopped"
            self.record |= {"state": state, "error": str(error or "")}
            self._save_record()

    def begin_stage(self, name: str, items: Sequence[Any], done: Sequence[int]) -> None:
        counts = {"tasks": len(items), "done": len(done), "resumed": len(done), "task_seconds": 0.0}
        self.record["stage"] = {"name": name, "failed": 0, "failures": [], **counts}
        if self.sky:
            self.sky.begin_stage(name, items)
            for number in done:
                self.sky.mark_patch(items[number], failed=False)

    def record_success(self, item: Any, seconds: float) -> None:
        self.record["stage"]["done"] += 1
        self.record["stage"]["task_seconds"] += seconds
        self.record["step_seconds"] = self.record.get("step_seconds", 0) + seconds
        if self.sky:
            self.sky.mark_patch(item, failed=False)

    def record_failure(self, item: Any, message: str) -> None:
        stage = self.record["stage"]
        stage["failed"] += 1
        stage["failures"] = [*stage["failures"], message][:_MAX_RECORDED_FAILURES]
        if self.sky:
            self.sky.mark_patch(item, failed=True)

    def _save_record(self) -> None:
        # If the storage is full or unreachable, the tasks report it.
        with suppress(Exception):
            if self._file:
                write_atomic(self._file, json.dumps(self.record | {"updated": time.time()}))

    def _update_dashboard(self, client: Client) -> None:
        page_state = {key: self.record.get(key) for key in ("target", "step", "stage")}
        page_state["sky"] = self.sky and self.sky.get_snapshot()
        self.record["workers"] = client.sync(
            client.run_on_scheduler, update_sky_page, json.dumps(page_state), callback_timeout=5
        )

    def _report_periodically(self) -> None:
        while not self._ended.is_set():
            if connection := self.connection:
                self.record |= {"dashboard": connection.dashboard, "tunnel": connection.tunnel}
                with suppress(Exception):
                    self._update_dashboard(connection.client)
            self._save_record()
            self._ended.wait(SECONDS_BETWEEN_REPORTS if connection else 0.5)
