"""The random forest that classifies the detections of several runs, and is retrained as their labels change."""

import threading
from dataclasses import dataclass, field

import numpy as np

from skysweep.models.quantile_scaler import QuantileScaler
from skysweep.models.random_forest import RandomForest, grow_forest
from skysweep.searches.classify.pipeline_runs import PipelineRun
from skysweep.store.schema import split_batches

TREE_COUNT = 100
_SCALER_ROWS = 30_000
# The maximum size of each tree's bootstrap sample.
_MAX_SAMPLES_PER_TREE = 5000


@dataclass(frozen=True)
class ClassModel:
    """A target is a class's index in `keys`, or -1 for no label."""

    version: int
    keys: list[str]
    names: list[str]
    is_real: np.ndarray
    forest: RandomForest | None  # None before any label
    labelled: list[dict[int, int]]  # for each run, targets by row
    out_of_bag: list[dict[int, int]]  # likewise, the out-of-bag predictions
    _votes: dict[int, np.ndarray] = field(default_factory=dict)

    def predict_probabilities(self, scaled: np.ndarray) -> np.ndarray:
        shape = len(scaled), max(1, len(self.keys))
        return self.forest.predict_probabilities(scaled) if self.forest else np.zeros(shape)


class DetectionClassifier:
    def __init__(self, runs: list[PipelineRun], seed: int = 0) -> None:
        self.runs, self._seed = runs, seed
        names = [name for name in runs[0].names if all(name in run.names for run in runs)]
        values = [run.table.read_matrix(names, run.rows) for run in runs]
        sample = np.concatenate([matrix[:_SCALER_ROWS] for matrix in values])
        # A measurement that one run lacks would leak the run's identity to the forest.
        used = np.all([np.isfinite(matrix).any(axis=0) for matrix in values], axis=0) & np.isfinite(sample).any(axis=0)
        self.names, self.scaler = np.array(names)[used].tolist(), QuantileScaler.from_sample(sample[:, used])
        self.scaled = [
            np.concatenate([self.scaler.fill_and_scale(batch[:, used]) for batch in split_batches(matrix)])
            for matrix in values
        ]
        self._row_cache: dict[tuple[int, int], np.ndarray] = {}
        self._training_lock, self._pending_lock = threading.Lock(), threading.Lock()
        self.model = self._train_model()

    def _get_label_version(self) -> int:
        with self.runs[0].label_index.read_transaction() as label_index:
            return label_index.version

    def refresh_model(self) -> ClassModel:
        with self._training_lock:
            if self.model.version != self._get_label_version():
                self.model = self._train_model()
            return self.model

    def schedule_training(self) -> None:
        """Retrain in a background thread. Requests that arrive during a training are coalesced into one more."""

        def run_training() -> None:
            with self._training_lock:
                self._pending_lock.release()
            self.refresh_model()

        if self._pending_lock.acquire(blocking=False):
            # Not a daemon, since an exit while compiled code runs can abort the process.
            threading.Thread(target=run_training, daemon=False).start()

    def read_scaled(self, run_index: int, rows: np.ndarray) -> np.ndarray:
        run = self.runs[run_index]
        slots = run.find_slots(rows)
        scaled = self.scaled[run_index][slots]
        if unread := [row for row in rows[slots < 0].tolist() if (run_index, row) not in self._row_cache]:
            read = self.scaler.fill_and_scale(run.table.read_matrix(self.names, np.array(unread)))
            self._row_cache.update(zip([(run_index, row) for row in unread], read, strict=True))
        for index in np.flatnonzero(slots < 0):
            scaled[index] = self._row_cache[run_index, rows[index]]
        return scaled

    def _train_model(self) -> ClassModel:
        with self.runs[0].label_index.read_transaction() as label_index:
            version, by_run = label_index.version, [run.label_index.get_classes() for run in self.runs]
        # A second transaction, since another run's index may have read a class that the first has not.
        with self.runs[0].label_index.read_transaction() as label_index:
            classes = label_index.classes
            by_run = [{row: classes.get_canonical_key(key) for row, key in sorted(by_row.items())} for by_row in by_run]
            used = {key for by_row in by_run for key in by_row.values()}
            keys = [key for key in classes.terms if key in used]
            terms = [classes.terms[key] for key in keys]
        labelled = [{row: keys.index(key) for row, key in by_row.items()} for by_row in by_run]
        forest, out_of_bag = None, labelled
        if keys:
            scaled = np.concatenate(
                [self.read_scaled(run_index, np.array(list(by_row), int)) for run_index, by_row in enumerate(labelled)]
            )
            targets = np.array([target for by_row in labelled for target in by_row.values()])
            forest, voted = self._grow_forest(scaled, targets, len(keys))
            votes = iter(voted.tolist())
            out_of_bag = [{row: next(votes) for row in by_row} for by_row in labelled]
        is_real = np.array([term.real for term in terms], bool)
        return ClassModel(version, keys, [term.name for term in terms], is_real, forest, labelled, out_of_bag)

    def _grow_forest(
        self, scaled: np.ndarray, targets: np.ndarray, class_count: int
    ) -> tuple[RandomForest, np.ndarray]:
        drawn = min(len(targets), _MAX_SAMPLES_PER_TREE)
        estimator = grow_forest(scaled, targets, TREE_COUNT, self._seed, bootstrap=True, max_samples=drawn)
        forest, votes = RandomForest.from_sklearn(estimator, class_count), np.zeros((len(targets), class_count))
        for tree, in_bag in enumerate(estimator.estimators_samples_):
            left_out = np.bincount(in_bag, minlength=len(targets)) == 0
            one_tree = RandomForest(forest.roots[tree : tree + 1], forest.nodes, forest.thresholds, forest.votes)
            votes[left_out] += one_tree.predict_probabilities(scaled[left_out])
        return forest, votes.argmax(axis=1)

    def get_votes(self, model: ClassModel, run_index: int) -> np.ndarray:
        """Return the class probabilities of each of a run's slots."""
        if run_index not in model._votes:
            model._votes[run_index] = model.predict_probabilities(self.scaled[run_index])
        return model._votes[run_index]

    def get_slot_targets(self, by_row: dict[int, int], run_index: int) -> np.ndarray:
        """Convert targets by row to an array by slot, with -1 for no label."""
        run = self.runs[run_index]
        slots, targets = run.find_slots(np.array(list(by_row), int)), np.full(len(run.rows), -1)
        targets[slots[slots >= 0]] = np.array(list(by_row.values()), int)[slots >= 0]
        return targets
