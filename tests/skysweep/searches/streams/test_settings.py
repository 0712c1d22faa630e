from typing import get_args

import pytest

import skysweep
from skysweep import SkysweepError
from skysweep.searches.streams.settings import StreamInjectionSettings
from skysweep.simulation.stars.galaxy import POPULATIONS


@pytest.mark.parametrize(
    "options",
    [
        {"false_alarm": 1},
        {"densities": []},
        {"densities": [2e4]},
        {"count": 2001},
        {"width": 0},
        {"population": "x"},
    ],
)
def test_invalid_settings_are_rejected_by_name(options):
    with pytest.raises(SkysweepError, match=next(iter(options))):
        StreamInjectionSettings(**options)


def test_population_choices_are_those_of_the_simulator():
    assert get_args(StreamInjectionSettings.model_fields["population"].annotation) == tuple(POPULATIONS)


def test_known_tracks_are_validated_before_the_survey_is_opened(tmp_path):
    with pytest.raises(SkysweepError, match="no galstreams tracks"):
        skysweep.find_streams(tmp_path / "missing", tmp_path / "result", known=tmp_path)
    assert not (tmp_path / "result").exists()
