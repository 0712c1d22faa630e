"""The settings of `rerank`."""

from typing import Any

from skysweep.labels.settings import declare_labels
from skysweep.labels.taxonomy import DEFAULT_GOAL
from skysweep.registry.settings import KnownCatalogueSettings, PathSetting, declare_seed, declare_setting, declare_top
from skysweep.searches.anomalies.settings import TOP


class RerankSettings(KnownCatalogueSettings):
    labels: PathSetting | None = declare_labels()
    goal: str = declare_setting(DEFAULT_GOAL, "The tag to search for, or the objects that were answered interesting.")
    method: str = declare_setting("default", "Method of active learning: default, aad or pineforest.")
    top: int = declare_top(TOP)
    seed: int = declare_seed()
    # Not options: a model is fitted before the search starts, since `ActiveSearch` has one already.
    detector: Any = declare_setting(None, "The fitted model.", header_key=None)
    answers: Any = declare_setting(None, "The answers that it was fitted to.", header_key=None)
    source: PathSetting | None = declare_setting(None, "The input store.", role="path", header_key=None)
