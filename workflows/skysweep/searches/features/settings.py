"""The settings of `features`."""

from skysweep.features.settings import SetName
from skysweep.registry.settings import SearchSettings, declare_setting


class FeatureSettings(SearchSettings):
    """The header records these under "features" only, because labels identify a survey by a hash of its settings."""

    set: SetName = declare_setting(
        "default", "Feature set: default, snad, miner or event.", metavar="NAME", header_key=None
    )
    periodogram: bool = declare_setting(
        True, "Compute the features that need a periodogram, which is most of the work.", header_key=None
    )
    all_periods: bool = declare_setting(
        False, "Search for a period in every light curve, not only in the variable ones.", header_key=None
    )
