"""`export_labels`: the label base as tables."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike
from skysweep.io.writers import write_rows
from skysweep.labels.database import LabelBase, LabelEvent, resolve_base_path
from skysweep.labels.importer import NOTE_SEPARATOR
from skysweep.labels.label_index import LabelIndex, read_subjects_after
from skysweep.labels.object_index import ObjectIndex
from skysweep.labels.records import ANSWER, CLASS, NOTE, TAG, UNDO, WINDOWS, LabelRecord
from skysweep.labels.taxonomy import DEFAULT_GOAL
from skysweep.store.reader import Store, open_store
from skysweep.store.schema import DEC, PMDEC, PMRA, RA, Column, rows_to_columns


def _declare_text(name: str, meaning: str) -> Column:
    return Column(name, "str", "", meaning)


ID_COLUMNS = (_declare_text("object_id", "The object's id, a detection's candid, or a stream's rank"), RA, DEC)
_OBJECT_COLUMNS = (
    *ID_COLUMNS,
    _declare_text("tags", "Each with its path in the tree, parted by semicolons"),
    _declare_text("interesting", "yes, no, or empty"),
    _declare_text("answers", "To searches for one tag"),
    _declare_text("notes", "Parted by empty lines"),
    _declare_text("detection_class", "Of a detection"),
    _declare_text("real", "yes if that class is of things on the sky"),
    _declare_text("changed_by", "Who made the last change"),
    _declare_text("changed_at", "And when, in UTC"),
    _declare_text("subject", "object, detection or stream"),
    _declare_text("survey_key", "Tells apart the surveys whose ids are short"),
    PMRA,
    PMDEC,
)
_HISTORY_COLUMNS = (
    _declare_text("time", "UTC"),
    _declare_text("user", "Who made the change"),
    *ID_COLUMNS,
    _declare_text("change", "In words"),
    Column("undone", "bool", "", "Whether it was taken back"),
)
_TAG_COLUMNS = (
    _declare_text("tag", "Its name"),
    _declare_text("path", "With its ancestors"),
    Column("objects", "int64", "", "That have it"),
)


def export_labels(
    to: PathLike,
    *,
    labels: PathLike | None = None,
    table: str = "objects",
    store: PathLike | Store | None = None,
    overwrite: bool = False,
) -> int:
    """Write a table of a label base.

    Parameters
    ----------
    to : path
        The file to write: .parquet, .csv, .ecsv, .fits or .vot.
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.
    table : {"objects", "history", "tags"}, default "objects"
        One row per labelled object, per change, or per tag.
    store : path or Store, optional
        Restricts the table to the objects of this store's survey, with their ids in it.
    overwrite : bool, default False
        Whether to replace an existing file at `to`.

    Returns
    -------
    int
        The number of rows written.

    Examples
    --------
    >>> export_labels("labels.csv", store="odd.zarr")  # doctest: +SKIP
    """
    object_index = ObjectIndex.from_store(open_store(store)) if store else None
    return write_labels(
        LabelIndex(LabelBase(resolve_base_path(labels), create=False), object_index), table, to, overwrite
    )


def write_labels(label_index: LabelIndex, table: str, to: PathLike, overwrite: bool) -> int:
    builders = {
        "objects": (_OBJECT_COLUMNS, _iterate_object_rows),
        "history": (_HISTORY_COLUMNS, _iterate_history_rows),
        "tags": (_TAG_COLUMNS, count_tags),
    }
    if table not in builders:
        raise SkysweepError(f"--table takes {', '.join(builders)}, not {table!r}.")
    schema, rows = builders[table]
    with label_index.read_transaction():
        columns = rows_to_columns(schema, list(rows(label_index)))
    return write_rows(to, schema, iter([columns]), overwrite)


def iterate_records(label_index: LabelIndex) -> Iterator[tuple[dict[str, Any], LabelRecord]]:
    rows, object_index = sorted(label_index.records), label_index.object_index
    if object_index:
        table = object_index.describe_rows(np.array(rows, int)).assign(kind=object_index.kind)
    else:
        table = read_subjects_after(label_index.base, 0).loc[rows]
    table = table.rename(columns={"name": "object_id", "kind": "subject", "survey": "survey_key"})
    return zip(table.to_dict("records"), map(label_index.records.__getitem__, rows), strict=True)


def _iterate_object_rows(label_index: LabelIndex) -> Iterator[dict[str, Any]]:
    taxonomy, words = label_index.tags, {True: "yes", False: "no", None: ""}
    for identity, record in iterate_records(label_index):
        answers, class_key = record.get_answers(taxonomy), record.get_class(label_index.classes)
        fields = {
            "tags": ";".join(map(taxonomy.get_path, record.get_tags(taxonomy))),
            "interesting": words[answers.pop(DEFAULT_GOAL, None)],
            "answers": ";".join(f"{taxonomy.get_path(goal)}: {words[answer]}" for goal, answer in answers.items()),
            "notes": NOTE_SEPARATOR.join(note.value for note in record.get_active_events(NOTE)),
            "detection_class": label_index.classes.terms[class_key].name if class_key else "",
            "real": words[label_index.classes.terms[class_key].real if class_key else None],
        }
        if any(fields.values()):
            yield identity | fields | {"changed_by": record.events[-1].user, "changed_at": record.events[-1].time}


def _iterate_history_rows(label_index: LabelIndex) -> Iterator[dict[str, Any]]:
    rows = [
        identity | entry
        for identity, record in iterate_records(label_index)
        for entry in build_history(record, label_index)
    ]
    rows += [_build_entry(event, label_index) | {"object_id": "", "undone": False} for event in label_index.definitions]
    return iter(sorted(rows, key=lambda row: row["number"]))


def build_history(record: LabelRecord, label_index: LabelIndex) -> list[dict[str, Any]]:
    undone = record.undone
    events = {(event.action, event.kind, event.key, str(event.value)): event for event in record.events}
    return [_build_entry(event, label_index) | {"undone": event.action in undone} for event in events.values()]


def _build_entry(event: LabelEvent, label_index: LabelIndex) -> dict[str, Any]:
    change = _describe_event(event, label_index)
    return {"number": event.number, "time": event.time, "user": event.user, "change": change}


def _describe_event(event: LabelEvent, label_index: LabelIndex) -> str:
    kind, key, value, tags = event.kind, event.key, event.value, label_index.tags.terms
    if kind == ANSWER:
        goal = key if key == DEFAULT_GOAL else tags[key].name
        return f"withdrew the answer to {goal}" if value is None else f"answered {'yes' if value else 'no'} to {goal}"
    if kind == TAG:
        return f"{'added' if value else 'removed'} the tag {tags[key].name}"
    if kind == NOTE:
        return f"noted: {value}"
    if kind == WINDOWS:
        return f"confirmed {len(value)} transit window{'s' * (len(value) != 1)}"
    if kind == CLASS:
        return f"classed it as {label_index.classes.terms[value].name}" if value else "took it out of its class"
    if kind == UNDO:
        return "undid a change"
    taxonomy = label_index.tags if kind == label_index.tags.kind else label_index.classes
    if value["merged_into"]:
        return f"merged the {taxonomy.noun} {value['name']} into {taxonomy.terms[value['merged_into']].name}"
    suffix = f" under {taxonomy.terms[value['parent']].name}" if value["parent"] else ""
    return f"defined the {taxonomy.noun} {value['name']}{suffix}"


def count_tags(label_index: LabelIndex) -> Iterator[dict[str, Any]]:
    """Yield each tag with its number of objects, which includes those of its descendants."""
    taxonomy = label_index.tags
    counts = Counter(key for keys in get_tags_with_ancestors(label_index).values() for key in keys)
    for key, depth in taxonomy.iterate_terms():
        yield {"tag": taxonomy.terms[key].name, "path": taxonomy.get_path(key), "depth": depth, "objects": counts[key]}


def get_tags_with_ancestors(label_index: LabelIndex) -> dict[int, set[str]]:
    def collect_keys(record: LabelRecord) -> set[str]:
        return {key for tag_key in record.get_tags(label_index.tags) for key in label_index.tags.get_lineage(tag_key)}

    return label_index.get_view("tags", collect_keys)
