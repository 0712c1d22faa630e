import pytest

from skysweep import SkysweepError
from skysweep.models.detector_settings import METHOD_NAMES
from skysweep.models.outlier_methods import METHODS
from skysweep.registry.cost import SurveySize
from skysweep.searches.anomalies.search import estimate_anomaly_cost, get_feature_set
from skysweep.searches.anomalies.settings import AnomalySettings

SIZE = SurveySize(objects=1e8, points=0, columns=40)


@pytest.mark.parametrize("detector", ["iforest", ["iforest"], "Isolation-Forest", "iforest,forest"])
def test_every_spelling_of_the_default_detector_has_the_default_cost(detector):
    settings = AnomalySettings(detector=detector)
    assert settings.get_non_defaults() == {}
    cost = estimate_anomaly_cost(SIZE, settings)
    assert cost == estimate_anomaly_cost(SIZE, AnomalySettings())
    assert cost.cpu_seconds < estimate_anomaly_cost(SIZE, AnomalySettings(detector="lof")).cpu_seconds / 10


def test_ensemble_selects_every_method():
    assert AnomalySettings(detector="ensemble").detector == METHOD_NAMES == tuple(METHODS)


@pytest.mark.parametrize(
    "options",
    [{"features": "amp*"}, {"set": "snad"}, {"detector": "lof"}, {"false_rate": 0.1}, {"components": 3}],
    ids=str,
)
def test_reference_conflicts_with_detector_and_feature_settings(options):
    with pytest.raises(SkysweepError, match=f"so {next(iter(options))} cannot be set"):
        AnomalySettings(reference="missing.zarr", **options)


def test_reference_accepts_explicit_defaults_and_does_not_record_them():
    settings = AnomalySettings(reference="missing.zarr", detector=["iforest"], false_rate=0.05, seed=3)
    assert get_feature_set(settings) is None
    assert "false_rate" not in settings.build_header_record()
    assert AnomalySettings().build_header_record()["false_rate"] == 0.05


@pytest.mark.parametrize(
    ("name", "value"), [("detector", "tree"), ("detector", []), ("false_rate", 1), ("neighbours", 2), ("set", "all")]
)
def test_invalid_value_is_reported_with_its_setting(name, value):
    with pytest.raises(SkysweepError, match=f"^{name} must be"):
        AnomalySettings(**{name: value})
