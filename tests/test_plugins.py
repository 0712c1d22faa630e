"""Another distribution adds a search and a file format, in the client and on workers."""

import os
import re
import subprocess
import sys

import pyarrow as pa
import pytest

import skysweep
from plugin_installation import EXAMPLE, install_example, write_metadata
from skysweep.io.readers import load_readers
from toy_curves import build_long_table


def run_command(site_directory, *arguments):
    python_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
    command, environment = (
        [sys.executable, "-m", "skysweep", *map(str, arguments)],
        os.environ | {"PYTHONPATH": python_path},
    )
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_example_plugin_ingests_and_searches_on_workers(tmp_path):
    site_directory, points = install_example(tmp_path / "site"), build_long_table()
    with pa.ipc.new_stream(tmp_path / "points.arrow", (table := pa.table(points)).schema) as writer:
        writer.write(table)
    (tmp_path / "plan.toml").write_text('inputs = "points.arrow"\nto = "sweep"\n[searches.spikes]\ntop = 3\n')
    # With two workers, no task runs in the client's process.
    process = run_command(site_directory, "sweep", tmp_path / "plan.toml", "--workers", 2)
    assert process.returncode == 0, process.stderr

    survey, result = (skysweep.open_store(tmp_path / "sweep" / f"{name}.zarr") for name in ("survey", "spikes"))
    stored = skysweep.query(survey, table="points")
    assert len(stored) == len(points)
    heights = stored.groupby(["object_id", "band"], observed=True)["mag"].agg(lambda mag: mag.median() - mag.min())
    expected = heights.groupby("object_id").max().nlargest(3)
    assert skysweep.query(result)["score"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert (result.kind, result.header["settings"]) == ("spikes", {"top": 3})

    process = run_command(site_directory, "spikes", survey.path, "--top", 2, "--to", tmp_path / "result")
    assert "Candidates: 2." in process.stdout, process.stderr


def test_example_plugin_gets_a_command_with_its_defaults(tmp_path):
    site_directory = install_example(tmp_path)
    assert re.search(r"spikes +Rank light curves", run_command(site_directory, "--help").stdout)
    assert "[default: 100]" in run_command(site_directory, "spikes", "--help").stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import missing_dependency", "No module named 'missing_dependency'"),
        ("SPECS = ['spikes']", "expected SearchSpec objects"),
        ("SPECS = [SearchSpec(command='flares', result_kind='x', run='x:y')]", "command 'flares' is already"),
        ("SPECS = [SearchSpec(command='x', result_kind='flares', run='x:y')]", "result kind 'flares' is already"),
        ("SPECS = [SearchSpec(package='faulty', command='query', result_kind='x', run='x:y')]", "it is built in"),
    ],
)
def test_faulty_plugin_is_reported_by_name_and_breaks_nothing(tmp_path, source, cause):
    write_metadata(install_example(tmp_path), "faulty", {"skysweep.searches": {"faulty": "faulty:SPECS"}})
    (tmp_path / "faulty.py").write_text(f"from skysweep.plugins import SearchSpec\n{source}\n")
    process = run_command(tmp_path, "--help")
    assert "plug-in 'faulty'" in process.stderr and cause in process.stderr
    assert all(text in process.stdout for text in ("Find flares", "Rank light curves", "Print or write rows"))


def test_reader_of_a_registered_suffix_is_reported_and_ignored(tmp_path, monkeypatch, caplog):
    write_metadata(install_example(tmp_path), "faulty", {"skysweep.readers": {"faulty": "faulty_reader:Reader"}})
    source = "from skysweep.plugins import TableFile\nclass Reader(TableFile):\n    suffixes = ('.new', '.CSV')\n"
    (tmp_path / "faulty_reader.py").write_text(source)
    built_in_readers = load_readers()
    monkeypatch.syspath_prepend(tmp_path)
    readers = load_readers.__wrapped__()
    assert "plug-in 'faulty'" in caplog.text and "'.csv' is already registered" in caplog.text
    assert readers.keys() - built_in_readers.keys() == {".arrow"} and readers[".csv"] is built_in_readers[".csv"]


def test_manual_shows_the_files_of_the_example():
    page = (EXAMPLE.parents[1] / "docs" / "extending.md").read_text()
    for name in ("spec.py", "search.py", "readers.py"):
        assert (EXAMPLE / "skysweep_spikes" / name).read_text() in page
