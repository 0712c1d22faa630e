"""Each kind of result gets the object index that its spec names."""

import shutil

import pytest

import skysweep
from skysweep.labels.object_index import ObjectIndex


@pytest.mark.parametrize(
    ("name", "kind", "id_column", "uses_result_columns"),
    [
        ("anomalies", "object", "object_id", False),
        ("formulas", "object", "object_id", False),
        ("flares", "object", "object_id", True),
        ("transits", "object", "object_id", True),
        ("streams", "stream", "rank", True),
        ("classes", "detection", "candid", False),
    ],
)
def test_index_locates_every_candidate(format_1_directory, name, kind, id_column, uses_result_columns):
    result = skysweep.open_store(format_1_directory / f"{name}.zarr")
    index = ObjectIndex.from_store(result)
    assert (index.kind, index.id_column, index.uses_result_columns) == (kind, id_column, uses_result_columns)
    expected = result.table("fits" if name == "formulas" else None).read([id_column])[id_column]
    assert index.read_ids(index.locate_candidates(result)).tolist() == expected.tolist()


def test_index_of_a_result_whose_survey_is_missing(format_1_directory):
    for path in set(format_1_directory.glob("*.zarr")):
        if path.stem not in ("transits", "classes"):
            shutil.rmtree(path)
    assert ObjectIndex.from_store(skysweep.open_store(format_1_directory / "transits.zarr")).table.path.name == "stars"
    with pytest.raises(skysweep.SkysweepError, match="cutouts behind"):
        ObjectIndex.from_store(skysweep.open_store(format_1_directory / "classes.zarr"))
