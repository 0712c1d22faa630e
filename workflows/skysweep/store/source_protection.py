"""Checks that prevent a store from overwriting the data that it derives from."""

from collections.abc import Sequence
from pathlib import Path

from skysweep.core.errors import SkysweepError
from skysweep.store.header import read_header
from skysweep.store.lineage import collect_merged_ids
from skysweep.store.reader import Store
from skysweep.store.schema import SURVEY_KINDS


def protect_inputs(target: Path, inputs: Sequence[Store]) -> None:
    """Raise if a result at `target` would replace one of `inputs` or a store that they derive from."""
    for store in inputs:
        if target == store.path or store.path in target.parents or target in store.path.parents:
            raise SkysweepError(f"The result cannot be written over or inside its survey or input, {store.path}.")
    protect_sources(target, inputs)


def protect_sources(target: Path, inputs: Sequence[Store]) -> None:
    """Raise if `target` holds a store that `inputs` derive from, at any depth, and that is not itself one of them."""
    header = read_header(target) if inputs else None
    if not header or header.get("id") in {store.header["id"] for store in inputs}:
        return
    for store in inputs:
        source_ids = {ancestor.id for ancestor in store.ancestors}
        source_ids.update(*(collect_merged_ids(source.path, source.header) for source in store.iter_lineage()))
        # A survey that was appended to or ingested again has another id, but it is still the user's survey.
        successor_paths = [ancestor.match[0] for ancestor in store.ancestors if ancestor.match]
        if header.get("id") in source_ids or (header.get("kind") in SURVEY_KINDS and target in successor_paths):
            raise SkysweepError(
                f"Cannot overwrite {target}: the input {store.path} derives from it. Choose another --to."
            )
