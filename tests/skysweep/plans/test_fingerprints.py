"""When a finished step stays finished, and what a dry run may do."""

import json
import shutil
import time

import pytest
from dask.tokenize import tokenize

import skysweep
from app_client import PASSWORD, AppClient
from labeller import Labeller
from skysweep import SkysweepError
from skysweep.labels.database import LabelBase
from skysweep.searches.classify.detection_classifier import DetectionClassifier

pytestmark = pytest.mark.slow

CLASSIFY = '[searches.classify]\nlabels = "labels.sqlite"\n'
STALE = r"classify\.zarr was made from other inputs or settings"


def write_plan(directory, searches, survey):
    (directory / "plan.toml").write_text(f"survey = {json.dumps(str(survey.path))}\n{searches}")
    return directory / "plan.toml"


def log_in(survey, label_path):
    skysweep.add_user("ana", PASSWORD, labels=label_path)
    with skysweep.review(survey, labels=label_path, port=0, wait=False) as server:
        assert AppClient(server.url).log_in("ana").status_code == 200


def list_files(*directories):
    return {path: path.stat().st_mtime_ns for directory in directories for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def label_template(runs, tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "labels.sqlite"
    Labeller(runs[:1], path).label_rows(list(range(0, 4000, 40)))
    return path


@pytest.fixture
def label_path(label_template, tmp_path):
    return shutil.copy(label_template, tmp_path / "labels.sqlite")


def test_only_class_labels_invalidate_a_finished_classify_step(runs, label_path, tmp_path):
    plan = write_plan(tmp_path, CLASSIFY, runs[0])
    result_id = skysweep.sweep(plan)["classify"].header["id"]
    log_in(runs[0], label_path)
    (tmp_path / "tags.csv").write_text("ra,dec,tags\n1,2,supernova\n")
    assert skysweep.import_labels(tmp_path / "tags.csv", labels=label_path)["tags"] == 1
    write_plan(tmp_path, CLASSIFY + "seed = 0", runs[0])  # The default.
    assert skysweep.sweep(plan)["classify"].header["id"] == result_id

    labeller = Labeller(runs[:1], label_path)
    for change_labels in (
        lambda: labeller.label_rows([1]),
        lambda: labeller.classifier.runs[0].label_index.undo_action("model"),
    ):
        change_labels()
        with pytest.raises(SkysweepError, match=STALE):
            skysweep.sweep(plan)
        previous_id, result_id = result_id, skysweep.sweep(plan, overwrite=True)["classify"].header["id"]
        assert result_id != previous_id


def write_version_1_manifest(directory, survey, search, settings, stamps):
    fingerprint = tokenize(survey.header["id"], search, settings, stamps)
    entry = {"fingerprint": fingerprint, "replaces": None, "replaced_fingerprint": None}
    (directory / "plan-sweep" / ".skysweep-sweep" / "steps.json").write_text(json.dumps({search: entry}))


@pytest.mark.parametrize("version", [1, 2])
def test_writing_out_a_default_keeps_a_step_finished(variables, tmp_path, version):
    skysweep.sweep(write_plan(tmp_path, '[searches.features]\nset = "event"', variables))
    if version == 1:
        write_version_1_manifest(tmp_path, variables, "features", {"set": "event"}, [])
    plan = write_plan(tmp_path, '[searches.features]\nperiodogram = true\nset = "event"', variables)
    assert skysweep.estimate(plan)["done"].all()


def test_a_step_with_a_version_1_fingerprint_stays_finished(variables, tmp_path):
    plan = write_plan(tmp_path, '[searches.features]\nperiodogram = false\nset = "default"', variables)
    skysweep.sweep(plan)
    write_version_1_manifest(tmp_path, variables, "features", {"periodogram": False, "set": "default"}, [])
    assert skysweep.estimate(plan)["done"].all()
    with pytest.raises(SkysweepError, match="other inputs or settings"):
        skysweep.estimate(write_plan(tmp_path, "[searches.features]", variables))


def test_a_classify_step_with_a_version_1_fingerprint_survives_a_login_but_no_change(runs, label_path, tmp_path):
    plan = write_plan(tmp_path, CLASSIFY, runs[0])
    skysweep.sweep(plan)
    stamp = str((label_path, (label_path.stat().st_size, str(label_path.stat().st_mtime_ns))))
    write_version_1_manifest(tmp_path, runs[0], "classify", {"labels": str(label_path)}, [stamp])
    log_in(runs[0], label_path)
    assert skysweep.estimate(plan)["done"].all()

    for searches, survey in ((CLASSIFY + "top = 5", runs[0]), (CLASSIFY, runs[1])):
        with pytest.raises(SkysweepError, match=STALE):
            skysweep.estimate(write_plan(tmp_path, searches, survey))
    time.sleep(2)  # Event times are in whole seconds.
    Labeller(runs[:1], label_path).label_rows([0])  # Labelled before, so the number of labels stays the same.
    with pytest.raises(SkysweepError, match=STALE):
        skysweep.estimate(write_plan(tmp_path, CLASSIFY, runs[0]))


def test_a_dry_run_of_classify_neither_trains_nor_writes(runs, label_path, tmp_path, monkeypatch):
    monkeypatch.setattr(DetectionClassifier, "__init__", lambda *_: pytest.fail("a dry run trained the classifier"))
    plan = write_plan(tmp_path, CLASSIFY, runs[0])
    files = list_files(tmp_path, runs[0].path)
    assert skysweep.estimate(plan)["done"].tolist() == [True, False]
    assert list_files(tmp_path, runs[0].path) == files


@pytest.mark.parametrize("create_base", [lambda path: path.touch(), LabelBase], ids=["empty_file", "no_events"])
def test_a_dry_run_leaves_a_blank_label_base_blank(runs, tmp_path, create_base):
    create_base(tmp_path / "labels.sqlite")
    content = (tmp_path / "labels.sqlite").read_bytes()
    with pytest.raises(SkysweepError, match="No detection of these has a class"):
        skysweep.estimate(write_plan(tmp_path, CLASSIFY, runs[0]))
    assert (tmp_path / "labels.sqlite").read_bytes() == content


def test_a_dry_run_rejects_labels_of_one_class(runs, tmp_path):
    skysweep.query(runs[0], columns=["candid"], top=3).assign(real=False).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(SkysweepError, match="a class that is marked real, and in another"):
        skysweep.estimate(write_plan(tmp_path, '[searches.classify]\nlabels = "labels.csv"', runs[0]))


@pytest.mark.parametrize(
    ("setting", "reference", "message"),
    [
        ('features = "amplitude*"', "odd_variables", "reference fixes the detector"),
        ('set = "snad"', "odd_variables", "reference fixes the detector"),
        ('detector = "lof"', "odd_variables", "reference fixes the detector"),
        ("", "variables", "holds no detector"),
    ],
)
def test_a_dry_run_rejects_a_bad_reference_before_the_ingest(data, tmp_path, request, setting, reference, message):
    paths = data / "ztf" / "variables.parquet", request.getfixturevalue(reference).path
    inputs, reference_path = (json.dumps(str(path)) for path in paths)
    (tmp_path / "plan.toml").write_text(
        f"inputs = {inputs}\n[searches.anomalies]\nreference = {reference_path}\n{setting}"
    )
    with pytest.raises(SkysweepError, match=message):
        skysweep.estimate(tmp_path / "plan.toml")
