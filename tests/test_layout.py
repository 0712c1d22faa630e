import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def list_imported_packages(directory):
    nodes = [node for path in (ROOT / directory).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {module.split(".")[0] for module in modules}


@pytest.mark.parametrize(
    ("directory", "forbidden"),
    [
        ("kernels", {"skysweep", "skysweep_cluster", "dask", "distributed", "zarr"}),
        ("cluster", {"skysweep", "skysweep_kernels", "astropy", "hpgeom"}),
    ],
)
def test_packages_keep_to_their_layers(directory, forbidden):
    assert list_imported_packages(directory)
    assert not list_imported_packages(directory) & forbidden


def list_loaded_modules(*arguments):
    code = "import sys, skysweep.cli.main as cli; cli.main(standalone_mode=False); print('\\n', *sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).splitlines()[-1].split())


def test_query_loads_no_spec_and_neither_numba_nor_dask(survey):
    modules = list_loaded_modules("query", survey.path, "--top", "1")
    assert "pandas" in modules and not modules & {"numba", "dask", "pydantic", "skysweep.registry.discovery"}


def test_help_loads_the_specs_but_no_heavy_package():
    modules = list_loaded_modules("--help")
    assert "skysweep.searches.flares.spec" in modules and not modules & {"numpy", "pydantic"}
