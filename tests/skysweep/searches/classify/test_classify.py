import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import skysweep
from labeller import Labeller, read_true_classes
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.labels.database import LabelBase
from skysweep.models.random_forest import RandomForest, grow_forest
from skysweep.searches.classify import pipeline_runs as run_module
from skysweep.searches.classify.grid import select_next_grid
from skysweep.searches.classify.pipeline_runs import PipelineRun, count_audited
from skysweep.searches.classify.shares import estimate_fractions


@pytest.fixture(scope="module")
def label_base(runs, tmp_path_factory):
    base = tmp_path_factory.mktemp("taught") / "base"
    labeller = Labeller(runs, base)
    for number in (0, 1) * 10:
        labeller.label_next_grid(number)
    return base


def compute_true_fractions(store):
    return pd.Series(read_true_classes(store)).value_counts(normalize=True)


def test_forest_probabilities_match_scikit_learn():
    rng = np.random.default_rng(0)
    scaled = rng.normal(size=(1000, 7)).astype(np.float32)
    forest = grow_forest(scaled[:300], rng.choice([0, 1, 3], 300), 20, 0, bootstrap=True)
    np.testing.assert_allclose(
        RandomForest.from_sklearn(forest, 4).predict_probabilities(scaled)[:, [0, 1, 3]],
        forest.predict_proba(scaled),
        atol=1e-6,
    )


@pytest.mark.slow
def test_the_grid_needs_under_half_the_labels_of_random_order(runs):
    active_count, random_count = (
        np.mean([Labeller(runs[:1], seed=seed).count_labels_needed(0.9, step) for seed in range(3)])
        for step in (Labeller.label_next_grid, Labeller.label_at_random)
    )
    assert active_count < random_count / 2


def test_audit_ends_at_the_first_skipped_detection(runs):
    labeller = Labeller(runs[:1])
    rows, classifier = labeller.classifier.runs[0].rows, labeller.classifier
    model = labeller.label_rows(np.delete(rows[:20], 4))
    assert count_audited(classifier.get_slot_targets(model.labelled[0], 0)) == 4
    assert rows[4] in [
        cell.row for cell in select_next_grid(classifier, 0, skipped=[rows[4]]) if cell.is_audit and not cell.guess
    ]
    assert count_audited(classifier.get_slot_targets(labeller.label_rows(rows[4:5]).labelled[0], 0)) == 20
    # The order is not that of the ids, nor of the sky.
    assert abs(stats.spearmanr(np.arange(len(rows)), skysweep.query(runs[0])["candid"][rows]).statistic) < 0.05


@pytest.mark.slow
def test_intervals_cover_true_fractions_despite_biased_labels(runs):
    truth, covered, biases = compute_true_fractions(runs[0]), [], []
    for seed in range(8):
        labeller = Labeller(runs[:1], seed=seed)
        for _ in range(2 + seed):
            model = labeller.label_next_grid()
        fractions = estimate_fractions(labeller.classifier, model, [0]).set_index("class")
        assert fractions["share"].sum() == pytest.approx(1)
        covered += list(truth[fractions.index].between(fractions["low"], fractions["high"]))
        biases.append(
            (pd.Series(model.names)[list(model.labelled[0].values())].value_counts(normalize=True) - truth).abs().max()
        )
    assert np.mean(covered) > 0.9 and min(biases) > 0.08


def test_audit_corrects_a_forest_trained_on_wrong_labels(runs):
    labeller = Labeller(runs[:1])
    rows, truth = labeller.classifier.runs[0].rows, labeller.truths[0].copy()
    labeller.label_rows(rows[:150])
    # Outside the audit, every dipole is mislabelled as real.
    labeller.truths[0][truth == "dipole"] = "real"
    fractions = estimate_fractions(labeller.classifier, labeller.label_rows(rows[1000:1900]), [0]).set_index("class")
    # Labels are a lower bound on a class's fraction, so only that of the dipoles can be corrected.
    dipole, expected = fractions.loc["dipole"], np.mean(truth == "dipole")
    assert dipole["by_forest"] < 0.1 and dipole["low"] < expected < dipole["high"]


def test_fractions_are_exact_when_all_rows_are_labelled(tmp_path):
    store = skysweep.simulate_cutouts(tmp_path / "few", objects=60)
    skysweep.export(store, tmp_path / "planted.csv", table="planted")
    pd.read_csv(tmp_path / "planted.csv").rename(columns={"kind": "class"}).to_csv(tmp_path / "labels.csv")
    fractions = skysweep.class_shares(store, labels=tmp_path / "labels.csv").set_index("class")
    for name in ("share", "low", "high"):
        np.testing.assert_allclose(fractions[name], compute_true_fractions(store)[fractions.index])


@pytest.mark.slow
def test_a_change_between_runs_is_significant_and_no_change_is_not(runs, label_base, tmp_path):
    after = skysweep.class_shares(runs, labels=label_base).query("store == 'after'").set_index("class")
    assert after.loc["dipole", "verdict"] == "significant" and after.loc["dipole", "change"] == pytest.approx(
        -0.26, abs=0.05
    )
    again = skysweep.simulate_cutouts(tmp_path / "again", objects=3000, seed=2)
    for by in (None, "night", "detector"):
        same = skysweep.class_shares([runs[0], again], labels=label_base, by=by, labelled=runs[1])
        assert (same["verdict"] == "").all() and same["change"].notna().sum() == len(same) / 2
    options = ["shares", *(str(run.path) for run in runs), "--labels", str(label_base), "--by", "detector"]
    assert "by the forest alone" in CliRunner().invoke(main, options).output
    CliRunner().invoke(main, [*options, "--output", str(tmp_path / "shares.csv")])
    columns = pd.read_csv(tmp_path / "shares.csv").query("store == 'before' and `class` == 'bad column'")
    assert columns["group"][columns["share"] > 0.15].tolist() == [3, 11]


@pytest.mark.slow
def test_store_above_the_row_limit_is_sampled(runs, label_base, monkeypatch):
    monkeypatch.setattr(run_module, "MAX_SAMPLE_ROWS", 500)
    fractions = skysweep.class_shares(runs[0], labels=label_base).set_index("class")
    assert compute_true_fractions(runs[0])[fractions.index].between(fractions["low"], fractions["high"]).all()
    assert fractions["count"].sum() == pytest.approx(4000, abs=4)


@pytest.mark.slow
def test_classify_applies_labels_to_a_new_store(runs, label_base, tmp_path):
    night = skysweep.simulate_cutouts(tmp_path / "night", objects=1500, seed=3)
    with pytest.raises(SkysweepError, match="--labelled"):
        skysweep.classify(night, tmp_path / "none", labels=label_base)
    result = skysweep.classify(night, tmp_path / "classes", labels=label_base, labelled=runs, top=400)
    every, best, truth = skysweep.query(result, table="detections"), skysweep.query(result), read_true_classes(night)
    assert np.mean(every["class"] == truth) > 0.97 and every["candid"].equals(skysweep.query(night)["candid"])
    np.testing.assert_allclose(every.filter(like="p_").sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(every["score"], every["p_real"], atol=1e-6)
    assert best["score"].tolist() == sorted(every["score"], reverse=True)[:400] and (best["class"] == "real").all()
    assert "<h2>cosmic ray</h2>" in skysweep.report(result).read_text()
    (tmp_path / "plan.toml").write_text(
        f"to = 'out'\nsurvey = '{runs[0].path}'\n[searches.classify]\nlabels = '{label_base}'\n"
    )
    assert (
        skysweep.query(skysweep.sweep(tmp_path / "plan.toml")["classify"], table="detections")["labelled"].sum() == 240
    )


@pytest.mark.slow
def test_labels_match_by_checksum_and_artefacts_export_with_images(runs, label_base, tmp_path):
    labelled = PipelineRun(runs[0], LabelBase(label_base)).label_index.get_classes()
    bogus = [row for row in sorted(labelled) if read_true_classes(runs[0])[row] != "real"]
    for suffix in ("fits", "parquet"):
        assert skysweep.export_artefacts(runs[0], tmp_path / f"bogus.{suffix}", labels=label_base) == len(bogus)
        again = skysweep.ingest(tmp_path / f"bogus.{suffix}", tmp_path / suffix)
        np.testing.assert_array_equal(
            again.table("images").read()["difference"], runs[0].table("images").read_rows(np.array(bogus))["difference"]
        )
        assert len(PipelineRun(again, LabelBase(label_base)).label_index.get_classes()) == len(bogus)
    table = pd.read_parquet(tmp_path / "bogus.parquet")
    assert table["class"].tolist() == read_true_classes(runs[0])[bogus].tolist()
    # Another run of the pipeline, with the same ids at the same places.
    table.assign(difference=table["science"]).to_parquet(tmp_path / "rerun.parquet")
    assert not PipelineRun(
        skysweep.ingest(tmp_path / "rerun.parquet", tmp_path / "rerun"), LabelBase(label_base)
    ).label_index.get_classes()
    skysweep.export_labels(tmp_path / "labels.csv", labels=label_base)
    pd.testing.assert_frame_equal(
        *(
            skysweep.class_shares(runs[0], labels=labels).set_index("class")[["audited"]].sort_index()
            for labels in (label_base, tmp_path / "labels.csv")
        )
    )


@pytest.mark.slow
def test_classify_does_not_depend_on_the_patch_size(runs, label_base, tmp_path, monkeypatch):
    expected = skysweep.classify(runs[0], tmp_path / "one", labels=label_base, top=500, workers=1)
    # 40 patches need two levels of the reduction, and the tied scores of 1 span all of them.
    monkeypatch.setattr("skysweep.searches.classify.search._ROWS_PER_PATCH", 100)
    actual = skysweep.classify(runs[0], tmp_path / "many", labels=label_base, top=500, workers=1)
    assert skysweep.query(expected)["score"].duplicated().any()
    for table in ("candidates", "detections"):
        pd.testing.assert_frame_equal(skysweep.query(actual, table=table), skysweep.query(expected, table=table))
