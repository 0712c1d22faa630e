"""Tables in the formats that archives serve. A format is one subclass of `TableFile`."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import open_binary
from skysweep.io.readers.base import TableFile, get_only_member
from skysweep.io.readers.fits import FitsFile
from skysweep.io.readers.hats import parse_partition
from skysweep.io.readers.ipac import IpacFile
from skysweep.io.readers.parquet import ParquetFile
from skysweep.io.readers.text import TextFile
from skysweep.io.readers.votable import VOTableFile
from skysweep.registry.entry_points import load_entry_points

_BUILT_IN_READERS = (ParquetFile, TextFile, FitsFile, VOTableFile, IpacFile)
# Alert packets are not tables, and have a separate reader.
ALERT_SUFFIXES = (".avro", ".tar", ".tgz")


@cache
def load_readers() -> dict[str, type[TableFile]]:
    """Return the reader class of each suffix, including those of plug-ins."""
    readers: dict[str, type[TableFile]] = {suffix: reader for reader in _BUILT_IN_READERS for suffix in reader.suffixes}

    def register_reader(reader: type[TableFile]) -> None:
        if not issubclass(reader, TableFile):
            raise TypeError(f"expected a subclass of TableFile, got {reader!r}.")
        suffixes = {suffix.lower() for suffix in reader.suffixes}
        if repeated := suffixes & {*readers, *ALERT_SUFFIXES}:
            raise ValueError(f"the suffix {min(repeated)!r} is already registered.")
        readers.update(dict.fromkeys(suffixes, reader))

    load_entry_points("skysweep.readers", register_reader)
    return readers


def get_table_suffix(path: Path) -> str:
    """Return the lower-case format suffix of `path`, ignoring .gz. That of a zip archive is its only member's."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".zip"):
        with suppress(BadZipFile, SkysweepError), open_binary(path) as file:
            name = get_only_member(ZipFile(file)).lower()
    return Path(name).suffix


def get_reader_class(path: Path) -> type[TableFile]:
    try:
        return load_readers()[get_table_suffix(path)]
    except KeyError:
        # hats_npix_suffix may be anything.
        if parse_partition(path):
            return ParquetFile
        raise SkysweepError(
            f"its suffix matches no known format. Uncompressed, as .gz or alone in a .zip: {' '.join(load_readers())}."
        ) from None
