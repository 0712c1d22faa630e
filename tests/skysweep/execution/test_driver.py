import numpy as np
import pytest

import skysweep
from skysweep import SkysweepError
from skysweep.plugins import Column, SearchOutput, SearchSettings, SearchSpec, declare_setting, run_search
from skysweep.registry.settings import PathSetting

SPEC = SearchSpec(
    command="constant",
    result_kind="constant",
    input_kinds=("stars",),
    settings=f"{__name__}:ConstantSettings",
    run=f"{__name__}:run_constant_search",
    validate_inputs=f"{__name__}:validate_inputs",
)


class ConstantSettings(SearchSettings):
    score: float = declare_setting(1.0, "The score of the only candidate.", gt=0)
    min_rows: int = declare_setting(0, "Minimum number of rows in the survey.")
    reference: PathSetting | None = declare_setting(None, "Another input.", role="path")


def validate_inputs(settings, survey):
    if survey and survey.table().rows < settings.min_rows:
        raise SkysweepError("too few rows")


def run_constant_search(context, settings):
    table = (Column("score", "float64", "", "Score"),), {"score": np.array([settings.score])}
    return SearchOutput({"candidates": table}, {"rows": 1}, settings={"resolved": 2}, header={"extra": 3})


def test_result_records_every_setting_and_the_output(survey, tmp_path):
    result = run_search(SPEC, survey, tmp_path / "result", score=np.float32(0.5))
    assert skysweep.query(result)["score"].tolist() == [0.5]
    assert result.header["settings"] == {"score": 0.5, "min_rows": 0, "resolved": 2}
    assert (result.kind, result.header["summary"], result.header["extra"]) == ("constant", {"rows": 1}, 3)


@pytest.mark.parametrize(
    ("options", "cause"), [({"score": 0}, "greater than 0"), ({"min_rows": 10**9}, "too few rows")]
)
def test_failed_validation_writes_nothing(survey, tmp_path, options, cause):
    with pytest.raises(SkysweepError, match=cause):
        run_search(SPEC, survey, tmp_path / "result", **options)
    assert not list(tmp_path.iterdir())


def test_result_never_replaces_a_store_that_a_setting_names(survey, tmp_path):
    reference = run_search(SPEC, survey, tmp_path / "reference")
    for value in (reference, reference.path):
        with pytest.raises(SkysweepError, match="over or inside"):
            run_search(SPEC, survey, reference.path, reference=value, overwrite=True)
