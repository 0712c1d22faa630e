"""Finding objects by any of their ids."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.store.ids import hash_text, parse_id
from skysweep.store.reader import Store, Table, to_row_ranges
from skysweep.store.schema import (
    ALIAS_TABLE,
    CANDID,
    FIRST_POINT,
    ID_KEY,
    LIMIT_TABLE,
    OBJECT_ID,
    OBJECT_ROW,
    POINT_COUNT,
    SOURCE_ID,
)

Ids = Sequence[int | str]


def find_object_rows(curves: Store, ids: Ids) -> np.ndarray:
    """Return the row of each id or alias in a light-curve store's objects table, or -1."""
    aliases = curves.table(ALIAS_TABLE)
    keys = _SortedColumn(aliases, ID_KEY.name)
    has_text_ids = aliases.arrays["id"].dtype.kind == "T"

    def find_alias_row(object_id: int | str) -> int:
        text, key = str(object_id).strip(), parse_id(object_id)
        # 007 is a text id if the store has one, and otherwise the number 7.
        is_ambiguous = has_text_ids and text != str(key) and text.lstrip("+-").isdigit()
        return next((row for key in [hash_text(text)] * is_ambiguous + [key] if (row := keys.find_row(key)) >= 0), -1)

    rows = np.array(list(map(find_alias_row, ids)), np.int64)
    rows[rows >= 0] = aliases.read_rows(rows[rows >= 0], [OBJECT_ROW.name])[OBJECT_ROW.name]
    return rows


class _SortedColumn:
    """Binary search that reads only the chunks that it visits."""

    def __init__(self, table: Table, name: str) -> None:
        self._array = array = table.arrays[name]
        self._read_chunk = cache(
            lambda index: array.read_range(index * array.chunk_rows, min((index + 1) * array.chunk_rows, array.rows))
        )

    def count_below(self, value: int) -> int:
        chunk_rows = self._array.chunk_rows
        chunks = range(-(-self._array.rows // chunk_rows))
        index = bisect_left(chunks, value, key=lambda index: self._read_chunk(index)[0]) - 1
        return index * chunk_rows + int(np.searchsorted(self._read_chunk(index), value)) if index >= 0 else 0

    def find_row(self, value: int) -> int:
        """Return the first row that holds `value`, or -1."""
        row = self.count_below(value)
        index, offset = divmod(row, self._array.chunk_rows)
        return row if row < self._array.rows and self._read_chunk(index)[offset] == value else -1


def find_limit_ranges(limits: Table, object_ranges: np.ndarray) -> np.ndarray:
    """Return the ranges of rows in `limits` that belong to sorted ranges of rows of objects."""
    object_row = _SortedColumn(limits, OBJECT_ROW.name)
    return np.array(list(map(object_row.count_below, object_ranges.ravel().tolist())), np.int64).reshape(-1, 2)


def find_id_rows(store: Store, table: Table, ids: Ids) -> np.ndarray:
    """Return the sorted rows of `table` that belong to `ids`. Aliases match if their survey is available."""
    name = next((column.name for column in (OBJECT_ID, SOURCE_ID) if column.name in table.names), None)
    if name is None:
        raise SkysweepError(f"Table {table.path.name!r} has no ids, so --id does not apply.")
    if CANDID.name in table.names and len(rows := _find_matching_rows(table, CANDID.name, ids)):
        return np.union1d(rows, _find_matching_rows(table, name, ids))
    if curves := store.find_source("lightcurves"):
        rows = find_object_rows(curves, ids)
        rows = np.unique(rows[rows >= 0])
        if table.path.name in ("objects", "features"):
            return rows
        ids = curves.table("objects").read_rows(rows, [OBJECT_ID.name])[OBJECT_ID.name].tolist()
    return _find_matching_rows(table, name, ids)


def _find_matching_rows(table: Table, name: str, ids: Ids) -> np.ndarray:
    is_text = table.arrays[name].dtype.kind == "T"
    requested: Any = {str(raw_id).strip() for raw_id in ids} if is_text else np.array(list(map(parse_id, ids)), int)
    row_batches, start = [np.empty(0, int)], 0
    for batch in table.read_batches([name]):
        values = batch[name]
        matches = [value in requested for value in values.tolist()] if is_text else np.isin(values, requested)
        row_batches.append(start + np.flatnonzero(matches))
        start += len(values)
    return np.concatenate(row_batches)


def find_id_ranges(store: Store, table: Table, ids: Ids) -> np.ndarray:
    if table.path.name == LIMIT_TABLE:
        return find_limit_ranges(table, to_row_ranges(find_id_rows(store, store.table("objects"), ids)))
    if table.path.name != "points":
        return to_row_ranges(find_id_rows(store, table, ids))
    objects = store.table("objects")
    start, count = objects.read_rows(find_id_rows(store, objects, ids), [FIRST_POINT.name, POINT_COUNT.name]).values()
    return np.stack([start, start + count], axis=1)
