"""An oracle that labels simulated detections with their true classes."""

import numpy as np

import skysweep
from skysweep.labels.database import LabelBase
from skysweep.labels.records import CLASS
from skysweep.searches.classify.detection_classifier import DetectionClassifier
from skysweep.searches.classify.grid import GRID_SIZE, select_next_grid
from skysweep.searches.classify.pipeline_runs import PipelineRun


def read_true_classes(store):
    """Return the simulated class of each row."""
    return skysweep.query(store, columns=["candid"]).merge(skysweep.query(store, table="planted"))["kind"].to_numpy(str)


class Labeller:
    """With a seed, the audit has another random order, as another night's would."""

    def __init__(self, stores, base=None, seed=None):
        base, self.truths = LabelBase(base), list(map(read_true_classes, stores))
        runs = [PipelineRun(store, base) for store in stores]
        for run in runs if seed is not None else ():
            run.rows = np.random.default_rng(seed).permutation(run.rows)
        self.classifier = DetectionClassifier(runs, seed or 0)

    def label_rows(self, rows, run_index=0):
        with self.classifier.runs[run_index].label_index.write_transaction() as label_index:
            keys = [label_index.get_or_create_class("model", kind) for kind in self.truths[run_index][rows].tolist()]
            label_index.record_statements(
                "model", [(int(row), CLASS, "", key) for row, key in zip(rows, keys, strict=True)]
            )
        return self.classifier.refresh_model()

    def label_next_grid(self, run_index=0):
        return self.label_rows([cell.row for cell in select_next_grid(self.classifier, run_index)], run_index)

    def label_at_random(self):
        run = self.classifier.runs[0]
        return self.label_rows(run.rows[len(run.label_index.get_classes()) :][:GRID_SIZE])

    def compute_balanced_accuracy(self):
        """Return the mean recall of the classes, on the unlabelled detections."""
        model, run = self.classifier.model, self.classifier.runs[0]
        unlabelled = ~np.isin(run.rows, list(model.labelled[0]))
        predicted, truth = (
            np.array(model.names)[self.classifier.get_votes(model, 0).argmax(axis=1)],
            self.truths[0][run.rows],
        )
        return np.mean([np.mean(predicted[unlabelled & (truth == kind)] == kind) for kind in set(truth)])

    def count_labels_needed(self, accuracy, step, max_count=3000):
        for count in range(GRID_SIZE, max_count, GRID_SIZE):
            step(self)
            if self.compute_balanced_accuracy() >= accuracy:
                return count
        return max_count
