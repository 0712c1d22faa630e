"""Finding, by id, the stores that a store derives from."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import is_remote, list_names, map_io_concurrently, resolve_path
from skysweep.store.header import Header, read_validated_header

# Bounds the search for a renamed store in one directory.
_MAX_SIBLINGS_READ = 200


@dataclass(frozen=True)
class Ancestor:
    """A store that another derives from, and the store that was located for it."""

    id: str
    kind: str | None  # format 1 does not record it
    recorded_path: str
    # The ancestor itself, or else the store that replaced it.
    match: tuple[Path, Header] | None

    @property
    def is_available(self) -> bool:
        return self.match is not None and self.match[1]["id"] == self.id

    @property
    def is_extended(self) -> bool:
        """Whether an ingest replaced it with a survey that contains it, as an append in place does."""
        return self.match is not None and not self.is_available and self.id in collect_merged_ids(*self.match)

    def describe_problem(self) -> str:
        """Return a sentence on why an ancestor is not available."""
        if self.match is None:
            return f"{self.recorded_path} was not found at that path or beside the result."
        path, header = self.match
        if self.is_extended:
            return f"{path} was appended to at {header['created']}, after the result was made."
        return (
            f"{path} was replaced: the store there, written at {header['created']}, is not the one that was searched."
        )


def trace_ancestors(path: Path, header: Header) -> list[Ancestor]:
    """Return the store that was searched to make this one, then the one that it was made from, and so on."""
    ancestors: list[Ancestor] = []
    records = _get_records(header)
    while records and records[0]["id"] not in (ancestor.id for ancestor in ancestors):
        ancestors.append(ancestor := _locate_ancestor(records[0], path))
        records = records[1:]
        if ancestor.match and ancestor.is_available:
            # Its records are relative to its current path.
            path, records = ancestor.match[0], _get_records(ancestor.match[1])
    return ancestors


def build_lineage_records(path: Path, header: Header, result_path: Path) -> list[dict[str, Any]]:
    """Return the `lineage` of a result that is written to `result_path` from the store at `path`."""
    records = []
    for ancestor in [Ancestor(header["id"], header["kind"], str(path), (path, header)), *trace_ancestors(path, header)]:
        record = {"id": ancestor.id, "kind": ancestor.kind, "path": ancestor.recorded_path}
        if ancestor.match and ancestor.is_available:
            current_path = ancestor.match[0]
            record["path"] = str(current_path)
            if not (is_remote(current_path) or is_remote(result_path)):
                record["relative_path"] = os.path.relpath(current_path, result_path)
        records.append(record)
    return records


def collect_merged_ids(path: Path, header: Header) -> set[str]:
    """Return the ids of all the stores that were ingested into this one, directly or through others."""
    if "merged_ids" in header:
        return set(header["merged_ids"])
    merged_ids = set()
    for entry in header.get("inputs", []):
        if "joined" in entry:
            source = _locate_ancestor({"id": entry["joined"], "path": entry["path"]}, path)
            merged_ids.add(source.id)
            merged_ids.update(collect_merged_ids(*source.match) if source.match and source.is_available else ())
    return merged_ids


def _get_records(header: Header) -> list[dict[str, Any]]:
    return header.get("lineage") or [entry for entry in header.get("inputs", [])[:1] if "id" in entry]


def _locate_ancestor(record: dict[str, Any], descendant_path: Path) -> Ancestor:
    def build_ancestor(match: tuple[Path, Header] | None) -> Ancestor:
        kind = match[1]["kind"] if match and match[1]["id"] == record["id"] else record.get("kind")
        return Ancestor(record["id"], kind, record["path"], match)

    candidate_paths, others = [], []
    for path in _list_candidate_paths(record, descendant_path):
        candidate_paths.append(path)
        if header := _try_read_header(path):
            if (ancestor := build_ancestor((path, header))).is_available:
                return ancestor
            if path != descendant_path:
                others.append(ancestor)
    for directory in dict.fromkeys(path.parent for path in candidate_paths):
        if match := _find_renamed_store(directory, record["id"]):
            return build_ancestor(match)
    return max(reversed(others), key=lambda ancestor: ancestor.is_extended, default=build_ancestor(None))


def _list_candidate_paths(record: dict[str, Any], descendant_path: Path) -> Iterator[Path]:
    # A copy that moved with the result comes before the original, which may be on another machine.
    yield descendant_path.parent / Path(record["path"]).name
    if "relative_path" in record and not is_remote(descendant_path):
        yield resolve_path(descendant_path / record["relative_path"])
    with suppress(SkysweepError):
        yield resolve_path(record["path"])


def _find_renamed_store(directory: Path, store_id: str) -> tuple[Path, Header] | None:
    with suppress(OSError):
        names = sorted(name for name in list_names(directory) if ".zarr" in name)
        paths = [directory / name for name in names[:_MAX_SIBLINGS_READ]]
        for path, header in zip(paths, map_io_concurrently(_try_read_header, paths, directory), strict=True):
            if header and header["id"] == store_id:
                return path, header
    return None


def _try_read_header(path: Path) -> Header | None:
    try:
        return read_validated_header(path)
    except (OSError, SkysweepError):
        return None
