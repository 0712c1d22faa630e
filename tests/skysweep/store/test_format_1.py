"""Stores and a label base that skysweep 0.1.0 wrote open whole."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import skysweep
from app_client import AppClient
from fixtures.generate_format_1 import PASSWORD, USER, describe_tables
from skysweep import SkysweepError
from skysweep.cli.main import main


@pytest.fixture
def expected(format_1_directory):
    return json.loads((format_1_directory / "expected.json").read_text())


def test_every_table_of_every_kind_has_the_values_that_were_read_then(format_1_directory, expected):
    stores = {path.name: skysweep.open_store(path) for path in format_1_directory.glob("*.zarr")}
    assert {name: describe_tables(store) for name, store in stores.items()} == expected["stores"]
    assert {skysweep.info(store)["format_version"] for store in stores.values()} == {1}
    assert {store.kind for store in stores.values()} == {
        *("stars", "streams", "lightcurves", "features", "anomalies", "transients", "flares", "transits"),
        *("cutouts", "classes", "artefacts", "fits", "formulas", "detector", "injection"),
    }


@pytest.mark.slow
def test_every_report_is_written_with_the_curves_of_its_relocated_survey(format_1_directory):
    skysweep.report(format_1_directory)
    pages = {path.stem: path.read_text() for path in format_1_directory.glob("*.html")}
    assert len(pages) == 11 and not any('role="alert"' in page for page in pages.values())
    for name in ("anomalies", "transients", "flares", "transits"):
        assert len(re.findall(r'<img src="data:[^"]*" alt="\d+\. ', pages[name])) == 5, name


@pytest.mark.slow
def test_stored_models_still_apply(format_1_directory, expected, tmp_path):
    similar = skysweep.find_similar(format_1_directory / "transients.zarr", expected["similar"]["object_id"], top=5)
    assert similar["object_id"].tolist() == expected["similar"]["neighbours"]
    features, options = format_1_directory / "features.zarr", {"top": 5, "workers": 1}
    result = skysweep.find_anomalies(
        features, tmp_path / "a", reference=format_1_directory / "detector.zarr", **options
    )
    columns = ["object_id", "score"]
    pd.testing.assert_frame_equal(
        skysweep.query(result, columns=columns), skysweep.query(format_1_directory / "anomalies.zarr", columns=columns)
    )
    result = skysweep.find_anomalies(
        features, tmp_path / "b", artefacts=format_1_directory / "artefacts.zarr", **options
    )
    assert skysweep.query(result)["artefact_probability"].between(0, 1).all()


@pytest.mark.slow
def test_labels_keep_their_history_and_their_objects(format_1_directory, tmp_path):
    label_base = format_1_directory / "labels.sqlite"
    skysweep.export_labels(tmp_path / "history.csv", labels=label_base, table="history")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "history.csv"), pd.read_csv(format_1_directory / "expected_history.csv")
    )

    skysweep.export_labels(tmp_path / "objects.csv", labels=label_base, store=format_1_directory / "anomalies.zarr")
    actual, imported = (
        pd.read_csv(path).set_index("object_id").sort_index()
        for path in (tmp_path / "objects.csv", format_1_directory / "object_labels.csv")
    )
    assert actual["tags"].str.rpartition("/")[2].to_dict() == imported["tags"].to_dict()
    assert actual["notes"].to_dict() == imported["notes"].to_dict()

    result = skysweep.classify(format_1_directory / "cutouts.zarr", tmp_path / "classes", labels=label_base, workers=1)
    imported = pd.read_csv(format_1_directory / "detection_labels.csv")
    assert skysweep.query(result, table="detections")["class"].tolist() == imported["class"].tolist()


@pytest.mark.slow
def test_an_account_logs_in_and_sees_its_labels_and_curves(format_1_directory):
    labels = format_1_directory / "labels.sqlite"
    with skysweep.review(format_1_directory / "flares.zarr", labels=labels, port=0, wait=False) as server:
        visitor = AppClient(server.url)
        assert visitor.log_in(USER, PASSWORD).status_code == 200
        assert [note["text"] for note in visitor.get_api("labels", row=3).json()["notes"]] == ["simulated label 3"]
        point_count = sum(len(band["time"]) for band in visitor.get_api("curve", row=3).json()["bands"])
    assert point_count == skysweep.query(format_1_directory / "curves.zarr")["row_size"][3]


@pytest.mark.slow
def test_old_and_new_surveys_join_at_the_old_path(format_1_directory, tmp_path):
    stars = skysweep.query(format_1_directory / "stars.zarr", top=50)
    stars.assign(source_id=-1 - stars.index).to_parquet(tmp_path / "stars.parquet")
    points = skysweep.query(curves := format_1_directory / "curves.zarr", table="points", top=50)
    points = points.merge(skysweep.query(curves, columns=["object_id", "ra", "dec"]))
    points.drop(columns="time").assign(mjd=points["time"] + 5000).to_parquet(tmp_path / "curves.parquet")
    new_stores = {
        ("stars", "objects", "pmra"): skysweep.ingest(tmp_path / "stars.parquet", tmp_path / "stars"),
        ("curves", "points", "time"): skysweep.ingest(tmp_path / "curves.parquet", tmp_path / "curves"),
        ("cutouts", "images", "science"): skysweep.simulate_cutouts(tmp_path / "cutouts", objects=3, seed=1),
    }
    for (name, table, column), new_store in new_stores.items():
        paths = [format_1_directory / f"{name}.zarr", new_store.path]
        expected_values = np.concatenate([xr.open_zarr(path, group=table)[column].values for path in paths])
        joined = skysweep.ingest(paths, paths[0], overwrite=True)
        actual_values = xr.open_zarr(joined.path, group=table)[column].values
        np.testing.assert_array_equal(np.sort(actual_values, axis=None), np.sort(expected_values, axis=None))
        assert skysweep.verify_store(joined)["has_checksums"]


def test_verify_reports_limited_checks_of_format_1(format_1_directory):
    for path in format_1_directory.glob("*.zarr"):
        outcome = CliRunner().invoke(main, ["verify", str(path)])
        assert outcome.exit_code == 0 and "chunks have no checksums" in outcome.stdout, path.name
    result = format_1_directory / "transients.zarr"
    truncated_paths = [result / "matches" / "rank" / "c" / "0", result / "neighbours" / "0" / "points.npy"]
    for path in truncated_paths:
        path.write_bytes(path.read_bytes()[:-8])
    zeroed_path = result / "candidates" / "score" / "c" / "0"
    zeroed_path.write_bytes(bytes(16) + zeroed_path.read_bytes()[16:])
    with pytest.raises(SkysweepError) as raised:
        skysweep.verify_store(result)
    reported_paths = re.findall(r"(\S+) is missing or damaged", str(raised.value))
    assert sorted(reported_paths) == sorted(map(str, [*truncated_paths, zeroed_path]))
