"""The inner nodes of `map_reduce`'s tree, which read their children's checkpoints."""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from skysweep.core.filesystem import map_io_concurrently, read_bytes
from skysweep.store.checksums import strip_checksum

# Fixed, so that ties and rounding depend on the items alone. It also bounds the results that a task holds in memory.
FAN_IN = 16


def group_checkpoints(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the children of each node of the next level."""
    return [tuple(names[start : start + FAN_IN]) for start in range(0, len(names), FAN_IN)]


def combine_checkpoints(names: tuple[str, ...], directory: Path, combine: Callable[[list[Any]], Any]) -> Any:
    return combine(map_io_concurrently(read_checkpoint, [directory / name for name in names], directory))


def read_checkpoint(path: Path) -> Any:
    return pickle.loads(strip_checksum(read_bytes(path)))
