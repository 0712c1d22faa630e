"""The settings of a detector. This module imports no numerical package, because a command's help loads it."""

import re

from pydantic import field_validator

from skysweep.core.errors import SkysweepError
from skysweep.registry.settings import SearchSettings, declare_seed, declare_setting

METHOD_NAMES = ("iforest", "lof", "gmm", "ocsvm", "knndd")
_ALIASES = {
    "forest": "iforest",
    "isolationforest": "iforest",
    "localoutlierfactor": "lof",
    "gaussianmixture": "gmm",
    "svm": "ocsvm",
    "oneclasssvm": "ocsvm",
}


class DetectorSettings(SearchSettings):
    detector: tuple[str, ...] = declare_setting(
        ("iforest",),
        "iforest, lof, gmm, ocsvm or knndd. Several, or 'ensemble' for all, are merged by rank.",
        metavar="NAME",
        header_key="methods",
    )
    false_rate: float = declare_setting(0.05, "Fraction of ordinary objects to flag.", gt=0, lt=1)
    neighbours: int = declare_setting(
        20, "Number of neighbours, for lof and knndd.", flags=("--neighbours", "--neighbors"), metavar="K", ge=3, le=200
    )
    components: int = declare_setting(16, "Number of principal components, for all methods but iforest.", ge=1)
    seed: int = declare_seed()

    @field_validator("detector")
    @classmethod
    def _normalize_methods(cls, raw_names: tuple[str, ...]) -> tuple[str, ...]:
        names: list[str] = []
        for raw_name in ",".join(raw_names).split(","):
            name = re.sub(r"[\W_]", "", raw_name.lower())
            names += METHOD_NAMES if name == "ensemble" else [_ALIASES.get(name, name)]
            if names[-1] not in METHOD_NAMES:
                raise SkysweepError(f"detector must be {', '.join(METHOD_NAMES)} or ensemble, got {raw_name!r}.")
        return tuple(dict.fromkeys(names))
