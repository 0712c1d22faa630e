"""The settings of `classify`."""

from skysweep.labels.settings import declare_labels
from skysweep.registry.settings import PathSetting, SearchSettings, declare_seed, declare_setting, declare_top


class ClassifySettings(SearchSettings):
    labels: PathSetting | None = declare_labels()
    labelled: tuple[PathSetting, ...] = declare_setting(
        (), "Another store whose labelled detections train the forest.", metavar="STORE", role="path"
    )
    top: int = declare_top(100_000)
    seed: int = declare_seed()
