"""`export_windows`: the transit windows in a label base, as training data."""

from collections.abc import Iterator

import numpy as np

from skysweep.core.filesystem import PathLike
from skysweep.io.writers import write_rows
from skysweep.labels.database import LabelBase, resolve_base_path
from skysweep.labels.exporter import ID_COLUMNS, iterate_records
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import ObjectIndex
from skysweep.searches.transits import window_labels
from skysweep.searches.transits.stars import read_star
from skysweep.store.reader import Store, open_store
from skysweep.store.schema import TIME, Column, Columns, Schema, rows_to_columns

_VOTE_COLUMNS = (
    Column("taggers", "int64", "", "People who confirmed the star's windows"),
    Column("agreement", "float64", "", "Their mean overlap; of one, the overlap with the model"),
)
_WINDOW_COLUMNS = (
    Column("start", "float64", "d", "Modified Julian date; NaN for a star that is agreed to have no transit"),
    Column("end", "float64", "d", "Modified Julian date"),
)
_POINT_COLUMNS = (
    TIME,
    Column("flux", "float64", "", "Over the star's median"),
    Column("in_transit", "bool", "", "Whether most of the taggers marked it"),
)


def export_windows(
    result: PathLike | Store,
    to: PathLike,
    *,
    labels: PathLike | None = None,
    points: bool = False,
    overwrite: bool = False,
) -> int:
    """Write the transit windows that a majority of each star's taggers marked.

    Parameters
    ----------
    result : path or Store
        A result of `find_transits`.
    to : path
        The file to write: .parquet, .csv, .ecsv, .fits or .vot. Times are modified Julian dates.
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.
    points : bool, default False
        Whether to write each tagged star's light curve instead, with the flag ``in_transit`` for each point.
    overwrite : bool, default False
        Whether to replace an existing file at `to`.

    Returns
    -------
    int
        The number of rows written.

    Examples
    --------
    >>> export_windows("transits.zarr", "windows.csv")  # doctest: +SKIP
    """
    store = open_store(result)
    label_index = LabelIndex(LabelBase(resolve_base_path(labels), create=False), ObjectIndex.from_store(store))
    return write_windows(label_index, store, points, to, overwrite)


def write_windows(label_index: LabelIndex, result: Store, points: bool, to: PathLike, overwrite: bool) -> int:
    model, survey = window_labels.ModelWindows(result), result.find_source("lightcurves")
    if points and not survey:
        raise result.build_lineage_error(
            f"--points needs the light curves behind {result.path}, and they were not found."
        )
    schema: Schema = (*ID_COLUMNS, *(_POINT_COLUMNS if points else _WINDOW_COLUMNS), *_VOTE_COLUMNS)
    with label_index.read_transaction():
        stars = [
            (identity, row, record.get_windows())
            for (identity, record), row in zip(iterate_records(label_index), sorted(label_index.records), strict=True)
        ]

    def iterate_batches() -> Iterator[Columns]:
        yield rows_to_columns(schema, [])
        for identity, row, by_user in stars:
            if not by_user:
                continue
            agreed = np.reshape(window_labels.compute_consensus(by_user.values()), (-1, 2))
            columns = dict(zip(("start", "end"), agreed.T if len(agreed) else np.full((2, 1), np.nan), strict=True))
            if points and survey:
                if not (star := read_star(survey, row)):
                    continue
                inside = np.searchsorted(agreed.ravel(), star.time) % 2 == 1
                columns = {"time": star.time, "flux": star.flux, "in_transit": inside}
            agreement = window_labels.compute_agreement(by_user.values(), model.read_windows(identity["object_id"]))
            shared = rows_to_columns(
                (*ID_COLUMNS, *_VOTE_COLUMNS), [identity | {"taggers": len(by_user), "agreement": agreement}]
            )
            count = len(next(iter(columns.values())))
            yield {c.name: columns[c.name] if c.name in columns else np.repeat(shared[c.name], count) for c in schema}

    return write_rows(to, schema, iterate_batches(), overwrite)
