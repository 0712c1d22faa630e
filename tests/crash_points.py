"""Recording the state that a kill before each file operation would leave, on a disk or in S3, and restoring it."""

import asyncio
import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from skysweep.core.filesystem import is_remote

_DISK_OPERATIONS = ("rename", "replace", "unlink", "remove", "rmdir", "mkdir")
_S3_READ_REQUESTS = ("get_object", "head_object", "head_bucket", "list_objects_v2")
_S3_WRITE_REQUESTS = ("put_object", "copy_object", "delete_object")


def read_snapshot(root):
    """Return the content of each file under `root` by its relative path, with None for a directory."""
    if is_remote(root):
        keys = root.fs.find(root.path)
        return {
            key.removeprefix(f"{root.path}/"): content for key, content in (root.fs.cat(keys) if keys else {}).items()
        }
    snapshot = {}
    for directory, directory_names, file_names in os.walk(root):
        snapshot |= {os.path.relpath(Path(directory, name), root): None for name in directory_names}
        snapshot |= {
            os.path.relpath(Path(directory, name), root): Path(directory, name).read_bytes() for name in file_names
        }
    return snapshot


def restore_snapshot(root, snapshot, current_snapshot=None):
    """`current_snapshot` is the state of `root`, if known, which saves requests."""
    if is_remote(root):
        current_snapshot = read_snapshot(root) if current_snapshot is None else current_snapshot
        for name in current_snapshot.keys() - snapshot.keys():
            root.fs.rm_file(f"{root.path}/{name}")
        if changed := {
            f"{root.path}/{name}": data for name, data in snapshot.items() if current_snapshot.get(name) != data
        }:
            root.fs.pipe(changed)
        return
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    for name, content in sorted(snapshot.items()):
        (root / name).mkdir() if content is None else (root / name).write_bytes(content)


@contextmanager
def record_crash_points(root, is_enabled=lambda: True):
    """Yield a list that receives each distinct state of `root` between two file operations, while `is_enabled()`."""
    snapshots = []

    def add_snapshot(snapshot):
        if is_enabled() and snapshot not in snapshots[-1:]:
            snapshots.append(snapshot)

    with pytest.MonkeyPatch.context() as patch:
        (_intercept_s3 if is_remote(root) else _intercept_disk)(patch, root, add_snapshot, is_enabled)
        yield snapshots
    add_snapshot(read_snapshot(root))


def _intercept_disk(patch, root, add_snapshot, is_enabled):
    lock = threading.RLock()

    def wrap_operation(operation):
        def run_operation(*arguments, **options):
            with lock:
                if is_enabled():
                    add_snapshot(read_snapshot(root))
                return operation(*arguments, **options)

        return run_operation

    for name in _DISK_OPERATIONS:
        patch.setattr(os, name, wrap_operation(getattr(os, name)))


def _intercept_s3(patch, root, add_snapshot, is_enabled):
    send_request, lock, state = type(root.fs)._call_s3, asyncio.Lock(), read_snapshot(root)
    prefix = root.path.partition("/")[2] + "/"

    async def run_request(filesystem, method, *arguments, **options):
        if method in _S3_READ_REQUESTS:
            return await send_request(filesystem, method, *arguments, **options)
        assert method in _S3_WRITE_REQUESTS and options["Key"].startswith(prefix)
        async with lock:
            add_snapshot(dict(state))
            response = await send_request(filesystem, method, *arguments, **options)
            name = options["Key"].removeprefix(prefix)
            if method == "delete_object":
                state.pop(name, None)
            else:
                state[name] = await filesystem._cat_file(f"{root.path}/{name}")
            return response

    patch.setattr(type(root.fs), "_call_s3", run_request)
