"""Each class's fraction of a run: the forest's counts, corrected by the audit.

Actively selected labels are a biased sample, so they only train the forest. The audit, a random sample, measures each
class's precision and false omission rate.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import false_discovery_control

from skysweep.core.errors import SkysweepError
from skysweep.searches.classify.detection_classifier import ClassModel, DetectionClassifier
from skysweep.searches.classify.pipeline_runs import count_audited
from skysweep.store.schema import Column, Schema

GROUPINGS = ("night", "detector", "band")
MAX_GROUPS = 1000
SIGNIFICANT, UNAUDITED = "significant", "by the forest alone"
SIGNIFICANCE_LEVEL = 0.05
_DRAW_COUNT, _EM_ITERATIONS = 4000, 30

FRACTION_COLUMNS: Schema = (
    Column("store", "str", "", "The run"),
    Column("group", "str", "", "Its night, detector or band, or empty for the whole"),
    Column("class", "str", "", "The class's name"),
    Column("share", "float64", "", "Of all the detections, corrected by the audit"),
    Column("low", "float64", "", "Of its 95% interval"),
    Column("high", "float64", "", "Of its 95% interval"),
    Column("count", "int64", "", "The share as a number of detections"),
    Column("by_forest", "float64", "", "The share that the forest alone gives"),
    Column("audited", "int64", "", "Detections of any class in the audit"),
)


@dataclass(frozen=True)
class _GroupCounts:
    predicted: np.ndarray  # counts of the sampled detections outside the audit, by predicted class
    audit: np.ndarray  # confusion matrix of the audit: predicted class (rows) by true class (columns)
    labelled: np.ndarray  # counts of all labels, by class
    total: float  # all the group's detections, sampled or not

    @property
    def sample_size(self) -> int:
        return self.predicted.sum() + self.audit.sum()

    def estimate_from_audit(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the fractions and posterior draws of them, from the precision of each predicted class."""
        hits, guessed, actual = np.diag(self.audit), self.audit.sum(axis=1), self.audit.sum(axis=0)
        precision, miss_rate = _draw_rates(hits, guessed, rng), _draw_rates(actual - hits, actual.sum() - guessed, rng)
        draws = (
            actual
            + rng.binomial(self.predicted, precision)
            + rng.binomial(self.predicted.sum() - self.predicted, miss_rate)
        ) / self.sample_size
        draws += rng.normal(size=draws.shape) * np.sqrt(
            draws * (1 - draws) * max(1 / self.sample_size - 1 / self.total, 0)
        )
        return (
            actual + self.predicted @ ((self.audit + np.eye(len(hits))) / (guessed + 1)[:, None])
        ) / self.sample_size, draws

    def estimate_from_run_audit(self, audit: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Do the same for a night or a detector, whose own audit is too small, from the whole run's `audit`.

        Precision depends on the group's class fractions. Recall and the false positive rate do not, so those are used.
        """
        hits, guessed, actual = np.diag(audit), audit.sum(axis=1), audit.sum(axis=0)
        recall, false_rate = _draw_rates(hits, actual, rng), _draw_rates(guessed - hits, actual.sum() - actual, rng)
        predicted, confusion = self.predicted + self.audit.sum(axis=1), (audit + np.eye(len(hits))) / (actual + 1)
        fraction = predicted / self.sample_size
        for _ in range(_EM_ITERATIONS):
            fraction = fraction * (predicted / np.maximum(confusion @ fraction, 1e-12) @ confusion) / self.sample_size
        return fraction, (_draw_rates(predicted, self.sample_size, rng) - false_rate) / np.maximum(
            recall - false_rate, 1e-3
        )

    def summarize_draws(self, fraction: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
        bounds = self.labelled / self.total, 1 - (self.labelled.sum() - self.labelled) / self.total
        fraction, draws = fraction.clip(*bounds), draws.clip(*bounds)
        (low, high), sample_size = (
            np.quantile(draws, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2], axis=0),
            self.sample_size,
        )
        by_forest = (self.predicted + self.audit.sum(axis=1)) / sample_size
        return {
            "share": fraction,
            "low": np.minimum(low, fraction),
            "high": np.maximum(high, fraction),
            "count": np.rint(fraction * self.total).astype(int),
            "by_forest": by_forest,
            "audited": np.full(len(fraction), self.audit.sum()),
            # The significance of a change includes the sampling variance of the run's detections.
            "variance": draws.var(axis=0) + _compute_binomial_variance(fraction, self.total),
            "forest_variance": _compute_binomial_variance(by_forest, sample_size),
        }


def _draw_rates(count: np.ndarray, total: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the posterior under Jeffreys' prior, which allows for errors that have not been observed."""
    return rng.beta(count + 0.5, total - count + 0.5, (_DRAW_COUNT, len(count)))


def _compute_binomial_variance(fraction: np.ndarray, count: float) -> np.ndarray:
    """Return the Agresti-Coull variance of a fraction, which is never 0."""
    adjusted = (fraction * count + 2) / (count + 4)
    return adjusted * (1 - adjusted) / (count + 4)


def validate_grouping(by: str | None) -> None:
    if by and by not in GROUPINGS:
        raise SkysweepError(f"--by takes {', '.join(GROUPINGS)}, not {by!r}.")


def _estimate_run_fractions(
    classifier: DetectionClassifier, model: ClassModel, run_index: int, by: str | None
) -> list[pd.DataFrame]:
    run, classes = classifier.runs[run_index], len(model.keys)
    predicted, targets = (
        classifier.get_votes(model, run_index).argmax(axis=1),
        classifier.get_slot_targets(model.labelled[run_index], run_index),
    )
    count = count_audited(targets)
    guessed = classifier.get_slot_targets(model.out_of_bag[run_index], run_index)[:count]
    values = run.table.read_rows(run.rows, [by])[by].tolist() if by else [""] * len(predicted)
    group, names = pd.factorize(pd.Series(values))
    if len(names) > MAX_GROUPS:
        raise SkysweepError(f"{run.name} has {len(names):,} values of {by}, and the limit is {MAX_GROUPS:,}.")

    def count_cells(*indices: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(names), *[classes] * (len(indices) - 1)), int)
        np.add.at(counts, indices, 1)
        return counts

    rest, audit = count_cells(group[count:], predicted[count:]), count_cells(group[:count], guessed, targets[:count])
    labelled, tables = count_cells(group[targets >= 0], targets[targets >= 0]), []
    for index in sorted(range(len(names)), key=lambda index: (len(names[index]), names[index])):
        total = (rest[index].sum() + audit[index].sum()) * run.table.rows / len(run.rows)
        group_counts, rng = (
            _GroupCounts(rest[index], audit[index], labelled[index], total),
            np.random.default_rng([run_index, index]),
        )
        estimate = (
            group_counts.estimate_from_run_audit(audit.sum(axis=0), rng)
            if len(names) > 1
            else group_counts.estimate_from_audit(rng)
        )
        columns = {"run": run_index, "store": run.name, "group": names[index], "class": model.names}
        tables.append(pd.DataFrame(columns | group_counts.summarize_draws(*estimate)))
    return tables


def estimate_fractions(
    classifier: DetectionClassifier, model: ClassModel, run_indices: list[int], by: str | None = None
) -> pd.DataFrame:
    """Return `FRACTION_COLUMNS` for `run_indices`. With several, add the `change` from the first, and a `verdict`."""
    if not model.keys:
        raise SkysweepError("No detection has a class yet. Label some with `skysweep review`.")
    table = pd.concat(
        [part for run_index in run_indices for part in _estimate_run_fractions(classifier, model, run_index, by)],
        ignore_index=True,
    )
    if len(run_indices) > 1:
        first = table[table["run"] == run_indices[0]].set_index(["group", "class"])
        before = first.reindex(pd.MultiIndex.from_frame(table[["group", "class"]])).reset_index()
        table["change"] = (table["share"] - before["share"]).where(table["run"] != run_indices[0])
        table["verdict"], tested = "", table["change"].notna()
        for verdict, fraction, variance in (
            (UNAUDITED, "by_forest", "forest_variance"),
            (SIGNIFICANT, "share", "variance"),
        ):
            sigmas = ((table[fraction] - before[fraction]) / np.sqrt(table[variance] + before[variance]))[tested]
            passes = false_discovery_control(2 * ndtr(-sigmas.abs().to_numpy())) < SIGNIFICANCE_LEVEL
            table.loc[sigmas.index[passes], "verdict"] = verdict
    return table.drop(columns=["variance", "forest_variance"])
