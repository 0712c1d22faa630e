"""Reading a ready-made feature table: an id, perhaps a position, and every other column of numbers."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.ingestion.input_columns import declare_input_column
from skysweep.io.measurements import read_measurement, read_positions
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import is_mostly_numeric, to_text_ids
from skysweep.io.roles import ColumnResolver, ColumnSource, Roles
from skysweep.store.ids import rename_ids
from skysweep.store.schema import OBJECT_ID, Columns, Schema, build_object_columns, take_rows

MAX_FEATURES = 2000
# What pandas and HATS add to a table.
_BOOKKEEPING = re.compile(r"|index|Unnamed: \d+|__index_level_\d+__|_healpix_\d+|Norder|Dir|Npix")
_NOT_FEATURES = ("id", "ra", "dec")


@dataclass(frozen=True)
class FeatureLayout:
    sources: dict[str, ColumnSource]
    skipped_names: tuple[str, ...]
    name: str  # of the file, where it is one of several that number their rows
    input_columns: Schema

    @classmethod
    def from_file(cls, file: TableFile, roles: Roles, name: str) -> "FeatureLayout":
        header = ColumnResolver(file.column_names, roles)
        sources = header.find_all(list(roles.aliases))
        reserved = {source[0] for source in sources.values()}
        others = [column for column in file.column_names if column not in reserved]
        numeric, skipped_names = find_numeric_columns(file, others, {"row", OBJECT_ID.name, *_NOT_FEATURES})
        if not numeric:
            raise SkysweepError(f"it has no column of numbers to take as a feature. {header.column_summary}")
        columns = tuple(declare_input_column(file, feature, source) for feature, source in numeric.items())
        return cls(sources | numeric, skipped_names, name, columns)

    def convert_batch(self, batch: pa.Table, file: TableFile, first_row: int, skip_counts: Counter[str]) -> Columns:
        features = {
            name: read_measurement(batch, file, source, "")
            for name, source in self.sources.items()
            if name not in _NOT_FEATURES
        }
        filled = np.any([~np.isnan(values) for values in features.values()], axis=0)
        if "id" in self.sources:
            ids, has_id = to_text_ids(batch[self.sources["id"][0]], self.sources["id"][0], file.has_typed_cells)
        else:
            rows = range(first_row, first_row + len(batch))
            row_ids = [f"{self.name}:{row}" if self.name else row for row in rows]
            ids, _ = to_text_ids(pa.chunked_array([row_ids]), "row")
            has_id = filled
        skip_counts.update({"no id": int((~has_id & filled).sum()), "empty": int((~has_id & ~filled).sum())})
        table = rename_ids(ids, "id", OBJECT_ID.name) | read_positions(batch, file, self.sources, len(batch)) | features
        return table if has_id.all() else take_rows(table, has_id)


def find_numeric_columns(
    file: TableFile, names: list[str], reserved: set[str], nest: str = ""
) -> tuple[dict[str, ColumnSource], tuple[str, ...]]:
    """Return the numeric columns among `names`, keyed by sanitized name, and the names of the others."""
    names = [name for name in names if not _BOOKKEEPING.fullmatch(name)]
    if len(names) > MAX_FEATURES:
        raise SkysweepError(f"it has more than the limit of {MAX_FEATURES:,} features.")
    first = (file.read_sample(names) or next(file.read_batches(names, None), None)) if names else None
    numeric = [name for name in names if first is None or is_mostly_numeric(first[name])]
    sources: dict[str, ColumnSource] = {}
    for name in numeric:
        stored = re.sub(r"\W+", "_", name.removeprefix(f"{nest}."), flags=re.ASCII).strip("_") or "feature"
        stored += "_" * (stored in reserved)
        if stored in sources:
            raise SkysweepError(f"columns {sources[stored][0]!r} and {name!r} would have one name. Rename one.")
        sources[stored] = (name,)
    return sources, tuple(name for name in names if name not in numeric)


def build_feature_schema(input_columns: Schema) -> Schema:
    columns = {column.name: column for column in input_columns}
    spellings = {name.lower(): name for name in columns}
    if other := next((name for name in columns if spellings[name.lower()] != name), None):
        raise SkysweepError(f"Features {other!r} and {spellings[other.lower()]!r} differ only in case. Rename one.")
    return (*build_object_columns(text_ids=False), *columns.values())
