"""`info`: a store's tables and provenance."""

from dataclasses import asdict
from typing import Any

from skysweep.core.filesystem import PathLike
from skysweep.store.header import PENDING_KEY
from skysweep.store.reader import Store, open_store

PENDING_PUBLICATION_NOTICE = (
    "An overwrite of this store is unfinished. skysweep reads the new tables; other Zarr readers can after the next "
    "command that has this store as its --to."
)
_MAX_DISPLAYED_INPUTS = 5


def info(store: PathLike | Store) -> dict[str, Any]:
    """Describe a store's provenance and tables.

    Parameters
    ----------
    store : path or Store
        A survey or a result.

    Returns
    -------
    dict
        The header's entries, with ``path``, ``notices`` about unavailable source stores or an unfinished overwrite,
        and ``tables``, which has each table's ``rows`` and the name, dtype, unit and meaning of its ``columns``.

    Examples
    --------
    >>> info("gaia.zarr")["tables"]["objects"]["rows"]  # doctest: +SKIP
    """
    reader = open_store(store)
    tables = {name: reader.table(name) for name in reader.table_names}
    descriptions = {
        name: {"rows": table.rows, "columns": [asdict(column) for column in table.schema]}
        for name, table in tables.items()
    }
    notices = [reader.explain_missing_ancestors(), PENDING_PUBLICATION_NOTICE if PENDING_KEY in reader.header else ""]
    return {"path": str(reader.path), **reader.header, "tables": descriptions, "notices": list(filter(None, notices))}


def format_info(details: dict[str, Any]) -> str:
    inputs = [entry["path"] for entry in details["inputs"]]
    if len(inputs) > _MAX_DISPLAYED_INPUTS:
        inputs[_MAX_DISPLAYED_INPUTS:] = [f"and {len(inputs) - _MAX_DISPLAYED_INPUTS:,} more"]
    fields = {
        "kind": f"{details['kind']} (format {details['format_version']})",
        "made": f"{details['created']} by skysweep {details['versions']['skysweep']}",
        "area": f"{details['area']['square_degrees']:,.1f} square degrees",
        "inputs": ("\n" + " " * 12).join(inputs) or "none",
        "settings": format_value(details["settings"]),
        "summary": format_value(details["summary"]),
    }
    lines = [details["path"], *(f"  {label:<10}{text}" for label, text in fields.items())]
    lines += [f"  {'notice':<10}{notice}" for notice in details["notices"]]
    for name, table in details["tables"].items():
        lines += ["", f"{name}: {table['rows']:,} rows"]
        width = max(18, *(len(column["name"]) + 2 for column in table["columns"]))
        lines += [f"  {column['name']:<{width}}{column['unit']:<10}{column['meaning']}" for column in table["columns"]]
    return "\n".join(lines)


def format_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (
            f"{key.replace('_', ' ')} "
            + (f"({format_value(item)})" if isinstance(item, dict | list) else format_value(item))
            for key, item in value.items()
        )
        return ", ".join(pairs) or "none"
    if isinstance(value, list):
        return ", ".join(map(format_value, value)) or "none"
    return f"{value:,}" if isinstance(value, int) else f"{value:g}" if isinstance(value, float) else str(value)
