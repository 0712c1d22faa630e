import json
import logging
import re

import pytest
from click.testing import CliRunner

import skysweep
from skysweep.cli.main import main
from skysweep.demonstration import summarize_curve_searches


@pytest.fixture(autouse=True)
def reset_logging():
    yield
    logging.getLogger("skysweep").handlers.clear()
    logging.getLogger("skysweep").setLevel(logging.NOTSET)


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
def test_demo_recovers_only_planted_signals(tmp_path):
    output = run_command("demo", tmp_path).stdout
    assert output.count("found, rank") == 3
    assert "missed" not in output
    assert "not planted" not in output
    assert (tmp_path / "report.html").stat().st_size > 100_000
    linked = set(re.findall(r'href="(\w+\.html)"', (tmp_path / "report.html").read_text()))
    assert len(linked) == 7 and all('href="report.html"' in (tmp_path / file).read_text() for file in linked)
    outcomes = summarize_curve_searches(tmp_path).set_index("search")
    assert (outcomes["among_the_best"] >= 0.6 * outcomes["planted"]).all()
    assert all(path.stat().st_size > 50_000 for path in outcomes["report"])
    assert "--overwrite" in run_command("demo", tmp_path).stderr


@pytest.mark.slow
def test_a_survey_with_no_stream_goes_through_every_command(tmp_path):
    simulated, stars, result, table = (tmp_path / name for name in ("simulated", "stars", "result", "rows.fits"))
    for arguments in (
        ("simulate", "stars", "--radius", 2, "--dec", -30, "--streams", 0, "--to", simulated),
        ("query", simulated, "--cone", 160, -30, 1.5, "--output", table),
        ("ingest", table, "--column", "color=mag-color", "--to", stars),
        ("streams", stars, "--to", result),
        ("query", result, "--table", "members"),
        ("report", result),
        ("export", "tracks", result, "--to", tmp_path / "tracks"),
        ("export", "area", result, "--to", tmp_path / "area.fits"),
    ):
        assert run_command(*arguments).exit_code == 0, arguments
    details = json.loads(run_command("info", result, "--json").stdout)
    assert details["tables"]["candidates"]["rows"] == 0
    assert "candidates: 0 rows" in run_command("info", result).stdout


@pytest.mark.slow
def test_light_curves_go_through_every_command(tmp_path):
    simulated, curves, features, result = (tmp_path / name for name in ("simulated", "curves", "features", "result"))
    to = ("--to", result, "--overwrite")
    for arguments in (
        ("simulate", "lightcurves", "--objects", 300, "--oddities", 0.05, "--bands", "g,r,i", "--to", simulated),
        ("query", simulated, "--table", "points", "--output", tmp_path / "points.csv"),
        ("ingest", tmp_path / "points.csv", "--join", 0, "--to", curves),
        ("features", curves, "--set", "snad", "--no-periodogram", "--to", features),
        ("anomalies", features, "--detector", "lof", "--detector", "knndd", "--features", "skew*,chi2*", *to),
        ("flares", curves, *to),
        ("fit", curves, "--id", 1, "--model", "linexp", "--around", 50, 50, *to),
        ("formula", curves, "--id", 1, "--steps", 3, *to),
        ("report", result),
        ("mine", simulated, "--templates", 50, *to),
        ("similar", result, 7),
        ("export", "tns", result, "--reporter", "A. Tester", "--top", 2, "--to", tmp_path / "tns.json"),
        ("info", result),
    ):
        outcome = run_command(*arguments)
        assert outcome.exit_code == 0, (arguments, outcome.stderr)
    assert len(json.loads((tmp_path / "tns.json").read_text())["at_report"]) == 2
    assert " g " in run_command("query", curves, "--table", "points", "--id", 7, "--where", "band == 'g'").stdout


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flares", ["SURVEY...", "ratio of a flare. [default: 4.75]", "--drop-known Exclude", "--to STORE"]),
        ("inject flares", ["--sigma FLOAT", "[default: 2 3 4 5 8]"]),
        ("anomalies", ["--grouping / --no-grouping", "--neighbours, --neighbors K", "[default: iforest]"]),
        ("export tns", ["--reporter NAMES"]),
        ("simulate lightcurves", ["[default: g,r]", "[default: 2.5]"]),
    ],
)
def test_help_shows_the_declared_options_and_defaults(command, expected):
    output = " ".join(run_command(*command.split(), "--help").stdout.split())
    assert all(text in output for text in [f"{command} [OPTIONS]", *expected]), output


def test_query_prints_ids_in_full(survey):
    assert str(skysweep.query(survey, top=1)["source_id"][0]) in run_command("query", survey.path).stdout


@pytest.mark.slow
def test_input_errors_print_one_line_and_no_traceback(survey, result, tmp_path):
    for arguments, cause in (
        (("query", tmp_path / "nowhere"), "does not exist"),
        (("info", tmp_path), "not a skysweep store"),
        (("streams", result.path, "--to", tmp_path / "x"), "needs a store of stars"),
        (("streams", survey.path, "--to", tmp_path / "x", "--workers", 0), "at least 1"),
        (("streams", survey.path, "--to", tmp_path / "x", "--known", tmp_path), "no galstreams tracks"),
        (("streams", survey.path, "--to", result.path), "already exists"),
        (("report", survey.path), "needs the result of a search"),
        (("ingest", tmp_path / "*.csv", "--to", tmp_path / "x"), "no such file"),
    ):
        outcome = run_command(*arguments)
        assert (outcome.exit_code, outcome.stderr.count("\n")) == (1, 1), arguments
        assert cause in outcome.stderr
    assert not (tmp_path / "x").exists()
