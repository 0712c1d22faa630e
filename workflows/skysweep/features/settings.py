"""The settings that select features, which the searches in feature space share."""

from typing import Literal

from skysweep.registry.settings import KnownCatalogueSettings, PathSetting, declare_setting

SetName = Literal["default", "snad", "miner", "event"]
MIN_POINTS = 10


class FeatureSpaceSettings(KnownCatalogueSettings):
    set: SetName | None = declare_setting(None, "Feature set: default, snad, miner or event.", metavar="NAME")
    # In a header, "features" is the feature set.
    features: str | tuple[str, ...] | None = declare_setting(
        None,
        "Names or patterns of the columns to use.",
        metavar="A,B*,...",
        default_text="all",
        header_key="feature_names",
    )
    min_points: int | None = declare_setting(
        None,
        "Exclude light curves with fewer points.",
        metavar="N",
        default_text=f"{MIN_POINTS}, or the median if that is lower",
    )
    artefacts: PathSetting | None = declare_setting(
        None, "Result of `artefacts`. Candidates that its classifier rejects rank last.", metavar="RESULT", role="path"
    )
