"""The Parquet files of a HATS catalogue: those of the partitions in its partition_info.csv."""

import csv
import io
import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import is_http, list_files_recursively, read_if_exists
from skysweep.io.readers.hats import HatsCatalogue, Partition, parse_partition
from skysweep.io.readers.parquet import ParquetFile

log = logging.getLogger(__name__)

_MAX_ORDER = 29
_PIXELS_PER_DIRECTORY = 10_000


def list_leaves(catalogue: HatsCatalogue) -> list[Path]:
    """Return the catalogue's data files. Over HTTP their names are derived, and their existence is not checked."""
    dataset, partitions = catalogue.path / "dataset", _read_partition_info(catalogue.path / "partition_info.csv")
    suffix = catalogue.properties.get("hats_npix_suffix", ".parquet")
    if is_http(dataset) and partitions and not suffix.endswith("/"):
        return [dataset / _format_leaf_name(partition, suffix) for partition in partitions]

    names_by_partition = defaultdict(list)
    for name in _list_dataset(dataset):
        if name.startswith("Norder=") and (partition := parse_partition(name)):
            names_by_partition[partition].append(name)
    leaves = {
        partition: _select_leaf_names(names_by_partition.get(partition, []), _format_leaf_name(partition, suffix))
        for partition in partitions or names_by_partition
    }
    if partitions and (missing := [partition for partition, names in leaves.items() if not names]):
        raise make_missing_partition_error(str(catalogue.path), missing)
    if unlisted := names_by_partition.keys() - leaves.keys():
        log.warning(
            "Partitions of %s left out as not in its partition_info.csv: %d, such as Norder=%d Npix=%d",
            *(catalogue.path, len(unlisted), *min(unlisted)),
        )
    return [dataset / name for names in leaves.values() for name in names]


def make_missing_partition_error(catalogue_location: str, partitions: Collection[Partition]) -> SkysweepError:
    order, pixel = min(partitions)
    return SkysweepError(
        f"{catalogue_location} lacks {len(partitions)} of the partitions that it lists, such as Norder={order} "
        f"Npix={pixel}. Download them, or name {catalogue_location}/dataset to take what is there."
    )


def _format_leaf_name(partition: Partition, suffix: str) -> str:
    order, pixel = partition
    return f"Norder={order}/Dir={pixel - pixel % _PIXELS_PER_DIRECTORY}/Npix={pixel}{suffix}"


def _select_leaf_names(names: list[str], expected_name: str) -> list[str]:
    """Return `expected_name` if it is among a partition's file `names`, and otherwise all its Parquet files."""
    if expected_name in names:
        return [expected_name]
    # Writers keep checksums, markers and unfinished parts under names that start with "." or "_".
    names = [name for name in names if "/." not in name and "/_" not in name]
    names = [name for name in names if PurePosixPath(name).suffix.lower() in (*ParquetFile.suffixes, "")]
    return [name for name in names if name.startswith(expected_name.rstrip("/") + "/")] or names


def _list_dataset(dataset: Path) -> list[str]:
    names = list_files_recursively(dataset)
    if not is_http(dataset) or any(map(parse_partition, names)):
        return names
    if (content := read_if_exists(dataset / "_metadata")) is None:
        raise SkysweepError(
            f"The files of {dataset} cannot be found: the server lists no directories, and it has no _metadata. "
            "Without those, a catalogue needs partition_info.csv and a hats_npix_suffix other than /."
        )
    try:
        metadata = pq.read_metadata(pa.BufferReader(content))
    except (OSError, pa.ArrowException) as error:
        raise SkysweepError(f"{dataset / '_metadata'} cannot be read ({error}).") from error
    return sorted({metadata.row_group(index).column(0).file_path for index in range(metadata.num_row_groups)})


def _read_partition_info(path: Path) -> list[Partition]:
    """Return the distinct partitions, or none if the file does not exist."""
    if (content := read_if_exists(path)) is None:
        return []
    reader = csv.reader(io.StringIO(content.decode("utf-8-sig", "replace"), newline=None), skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise SkysweepError(f"{path} cannot be read ({error}).") from error
    header = [name.lower() for name in rows[0][1]] if rows else []
    if not {"norder", "npix"} <= set(header) or len(rows) < 2:
        raise SkysweepError(f"{path} must be UTF-8 CSV with the header Norder,Npix and a row for each partition.")
    partitions = set()
    for line_number, row in rows[1:]:
        cells = dict(zip(header, row, strict=False))
        order, pixel = (int(cells[name]) if cells.get(name, "").isdecimal() else -1 for name in ("norder", "npix"))
        if len(row) != len(header) or not (0 <= order <= _MAX_ORDER and 0 <= pixel < 12 * 4**order):
            raise SkysweepError(
                f"{path}, line {line_number}: expected a HEALPix order and pixel, got {','.join(row)[:80]!r}."
            )
        partitions.add((order, pixel))
    return sorted(partitions)
