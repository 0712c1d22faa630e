"""The base class of table readers."""

import gzip
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple, cast
from zipfile import ZipFile

import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import get_file_version, is_remote, open_binary, read_ranges
from skysweep.io.readers.cells import find_column_separator

BATCH_ROWS = 2**18
# Files that can be split are read in parts of about this many rows, in parallel.
PART_ROWS = 2**20
# Rows that hold lists, and very wide ones, are read in smaller batches and parts.
BATCH_VALUES = 2**22
PART_VALUES = 2**25

# A half-open range in the format's unit, such as rows or row groups. None is the entire file.
Part = tuple[int, int] | None


class TimeFrame(NamedTuple):
    """The metadata of one time column, with values as the format spells them."""

    scale: str = ""
    reference: str = ""
    origin: float | None = None  # as a Julian date


def get_only_member(archive: ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise SkysweepError(f"the archive contains {len(names)} files, expected 1. Extract it first.")
    return names[0]


class TableFile(ABC):
    """The base class of the readers of table formats. An instance is one file, of which it has read the header.

    A subclass sets `suffixes` and implements `read_header`, `read_batches` and `estimate_row_count`. It may override
    `plan_parts` for parallel reading and `read_sample` for early validation. Another distribution registers it in the
    entry point group ``skysweep.readers``. Roles, units, ids and invalid cells are then handled as for every format.

    Parameters
    ----------
    path : pathlib.Path
        The file, which is a UPath for a URL. `open_stream` decompresses gzip and zip.
    count_known_names : callable
        Returns how many names of a list fill a role, by which a text format locates its header row.

    Attributes
    ----------
    suffixes : tuple of str
        The format's file suffixes, in lower case and with their dot.
    column_names : list of str
        The columns, in the file's order.
    units : dict of str to str
        The unit of each column for which the file states one.

    Examples
    --------
    >>> class ArrowFile(TableFile):
    ...     suffixes = (".arrow",)
    ...
    ...     def read_header(self):
    ...         with self.open_stream() as stream:
    ...             self.column_names = pa.ipc.open_stream(stream).schema.names
    ...
    ...     def read_batches(self, names, part):
    ...         with self.open_stream() as stream:
    ...             yield from (pa.table(batch.select(names)) for batch in pa.ipc.open_stream(stream))
    ...
    ...     def estimate_row_count(self):
    ...         return self.path.stat().st_size / (8 * len(self.column_names))
    """

    suffixes: ClassVar[tuple[str, ...]]
    units: dict[str, str]  # the unit of each column by name, empty where the file states none
    has_target_keywords = False  # whether OBJECT in `keywords` names the target, as it does by the FITS standard
    has_typed_cells = False  # if so, a text cell is not parsed as a formatted number

    def __init__(self, path: Path, count_known_names: Callable[[Sequence[str]], int]) -> None:
        self.path = path
        self.count_known_names = count_known_names
        # Archives serve gzip without a .gz suffix, and browsers decompress without renaming.
        self.is_compressed = read_ranges(path, [(0, 2)])[0] == b"\x1f\x8b" or path.suffix.lower() == ".zip"
        self.can_be_mapped = not self.is_compressed and not is_remote(path)
        self.column_names: list[str] = []
        self.units = {}
        self.keywords: dict[str, Any] = {}  # of the header, where the format has one
        self.has_header = True  # if not, its columns are named col1, col2 and so on
        self.unit_overrides: dict[str, str] = {}  # from --column, which overrides the file
        self.time_frames: dict[str, TimeFrame] = {}
        self.serialized_columns: dict[str, Any] = {}  # astropy's description of its masked and mixin columns
        self.comment_row_count = 0  # complete rows that were commented out, set when `read_batches` ends
        self._thousands_separators: dict[str, str] = {}
        self.read_header()

    @abstractmethod
    def read_header(self) -> None:
        """Set `column_names`, and `units` if the format has them."""

    @abstractmethod
    def read_batches(self, names: Sequence[str], part: Part) -> Iterator[pa.Table]:
        """Yield the columns `names` of `part`, in batches of bounded size.

        Parameters
        ----------
        names : sequence of str
            Some of `column_names`.
        part : tuple of int or None
            An item of `plan_parts`. None is the entire file.

        Yields
        ------
        pyarrow.Table
            Rows in the file's order.
        """

    def plan_parts(self) -> list[Part]:
        return [None]

    @abstractmethod
    def estimate_row_count(self) -> float:
        """Return the approximate row count, reading little of the file."""

    def read_sample(self, names: Sequence[str]) -> pa.Table | None:
        """Return the first rows, or None if reading them is expensive."""
        return None

    def get_thousands_separator(self, name: str) -> str:
        """Return the separator of column `name`, inferred from all its rows so that every batch agrees."""
        if name not in self._thousands_separators:
            batches = (batch[name] for batch in self.read_batches([name], None))
            self._thousands_separators[name] = find_column_separator(batches, name)
        return self._thousands_separators[name]

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        with open_binary(self.path) as stored, self._decompress_stream(stored) as file:
            yield file

    def _decompress_stream(self, stored: IO[bytes]) -> IO[bytes]:
        if self.path.suffix.lower() == ".zip":
            archive = ZipFile(stored)
            return archive.open(get_only_member(archive))
        return cast(IO[bytes], gzip.open(stored)) if self.is_compressed else stored

    def read_head(self) -> tuple[bytes, float]:
        """Return the first 4 MiB after decompression, and the fraction of the file that they are."""
        with open_binary(self.path) as stored, self._decompress_stream(stored) as file:
            return file.read(2**22), stored.tell() / get_file_version(self.path)[0]

    @contextmanager
    def open_local_copy(self) -> Iterator[Path]:
        """Yield the path of an uncompressed local file, which is a temporary copy if necessary."""
        if self.can_be_mapped:
            yield self.path
            return
        with self.open_stream() as source, tempfile.NamedTemporaryFile(prefix="skysweep-") as copy:
            shutil.copyfileobj(source, copy, 2**20)
            copy.flush()
            yield Path(copy.name)
