"""Finding the Avro schema files that lie beside alert packets."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from skysweep.core.filesystem import list_names, map_io_concurrently, read_ranges, walk_tree
from skysweep.io.readers.avro_schemas import (
    MAX_SCHEMA_BYTES,
    SchemaDocument,
    has_schema_name,
    is_schema_candidate,
    parse_schema_file,
)

_SCHEMA_DIRECTORY_NAMES = ("schema", "schemas")
# Rubin's archive keeps schemas/ID.json beside alerts/, which may have subdirectories.
_ANCESTOR_LEVELS = 2
# A directory with more JSON files than this holds data, so only those named for a schema id are opened.
_MAX_JSON_FILES_PER_DIRECTORY = 100


def find_schema_files(alert_paths: Iterable[Path], other_paths: Iterable[Path]) -> list[Path]:
    """Return the schema files among `other_paths`, in the alerts' directories, and in schema directories near those."""
    candidates = {path for path in other_paths if is_schema_candidate(path.name)}
    directories = list({path.parent for path in alert_paths})
    if not directories:
        return []
    ancestors = {ancestor for path in directories for ancestor in (path, *list(path.parents)[:_ANCESTOR_LEVELS])}
    schema_directories = [ancestor / name for ancestor in ancestors for name in _SCHEMA_DIRECTORY_NAMES]
    candidates.update(*map_io_concurrently(_list_candidates, directories, directories[0]))
    candidates.update(*map_io_concurrently(_list_candidates_recursively, schema_directories, directories[0]))
    json_counts = Counter(path.parent for path in candidates if path.suffix.lower() == ".json")
    paths = [
        path
        for path in sorted(candidates, key=str)
        if has_schema_name(path.name) or json_counts[path.parent] <= _MAX_JSON_FILES_PER_DIRECTORY
    ]
    return [path for path, documents in zip(paths, _read_documents(paths), strict=True) if documents]


def read_schema_files(paths: list[Path]) -> Iterator[SchemaDocument]:
    return (document for documents in _read_documents(paths) for document in documents)


def _read_documents(paths: list[Path]) -> list[list[SchemaDocument]]:
    def read_file(path: Path) -> list[SchemaDocument]:
        with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
            return parse_schema_file(str(path), read_ranges(path, [(0, MAX_SCHEMA_BYTES)])[0])
        return []

    return map_io_concurrently(read_file, paths, paths[0]) if paths else []


def _list_candidates(directory: Path) -> list[Path]:
    # The user did not name this directory, and a server may refuse to list it with an error of any type.
    with suppress(Exception):
        return [directory / name for name in list_names(directory) if is_schema_candidate(name)]
    return []


def _list_candidates_recursively(directory: Path) -> list[Path]:
    with suppress(Exception):
        return [root / name for root, _, names in walk_tree(directory) for name in names if is_schema_candidate(name)]
    return []
