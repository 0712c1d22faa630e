"""Sorted runs on disk: the unit of the external sort."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from skysweep.engine.partition_files import ArrayFile, write_arrays
from skysweep.store.ids import concat_with_ids
from skysweep.store.schema import Columns, expand_ranges

# The colon prevents a collision with a user's column.
KEY, RUN, _MARKS = ":key", ":run", ":marks"
_MARK_INTERVAL = 1024


@dataclass(frozen=True)
class SortedRun:
    """Rows sorted by KEY in a scratch file. The client receives only `marks`, which is every 1024th key."""

    path: Path
    rows: int
    marks: np.ndarray
    last: int


def write_run(path: Path, columns: Columns) -> SortedRun:
    """Write columns that are sorted by KEY."""
    keys = columns[KEY]
    marks = keys[::_MARK_INTERVAL].copy()
    write_arrays(path, columns | {_MARKS: marks})
    return SortedRun(path, len(keys), marks, int(keys[-1]))


class RunFile(ArrayFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.names.remove(_MARKS)

    def find_rows_between(self, lowest: int, highest: int) -> slice:
        """Return the rows whose keys are from `lowest` to `highest` inclusive."""
        return slice(self._search_key(lowest, "left"), self._search_key(highest, "right"))

    def find_rows_within(self, starts: np.ndarray, width: int) -> np.ndarray:
        """Return the rows in the half-open key ranges of `width` at the sorted `starts`."""
        rows = self.find_rows_between(starts[0], starts[-1] + width)
        first, stop = np.searchsorted(self.read([KEY], rows)[KEY], [starts, starts + width])
        return rows.start + expand_ranges(first, stop - first)

    def _search_key(self, key: int, side: Literal["left", "right"]) -> int:
        first = max(int(np.searchsorted(self.read([_MARKS])[_MARKS], key, side)) - 1, 0) * _MARK_INTERVAL
        return first + int(np.searchsorted(self.read([KEY], slice(first, first + _MARK_INTERVAL))[KEY], key, side))


class RunBounds:
    """The first and last keys of many runs."""

    def __init__(self, runs: Sequence[SortedRun]) -> None:
        self.firsts = np.array([run.marks[0] for run in runs])
        self.lasts = np.array([run.last for run in runs])

    def find_overlapping(self, lowest: int, highest: int) -> list[int]:
        return np.flatnonzero((self.firsts <= highest) & (self.lasts >= lowest)).tolist()


@dataclass(frozen=True)
class KeyRange:
    """A closed range of keys, and the paths of the runs that may overlap it, by run index."""

    lowest: int
    highest: int
    runs: dict[int, Path]

    def read_rows(self) -> Columns:
        """Return the rows in the range, with each row's run index in the column RUN."""
        parts = []
        for number, path in self.runs.items():
            file = RunFile(path)
            part = file.read(file.names, file.find_rows_between(self.lowest, self.highest))
            parts.append({name: values.copy() for name, values in part.items()})
            parts[-1][RUN] = np.full(len(part[KEY]), number, np.int32)
        return concat_with_ids(parts)


def plan_key_ranges(runs: Sequence[SortedRun], rows: int, granularity: int = 1) -> list[KeyRange]:
    """Return key ranges of about `rows` rows that cover `runs`, starting at multiples of `granularity`."""
    keys, bounds = KeyDistribution(runs), RunBounds(runs)
    starts = sorted({keys.get_lower_bound(rank) // granularity * granularity for rank in range(0, keys.rows, rows)})
    ends = [*(start - 1 for start in starts[1:]), keys.get_upper_bound(keys.rows - 1)]
    ranges = [
        KeyRange(start, end, {number: runs[number].path for number in bounds.find_overlapping(start, end)})
        for start, end in zip(starts, ends, strict=True)
    ]
    return [span for span in ranges if span.runs]


class KeyDistribution:
    """Bounds on the key at any rank among all the rows of some runs, from their marks alone."""

    def __init__(self, runs: Sequence[SortedRun]) -> None:
        self.rows = sum(run.rows for run in runs)
        sizes = np.concatenate([np.diff(np.r_[0 : run.rows : _MARK_INTERVAL, run.rows]) for run in runs])
        # Each block of rows between two marks has keys from its own mark up to the next.
        self._bounds = []
        for edges in ([run.marks for run in runs], [np.r_[run.marks[1:], run.last] for run in runs]):
            keys = np.concatenate(edges)
            order = np.argsort(keys, kind="stable")
            self._bounds.append((keys[order], np.cumsum(sizes[order])))

    def get_lower_bound(self, rank: int) -> int:
        keys, rows = self._bounds[0]
        return int(keys[np.searchsorted(rows, rank, side="right")])

    def get_upper_bound(self, rank: int) -> int:
        keys, rows = self._bounds[1]
        return int(keys[np.searchsorted(rows, rank, side="right")])
