"""Committing a staged store, so that a kill at any instant leaves the old store or the new one.

The commit point of an overwrite is one atomic write of the root zarr.json. It holds the new header and the paths of
the staged tables, from which readers read them. Every later step is idempotent, so the next writer can repeat it.
"""

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import copy_on_server, is_remote, list_names, remove_path, write_atomic
from skysweep.store.header import HEADER_VALIDITY_SECONDS, PENDING_KEY, Header, read_header
from skysweep.store.schema import (
    CHECKPOINT_DIRECTORY,
    METADATA_FILE,
    PERFORMANCE_FILE,
    RECOVERY_PLOT,
    REPORT_FILE,
    WORK_DIRECTORY,
)
from skysweep.store.zarr_layout import build_root_document

_DERIVED_FILES = (REPORT_FILE, RECOVERY_PLOT, PERFORMANCE_FILE)


@dataclass(frozen=True)
class Publication:
    """The steps that remain after the commit point. Paths are relative to the store's root."""

    staged_paths: dict[str, str]  # by the name of each table, attachment or file
    staged_root_document: str
    obsolete_names: list[str]

    @classmethod
    def from_header(cls, header: Header | None) -> "Publication | None":
        return cls(**header[PENDING_KEY]) if header and PENDING_KEY in header else None

    def has_staged_files(self, store_path: Path) -> bool:
        """Return False once the publication is complete, or if the work directory was removed by hand."""
        return (store_path / self.staged_root_document).exists()

    def apply_steps(self, store_path: Path, check_lock: Callable[[], None]) -> None:
        check_lock()
        # A checkpoint must not outlive the staged files that its task wrote. A rename removes them, a copy does not.
        if not is_remote(store_path):
            _discard_path(store_path / WORK_DIRECTORY / CHECKPOINT_DIRECTORY, store_path)
        for name in self.obsolete_names:
            check_lock()
            _discard_path(store_path / name, store_path)
        for name, staged_path in self.staged_paths.items():
            if (store_path / staged_path).exists():
                check_lock()
                _discard_path(store_path / name, store_path)
                _move_path(store_path / staged_path, store_path / name)
        _discard_path(store_path / WORK_DIRECTORY / CHECKPOINT_DIRECTORY, store_path)
        check_lock()
        _move_path(store_path / self.staged_root_document, store_path / METADATA_FILE)


def publish_store(
    store_path: Path, staging: Path, header: Header, staged_members: Sequence[Path], check_lock: Callable[[], None]
) -> None:
    """Make `staged_members` the content of the store. Their paths are in its work directory, as `staging` is."""
    old_header, new_names = read_header(store_path), [member.name for member in staged_members]
    _validate_names(store_path, new_names, old_header)

    def get_relative_path(path: Path) -> str:
        return "/".join(path.parts[len(store_path.parts) :])

    publication = Publication(
        {member.name: get_relative_path(member) for member in staged_members},
        get_relative_path(staging / METADATA_FILE),
        sorted(_list_members(store_path, old_header or {}) - set(new_names)),
    )
    # Everything that needs disk space is written before the commit point.
    write_atomic(staging / METADATA_FILE, build_root_document(staging, header["tables"], header))
    if old_header:
        # It lists no group, so that other Zarr readers fail instead of reading a partial table as zeros.
        pending_document = build_root_document(staging, [], header | {PENDING_KEY: asdict(publication)})
        write_atomic(pending_path := staging / f"pending-{METADATA_FILE}", pending_document)
        check_lock()
        _move_path(pending_path, store_path / METADATA_FILE)
        _wait_for_readers(store_path)
    publication.apply_steps(store_path, check_lock)


def resume_publication(store_path: Path, check_lock: Callable[[], None]) -> bool:
    """Complete an overwrite that was interrupted after its commit point. Return whether there was one."""
    publication = Publication.from_header(read_header(store_path))
    if not (publication and publication.has_staged_files(store_path) and _has_safe_paths(publication)):
        return False
    _wait_for_readers(store_path)
    publication.apply_steps(store_path, check_lock)
    return True


def _has_safe_paths(publication: Publication) -> bool:
    """Return whether every path stays inside the store, which an edited header could violate."""
    names = [*publication.staged_paths, *publication.obsolete_names]
    paths = [*names, *publication.staged_paths.values(), publication.staged_root_document]
    return not any(part in ("", ".", "..") for path in paths for part in path.split("/"))


def _validate_names(store_path: Path, new_names: list[str], old_header: Header | None) -> None:
    if len({METADATA_FILE, WORK_DIRECTORY, *new_names}) < len(new_names) + 2:
        raise SkysweepError(f"Cannot write {store_path}: a name is reserved or repeated among {', '.join(new_names)}.")
    # Without a header, whatever is there was left by an interrupted first publication.
    if not old_header:
        return
    old_names = {*_list_members(store_path, old_header), *old_header.get("tables", ())}
    for name in sorted(set(new_names) & set(list_names(store_path)) - old_names):
        if not (store_path / name / METADATA_FILE).exists():
            raise SkysweepError(f"{store_path / name} is not part of the store, and would be replaced. Move it away.")


def _list_members(store_path: Path, header: Header) -> set[str]:
    """Return the existing entries that belong to the store. Other files in its directory are the user's."""
    existing_names = set(list_names(store_path)) - {METADATA_FILE, WORK_DIRECTORY}
    tables = existing_names.intersection(header.get("tables", ()))
    groups = {name for name in tables if (store_path / name / METADATA_FILE).exists()}
    return groups | existing_names.intersection([*_DERIVED_FILES, *header.get("attachments", ())])


def _wait_for_readers(store_path: Path) -> None:
    if is_remote(store_path):
        time.sleep(HEADER_VALIDITY_SECONDS)


def _discard_path(path: Path, store_path: Path) -> None:
    if is_remote(path):
        remove_path(path)
    elif path.exists() or path.is_symlink():
        # One atomic step. The work directory is removed afterwards.
        path.rename(store_path / WORK_DIRECTORY / f"discarded-{uuid.uuid4().hex}")


def _move_path(source: Path, destination: Path) -> None:
    if is_remote(source):
        copy_on_server(source, destination)
    else:
        source.replace(destination)
