"""Expansion of files, directories and globs into a list of table files."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, expand_glob, is_http, is_remote, is_url, resolve_path, walk_tree
from skysweep.io.readers import ALERT_SUFFIXES, get_table_suffix, load_readers
from skysweep.io.readers.avro_schemas import SCHEMA_PACKAGE_EXTRAS, has_schema_name
from skysweep.io.readers.hats import PROPERTIES_FILE_NAMES, HatsCatalogue, open_catalogue, parse_partition
from skysweep.io.readers.hats_leaves import list_leaves

log = logging.getLogger(__name__)

UNFINISHED_DOWNLOAD = ".skysweep-unfinished"


def find_tables(inputs: Iterable[PathLike], suffixes: Collection[str] | None = None) -> list[Path]:
    """Return the distinct table files of `inputs`, in an order that is independent of the argument order."""
    tables, skipped_files = find_files(inputs, suffixes or load_readers())
    warn_of_skipped_files(skipped_files)
    return tables


def warn_of_skipped_files(paths: list[Path]) -> None:
    if paths:
        log.warning("Files skipped as not tables: %d, such as %s", len(paths), paths[0])


def find_files(inputs: Iterable[PathLike], suffixes: Collection[str]) -> tuple[list[Path], list[Path]]:
    """Return the files that `find_tables` does, and the other files in the directories of `inputs`."""
    tables: set[Path] = set()
    skipped_files: list[Path] = []
    for argument in inputs:
        search = _InputSearch(suffixes)
        matches = list(search.expand_input(argument))
        if not matches and search.auxiliary_catalogues:
            search.auxiliary_catalogues[0].require_primary()
        # A directory of Avro schemas may accompany alerts.
        if not matches and not (".avro" in suffixes and any(has_schema_name(p.name) for p in search.skipped_files)):
            raise SkysweepError(f"{argument} holds no tables. Known suffixes: {' '.join(suffixes)}.")
        for catalogue in search.auxiliary_catalogues:
            log.warning("HATS %s catalogue skipped: %s", catalogue.auxiliary_type, catalogue.path)
        tables.update(matches)
        skipped_files += search.skipped_files
    if not tables:
        raise SkysweepError("Name at least one file, directory or pattern to ingest.")
    # A HATS catalogue has thousands of directories, none of which is a download's.
    for directory in {table.parent for table in tables if not parse_partition(table)}:
        if (directory / UNFINISHED_DOWNLOAD).exists():
            raise SkysweepError(
                f"{directory} is an unfinished download. Run the command that made it again, to resume."
            )
    return sorted(tables, key=lambda table: str(table).split("/")), skipped_files


@dataclass
class _InputSearch:
    """Expands one input, and records what it skips."""

    suffixes: Collection[str]
    skipped_files: list[Path] = field(default_factory=list)
    auxiliary_catalogues: list[HatsCatalogue] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._resolve_directory = cache(lambda path: path if is_remote(path) else resolve_path(path))

    def expand_input(self, argument: PathLike) -> Iterator[Path]:
        path = resolve_path(argument) if is_url(argument) else Path(argument).expanduser()
        # A web server need not answer for a directory, so only its properties show a catalogue there.
        may_be_directory = path.suffix.lower() not in (*load_readers(), *ALERT_SUFFIXES, ".gz", ".zip", ".properties")
        if is_http(path) and may_be_directory and "?" not in str(path) and (catalogue := open_catalogue(path)):
            yield from self._expand_catalogue(catalogue)
            return
        if not (matches := expand_glob(path)):
            raise SkysweepError(f"{argument}: no such file or directory, and no file matches it as a pattern.")
        for match, is_directory in matches:
            if is_directory:
                yield from self._walk_directory(match)
            elif match.name in PROPERTIES_FILE_NAMES and (catalogue := self._open_catalogue(match.parent)):
                yield from self._expand_catalogue(catalogue)
            else:
                yield self._resolve_file(match)

    def _walk_directory(self, root: Path) -> Iterator[Path]:
        for directory, subdirectories, names in walk_tree(root):
            if any(name in names for name in PROPERTIES_FILE_NAMES) and (catalogue := self._open_catalogue(directory)):
                subdirectories.clear()
                yield from self._expand_catalogue(catalogue)
                continue
            subdirectories[:] = [
                name for name in subdirectories if name[0] != "." and not (directory / name / "zarr.json").exists()
            ]
            for path in (directory / name for name in names if not name.startswith((".", "_"))):
                if str(path).endswith(SCHEMA_PACKAGE_EXTRAS):
                    continue
                if get_table_suffix(path) in self.suffixes and not path.name.lower().startswith(("readme", "md5sum")):
                    yield self._resolve_file(path)
                else:
                    self.skipped_files.append(self._resolve_file(path))

    def _open_catalogue(self, directory: Path) -> HatsCatalogue | None:
        return open_catalogue(self._resolve_directory(directory))

    def _expand_catalogue(self, catalogue: HatsCatalogue) -> list[Path]:
        if catalogue.auxiliary_type:
            self.auxiliary_catalogues.append(catalogue)
            return []
        return list_leaves(catalogue)

    def _resolve_file(self, path: Path) -> Path:
        # Links are not followed to their targets, whose names may lack a suffix.
        return path if is_remote(path) else self._resolve_directory(path.parent) / path.name
