"""Columns that are stored as the input has them, with their units: features, measurements, and those of --keep."""

from collections.abc import Iterable

from skysweep.core.errors import SkysweepError
from skysweep.io.readers.base import TableFile
from skysweep.io.roles import ColumnSource
from skysweep.io.units import get_stated_unit, parse_unit
from skysweep.store.schema import Column, Schema


def declare_input_column(file: TableFile, name: str, source: ColumnSource, dtype: str = "float64") -> Column:
    """A unit that astropy does not know stays in the description, since the brackets may hold any remark."""
    stated_unit, meaning = get_stated_unit(file, source[0]), f"The input's column {source[0]}"
    unit = parse_unit(stated_unit) if stated_unit else None
    if unit is None and stated_unit not in meaning:
        meaning += f", in {stated_unit}"
    return Column(name, dtype, "" if unit is None else unit.to_string(), meaning)


def merge_input_columns(columns: Iterable[Column]) -> Schema:
    """Return one of `columns` for each name. Two stated units must agree."""
    merged: dict[str, Column] = {}
    for column in columns:
        previous = merged.get(column.name, column)
        if previous.unit and column.unit and previous.unit != column.unit:
            raise SkysweepError(
                f"Column {column.name!r} is in {previous.unit} in one input and in {column.unit} in another. "
                "Convert one of them."
            )
        merged[column.name] = column if column.unit or not previous.unit else previous
    return tuple(merged.values())
