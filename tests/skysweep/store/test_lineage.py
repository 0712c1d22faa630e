"""A result knows its survey by id: it is never shown with another's curves, and never written over it."""

import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import skysweep
from app_client import AppClient
from crash_points import read_snapshot
from skysweep import SkysweepError
from skysweep.engine.context import SearchOutput, open_search_context
from skysweep.store.schema import Column

OBJECT_COUNT, POINT_COUNT = 40, 30


def ingest_curves(path, object_ids=range(1, OBJECT_COUNT + 1), first_mjd=59000, magnitude=15, overwrite=False):
    """Write a survey in which an object's magnitude is about `magnitude` + id / 10."""
    rng, ids = np.random.default_rng(first_mjd), np.repeat(object_ids, POINT_COUNT)
    points = pd.DataFrame({"id": ids, "ra": 150 + ids / 100, "dec": 2.0, "band": "r", "magerr": 0.01})
    points["mjd"] = first_mjd + rng.uniform(0, 100, len(ids))
    points["mag"] = magnitude + ids / 10 + rng.normal(0, 0.01, len(ids))
    path.parent.mkdir(parents=True, exist_ok=True)
    points.to_parquet(path.with_suffix(".parquet"))
    return skysweep.ingest(path.with_suffix(".parquet"), path, overwrite=overwrite)


def derive_result(source, path, overwrite=False):
    with open_search_context(skysweep.open_store(source), path, {}, 1, "local", overwrite) as run:
        return run.commit("custom", SearchOutput({"candidates": ((Column("x", "int64", "", "x"),), {"x": [1]})}))


def list_lineage_paths(path):
    return [store.path for store in skysweep.open_store(path).iter_lineage()][1:]


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    curves = ingest_curves(directory / "curves.zarr")
    features = skysweep.compute_features(curves, directory / "features.zarr", periodogram=False, workers=1)
    skysweep.find_anomalies(features, directory / "anomalies.zarr", top=3, workers=1)
    return directory


@pytest.fixture(params=["format 2", "format 1"])
def directory(request, tmp_path):
    """Holds curves.zarr, its features.zarr and their anomalies.zarr, none of which is at its recorded path."""
    if request.param == "format 1":
        return request.getfixturevalue("format_1_directory")
    original_directory = request.getfixturevalue("original_directory")
    request.addfinalizer(lambda: hidden_directory.rename(original_directory))
    hidden_directory = original_directory.rename(original_directory.with_name("hidden"))
    return shutil.copytree(hidden_directory, tmp_path / "copy")


def read_curve_in_app(visitor):
    """Return the id of the first candidate, and the response with its curve."""
    entries = visitor.get_api("entries").json()
    return int(entries["cells"]["object_id"][0]), visitor.get_api("curve", row=entries["rows"][0])


def get_magnitudes(response):
    return np.sort(np.concatenate([band["mag"] for band in response.json()["bands"]]))


def count_drawn_curves(page):
    return len(re.findall(r'<img src="data:[^"]*" alt="\d+\. ', page))


@pytest.mark.slow
def test_replaced_survey_is_reported_and_its_curves_are_not_displayed(directory, tmp_path, caplog):
    result = directory / "anomalies.zarr"
    ingest_curves(directory / "curves.zarr", range(100), magnitude=5, overwrite=True)
    notice = f"{directory / 'curves.zarr'} was replaced"
    page = skysweep.report(result).read_text()
    assert notice in page and count_drawn_curves(page) == 0
    assert notice in skysweep.info(result)["notices"][0]
    with skysweep.review(result, labels=tmp_path / "labels", port=0, wait=False) as server:
        visitor = AppClient(server.url).load_page(server.link)
        about, (object_id, response) = visitor.get_api("about").json(), read_curve_in_app(visitor)
    assert notice in about["notice"] and not about["has_curves"] and notice in response.json()["error"]
    with caplog.at_level("WARNING", "skysweep"):
        caplog.clear()
        assert skysweep.query(result, ids=[object_id])["rank"].tolist() == [1]
    assert notice in caplog.text
    with pytest.raises(SkysweepError, match=re.escape(notice)):
        skysweep.mine(directory / "features.zarr", tmp_path / "mined", like=[object_id], fits=True)


@pytest.mark.slow
def test_running_app_fails_after_its_survey_is_replaced(directory, tmp_path):
    with skysweep.review(directory / "anomalies.zarr", labels=tmp_path / "labels", port=0, wait=False) as server:
        visitor = AppClient(server.url).load_page(server.link)
        assert read_curve_in_app(visitor)[1].status_code == 200
        ingest_curves(directory / "curves.zarr", range(100), magnitude=5, overwrite=True)
        for response in (
            visitor.get_api("curve", row=0),
            visitor.get_api("facts", row=0),
            visitor.post_api("answer", row=0, answer=True),
        ):
            assert "curves.zarr was replaced or removed after it was opened" in response.json()["error"]


@pytest.mark.slow
def test_appended_survey_shows_the_same_stars_at_their_new_rows(directory, tmp_path):
    survey, result = directory / "curves.zarr", directory / "anomalies.zarr"
    object_id = skysweep.query(result)["object_id"][0]
    old_objects = skysweep.query(survey)["object_id"].tolist()
    points = skysweep.query(survey, table="points").merge(skysweep.query(survey, columns=["object_id", "ra", "dec"]))
    for night in (1, 2):
        new_points = points.groupby("object_id").head(1).rename(columns={"time": "mjd"}).assign(mjd=65000 + night)
        new_objects = new_points.assign(
            object_id=new_points["object_id"] + 10**6 * night, dec=new_points["dec"] + night / 50
        )
        pd.concat([new_points, new_objects]).to_parquet(tmp_path / "night.parquet")
        skysweep.ingest(
            [survey, skysweep.ingest(tmp_path / "night.parquet", tmp_path / "night.zarr", overwrite=True)],
            survey,
            overwrite=True,
        )
    assert skysweep.query(survey)["object_id"].tolist().index(object_id) != old_objects.index(object_id)

    with skysweep.review(result, labels=tmp_path / "labels", port=0, wait=False) as server:
        visitor = AppClient(server.url).load_page(server.link)
        assert "curves.zarr was appended to" in visitor.get_api("about").json()["notice"]
        magnitudes = get_magnitudes(read_curve_in_app(visitor)[1])
    old_magnitudes = points.loc[points["object_id"] == object_id, "mag"].tolist()
    np.testing.assert_allclose(magnitudes, sorted(old_magnitudes + old_magnitudes[:1] * 2), atol=1e-4)
    page = skysweep.report(result).read_text()
    assert "points that the search did not use" in page and count_drawn_curves(page) == len(skysweep.query(result))


def test_renamed_survey_is_located_although_another_has_its_name(directory):
    renamed = (directory / "curves.zarr").rename(directory / "curves-2024.zarr")
    ingest_curves(directory / "curves.zarr", magnitude=5)
    assert list_lineage_paths(directory / "anomalies.zarr") == [directory / "features.zarr", renamed]
    assert skysweep.info(directory / "anomalies.zarr")["notices"] == []


def test_survey_is_located_after_a_move_without_its_intermediate(tmp_path):
    survey = ingest_curves(tmp_path / "project" / "data" / "curves.zarr")
    intermediate = derive_result(survey, tmp_path / "project" / "work" / "intermediate.zarr")
    derive_result(intermediate, tmp_path / "project" / "results" / "result.zarr")
    shutil.rmtree(intermediate.path)
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert list_lineage_paths(moved / "results" / "result.zarr") == [moved / "data" / "curves.zarr"]
    (notice,) = skysweep.info(moved / "results" / "result.zarr")["notices"]
    assert "intermediate.zarr was not found" in notice
    with pytest.raises(SkysweepError, match="derives from it"):
        derive_result(moved / "results" / "result.zarr", moved / "data" / "curves.zarr", overwrite=True)


def test_pickled_store_retains_its_lineage(directory):
    result = pickle.loads(pickle.dumps(skysweep.open_store(directory / "anomalies.zarr")))
    assert [store.path.stem for store in result.iter_lineage()] == ["anomalies", "features", "curves"]


def test_search_fails_if_its_survey_is_replaced_before_it_publishes(tmp_path):
    survey = ingest_curves(tmp_path / "curves.zarr")
    with (
        pytest.raises(SkysweepError, match="was replaced"),
        open_search_context(survey, tmp_path / "r", {}, 1, "local", False) as run,
    ):
        ingest_curves(survey.path, magnitude=5, overwrite=True)
        run.commit("custom", SearchOutput({}))


@pytest.mark.parametrize(
    ("command", "target_name"),
    [
        ("anomalies", "curves"),
        ("mine", "curves"),
        ("artefacts", "curves"),
        ("rerank", "curves"),
        ("rerank", "anomalies"),
        ("reference", "detector"),
        ("reference", "curves"),
        ("artefacts option", "artefacts"),
        ("labelled", "cutouts"),
        ("several surveys", "curves"),
    ],
)
def test_no_search_overwrites_a_store_that_its_input_derives_from(format_1_directory, tmp_path, command, target_name):
    paths = {path.stem: path for path in format_1_directory.glob("*.zarr")}
    labels, options = format_1_directory / "labels.sqlite", {"to": paths[target_name], "overwrite": True}
    commands = {
        "anomalies": lambda: skysweep.find_anomalies(paths["features"], **options),
        "mine": lambda: skysweep.mine(paths["features"], **options),
        "artefacts": lambda: skysweep.learn_artefacts(paths["anomalies"], labels=labels, **options),
        "rerank": lambda: skysweep.rerank(paths["anomalies"], labels=labels, goal="supernova", **options),
        "reference": lambda: skysweep.find_anomalies(
            ingest_curves(tmp_path / "other.zarr") if target_name == "curves" else paths["features"],
            reference=paths["anomalies" if target_name == "curves" else "detector"],
            **options,
        ),
        "artefacts option": lambda: skysweep.mine(paths["features"], artefacts=paths["artefacts"], **options),
        "labelled": lambda: skysweep.classify(
            skysweep.simulate_cutouts(tmp_path / "other", objects=3, seed=1),
            labels=labels,
            labelled=paths["cutouts"],
            **options,
        ),
        "several surveys": lambda: skysweep.find_flares(
            [ingest_curves(tmp_path / "other.zarr"), paths["curves"]], **options
        ),
    }
    snapshot = read_snapshot(paths[target_name])
    with pytest.raises(SkysweepError, match=r"derives from it|over or inside"):
        commands[command]()
    assert read_snapshot(paths[target_name]) == snapshot


def test_sources_of_a_joined_survey_are_protected_at_any_depth(tmp_path):
    first, second, third = (ingest_curves(tmp_path / f"{mjd}.zarr", first_mjd=mjd) for mjd in (59000, 59200, 59400))
    pair = skysweep.ingest([first, second], tmp_path / "pair.zarr")
    survey = skysweep.ingest([pair, third], tmp_path / "all.zarr")
    shutil.rmtree(pair.path)
    result = derive_result(survey, tmp_path / "result.zarr")
    with pytest.raises(SkysweepError, match="derives from it"):
        derive_result(result, first.path, overwrite=True)
    with pytest.raises(SkysweepError, match="derives from it"):
        skysweep.ingest(survey, second.path, overwrite=True)

    # An append in place keeps its input's rows, and the survey stays protected under its new id.
    skysweep.ingest([survey, third], survey.path, overwrite=True)
    with pytest.raises(SkysweepError, match="derives from it"):
        derive_result(result, survey.path, overwrite=True)
    assert derive_result(survey, result.path, overwrite=True).header["id"] != result.header["id"]
