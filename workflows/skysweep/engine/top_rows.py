"""The usual partial result of a search, and its `combine` function for `map_reduce`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from skysweep.engine.partitioned_table import PartitionFile
from skysweep.store.schema import Columns, concat_rows, select_top_rows


@dataclass(frozen=True)
class TopRows:
    """The highest-scoring rows of some patches.

    Parameters
    ----------
    columns : dict of str to numpy.ndarray
        The rows, with a column ``score``.
    counts : dict of str to int
        Totals over the patches, such as the number of objects searched.
    partitions : dict of str to list of PartitionFile
        The files that the patches wrote for each partitioned table.

    Examples
    --------
    >>> import numpy as np
    >>> TopRows({"score": np.array([2.0, 1.0])}, {"objects": 50}).counts
    {'objects': 50}
    """

    columns: Columns
    counts: dict[str, int] = field(default_factory=dict)
    partitions: dict[str, list[PartitionFile]] = field(default_factory=dict)


def merge_top_rows(parts: list[TopRows], row_count: int | None = None) -> TopRows:
    """Merge the results of consecutive patches.

    Parameters
    ----------
    parts : list of TopRows
        At least one, in patch order.
    row_count : int, optional
        The number of rows to keep; by default all.

    Returns
    -------
    TopRows
        The rows by descending ``score``, with ties in patch order; summed counts; and concatenated partitions.

    Examples
    --------
    >>> import numpy as np
    >>> merge_top_rows([TopRows({"score": np.array([1, 3])}), TopRows({"score": np.array([2])})], 2).columns
    {'score': array([3, 2])}
    """
    counts, partitions = Counter[str](), defaultdict[str, list[PartitionFile]](list)
    for part in parts:
        counts.update(part.counts)
        for name, files in part.partitions.items():
            partitions[name] += files
    return TopRows(
        select_top_rows(concat_rows([part.columns for part in parts]), row_count), dict(counts), dict(partitions)
    )
