"""`import_labels`: tags, answers and notes from a table."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, resolve_path
from skysweep.core.spherical_geometry import compute_separation, to_unit_vectors
from skysweep.io import column_aliases
from skysweep.io.measurements import read_positions
from skysweep.io.readers import get_table_suffix, load_readers
from skysweep.io.readers.cells import is_list, to_text_ids
from skysweep.io.roles import ColumnResolver, Roles
from skysweep.io.table_files import open_table_file
from skysweep.labels.database import LabelBase, LabelChange, get_current_user, resolve_base_path
from skysweep.labels.label_index import MAX_NOTE_CHARACTERS, LabelIndex, read_subjects_after
from skysweep.labels.object_index import MATCH_RADIUS, MIN_UNIQUE_ID_LENGTH, SAME_ID_RADIUS, ObjectIndex
from skysweep.labels.records import ANSWER, CLASS, NOTE, TAG, LabelRecord
from skysweep.labels.snapshot import LabelSnapshot
from skysweep.labels.taxonomy import ARTEFACT, DEFAULT_GOAL
from skysweep.store.ids import get_stored_values
from skysweep.store.reader import Store, open_store
from skysweep.store.schema import Column

log = logging.getLogger(__name__)

MAX_ROWS = 1_000_000
NOTE_SEPARATOR = "\n\n"
_ROLES = Roles(
    column_aliases.OBJECTS
    | {
        "id": f"candid, {column_aliases.OBJECTS['id']}",
        "tags": "tags, tag, labels, label, type, var_type, class, classification",
        ARTEFACT: "artefact, artifact, is_artefact, is_artifact",
        "interesting": "interesting, is_interesting, answer, anomaly, is_anomaly",
        "answers": "answers",
        "notes": "notes, note, comments, comment, description",
        "user": "user, changed_by, author",
        "detection_class": "detection_class",
        "real": "real, is_real",
        "subject": "subject",
        "survey": "survey_key",
        "pmra": "pmra",
        "pmdec": "pmdec",
    },
    {},
)
_LABEL_ROLES = ("tags", ARTEFACT, "interesting", "answers", "notes", "detection_class", "real")
_BOOLEANS = dict.fromkeys(("yes", "y", "true", "t", "1"), True) | dict.fromkeys(("no", "n", "false", "f", "0"), False)


def import_labels(
    table: PathLike, *, labels: PathLike | None = None, store: PathLike | Store | None = None, user: str | None = None
) -> dict[str, int]:
    """Add a table's tags, answers, notes and classes to a label base, atomically.

    Parameters
    ----------
    table : path
        A table in any format that `ingest` reads, with ids, or ``ra`` and ``dec`` in degrees, or both.
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.
    store : path or Store, optional
        The survey that the ids belong to. It is required for ids of under 7 characters that have no position.
    user : str, optional
        The author of the rows that name none. By default the current user.

    Returns
    -------
    dict of str to int
        The counts of objects read, of new tags, answers, notes, classes and tag names, and of skipped rows.

    Examples
    --------
    >>> import_labels("tags.csv")  # doctest: +SKIP
    """
    object_index = ObjectIndex.from_store(open_store(store)) if store else None
    rows = read_labels(resolve_path(table), object_index)
    return add_labels(LabelBase(resolve_base_path(labels)), rows, user or get_current_user())


def is_label_base(labels: PathLike | None) -> bool:
    """Return whether `labels` names a label base, rather than a table of labels."""
    return labels is None or get_table_suffix(resolve_path(labels)) not in load_readers()


def open_labels(
    labels: PathLike | None, object_index: ObjectIndex, create: bool = False, read_only: bool = False
) -> LabelBase:
    """Open a label base, or import a table of labels into an in-memory one."""
    if labels is None or is_label_base(labels):
        return LabelSnapshot(resolve_base_path(labels)) if read_only else LabelBase(resolve_base_path(labels), create)
    add_labels(base := LabelBase(None), read_labels(resolve_path(labels), object_index), get_current_user())
    return base


def read_labels(path: Path, object_index: ObjectIndex | None) -> pd.DataFrame:
    """Return one column per role: floats for positions, booleans for yes/no answers, and otherwise text."""
    with open_table_file(path, _ROLES) as file:
        header = ColumnResolver(file.column_names, _ROLES)
        sources = header.find_all(list(_ROLES.aliases))
        if not ("id" in sources or {"ra", "dec"} <= set(sources)) or not set(_LABEL_ROLES) & set(sources):
            raise SkysweepError(
                f"labels need object_id or ra and dec, and tags, interesting or notes. {header.column_summary}"
            )
        parts, count = [], 0
        for batch in file.read_batches([name for (name,) in sources.values()], None):
            if (count := count + len(batch)) > MAX_ROWS:
                raise SkysweepError(f"it has more than the limit of {MAX_ROWS:,} labels.")
            part = {role: _read_text(batch[sources[role][0]]) if role in sources else "" for role in _ROLES.aliases}
            if "id" in sources:
                ids, present = to_text_ids(batch[sources["id"][0]], sources["id"][0])
                part["id"] = [
                    _unescape_cell(item)
                    for item in np.where(present, get_stored_values(ids, Column("id", "str", "", "")), "")
                ]
            parts.append(pd.DataFrame(part | read_positions(batch, file, sources, len(batch)), dtype=object))
        if not count:
            raise SkysweepError("it has no rows.")
        rows = pd.concat(parts, ignore_index=True).astype({"ra": float, "dec": float})
        rows["subject"] = rows["subject"].where(
            rows["subject"].isin(["stream", "detection"]),
            "detection" if sources.get("id", ("",))[0].lower() == "candid" else "object",
        )
        for role in (ARTEFACT, "interesting", "real"):
            rows[role] = pd.Series([_parse_boolean(cell, role) for cell in rows[role]], dtype=object)
        if rows["notes"].map(lambda notes: max(map(len, notes.split(NOTE_SEPARATOR)))).max() > MAX_NOTE_CHARACTERS:
            raise SkysweepError(f"a note is longer than the limit of {MAX_NOTE_CHARACTERS:,} characters.")
        ambiguous = (
            rows["ra"].isna() & (rows["survey"] == "") & rows["id"].str.len().between(1, MIN_UNIQUE_ID_LENGTH - 1)
        )
        if ambiguous.any() and not object_index:
            raise SkysweepError(
                f"a short id such as {rows['id'][ambiguous].iloc[0]!r} could be any survey's. Add "
                "ra and dec, or --store."
            )
        rows.loc[ambiguous, "survey"] = object_index.survey if object_index else ""
        return rows


def _read_text(cells: pa.ChunkedArray) -> list[str]:
    if is_list(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), ";")
    return [_unescape_cell(cell or "") for cell in pc.utf8_trim_whitespace(cells.cast(pa.string())).to_pylist()]


def _unescape_cell(cell: str) -> str:
    """Remove the apostrophe with which an export prevents formula injection in spreadsheets."""
    return re.sub(r"^'(?=[=+\-@])", "", cell.replace("\r\n", "\n"))


def _parse_boolean(cell: str, column: str) -> bool | None:
    word = re.sub(r"[.,]0+$", "", cell.strip().lower())
    if word not in (*_BOOLEANS, "", "nan"):
        raise SkysweepError(f"column {column!r} holds {cell[:40]!r}. Write yes or no, true or false, or 1 or 0.")
    return _BOOLEANS.get(word)


def add_labels(base: LabelBase, rows: pd.DataFrame, user: str, keep_authors: bool = True) -> dict[str, int]:
    """Add `rows` in one transaction. Labels that `base` already has are skipped."""
    label_index, counts = LabelIndex(base, None), Counter[str]()
    with label_index.write_transaction():
        subjects, tag_count = _SubjectResolver(base), len(label_index.tags.terms)
        by_author: dict[str, list[LabelChange]] = {}
        for row in rows.itertuples():
            if not (row.id or np.isfinite(row.ra)):
                counts["rows_left_out"] += any(getattr(row, role) not in ("", None) for role in _LABEL_ROLES)
            elif statements := list(_parse_statements(row, label_index, user)):
                subject = subjects.get_or_add_subject(row)
                existing = _collect_statements(label_index.records.get(subject, LabelRecord()), label_index)
                new = [LabelChange(subject, *item) for item in dict.fromkeys(statements) if item not in existing]
                by_author.setdefault((keep_authors and row.user) or user, []).extend(new)
                counts.update("classes" if change.kind == CLASS else f"{change.kind}s" for change in new)
                counts["objects"] += 1
        for author, changes in by_author.items():
            base.append_events(author, dict.fromkeys(changes))
        counts["new_tag_names"] = len(label_index.tags.terms) - tag_count
    if counts["rows_left_out"]:
        log.warning("Rows left out (no id or position): %s", f"{counts['rows_left_out']:,}")
    return {
        name: counts[name]
        for name in ("objects", "tags", "answers", "notes", "classes", "new_tag_names", "rows_left_out")
    }


def _parse_statements(row: Any, label_index: LabelIndex, user: str) -> Iterator[tuple[str, str, Any]]:
    if row.subject == "detection":
        yield from _parse_class(row, label_index, user)
        return
    for path in filter(str.strip, re.split(r"[;,|\n]", row.tags)):
        yield TAG, label_index.get_or_create_tag(user, path), True
    if row.artefact:
        yield TAG, label_index.tags.get_canonical_key(ARTEFACT), True
    elif row.artefact is not None:
        yield ANSWER, label_index.tags.get_canonical_key(ARTEFACT), False
    if row.interesting is not None:
        yield ANSWER, DEFAULT_GOAL, row.interesting
    for goal, _, word in (answer.rpartition(":") for answer in filter(str.strip, row.answers.split(";"))):
        yield ANSWER, label_index.get_or_create_tag(user, goal), _parse_boolean(word, "answers")
    for note in filter(None, row.notes.split(NOTE_SEPARATOR)):
        yield NOTE, "", note


def _parse_class(row: Any, label_index: LabelIndex, user: str) -> Iterator[tuple[str, str, Any]]:
    if name := row.detection_class or row.tags or {True: "real", False: "bogus", None: ""}[row.real]:
        yield CLASS, "", label_index.get_or_create_class(user, name, row.real)


def _collect_statements(record: LabelRecord, label_index: LabelIndex) -> set[tuple[str, str, Any]]:
    return {
        (CLASS, "", record.get_class(label_index.classes)),
        *((TAG, key, True) for key in record.get_tags(label_index.tags)),
        *((ANSWER, *pair) for pair in record.get_answers(label_index.tags).items()),
        *((NOTE, "", part) for note in record.get_active_events(NOTE) for part in note.value.split(NOTE_SEPARATOR)),
    }


class _SubjectResolver:
    """Resolves a row to the base's subject with the same id and position, or else to a new one."""

    def __init__(self, base: LabelBase) -> None:
        self._base = base
        self._known: dict[tuple[str, str], list[tuple[int, str, float, float]]] = {}
        for row in read_subjects_after(base, 0).itertuples():
            self._known.setdefault(self._make_key(row.kind, row.name, row.dec), []).append(
                (row.Index, row.survey, row.ra, row.dec)
            )

    @staticmethod
    def _make_key(kind: str, name: str, dec: float) -> tuple[str, str]:
        return kind, name or f" {dec:.5f}"

    def get_or_add_subject(self, row: Any) -> int:
        candidates = self._known.setdefault(self._make_key(row.subject, row.id, row.dec), [])
        for subject, survey, ra, dec in candidates:
            distance = compute_separation(to_unit_vectors(ra, dec), to_unit_vectors(row.ra, row.dec))
            matches_by_name = np.isnan(distance) and (survey == row.survey or len(row.id) >= MIN_UNIQUE_ID_LENGTH)
            checksum_differs = row.subject == "detection" and survey and row.survey and survey != row.survey
            if not checksum_differs and (matches_by_name or distance < (SAME_ID_RADIUS if row.id else MATCH_RADIUS)):
                return subject
        motion = [float(cell.replace(",", ".")) for cell in (row.pmra, row.pmdec) if cell and row.subject == "stream"]
        subject = self._base.add_subject(row.subject, row.id, row.survey, row.ra, row.dec, *motion)
        candidates.append((subject, row.survey, row.ra, row.dec))
        return subject
