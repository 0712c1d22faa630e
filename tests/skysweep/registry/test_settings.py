import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytest

from skysweep import SkysweepError
from skysweep.registry.settings import KnownCatalogueSettings, PathSetting, declare_setting, declare_top


class ExampleSettings(KnownCatalogueSettings):
    threshold: float = declare_setting(4.75, "Threshold.", ge=3)
    top: int = declare_top(10)
    detector: tuple[str, ...] = declare_setting(("iforest",), "Detectors.", header_key="methods")
    model: Literal["a", "b"] = declare_setting("a", "Model.")
    reference: PathSetting | None = declare_setting(None, "Reference.", role="path")
    like: Any = declare_setting((), "Examples.", multiple=True, role="path_or_id", header_key=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 2.5}, "threshold must be at least 3, got 2.5."),
        ({"threshold": np.nan}, "threshold must be at least 3, got nan."),
        ({"top": 10**7}, "top must be at most 1,000,000, got 10000000."),
        ({"top": True}, "top must be an integer, got True."),
        ({"top": "5"}, "top must be an integer, got '5'."),
        ({"model": "c"}, "model must be 'a' or 'b', got 'c'."),
        ({"known": [3]}, "known must be a path, got 3."),
        ({"drop_known": True}, "--drop-known needs a catalogue"),
        ({"tops": 1}, "There is no setting 'tops'."),
    ],
)
def test_invalid_setting_is_named_with_its_value(options, message):
    with pytest.raises(SkysweepError, match=re.escape(message)):
        ExampleSettings(**options)


@pytest.mark.parametrize("detector", ["iforest", ["iforest"], np.array(["iforest"]), iter(["iforest"])])
def test_any_spelling_of_a_default_equals_the_default(detector):
    assert ExampleSettings(detector=detector, top=np.int8(10), like=[]).get_non_defaults() == {}


def test_header_record_has_json_values_and_absolute_paths():
    settings = ExampleSettings(known=Path("a.csv"), threshold=5, like=pd.DataFrame({"a": [1]}))
    assert settings.get_non_defaults().keys() == {"known", "threshold", "like"}
    assert settings.list_path_settings() == ["known", "reference", "like"]
    assert settings.build_header_record() == {
        "known": [str(Path.cwd() / "a.csv")],
        "known_radius": 2.0,
        "drop_known": False,
        "threshold": 5.0,
        "top": 10,
        "methods": ["iforest"],
        "model": "a",
    }
