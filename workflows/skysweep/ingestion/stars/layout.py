"""Reading a star table."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.ingestion.input_columns import declare_input_column
from skysweep.io.measurements import read_measurement, read_positions
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import to_ids
from skysweep.io.roles import ColumnResolver, ColumnSource, Roles
from skysweep.io.units import get_stated_unit
from skysweep.store.schema import REQUIRED_STAR_COLUMNS, STAR_COLUMNS, Columns, Schema, take_rows

_UNITS = {column.name: column.unit for column in STAR_COLUMNS}


@dataclass(frozen=True)
class StarLayout:
    sources: dict[str, ColumnSource]
    input_columns: Schema

    @classmethod
    def from_file(cls, file: TableFile, roles: Roles, name: str) -> "StarLayout":
        header = ColumnResolver(file.column_names, roles)
        sources = header.find_all([*roles.aliases, *roles.keep])
        header.require_roles(sources, [column.name for column in REQUIRED_STAR_COLUMNS], "a star table")
        if len(sources["source_id"]) > 1:
            raise SkysweepError("source_id cannot be a difference of columns.")
        return cls(sources, tuple(declare_input_column(file, role, sources[role]) for role in roles.keep))

    @property
    def stored_units(self) -> dict[str, str]:
        return _UNITS

    def convert_batch(self, batch: pa.Table, file: TableFile, first_row: int, skip_counts: Counter[str]) -> Columns:
        (id_name,) = self.sources["source_id"]
        ids, has_id = to_ids(batch[id_name], id_name)
        stars = {"source_id": ids} | read_positions(batch, file, self.sources, len(ids))
        for role, source in self.sources.items():
            if role not in stars:
                # An error that states no unit is in that of its value.
                value_source = self.sources.get(role.removesuffix("_error")) if role.endswith("_error") else None
                default_unit = get_stated_unit(file, value_source[0]) if value_source else ""
                stars[role] = read_measurement(batch, file, source, role, _UNITS.get(role, ""), default_unit)
        has_position = np.isfinite(stars["ra"])
        if (keep_mask := has_id & has_position).all():
            return stars
        skip_counts["no position"] += int((has_id & ~has_position).sum())
        skip_counts["no id"] += int((has_position & ~has_id).sum())
        skip_counts["empty"] += int((~has_id & ~has_position).sum())
        return take_rows(stars, keep_mask)


def build_star_schema(filled: set[str], input_columns: Schema) -> Schema:
    standard = (column for column in STAR_COLUMNS if column.name in filled or column in REQUIRED_STAR_COLUMNS)
    return (*standard, *(column for column in input_columns if column.name not in _UNITS))
