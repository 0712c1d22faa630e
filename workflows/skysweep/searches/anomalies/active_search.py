"""`ActiveSearch`: active learning from Python."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike
from skysweep.engine.runner import Cluster
from skysweep.labels.database import LabelBase, get_current_user
from skysweep.labels.importer import open_labels
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import ObjectIndex
from skysweep.labels.records import ANSWER
from skysweep.labels.taxonomy import DEFAULT_GOAL
from skysweep.learning.active_learner import ActiveLearner, validate_method
from skysweep.learning.object_pool import ObjectPool
from skysweep.searches.anomalies.rerank import rerank_survey
from skysweep.searches.anomalies.settings import TOP
from skysweep.store.reader import Store, open_store, to_dataframe

ObjectId = int | str


class ActiveSearch:
    """Suggest the object that is most likely to be interesting, and learn from each answer.

    Parameters
    ----------
    store : path or Store
        A search's result, whose candidates are the pool, or a store of features, stars or light curves.
    seed : int, default 0
        Seed of the random number generator.
    method : {"default", "aad", "pineforest"}, default "default"
        A Gaussian process, Active Anomaly Discovery (Das et al. 2017), or SNAD's PineForest.
    labels : mapping or path, optional
        Initial labels: answers by id, a table of labels, or a label base. Only a label base persists new answers.
    goal : str, default "interesting"
        A tag to search for. Tagged objects then count as answers.
    user : str, optional
        The author of the answers. By default the current user.

    Examples
    --------
    >>> search = ActiveSearch("features.zarr", labels="labels.sqlite")  # doctest: +SKIP
    >>> search.label(search.suggest(), interesting=True)  # doctest: +SKIP
    """

    def __init__(
        self,
        store: PathLike | Store,
        seed: int = 0,
        *,
        method: str = "default",
        labels: Mapping[ObjectId, bool] | PathLike | None = None,
        goal: str = DEFAULT_GOAL,
        user: str | None = None,
    ) -> None:
        method, input_store = validate_method(method), open_store(store)
        self._store = input_store
        self._object_index = object_index = ObjectIndex.from_store(input_store)
        in_memory = labels is None or isinstance(labels, Mapping | pd.Series)
        base = LabelBase(None) if in_memory else open_labels(labels, object_index, create=True)  # type: ignore[arg-type]
        self._label_index, self._user = LabelIndex(base, object_index), user or get_current_user()
        self._goal = self._label_index.resolve_goal(goal)
        self._settings: dict[str, Any] = {"method": method, "goal": goal, "seed": seed}
        self._learner = ActiveLearner(ObjectPool.from_store(input_store, object_index, seed), method, seed)
        self._suggested: dict[ObjectId, int] = {}
        self._actions: list[str] = []
        if isinstance(labels, Mapping | pd.Series):
            self._record_answers(dict(labels.items()))

    def suggest(self) -> ObjectId | None:
        """Return the id of the highest-scoring object that has no answer, or None if there is none."""
        for row in self._learner.suggest_rows(self._get_answers()):
            (object_id,) = self._read_ids([row])
            self._suggested[object_id] = row
            return object_id
        return None

    def label(self, object_id: ObjectId, interesting: bool) -> None:
        """Record an answer, which replaces any earlier one for the object.

        Parameters
        ----------
        object_id : int or str
            Any object of the survey.
        interesting : bool
            Whether it is a positive for the goal.
        """
        self._actions.append(self._record_answers({object_id: interesting}))

    def undo(self) -> ObjectId:
        """Revert the last answer, and return its object's id."""
        if not self._actions:
            raise SkysweepError("There is no answer to undo.")
        rows = self._label_index.undo_action(self._user, self._actions[-1])
        self._actions.pop()
        return self._read_ids(rows)[0]

    @property
    def labels(self) -> dict[ObjectId, bool]:
        """The current answers by id, which a later search can take as its `labels`."""
        answers = self._get_answers()
        return dict(zip(self._read_ids(list(answers)), answers.values(), strict=True))

    def ranking(self) -> pd.DataFrame:
        """Return the ``rank``, ``score`` and ``object_id`` of every object in the pool, by descending score."""
        pool, scores = self._learner.pool, self._learner.score_candidates(self._get_answers())
        order = np.argsort(-scores, kind="stable")
        ids = self._object_index.read_ids(pool.rows[pool.ranked_slots[order]])
        return to_dataframe(
            {"rank": np.arange(1, len(order) + 1), "score": scores[order].astype(float), "object_id": ids}
        )

    def rerank(
        self,
        to: PathLike,
        *,
        top: int = TOP,
        workers: int | None = None,
        cluster: Cluster = "local",
        overwrite: bool = False,
    ) -> Store:
        """Score the whole survey with the current model.

        Parameters
        ----------
        to, top, workers, cluster, overwrite
            As in `skysweep.rerank`.

        Returns
        -------
        Store
            As from `skysweep.rerank`.
        """
        options = self._settings | {"top": top, "workers": workers, "cluster": cluster, "overwrite": overwrite}
        return rerank_survey(self._learner, self._get_answers(), self._store, to, **options)

    def _record_answers(self, answers: Mapping[ObjectId, bool]) -> str:
        if invalid := [answer for answer in answers.values() if answer not in (True, False)]:
            raise SkysweepError(f"An answer is True or False, not {invalid[0]!r}.")
        unresolved = [key for key in answers if key not in self._suggested]
        rows = dict(zip(unresolved, self._object_index.require_rows(unresolved).tolist(), strict=True))
        with self._label_index.write_transaction() as label_index:
            statements = [
                (rows.get(key, self._suggested.get(key, -1)), ANSWER, self._goal, bool(answers[key])) for key in answers
            ]
            return label_index.record_statements(self._user, statements)

    def _get_answers(self) -> dict[int, bool]:
        return self._label_index.get_answers(self._goal)

    def _read_ids(self, rows: Sequence[int]) -> list[ObjectId]:
        return self._object_index.read_ids(np.array(rows, int)).tolist()
