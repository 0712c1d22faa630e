"""A checkpoint is reused only by the function that wrote it."""

import os
import subprocess
import sys
from functools import partial
from operator import add, mul, neg, pos

import pytest

from skysweep.engine.runner import TaskRunner

SCRIPT = """
import pathlib, sys
from skysweep.engine.runner import TaskRunner
import offsets, plugin

def search(item):
    return {body}

with TaskRunner(pathlib.Path("work"), workers=1, allow_in_process=True) as runner:
    print(runner.map("stage", eval(sys.argv[1]), [10]), runner.finish_run()[0]["stages"] == {{}})
"""


def run_stage(work_directory, function):
    with TaskRunner(work_directory, workers=1, allow_in_process=True) as runner:
        return runner.map("stage", function, [10])[0]


def build_adder(offset):
    return lambda item: item + offset


@pytest.mark.parametrize(
    "functions",
    [
        (neg, pos),
        (lambda item: item + 1, lambda item: item + 2),
        (build_adder(1), build_adder(2)),
        (partial(add, 1), partial(add, 2)),
        (partial(add, 3), partial(mul, 3)),
    ],
    ids=["names", "lambdas", "closures", "bound arguments", "bound functions"],
)
def test_functions_under_one_stage_name_have_separate_checkpoints(tmp_path, functions):
    assert [run_stage(tmp_path, function) for function in functions] == [function(10) for function in functions]


def test_damaged_checkpoint_is_computed_again(tmp_path):
    function = partial(mul, "x")
    run_stage(tmp_path, function)
    (checkpoint,) = tmp_path.glob("checkpoints/*/*")
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"xxxx", bytes(4)))
    assert run_stage(tmp_path, function) == "x" * 10


def test_later_stage_runs_again_after_an_earlier_function_changes(tmp_path):
    def run_stages(text):
        with TaskRunner(tmp_path, workers=1, allow_in_process=True) as runner:
            runner.map("write", lambda path: path.write_text(text), [tmp_path / "piece"])
            return runner.map("read", type(tmp_path).read_text, [tmp_path / "piece"])

    assert [run_stages("old"), run_stages("new")] == [["old"], ["new"]]


@pytest.mark.parametrize(
    ("function_name", "body", "edited_file"),
    [
        ("search", "item + {}", "script.py"),
        ("search", "offsets.add_offset(item)", "offsets.py"),
        ("plugin.search", "None", "plugin/offsets.py"),
    ],
)
@pytest.mark.slow
def test_new_process_resumes_until_the_source_is_edited(tmp_path, function_name, body, edited_file):
    def write_file(name, offset):
        script, module = SCRIPT.format(body=body.format(offset)), f"def add_offset(item):\n    return item + {offset}\n"
        (tmp_path / name).write_text(script if name == "script.py" else module)

    def run_script(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        command = [sys.executable, "-B", "script.py", function_name]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin" / "__init__.py").write_text(
        "from .offsets import add_offset\ndef search(item): return add_offset(item)"
    )
    for name in ("script.py", "offsets.py", "plugin/offsets.py"):
        write_file(name, 1)
    assert [run_script(1), run_script(2)] == ["[11] False", "[11] True"]
    write_file(edited_file, 2)
    assert run_script(3) == "[12] False"
