"""The kinds of table that can be ingested, and their detection."""

import re
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name

from skysweep.ingestion.features.layout import FeatureLayout
from skysweep.ingestion.file_parts import LayoutFactory
from skysweep.ingestion.lightcurves import surveys
from skysweep.ingestion.lightcurves.columns import HEADERLESS_COLUMNS
from skysweep.ingestion.lightcurves.layout import CurveLayout
from skysweep.ingestion.stars.layout import StarLayout
from skysweep.io import column_aliases
from skysweep.io.readers import ALERT_SUFFIXES, get_table_suffix
from skysweep.io.readers.base import TableFile
from skysweep.io.roles import Roles, normalize_name
from skysweep.io.table_files import open_table_file

_CUTOUT_LAYOUT = "skysweep.ingestion.cutouts.layout:CutoutLayout"
KINDS: dict[str, tuple[Mapping[str, str], LayoutFactory]] = {
    "stars": (column_aliases.STARS, StarLayout.from_file),
    "lightcurves": (column_aliases.CURVES, CurveLayout.from_file),
    "features": (column_aliases.OBJECTS, FeatureLayout.from_file),
    # Late, since it loads kernels that no other ingest needs.
    "cutouts": (column_aliases.CUTOUTS, lambda *arguments: resolve_name(_CUTOUT_LAYOUT).from_file(*arguments)),
}
_MIN_FEATURE_COLUMNS = 3


def guess_kind(path: Path, overrides: Mapping[str, str]) -> str:
    """Infer the kind from the roles that `overrides` or the columns of `path` fill. Proper motions imply stars."""
    if get_table_suffix(path) in ALERT_SUFFIXES or {"science", "difference"} & set(overrides):
        return "cutouts"
    all_aliases = {role: "" for aliases, _ in KINDS.values() for role in aliases}
    for aliases, _ in KINDS.values():
        all_aliases |= {role: f"{all_aliases[role]}, {names}".strip(", ") for role, names in aliases.items()}
    with open_table_file(path, Roles(all_aliases, overrides)) as file:
        if (
            not file.has_header
            and len(file.column_names) <= len(HEADERLESS_COLUMNS)
            and set(overrides) <= set(column_aliases.CURVES)
        ):
            return "lightcurves"
        names = {normalize_name(spelling) for name in file.column_names for spelling in (name, name.rpartition(".")[2])}
        prefixes = tuple(column_aliases.FEATURES.split(", "))
        features = sum(name.lower().startswith(prefixes) for name in file.column_names)
        has_images = _has_images(file)
        is_survey_product = surveys.find_product(file) is not surveys.GENERIC
    filled = {role for role, aliases in all_aliases.items() if names & set(map(normalize_name, aliases.split(", ")))}
    filled |= set(overrides)
    if has_images:
        return "cutouts"
    if {"pmra", "pmdec"} <= filled or not set(overrides) <= set(column_aliases.CURVES):
        return "stars"
    if features >= _MIN_FEATURE_COLUMNS:
        return "features"
    is_curve = is_survey_product or filled & {"time", "flux", "magerr"}
    return "lightcurves" if is_curve and not filled & {"pmra", "pmdec"} else "stars"


def _has_images(file: TableFile) -> bool:
    """Inspect cell values, since any table may have a numeric column named diff or new."""
    cutout_aliases = column_aliases.CUTOUTS
    aliases = {normalize_name(name) for role in ("science", "difference") for name in cutout_aliases[role].split(", ")}
    candidates = [name for name in file.column_names if normalize_name(name) in aliases]
    first = (file.read_sample(candidates) or next(file.read_batches(candidates, None), None)) if candidates else None
    return any(_is_image(cell) for cells in (first.columns if first else ()) for cell in cells[:20].to_pylist())


def _is_image(cell: object) -> bool:
    if isinstance(cell, list):
        return any(isinstance(row, list) for row in cell)
    text = cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)
    return bool(re.search(r"^SIMPLE|^\x1f\x8b|\.(fits?|fts)(\.[gf]z)?\s*$", text, re.IGNORECASE))
