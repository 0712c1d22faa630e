"""Choosing the columns of a light-curve table, and flattening those that hold lists."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.errors import SkysweepError
from skysweep.ingestion.lightcurves.products import Product, QualityRule
from skysweep.io import column_aliases
from skysweep.io.measurements import Cells, read_first_values
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import is_list, to_floats, to_lists
from skysweep.io.roles import UNIT_IN_NAME, ColumnResolver, ColumnSource, Roles, normalize_name
from skysweep.store.schema import CENTROIDS

# The roles of a file's columns where it has no names for them.
HEADERLESS_COLUMNS = ("time", "flux", "fluxerr")
_MAGNITUDES = (2, 30)
_OBJECT_ROLES = ("id", "ra", "dec")
_POINT_ROLES = ("time", "band", "flags", "limit", "zero_point", *CENTROIDS)


def select_columns(file: TableFile, roles: Roles, product: Product) -> tuple[ColumnResolver, dict[str, ColumnSource]]:
    """Return the columns by role, from the first nest with light curves. Forced photometry has precedence."""
    if not file.has_header and "time" not in product.roles:
        roles = _assign_positional_roles(file, roles)
    aliases = {role: names and f"{names}, {roles.aliases[role]}" for role, names in product.roles.items()}
    roles = replace(roles, aliases=dict(roles.aliases) | aliases)
    nests = list(dict.fromkeys(name.partition(".")[0] for name in file.column_names if "." in name))
    requested = [nest for nest in nests if any(name.startswith(f"{nest}.") for name in roles.overrides.values())]
    nests.sort(key=lambda nest: "forced" not in nest.lower())
    best: tuple[int, ColumnResolver, dict[str, ColumnSource]] | None = None
    first_error = None
    for nest in requested or [*nests, ""]:
        header = ColumnResolver(file.column_names, roles, nest)
        try:
            sources = _find_object_columns(header) | header.find_all(_POINT_ROLES) | _find_brightness(header, product)
        except SkysweepError as error:
            first_error = first_error or error
            continue
        score = ("time" in sources) + bool({"mag", "flux"} & set(sources))
        if best is None or score > best[0]:
            best = score, header, sources
    if best is None:
        raise first_error or SkysweepError("it has no columns.")
    return best[1:]


def _find_object_columns(header: ColumnResolver) -> dict[str, ColumnSource]:
    """Return the id and position columns. An object's position has precedence over its nested points'."""
    sources = header.find_all(_OBJECT_ROLES)
    if header.nest and not {"ra", "dec"} & set(header.roles.overrides):
        sources |= ColumnResolver(header.names, header.roles).find_all(["ra", "dec"])
    return sources


def _find_brightness(header: ColumnResolver, product: Product) -> dict[str, ColumnSource]:
    """Return the brightness columns: those of --column, or else the kind with errors, or else flux."""
    requested = {role for role, name in header.roles.overrides.items() if name}
    options: list[dict[str, ColumnSource]] = [{}]
    error_columns = {normalize_name(name): errors for name, errors in product.error_columns.items()}
    for role in [role for role in ("mag", "flux") if {role, f"{role}err"} & requested] or ["mag", "flux"]:
        if source := header.find_role(role):
            stem = UNIT_IN_NAME.sub("", source[0])
            names = [stem + suffix for suffix in column_aliases.ERROR_SUFFIXES]
            names.append(error_columns.get(normalize_name(stem), ""))
            error = header.find_role(f"{role}err", ", ".join([*names, header.roles.aliases[f"{role}err"]]))
            options.append({role: source} | ({f"{role}err": error} if error else {}))
    best = max(reversed(options), key=len)
    if len(best) == 1:
        (role,) = best
        if error := header.find_role(f"{role}err", column_aliases.GENERIC_ERRORS):
            best[f"{role}err"] = error
    return best


def match_rules(
    header: ColumnResolver, rules: tuple[QualityRule, ...], brightness: str
) -> tuple[tuple[str, QualityRule], ...]:
    """Return each column that one of `rules` tests, with the rule. Only the nest of column `brightness` counts."""
    prefix = f"{header.nest}." if header.nest and brightness.startswith(f"{header.nest}.") else ""

    def is_match(pattern: str, name: str) -> bool:
        return re.fullmatch(pattern, UNIT_IN_NAME.sub("", name.removeprefix(prefix)), re.IGNORECASE) is not None

    names = [name for name in header.names if name.startswith(prefix)]
    active_rules = [rule for rule in rules if is_match(rule.brightness, brightness)]
    return tuple((name, rule) for name in names for rule in active_rules if is_match(rule.column, name))


def _assign_positional_roles(file: TableFile, roles: Roles) -> Roles:
    if len(file.column_names) > len(HEADERLESS_COLUMNS):
        return roles
    aliases = dict(zip(HEADERLESS_COLUMNS, file.column_names, strict=False))
    if "mag" in roles.overrides:
        aliases = {role.replace("flux", "mag"): name for role, name in aliases.items()}
    elif "flux" not in roles.overrides and _could_be_magnitudes(file, aliases["flux"]):
        raise SkysweepError(
            "it has no header, and its second column could be magnitudes or flux. Say which, with "
            "--column mag=col2 or --column flux=col2."
        )
    assigned = set(map(normalize_name, roles.overrides.values()))
    positional = {role: name for role, name in aliases.items() if name not in assigned}
    return replace(roles, overrides=positional | dict(roles.overrides))


def _could_be_magnitudes(file: TableFile, name: str) -> bool:
    values = read_first_values(file, name, lambda cells: to_floats(cells, name))
    return len(values) > 0 and _MAGNITUDES[0] < np.median(values) < _MAGNITUDES[1]


def flatten_batch(batch: pa.Table, sources: dict[str, ColumnSource]) -> tuple[Cells, Cells, np.ndarray]:
    """Return the per-curve cells, the per-point cells, and each curve's point count."""
    cells = {name: to_lists(batch[name]) for name in batch.column_names}
    (time,) = sources["time"]
    if not is_list(cells[time].type):
        return cells, cells, np.ones(len(batch), np.int64)
    lengths = pc.list_value_length(cells[time]).fill_null(0).to_numpy().astype(np.int64)
    object_columns = {name for role in _OBJECT_ROLES for name in sources.get(role, ())}
    row_index = np.repeat(np.arange(len(batch)), lengths)
    points = {}
    for name, column in cells.items():
        if is_list(column.type):
            if (uneven := pc.list_value_length(column).fill_null(0).to_numpy() != lengths).any():
                raise SkysweepError(f"{uneven.sum()} rows have lists of different lengths in {time!r} and {name!r}.")
            points[name] = pc.list_flatten(column)
        elif name not in object_columns:
            points[name] = column.take(row_index)
    if any(is_list(cells[name].type) for name in object_columns):
        # Each point has its own id or position, as in a long table.
        points |= {name: cells[name].take(row_index) for name in object_columns - set(points)}
        return points, points, np.ones(len(row_index), np.int64)
    return cells, points, lengths
