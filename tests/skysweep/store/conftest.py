import tarfile
from pathlib import Path

import pytest

FORMAT_1_ARCHIVE = Path(__file__).parents[2] / "fixtures" / "format_1.tar.xz"


@pytest.fixture
def format_1_directory(tmp_path):
    """Stores and a label base written by skysweep 0.1.0, away from the directory that their headers record."""
    with tarfile.open(FORMAT_1_ARCHIVE) as archive:
        archive.extractall(tmp_path / "format-1", filter="data")
    return tmp_path / "format-1"
