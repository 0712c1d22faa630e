"""`ReviewSession`: the server's state for one store, with its list, labels and active learners."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.io.known_catalogues import KnownCatalogues
from skysweep.labels.database import LabelBase
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import ObjectIndex, find_id_column
from skysweep.store.curve_source import describe_lineage_problem, find_curve_survey
from skysweep.store.lookup import find_object_rows
from skysweep.store.reader import Store
from skysweep.webapp.hooks import ReviewView, select_view

if TYPE_CHECKING:
    from skysweep.learning.active_learner import ActiveLearner
    from skysweep.learning.object_pool import ObjectPool

log = logging.getLogger(__name__)

Value = TypeVar("Value")
MAX_ENTRIES = 10_000_000
# How long an object that was suggested to one user is withheld from the others.
_RESERVATION_SECONDS = 600


class ReviewSession:
    """An `entry` indexes `table`, the list, and a `row` indexes `object_index`. One row may have several entries."""

    def __init__(
        self, store: Store, views: Mapping[str, ReviewView], database: LabelBase, catalogues: KnownCatalogues, seed: int
    ) -> None:
        self.store, self.catalogues, self.seed, self.view = store, catalogues, seed, select_view(store, views)
        self.table = store.table(self.view.list_table)
        self.id_name = find_id_column(self.table)
        if self.table.rows > MAX_ENTRIES:
            raise SkysweepError(
                f"{store.path} has {self.table.rows:,} rows, and the app lists at most {MAX_ENTRIES:,}. "
                "Review the result of a search instead."
            )
        self.object_index = ObjectIndex.from_store(store)
        exports = (export for view in views.values() for export in view.exports)
        self.exports = {export.filename: export for export in exports if export.object_kind == self.object_index.kind}
        entry_rows = None if self.object_index.kind == "detection" else self.object_index.locate_candidates(store)
        self.rows = np.arange(self.table.rows) if entry_rows is None else entry_rows
        self._entries_by_row = np.argsort(self.rows, kind="stable")
        self._sorted_rows = self.rows[self._entries_by_row]
        self.curves, self.notice = find_curve_survey(store), describe_lineage_problem(store)
        if self.notice:
            log.warning("%s: %s", store.path.name, self.notice)
        self.label_index = LabelIndex(database, self.object_index)
        self.learner_lock = threading.Lock()
        self._cache: dict[Hashable, Any] = {}
        self._cache_locks: dict[Hashable, threading.Lock] = {}
        self._reservations: dict[str, tuple[float, list[int]]] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the cached value for `key`. The first thread to ask calls `compute`, and the others wait for it."""
        with self._cache_locks.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = compute()
        return self._cache[key]

    def validate_row(self, row: int) -> int:
        if row >= self.object_index.table.rows:
            raise SkysweepError(f"row must be less than {self.object_index.table.rows}, got {row}.")
        return row

    def locate_curve(self, row: int) -> tuple[Store, int]:
        """Return the light-curve survey and the row in it of the object at `row`."""
        if not self.curves:
            raise self.store.build_lineage_error("The light curves are not available.")
        if self.curves.header["id"] == self.object_index.store.header["id"]:
            return self.curves, self.validate_row(row)
        object_ids = self.object_index.read_ids(np.array([self.validate_row(row)])).tolist()
        if (curve_row := int(find_object_rows(self.curves, object_ids)[0])) < 0:
            raise SkysweepError(f"{self.curves.path} has no object {object_ids[0]}.")
        return self.curves, curve_row

    def find_entries(self, row: int) -> np.ndarray:
        return self._entries_by_row[slice(*np.searchsorted(self._sorted_rows, [row, row + 1]))]

    def read_id(self, row: int) -> str:
        return str(self.object_index.read_ids(np.array([row]))[0])

    def read_entry(self, row: int, entry: int | None) -> dict[str, Any]:
        """Return the column values of `entry`, or else of the object's first entry. Empty if it has none."""
        entries = self.find_entries(self.validate_row(row))
        selected = entries[entries == entry] if entry in entries else entries[:1]
        columns = self.table.decode_categories(self.table.read_rows(selected)) | {"entry": selected}
        return {name: values.tolist()[0] for name, values in columns.items() if len(selected)}

    def read_rank_records(self, table_name: str, rank: int) -> list[Any]:
        """Return the rows of the table `table_name` that belong to the candidate `rank`, as dictionaries."""
        table = self.get_or_compute(("frame", table_name), self.store.table(table_name).to_pandas)
        return table[table["rank"] == rank].to_dict("records")

    def get_object_pool(self) -> "ObjectPool":
        def load_pool() -> "ObjectPool":
            from skysweep.learning.object_pool import ObjectPool

            return ObjectPool.from_store(self.store, self.object_index, self.seed)

        return self.get_or_compute("objects", load_pool)

    def get_learner(self, method: str, goal: str) -> "ActiveLearner":
        """Return the learner for `method` and `goal`. Use it only while holding `learner_lock`."""
        from skysweep.learning.active_learner import ActiveLearner, validate_method

        method = validate_method(method)
        return self.get_or_compute((method, goal), lambda: ActiveLearner(self.get_object_pool(), method, self.seed))

    def reserve_rows(self, user: str, rows: list[int]) -> None:
        self._reservations[user] = time.monotonic() + _RESERVATION_SECONDS, rows

    def get_rows_reserved_by_others(self, user: str) -> list[int]:
        now, reservations = time.monotonic(), list(self._reservations.items())
        return [row for other, (expiry, rows) in reservations if other != user and expiry > now for row in rows]

    def warm_up(self, sessions: "list[ReviewSession]") -> None:
        """Load what the first suggestion needs. It runs in a thread at start-up."""
        try:
            if self.view.warm_up:
                self.view.warm_up(self, sessions)
            elif self.table.rows:
                _ = self.get_object_pool().scaled
        except SkysweepError as error:
            log.warning("Active learning is unavailable, so review in list order: %s", error)
