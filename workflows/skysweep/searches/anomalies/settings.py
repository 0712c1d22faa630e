"""The settings of the anomaly search."""

from typing import Any, Self

from pydantic import model_validator

from skysweep.core.errors import SkysweepError
from skysweep.features.settings import FeatureSpaceSettings
from skysweep.models.detector_settings import DetectorSettings
from skysweep.registry.settings import PathSetting, declare_setting, declare_top

TOP = 10_000
_FIXED_BY_REFERENCE = ("detector", "features", "set", "false_rate", "neighbours", "components")


class AnomalySettings(FeatureSpaceSettings, DetectorSettings):
    top: int = declare_top(TOP)
    reference: PathSetting | None = declare_setting(
        None, "Earlier result or saved detector to score with, in place of fitting one.", metavar="RESULT", role="path"
    )
    grouping: bool = declare_setting(True, "Rank last the candidates that share an artefact, such as a trail.")

    @model_validator(mode="after")
    def _validate_reference(self) -> Self:
        conflicts = [name for name in self.get_non_defaults() if name in _FIXED_BY_REFERENCE and getattr(self, name)]
        if self.reference is not None and conflicts:
            raise SkysweepError(f"reference fixes the detector and its features, so {conflicts[0]} cannot be set.")
        return self

    def build_header_record(self) -> dict[str, Any]:
        """Omit the defaults that a `reference` overrides."""
        unused = () if self.reference is None else _FIXED_BY_REFERENCE
        return {name: value for name, value in super().build_header_record().items() if name not in unused}
