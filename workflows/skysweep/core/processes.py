"""Process records that another process can read to determine whether their owner is alive."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil


def _get_pid_namespace() -> str:
    """Containers can share a host's name and still not see each other's processes."""
    return os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]


def _is_local_process(record: Mapping[str, Any]) -> bool:
    return (record.get("host"), record.get("space")) == (socket.gethostname(), _get_pid_namespace())


def describe_process(process: psutil.Process) -> dict[str, Any]:
    host, namespace = socket.gethostname(), _get_pid_namespace()
    return {"host": host, "space": namespace, "pid": process.pid, "born": process.create_time()}


def describe_current_process() -> dict[str, Any]:
    return describe_process(psutil.Process())


def find_local_process(record: Mapping[str, Any]) -> psutil.Process | None:
    if _is_local_process(record):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(record["pid"])
            # Process ids are reused.
            if abs(process.create_time() - record["born"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
    return None


def has_ended(record: Mapping[str, Any]) -> bool:
    """Return False for a process on another host, whose state is unknown."""
    return _is_local_process(record) and find_local_process(record) is None
