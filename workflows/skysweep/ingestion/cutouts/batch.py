"""A batch of detections during ingestion: their columns and their images."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skysweep.store.schema import Columns

BATCH_DETECTIONS = 256
# ZTF's sentinel for a missing value.
MISSING = -999
_ZTF_BANDS = {"1": "g", "2": "r", "3": "i"}


@dataclass
class CutoutBatch:
    columns: Columns
    images: np.ndarray  # float32: detections, the three planes, and SIDE by SIDE pixels


class CutoutSource(Protocol):
    """A group of files, or a range of simulated objects."""

    @property
    def bytes_to_read(self) -> int: ...

    def read_batches(self, skip_counts: Counter[str]) -> Iterator[CutoutBatch]: ...


def get_night_names(mjd: np.ndarray, is_rubin: np.ndarray | bool) -> np.ndarray:
    """Rubin names a night by its evening, and ZTF by its date in UTC."""
    days = np.floor(mjd + np.where(is_rubin, -0.5, 0.25))
    is_valid = np.abs(days) < 1e6
    return np.where(is_valid, (np.datetime64("1858-11-17") + np.where(is_valid, days, 0).astype(int)).astype("T"), "")


def get_band_name(text: str) -> str:
    return _ZTF_BANDS.get(text, text)


def is_positive(text: str) -> float:
    """Parse ZTF's isdiffpos as 1 or 0, or NaN if it is invalid."""
    return 1.0 if re.fullmatch("t|1|true", text, re.I) else 0.0 if re.fullmatch("f|0|-1|false", text, re.I) else np.nan
