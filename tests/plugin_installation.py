"""Installing a distribution into a directory, in the layout that `pip install --target` writes, with no network."""

import shutil
import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "skysweep-spikes"


def write_metadata(directory, name, entry_points):
    metadata_directory = directory / f"{name.replace('-', '_')}-0.1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1.0\n")
    sections = [
        f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in entries.items())
        for group, entries in entry_points.items()
    ]
    (metadata_directory / "entry_points.txt").write_text("\n".join(sections))


def install_example(directory):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    write_metadata(directory, project["name"], project["entry-points"])
    shutil.copytree(EXAMPLE / "skysweep_spikes", directory / "skysweep_spikes")
    return directory
