"""Writing a store: one process locks it, stages its tables, and publishes them atomically."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, list_names, resolve_path, write_atomic
from skysweep.store.header import PENDING_KEY, read_header
from skysweep.store.lineage import collect_merged_ids
from skysweep.store.locks import LOCK_FILE, acquire_lock
from skysweep.store.publication import publish_store, resume_publication
from skysweep.store.reader import Store, Table, open_store
from skysweep.store.schema import FORMAT_VERSION, PERFORMANCE_FILE, RUN_DIRECTORY, WORK_DIRECTORY

_RECORDED_PACKAGES = ("skysweep", "numpy", "scipy", "numba", "dask", "zarr", "pyarrow", "astropy")


class StoreWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.work_directory = path / WORK_DIRECTORY
        self.is_published = False
        self.check_lock: Callable[[], None] = lambda: None

    def get_staging_directory(self, token: str) -> Path:
        """Return the directory in which tables are staged. It depends only on `token`, so a restart reuses it."""
        return self.work_directory / f"tables-{token}"

    def publish_tables(
        self,
        staging: Path,
        kind: str,
        tables: Sequence[str],
        provenance: dict[str, Any],
        attachments: Sequence[Path] = (),
        performance: str = "",
    ) -> Store:
        """Commit the staged `tables`, of which the first is the main one, and `attachments` of any name."""
        attachments = [path for path in dict.fromkeys(attachments) if path.exists()]
        header = {
            "format_version": FORMAT_VERSION,
            "kind": kind,
            "id": uuid.uuid4().hex,
            "tables": list(tables),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {package: version(package) for package in _RECORDED_PACKAGES},
            **({"attachments": [directory.name for directory in attachments]} if attachments else {}),
            "table_checksums": {name: Table(staging / name).compute_metadata_checksum() for name in tables},
            "merged_ids": sorted(collect_merged_ids(self.path, provenance)),
            **provenance,
        }
        staged_members = [*attachments, *(staging / name for name in tables)]
        if performance:
            write_atomic(staging / PERFORMANCE_FILE, performance)
            staged_members.append(staging / PERFORMANCE_FILE)
        publish_store(self.path, staging, header, staged_members, self.check_lock)
        self.is_published = True
        return open_store(self.path)


def validate_target(to: PathLike, overwrite: bool) -> Path:
    """Return `to` as an absolute path. Raise SkysweepError if its content may not be replaced."""
    path = resolve_path(to)
    if not overwrite:
        recover_store(path)
    _require_replaceable(path, overwrite)
    return path


def _require_replaceable(path: Path, overwrite: bool) -> None:
    if read_header(path) is not None:
        if not overwrite:
            raise SkysweepError(f"{path} already exists. Choose another name, or pass --overwrite.")
    elif path.is_file() or ((names := list_names(path)) and WORK_DIRECTORY not in names):
        raise SkysweepError(f"{path} already exists and is not a skysweep store. Choose another name.")


def recover_store(path: Path) -> None:
    """Complete an interrupted overwrite of the store at `path`, if there is one."""
    if PENDING_KEY in (read_header(path) or {}):
        is_complete = False
        with acquire_lock(path / WORK_DIRECTORY, path, lambda: is_complete) as check_lock:
            is_complete = resume_publication(path, check_lock)


@contextmanager
def open_writer(to: PathLike, overwrite: bool) -> Iterator[StoreWriter]:
    """Lock the store at `to`, and yield its writer."""
    writer = StoreWriter(validate_target(to, overwrite))

    def can_remove() -> bool:
        prefixes = (LOCK_FILE, RUN_DIRECTORY)
        return writer.is_published or all(name.startswith(prefixes) for name in list_names(writer.work_directory))

    with acquire_lock(writer.work_directory, writer.path, can_remove) as writer.check_lock:
        resume_publication(writer.path, writer.check_lock)
        # The previous holder of the lock may have published since the first validation.
        _require_replaceable(writer.path, overwrite)
        yield writer
