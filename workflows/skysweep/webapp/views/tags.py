"""Endpoints for the tag taxonomy, and for importing and exporting labels."""

import tempfile
from pathlib import Path
from typing import Any, Literal

from starlette.responses import Response

from skysweep.core.errors import SkysweepError
from skysweep.labels.exporter import count_tags, write_labels
from skysweep.labels.label_index import LabelIndex
from skysweep.webapp.routing import Name, RequestContext, Router, build_download

router = Router()


@router.add_route("GET", "tree")
def get_taxonomy(context: RequestContext) -> list[dict[str, Any]]:
    with context.session.label_index.read_transaction() as label_index:
        return list(count_tags(label_index))


@router.add_route("POST", "new_tag")
def create_tag(context: RequestContext, name: Name, parent: Name = "") -> None:
    with context.session.label_index.write_transaction() as label_index:
        parent_key = label_index.tags.require_key(parent) if parent else None
        label_index.define_term(context.user, label_index.tags, label_index.tags.create_term(name, parent_key))


@router.add_route("POST", "edit_tag")
def edit_tag(context: RequestContext, tag: Name, name: Name, parent: Name = "", merge_into: Name = "") -> None:
    with context.session.label_index.write_transaction() as label_index:
        tags = label_index.tags
        parent_key, target_key = (tags.require_key(other) if other else None for other in (parent, merge_into))
        term = tags.edit_term(tags.require_key(tag), name=name, parent=parent_key, merged_into=target_key)
        label_index.define_term(context.user, tags, term)


@router.add_route("GET", "export")
def export_labels(
    context: RequestContext,
    table: Literal["objects", "history", "tags"] = "objects",
    form: Literal["csv", "parquet", "fits", "vot", "ecsv"] = "csv",
    everything: bool = False,
) -> Response:
    label_index = LabelIndex(context.session.label_index.base, None) if everything else context.session.label_index
    return build_download(f"labels-{table}.{form}", lambda path: write_labels(label_index, table, path, False))


@router.add_route("GET", "download")
def download_export(context: RequestContext, name: Name) -> Response:
    if not (export := context.session.exports.get(name)):
        raise SkysweepError(f"{context.session.store.path} has no export {name!r}.")
    return build_download(export.filename, lambda path: export.write(context.session, path))


@router.add_route("POST", "upload")
def import_labels(context: RequestContext, name: Name, content: bytes) -> dict[str, int]:
    """Import a table of labels. They are attributed to the logged-in user, whichever authors the file names."""
    from skysweep.labels.importer import add_labels, read_labels

    suffix = "".join(filter(lambda part: part[1:].isalnum(), Path(name[-40:]).suffixes[-2:]))
    with tempfile.TemporaryDirectory(prefix="skysweep-") as directory:
        (path := Path(directory, f"labels{suffix}")).write_bytes(content)
        try:
            rows = read_labels(path, context.session.object_index)
        except SkysweepError as error:
            raise SkysweepError(str(error).replace(str(path), name)) from None
    return add_labels(context.session.label_index.base, rows, context.user, keep_authors=False)
