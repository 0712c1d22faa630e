"""The settings of `artefacts`."""

from skysweep.labels.settings import declare_labels
from skysweep.registry.settings import PathSetting, SearchSettings, declare_seed, declare_setting


class ArtefactSettings(SearchSettings):
    labels: PathSetting | None = declare_labels()
    reference: PathSetting | None = declare_setting(
        None, "An earlier result whose networks score new cutouts, with no training.", metavar="RESULT", role="path"
    )
    seed: int = declare_seed()
