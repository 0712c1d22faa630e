"""The log of each column's role and unit."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from skysweep.io.readers.base import TableFile
from skysweep.io.units import compute_factor, get_stated_unit

log = logging.getLogger(__name__)

_MAX_DISPLAYED_NAMES = 4
_ROLES_WITHOUT_UNIT = ("id", "source_id", "time", "band", "flags")
_MAX_LINES = 24


@dataclass(frozen=True)
class ColumnDescription:
    product_name: str
    lines: tuple[tuple[str, str], ...]  # a role, and its columns with how they are read


def describe_columns(file: TableFile, layout: Any) -> ColumnDescription:
    """A layout may have `stored_units` by role, and `describe_roles` for remarks, also on roles without a column."""
    remarks: dict[str, str] = layout.describe_roles() if hasattr(layout, "describe_roles") else {}
    lines = []
    for role in dict.fromkeys([*layout.sources, *remarks]):
        names = layout.sources.get(role, ())
        more = f" and {len(names) - _MAX_DISPLAYED_NAMES} more" if len(names) > _MAX_DISPLAYED_NAMES else ""
        columns = (", " if role == "flags" else " - ").join(names[:_MAX_DISPLAYED_NAMES]) + more
        unit = _describe_unit(file, layout, role) if names and role not in _ROLES_WITHOUT_UNIT else ""
        remark = ", ".join(filter(None, [unit, remarks.get(role)]))
        lines.append((role, f"{columns} ({remark})" if columns and remark else columns or remark))
    return ColumnDescription(getattr(layout, "product_name", ""), tuple(lines))


def _describe_unit(file: TableFile, layout: Any, role: str) -> str:
    stored_unit = getattr(layout, "stored_units", {}).get(role, "")
    stated_unit = get_stated_unit(file, layout.sources[role][0], is_magnitude=stored_unit == "mag" or role == "limit")
    if not stated_unit:
        return f"assumed {stored_unit}" if stored_unit and not role.endswith(("err", "_error")) else ""
    if not stored_unit or compute_factor(stated_unit, stored_unit) == 1:
        return stored_unit or stated_unit
    return f"{stated_unit}, converted to {stored_unit}"


def log_columns(descriptions: Iterable[ColumnDescription]) -> None:
    """Log each distinct description once, with the number of files that it applies to."""
    for description, file_count in Counter(descriptions).items():
        product = f", read as {description.product_name}" if description.product_name else ""
        lines = [f"  {role:<14} {text}" for role, text in description.lines[:_MAX_LINES]]
        if len(description.lines) > _MAX_LINES:
            lines.append(f"  and {len(description.lines) - _MAX_LINES:,} more")
        noun = "file" if file_count == 1 else "files"
        log.info("Columns of %d %s%s:\n%s", file_count, noun, product, "\n".join(lines))
