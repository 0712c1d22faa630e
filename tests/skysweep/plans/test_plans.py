import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import skysweep
from comparing import assert_same_tables
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.plans.plan import read_plan
from skysweep.plans.run_status import register_sweep
from skysweep.plans.validation import validate_step
from skysweep_cluster import Site, build_job_name
from systems.machine import wait_for

ROOT = Path(__file__).parents[3]


def write_plan(directory, text, **paths):
    lines = [f"{key} = {json.dumps(str(path))}" for key, path in paths.items()]
    (directory / "plan.toml").write_text("\n".join([*lines, text]))
    return directory / "plan.toml"


def get_store_ids(stores):
    return {name: store.header["id"] for name, store in stores.items()}


@pytest.mark.slow
def test_features_are_computed_once_and_results_equal_separate_runs(curves, tmp_path):
    searches = """
        [searches.anomalies]
        top = 200
        [searches.Local]
        search = "anomalies"
        Detector = ["gmm"]
        [searches.mine]
        templates = 50
        [searches.features]
        set = "event"
        [searches.flares]
    """
    stores = skysweep.sweep(write_plan(tmp_path, searches, survey=curves.path))
    computed = [name for name, store in stores.items() if "compute features" in store.header["timing"]["stages"]]
    assert computed == ["features", "features.default"]
    alone = skysweep.find_anomalies(curves, tmp_path / "odd", top=200)
    assert_same_tables(alone, stores["anomalies"], ["candidates", "reasons", "groups"])
    assert_same_tables(skysweep.mine(curves, tmp_path / "mined", templates=50), stores["mine"], ["candidates", "fits"])
    assert all((store.path / "performance.html").exists() for name, store in stores.items() if name != "survey")


@pytest.mark.slow
def test_a_rerun_does_only_what_has_changed_and_replaces_only_with_overwrite(data, tmp_path):
    shutil.copy(data / "ztf" / "variables.parquet", tmp_path / "v.parquet")
    (tmp_path / "known.csv").write_text("ra,dec\n1,1\n")
    text = 'inputs = "v.parquet"\n[searches.flares]\nknown = "known.csv"\n[searches.features]\nperiodogram = false'
    first = get_store_ids(skysweep.sweep(plan := write_plan(tmp_path, text)))
    assert get_store_ids(skysweep.sweep(plan)) == first and skysweep.estimate(plan)["done"].all()

    for change in (
        lambda: write_plan(tmp_path, text.replace("known =", "threshold = 6\nknown =")),
        lambda: (tmp_path / "known.csv").write_text("ra,dec\n2,22\n"),
    ):
        change()
        with pytest.raises(SkysweepError, match=r"flares\.zarr was made from other inputs or settings"):
            skysweep.sweep(plan)
        previous, first = first, get_store_ids(skysweep.sweep(plan, overwrite=True))
        assert [name for name in first if first[name] != previous[name]] == ["flares"]
    (tmp_path / "v.parquet").touch()
    assert not set(get_store_ids(skysweep.sweep(plan, overwrite=True)).values()) & set(first.values())


@pytest.mark.slow
def test_a_failed_search_lets_the_others_finish(variables, tmp_path):
    survey = shutil.copytree(variables.path, tmp_path / "survey")
    (tmp_path / "known.csv").write_text("ra,dec\n" + "1,1\n" * 100_000 + "1,100\n")
    plan = write_plan(
        tmp_path, '[searches.flares]\nknown = "known.csv"\n[searches.features]\nperiodogram = false', survey=survey
    )
    failed = CliRunner().invoke(main, ["sweep", str(plan)])
    assert failed.exit_code == 1 and "1 of the 2 searches did not finish" in failed.output
    assert skysweep.open_store(tmp_path / "plan-sweep" / "features.zarr").table().rows == 208
    output = CliRunner().invoke(main, ["status", str(plan)]).output
    assert "flares failed" in output and "not a valid dec in degrees" in output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "from 1 to 100 searches"),
        ("[searches.stream]", "no search 'stream'"),
        ("[searches.flares]", "needs lightcurves, and the survey holds stars"),
        ("[searches.streams]\nfalse-alarms = 0.1", "Is it 'false_alarm'"),
        ("[searches.streams]\nfalse-alarm = 2", "false_alarm must be less than 1"),
        ("[searches.streams]\nseed = '1'", "must be an integer"),
        ("[searches.streams]\nseed = true", "must be an integer"),
        ("[searches.streams]\nknown = 5", "known must be a path"),
        ("[searches.streams]\n[ingest]\njoin = 'far'", "join in [ingest] must be a number"),
        ("[searches.streams]\n[ingest]\ncolumns = {ra = 1}", "must be a table of strings"),
        ("[searches.streams]\nknown = 'nowhere'", "nowhere does not exist"),
        ("[searches.anomalies]\ndetector = 'nose'", "nose"),
        ("[searches.anomalies]\nset = 'all'", "set must be 'default'"),
        ("[searches.mine]\nlike = 'nowhere.csv'", "does not exist"),
        ("[searches.'../up']\nsearch = 'streams'", "names a store"),
        ("[searches.streams]\n[ingest]\ncolumns = {color = 'nope'}", "no column 'nope'"),
        ("[searches.streams]\n[cluster]\nwhere = 'pbs'", "--cluster takes"),
        ("[searches.streams]\n[cluster]\nworkers = 0", "at least 1"),
        ("[searches.streams]\n[cluster]\nwhere = 'kubernetes'", "Set kubernetes.image"),
        ("[searches.streams]\n[cluster]\nwhere = 'slurm'\nsettings.jobqueue.slurm.partition = 'a'", "Is it 'queue'"),
        ('[searches.streams]\n[cluster]\nwhere = "slurm"\nsettings.jobqueue.slurm.account = "a\\nrm x"', "plain word"),
        ("[searches.streams]\n[cluster]\nwhere = 'slurm'\nsettings.jobqueue.slurm.memory = 'lots'", "make no job"),
        ("[searches.streams", "not valid TOML"),
        ("a = " + "[" * 100_000, "not valid TOML"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_plan_is_refused_before_anything_is_written(tmp_path, text, cause):
    (tmp_path / "stars.csv").write_text("source_id,ra,dec,pmra,pmdec\n1,2,3,4,5\n")
    plan = write_plan(tmp_path, text, inputs="stars.csv")
    for function in (skysweep.sweep, skysweep.submit):
        with pytest.raises(SkysweepError, match=re.escape(cause)):
            function(plan)
    assert not (tmp_path / "plan-sweep").exists()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_dry_run_sizes_the_survey_and_writes_nothing(curves, tmp_path, suffix):
    skysweep.export(curves, tmp_path / f"points.{suffix}", table="points")
    plan = write_plan(tmp_path, "[searches.features]\nperiodogram = false", inputs=f"points.{suffix}")
    estimate = skysweep.estimate(plan)
    assert "CPU-hours" in CliRunner().invoke(main, ["sweep", str(plan), "--dry-run"]).output
    assert not (tmp_path / "plan-sweep").exists()
    assert estimate.attrs["points"] == pytest.approx(curves.table("points").rows, rel=0.1)
    assert estimate.attrs["objects"] == pytest.approx(8000, rel=0.4)
    stored = sum(file.stat().st_size for file in skysweep.sweep(plan)["survey"].path.rglob("*"))
    assert stored < estimate["result_gb"][0] * 1e9 < 2 * stored


def test_a_list_of_one_detector_costs_the_same_as_its_name(variables, tmp_path):
    hours = [
        skysweep.estimate(write_plan(tmp_path, f"[searches.anomalies]\ndetector = {value}", survey=variables.path))
        .set_index("step")
        .loc["anomalies", "cpu_hours"]
        for value in ('"iforest"', '["iforest"]', '"lof"')
    ]
    assert hours[0] == hours[1] < hours[2]


@pytest.mark.slow
def test_a_sweep_can_be_left_to_the_background_and_cancelled(wide, tmp_path):
    plan = write_plan(tmp_path, "[searches.streams]\n[cluster]\nworkers = 1", survey=wide[0].path)
    assert skysweep.submit(plan)["state"] in ("queued", "running")
    wait_for(lambda: skysweep.status(plan)[0].get("stage", {}).get("done"), explain=lambda: skysweep.status(plan))
    assert str(tmp_path) in [str(Path(run["target"]).parent) for run in skysweep.status()]
    assert skysweep.cancel(plan)["state"] == "cancelled"
    skysweep.submit(plan)
    wait_for(lambda: skysweep.status(plan)[0]["state"] not in ("queued", "running"))
    assert_same_tables(wide[1], skysweep.open_store(tmp_path / "plan-sweep" / "streams.zarr"))
    assert skysweep.cancel(plan)["state"] == "finished"


def test_unreachable_cluster_hides_no_other_sweep(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    for where in ("slurm", "local"):
        (directory := tmp_path / where / ".skysweep-sweep").mkdir(parents=True)
        (directory / "progress.json").write_text(json.dumps({"where": where, "state": "failed"}))
        register_sweep(directory.parent)
    assert [run["cluster"] for run in skysweep.status()] == ["local"] and "squeue is not on the PATH" in caplog.text


@pytest.mark.parametrize("name", ["gaia", "ztf", "rubin"])
def test_the_shipped_plans_are_valid(name):
    plan = read_plan(ROOT / "plans" / f"{name}.toml")
    plan.site.validate_settings()
    for step in plan.steps:
        validate_step(step, None)
    assert plan.inputs and plan.site.backend.has_job_queue


@pytest.mark.parametrize("name", ["slurm", "kubernetes"])
def test_the_shipped_profiles_are_valid(name):
    site = Site.from_name(str(ROOT / "cluster" / "deploy" / "profiles" / f"{name}.yaml"))
    site.validate_settings()
    assert site.where == name and site.default_worker_count > 16


@pytest.mark.parametrize("target", ["/a/Ünï $(x) " + "long" * 50, "s3://b/--", "/"])
def test_any_result_has_a_valid_name_for_its_jobs(target):
    assert re.fullmatch(r"skysweep(-[a-z0-9]+)+", build_job_name(target)) and len(build_job_name(target)) <= 36
    assert build_job_name(target) != build_job_name(f"/other{target}")
