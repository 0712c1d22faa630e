import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import skysweep
from skysweep import ActiveSearch, SkysweepError
from skysweep.cli.main import main
from skysweep.labels.object_index import ObjectIndex
from skysweep.learning.active_learner import METHODS, ActiveLearner
from skysweep.learning.object_pool import ObjectPool


def count_positives(search, positives, answers):
    for _ in range(answers):
        search.label(object_id := search.suggest(), object_id in positives)
    return sum(search.labels.values())


@pytest.mark.slow
def test_replaying_snads_tags_matches_coniferest_and_the_default_beats_it(snad, data):
    runs = [
        skysweep.replay(snad, labels=data / "snad" / "tags.csv", goal=tag) for tag in ("SN", "M_dwarf_flare", "QSO")
    ]
    totals = sum(run[run["answers"] == 100].groupby("method")["finds"].mean() for run in runs)
    # coniferest's AAD finds 83 in all, with a scatter of 10 in the mean of five seeds, and its PineForest 12.
    assert abs(totals["aad"] - 83) < 20 and abs(totals["pineforest"] - 12) < 5 and totals["default"] > 1.5 * 83


@pytest.mark.slow
def test_the_replay_command_draws_its_plot(snad, data, tmp_path):
    options = ["--labels", data / "snad" / "tags.csv", "--seeds", 1, "--answers", 20, "--to", tmp_path / "plot.png"]
    outcome = CliRunner().invoke(main, list(map(str, ["replay", snad.path, "--goal", "sn", *options])))
    assert "pineforest" in outcome.output and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert (
        "no tag 'SNe'"
        in CliRunner()
        .invoke(main, list(map(str, ["replay", snad.path, "--goal", "SNe", "--overwrite", *options])))
        .output
    )


@pytest.fixture(scope="module")
def answered(snad):
    rng = np.random.default_rng(0)
    rows = rng.choice(snad.table().rows, 40, replace=False)
    return ObjectPool.from_store(snad, ObjectIndex(snad), 0), dict(
        zip(rows.tolist(), (rng.random(40) < 0.3).tolist(), strict=True)
    )


def test_scores_are_those_of_scikit_learns_gaussian_process(answered):
    pool, answers = answered
    learner, kernel = ActiveLearner(pool, "default", 0), Matern(0.5 * np.sqrt(2 * pool.scaled.shape[1]), nu=0.5)
    reference = GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None)
    reference.fit(pool.scaled[list(answers)], np.array(list(answers.values())) - 0.1)
    learned = learner.score_candidates(answers) - learner.score_candidates({})
    np.testing.assert_allclose(learned, reference.predict(pool.scaled[pool.ranked_slots]), atol=2e-3)


def test_aad_puts_every_answer_beyond_its_hinge(answered):
    pool, answers = answered
    scores = pd.Series(ActiveLearner(pool, "aad", 0).score_candidates(answers), pool.ranked_slots)[list(answers)]
    margins = scores * np.where(list(answers.values()), 1, -1)
    assert 9.9 < margins.min() < 10


@pytest.mark.parametrize("method", METHODS)
def test_answers_can_be_undone_changed_and_carried_over(snad, method):
    search = ActiveSearch(snad, seed=3, method=method)
    search.label(first := search.suggest(), True)
    after_yes, ranking = search.suggest(), search.ranking()
    search.label(str(first), False)
    assert search.labels == {first: False} and not search.ranking().equals(ranking)
    assert search.undo() == first and search.suggest() == after_yes
    assert ActiveSearch(snad, seed=3, method=method, labels=search.labels).ranking().equals(ranking)
    assert ranking["object_id"][ranking["object_id"] != first].iloc[0] == after_yes
    with pytest.raises(SkysweepError, match="no object 5"):
        search.label(5, True)
    with pytest.raises(SkysweepError, match="True or False"):
        search.label(first, -1)


@pytest.mark.slow
def test_label_base_persists_answers_and_tags_seed_the_search(snad, data, tmp_path):
    tags = pd.read_csv(data / "snad" / "tags.csv").fillna("")
    supernovae = tags["oid"][tags["tags"].str.split(";").map(lambda names: "SN" in names)]
    tags.sample(300, random_state=0).to_csv(tmp_path / "some.csv")
    skysweep.import_labels(tmp_path / "some.csv", labels=tmp_path / "base")
    search = ActiveSearch(snad, labels=tmp_path / "base", goal="SN")
    before = sum(search.labels.values())
    assert count_positives(search, set(supernovae), 20) - before >= 14
    assert ActiveSearch(snad, labels=tmp_path / "base", goal="SN").labels == search.labels
    assert ActiveSearch(snad).labels == {}


@pytest.mark.slow
def test_a_shortlist_follows_a_rare_class_through_a_large_store(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100_000, 10))
    # A compact class that is not anomalous.
    values[:60] = 0.6 + 0.15 * values[:60]
    table = pd.DataFrame(values).add_prefix("f").assign(name=[f"star {number}" for number in range(100_000)])
    table.to_parquet(tmp_path / "rows.parquet")
    store = skysweep.ingest(tmp_path / "rows.parquet", tmp_path / "s", kind="features")
    assert count_positives(ActiveSearch(store, labels={"star 0": True}), set(table["name"][:60]), 60) >= 55
    for method in METHODS:
        search = ActiveSearch(store, method=method, labels={"star 0": True, "star 99": False})
        assert search.suggest() in search.ranking()["object_id"][:3].tolist()


@pytest.mark.slow
def test_suggestions_end_when_all_candidates_are_answered(data, tmp_path, gd1, tess_transits):
    curves = skysweep.ingest(data / "ztf" / "white_dwarfs.parquet", tmp_path / "curves")
    anomalies = skysweep.find_anomalies(curves, tmp_path / "odd", top=5, grouping=False)
    for store, count in ((curves, curves.table().rows), (anomalies, 5), (gd1, 1), (tess_transits, 3)):
        for method in METHODS:
            search = ActiveSearch(store, method=method)
            count_positives(search, (), count)
            assert search.suggest() is None and len(search.labels) == count


@pytest.mark.parametrize("method", ["default", "aad"])
@pytest.mark.slow
def test_rerank_scores_every_object_of_the_survey(curves, features, tmp_path, method):
    planted = skysweep.query(curves, table="planted")
    positives = planted["object_id"][planted["kind"] == "transient"]
    negatives = skysweep.query(features, top=300)["object_id"]
    # The result holds few of the answered objects, and a sweep must reach the rest.
    anomalies = skysweep.find_anomalies(features, tmp_path / "odd", top=10)
    search = ActiveSearch(anomalies, method=method, labels=tmp_path / "base")
    for object_id in [*positives[:6], *negatives[:30], *planted["object_id"][planted["kind"] != "transient"][::6]]:
        search.label(object_id, object_id in set(positives))
    result = skysweep.rerank(anomalies, tmp_path / "again", labels=tmp_path / "base", method=method)
    best = skysweep.query(result, top=len(positives))
    assert best["object_id"].isin(positives).mean() > 0.7 and result.header["summary"]["scored"] > 7900
    assert skysweep.query(search.rerank(tmp_path / "same", top=50), top=10)["object_id"].equals(best["object_id"][:10])
    assert (
        "most like 6 finds"
        in skysweep.report(skysweep.rerank(anomalies, tmp_path / "few", labels=tmp_path / "base", top=2)).read_text()
    )
