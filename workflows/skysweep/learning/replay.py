"""`replay`: compare the methods of active learning on objects whose labels are known."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from skysweep.core.arguments import ensure_list
from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, require_writable, resolve_path, stage_file
from skysweep.labels.importer import open_labels
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import ObjectIndex
from skysweep.labels.taxonomy import DEFAULT_GOAL
from skysweep.learning.active_learner import METHODS, ActiveLearner, validate_method
from skysweep.learning.object_pool import ObjectPool
from skysweep.store.reader import Store, open_store

log = logging.getLogger(__name__)

MAX_ANSWERS, MAX_SEEDS = 5000, 100
BASELINE = "no learning"
_IMAGE_SUFFIXES = (".png", ".pdf", ".svg")


def replay(
    store: PathLike | Store,
    to: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    goal: str = DEFAULT_GOAL,
    methods: Sequence[str] = tuple(METHODS),
    answers: int = 100,
    seeds: int = 5,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Run each method of active learning from no labels, with known labels as the oracle.

    Parameters
    ----------
    store : path or Store
        A survey, or a result whose candidates are the pool.
    to : path, optional
        A .png, .pdf or .svg file for the plot of positives against answers.
    labels : path, optional
        A label base or a table of labels; by default the user's base. An unlabelled object is a negative.
    goal : str, default "interesting"
        The tag whose objects are the positives.
    methods : sequence of str
        Any of ``"default"``, ``"aad"`` and ``"pineforest"``; by default all.
    answers : int, default 100
        The number of answers in each run, at most 5,000.
    seeds : int, default 5
        The number of runs of each method, at most 100.
    overwrite : bool, default False
        Whether to replace an existing file at `to`.

    Returns
    -------
    pandas.DataFrame
        The cumulative number of positives, ``finds``, by ``method``, ``seed`` and number of ``answers``.

    Examples
    --------
    >>> replay("features.zarr", "replay.png", labels="tags.csv", goal="SN")  # doctest: +SKIP
    """
    methods = [validate_method(name) for name in ensure_list(methods)]
    if not (1 <= answers <= MAX_ANSWERS and 1 <= seeds <= MAX_SEEDS):
        raise SkysweepError(
            f"answers must be 1 to {MAX_ANSWERS:,} and seeds 1 to {MAX_SEEDS}, got {answers} and {seeds}."
        )
    if to is not None:
        if resolve_path(to).suffix.lower() not in _IMAGE_SUFFIXES:
            raise SkysweepError(f"The plot's name must end in one of: {' '.join(_IMAGE_SUFFIXES)}.")
        require_writable(resolve_path(to), overwrite)
    input_store = open_store(store)
    object_index = ObjectIndex.from_store(input_store)
    label_index = LabelIndex(open_labels(labels, object_index), object_index)
    positives = {row for row, responses in label_index.get_answers(label_index.resolve_goal(goal)).items() if responses}
    if not positives:
        raise SkysweepError(
            f"No object of {object_index.store.path} is labelled {goal!r}, so there is nothing to find."
        )
    runs = []
    for seed in tqdm(range(seeds), "replay", disable=not log.isEnabledFor(logging.INFO)):
        pool = ObjectPool.from_store(input_store, object_index, seed)
        outcomes = {
            method: _simulate_answers(ActiveLearner(pool, method, seed), positives, answers) for method in methods
        }
        is_positive = np.isin(pool.rows[pool.ranked_slots], list(positives))
        for method, responses in (outcomes | {BASELINE: is_positive[:answers].tolist()}).items():
            effort = np.arange(1, len(responses) + 1)
            runs.append(
                pd.DataFrame({"method": method, "seed": seed, "answers": effort, "finds": np.cumsum(responses)})
            )
    table = pd.concat(runs, ignore_index=True)
    if to is not None:
        with stage_file(resolve_path(to)) as scratch:
            _plot_replay(table, f"{goal}: {is_positive.sum():,} among {len(is_positive):,}").savefig(scratch, dpi=130)
    return table


def _simulate_answers(learner: ActiveLearner, positives: Collection[int], count: int) -> list[bool]:
    answers: dict[int, bool] = {}
    for _ in range(count):
        answers = answers | {row: row in positives for row in learner.suggest_rows(answers)}
    return list(answers.values())


def _plot_replay(table: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.add_subplot(xlabel="answers given", ylabel="finds")
    for method, runs in table.groupby("method", sort=False):
        counts = runs.groupby("answers")["finds"].agg(["mean", "min", "max"])
        (line,) = axes.plot(counts["mean"], "k--" if method == BASELINE else "-", label=method)
        axes.fill_between(counts.index, counts["min"], counts["max"], color=line.get_color(), alpha=0.13, linewidth=0)
    axes.set_title(f"{title}. Mean and range of {table['seed'].nunique()} seeds", parse_math=False)
    axes.margins(0, 0.02)
    axes.legend(loc="upper left", frameon=False)
    return figure
