"""One run of a pipeline: a store's detections in audit order, and their labels."""

from functools import cached_property

import numpy as np
from pandas.util import hash_array

from skysweep.labels.database import LabelBase
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import DetectionIndex, require_cutouts
from skysweep.store.reader import Store
from skysweep.store.schema import DETECTION_COLUMNS

# The size of the random sample of a store's detections that is loaded into memory.
MAX_SAMPLE_ROWS = 250_000
# Other classifiers' scores, and the columns that identify the groups whose fractions are compared.
_NON_FEATURE_COLUMNS = {"rb", "drb", "reliability", "field", "trailAngle", "dipoleAngle"}
_NON_FEATURE_COLUMNS |= {column.name for column in DETECTION_COLUMNS}


class PipelineRun:
    """A slot is an index in the audit order, which is by a hash of the ids: pseudo-random, and reproducible."""

    def __init__(self, store: Store, base: LabelBase, label_index: LabelIndex | None = None) -> None:
        self.store = require_cutouts(store)
        self.table, self.name = self.store.table(), self.store.path.name
        self.label_index = label_index or LabelIndex(base, DetectionIndex(self.store))
        self.names = [name for name in self.table.names if name not in _NON_FEATURE_COLUMNS]

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each slot."""
        rows, random_keys, start = np.empty(0, int), np.empty(0, np.uint64), 0
        for batch in self.table.read_batches(["candid"]):
            ids = batch["candid"]
            random_keys = np.r_[random_keys, hash_array(ids.astype(object) if ids.dtype.kind == "T" else ids)]
            order = np.argsort(random_keys, kind="stable")[:MAX_SAMPLE_ROWS]
            rows, random_keys = np.r_[rows, start : start + len(ids)][order], random_keys[order]
            start += len(ids)
        return rows

    @cached_property
    def _row_order(self) -> np.ndarray:
        return np.argsort(self.rows)

    def find_slots(self, rows: np.ndarray) -> np.ndarray:
        """Return the slot of each row, or -1 if it is not in the sample."""
        slots = self._row_order[np.searchsorted(self.rows, rows, sorter=self._row_order).clip(max=len(self.rows) - 1)]
        return np.where(self.rows[slots] == rows, slots, -1)


def count_audited(targets: np.ndarray) -> int:
    """Return the length of the fully labelled prefix of the slots. Only that prefix is an unbiased sample."""
    return int(np.argmax(np.r_[targets, -1] < 0))
