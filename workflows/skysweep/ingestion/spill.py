"""The first stage of an ingest: sources become runs, sorted by position and by id."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from dask.tokenize import tokenize

from skysweep.engine.partitioned_table import COLUMNS_PER_BATCH
from skysweep.ingestion.sorted_runs import KEY, SortedRun, write_run
from skysweep.store.ids import concat_with_ids
from skysweep.store.schema import Columns, Schema, count_rows, take_rows
from skysweep.store.sky_index import compute_object_keys

RUN_ROWS = 2**20


class RowSource(Protocol):
    """A file, or a region of simulated sky."""

    @property
    def bytes_to_read(self) -> int: ...

    def read_batches(self, skip_counts: Counter[str]) -> Iterator[Columns]:
        """Yield the valid rows, and add the others to `skip_counts` by reason."""


@dataclass
class RowSpill:
    by_position: list[SortedRun]
    by_id: list[SortedRun]
    skip_counts: Counter[str]
    present: set[str]


def spill_rows(sources: Sequence[RowSource], schema: Schema, directory: Path) -> RowSpill:
    spilled = RowSpill([], [], Counter(), set())
    name, id_name = tokenize(sources, schema), schema[0].name
    for number, stars in enumerate(_iter_run_batches(sources, schema, spilled)):
        keys = compute_object_keys(stars["ra"], stars["dec"], stars[id_name])
        order = np.argsort(keys)
        stars = take_rows(stars | {KEY: keys}, order)
        spilled.by_position.append(write_run(directory / f"{name}-{number}.piece", stars))

        order = np.argsort(stars[id_name])
        empty_cells = np.zeros(len(order), np.int16)
        for column in schema[1:]:
            empty_cells += np.isnan(stars[column.name])
        ids = take_rows({KEY: stars[id_name], "position": stars[KEY], "empty_cells": empty_cells}, order)
        spilled.by_id.append(write_run(directory / f"{name}-{number}-ids.piece", ids | {"row": order.astype(np.int32)}))
    return spilled


def _iter_run_batches(sources: Sequence[RowSource], schema: Schema, spilled: RowSpill) -> Iterator[Columns]:
    pending: list[Columns] = []
    rows = 0
    for source in sources:
        for batch in source.read_batches(spilled.skip_counts):
            spilled.present.update(batch)
            pending.append(batch)
            rows += count_rows(batch)
            if rows >= RUN_ROWS // max(1, len(schema) // COLUMNS_PER_BATCH):
                yield _concat_batches(pending, schema)
                rows = 0
    if rows:
        yield _concat_batches(pending, schema)


def _concat_batches(batches: list[Columns], schema: Schema) -> Columns:
    """Join batches, emptying the list, with NaN for the columns that a file lacks."""
    filled = [
        batch | {column.name: np.full(count_rows(batch), np.nan) for column in schema if column.name not in batch}
        for batch in batches
    ]
    batches.clear()
    return concat_with_ids(filled)
