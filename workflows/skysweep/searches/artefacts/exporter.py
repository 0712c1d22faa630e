"""`export_artefacts`: the labelled artefacts of a store of cutouts, with their images."""

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, resolve_path
from skysweep.io.writers import write_rows
from skysweep.labels.database import LabelBase, resolve_base_path
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import DetectedObjectIndex, DetectionIndex, require_cutouts
from skysweep.labels.taxonomy import ARTEFACT
from skysweep.store.reader import Store, open_store
from skysweep.store.schema import IMAGE_TABLE, Column, Columns, split_batches

# FITS is written from memory, at 48 kB per detection.
MAX_FITS_ROWS = 50_000
_BATCH_ROWS = 1024
_CLASS = Column("class", "str", "", "The detection's class, or its object's artefact tags")


def export_artefacts(
    cutouts: PathLike | Store, to: PathLike, *, labels: PathLike | None = None, overwrite: bool = False
) -> int:
    """Write the detections in bogus classes, and the frames of objects tagged as artefacts, with their images.

    Parameters
    ----------
    cutouts : path or Store
        A store of cutouts, or a result that derives from one.
    to : path
        A .parquet file, or a .fits file for up to 50,000 rows. Each row has its class and three images, so that
        `ingest` can read the table.
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.
    overwrite : bool, default False
        Whether to replace an existing file at `to`.

    Returns
    -------
    int
        The number of rows written.

    Examples
    --------
    >>> export_artefacts("before.zarr", "artefacts.fits")  # doctest: +SKIP
    """
    return write_artefacts(
        require_cutouts(open_store(cutouts)), LabelBase(resolve_base_path(labels), create=False), to, overwrite
    )


def write_artefacts(store: Store, base: LabelBase, to: PathLike, overwrite: bool) -> int:
    if (suffix := resolve_path(to).suffix.lower()) not in (".fits", ".parquet"):
        raise SkysweepError("A catalogue with images must end in .fits or .parquet.")
    class_names, table, images = _find_artefact_classes(store, base), store.table(), store.table(IMAGE_TABLE)
    if suffix == ".fits" and len(class_names) > MAX_FITS_ROWS:
        raise SkysweepError(
            f"FITS takes up to {MAX_FITS_ROWS:,} detections, and there are {len(class_names):,}. Write Parquet."
        )
    id_columns = [
        column
        for column in table.schema
        if column.name in ("candid", "object_id", "ra", "dec", "time", "band", "detector", "checksum")
    ]

    def read_batch(rows: np.ndarray) -> Columns:
        classes = {_CLASS.name: np.array([class_names[row] for row in rows.tolist()], "T")}
        return table.read_rows(rows, [column.name for column in id_columns]) | classes | images.read_rows(rows)

    rows = np.array(sorted(class_names), int)
    return write_rows(
        to, (*id_columns, _CLASS, *images.schema), map(read_batch, split_batches(rows, _BATCH_ROWS)), overwrite
    )


def _find_artefact_classes(store: Store, base: LabelBase) -> dict[int, str]:
    objects, detections = LabelIndex(base, DetectedObjectIndex(store)), LabelIndex(base, DetectionIndex(store))
    taxonomy, class_names = objects.tags, {}
    if tagged := [row for row, answer in objects.get_answers(ARTEFACT).items() if answer]:
        ids = store.table().read(["object_id"])["object_id"].tolist()
        by_object = {}
        for row in tagged:
            keys = [
                key
                for key in objects.records[row].get_tags(taxonomy)
                if taxonomy.get_canonical_key(ARTEFACT) in taxonomy.get_lineage(key)[1:]
            ]
            class_names[row] = by_object[ids[row]] = " and ".join(taxonomy.terms[key].name for key in keys) or ARTEFACT
        class_names |= {
            row: by_object[object_id] for row, object_id in enumerate(ids) if object_id and object_id in by_object
        }
    terms = {row: detections.classes.terms[key] for row, key in detections.get_classes().items()}
    return {row: name for row, name in class_names.items() if row not in terms} | {
        row: term.name for row, term in terms.items() if not term.real
    }
