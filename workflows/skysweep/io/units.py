"""The unit that a file or the user states for a column, and its conversion by astropy."""

import re
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

from skysweep.core.errors import SkysweepError
from skysweep.io.readers.base import TableFile
from skysweep.io.roles import get_bracketed_text

DIMENSIONLESS = "1"
# Words that astropy does not know, in lower case, by the unit that they mean.
_SYNONYMS = {
    "s": "sec secs second seconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "yr": "yrs year years",
    "deg": "degs degree degrees",
    "rad": "rads radian radians",
    "arcmin": "arcmins arcminute arcminutes",
    "arcsec": "asec arcsecs arcsecond arcseconds",
    "mas": "milliarcsec milliarcsecond milliarcseconds",
    "mag": "mags magnitude magnitudes abmag vegamag",
    "mmag": "millimag millimags millimagnitude millimagnitudes",
    "Jy": "jy jansky janskys",
    "mJy": "millijy millijansky",
    "uJy": "ujy mujy microjy microjansky microjanskys",
    "nJy": "njy nanojy nanojansky nanojanskys",
    "3630.78 nJy": "nmgy nanomaggy nanomaggies",
    "electron": "electrons",
    "ct": "count counts cts",
    "adu": "adu adus dn",
    "pix": "px pixel pixels",
    "%": "percent",
    "1e-3": "ppt",
    "1e-6": "ppm",
    "/": "per",
}
_UNITS_BY_WORD = {word: unit for unit, words in _SYNONYMS.items() for word in words.split()}
# Brackets after a name also hold an equinox, a photometric system, a pipeline or a remark.
_ANNOTATION = re.compile(
    r"(?<![\w/])(?:(?:ep(?:och)?|eq(?:uinox)?)?[ =]*J?20\d\d(?:\.\d+)?|icrs|fk5|gaia|e?dr\d|decimal"
    r"|ab|vega|psf|aper(?:ture)?"
    r"|pdcsap|sap|raw|(?:un)?(?:calibrated|corrected)|detrended|normali[sz]ed|norm|rel(?:ative)?|arbitrary|arb|a\.u\."
    r"|units?|apparent|instrumental|observed|diff(?:erence|erential)?|mean|median|(?:1[ -]?)?sigma|[35][ -]?sigma"
    r"|unitless|dimensionless|none|null|n/a)(?![\w/])",
    re.IGNORECASE,
)
_BAND = re.compile(r"(?:ztf|sdss|lsst)?[ _]?(?:[ubvrizyjhkgtcow]|bp|rp|ks|kp)'?(?:[ _-]?band)?", re.IGNORECASE)
# As in ra_rad, flux_mJy, or ATLAS's uJy and duJy.
_UNIT_SUFFIX = re.compile(
    r"(?:[_ ]|^d?(?=[mun]?jy$))"
    r"((?:mas|arcsec)(?:_per_|_|/)yr|deg|rad|hours|arcsec|mas|mmag|[mun]?jy|ppm|ppt|s|sec|seconds)$",
    re.IGNORECASE,
)
_ANGLES_BY_TIME_UNIT = {"h": "hourangle", "hms": "hourangle", "h:m:s": "hourangle", "hh:mm:ss": "hourangle", "d": "deg"}
_ANGLES_BY_TIME_UNIT |= dict.fromkeys(("dms", "d:m:s", "dd:mm:ss"), "deg")


def get_unit_statements(file: TableFile, name: str) -> list[str]:
    """Return what --column states about the unit of column `name`, or else what the metadata and the name state."""
    if name in file.unit_overrides:
        return [file.unit_overrides[name]]
    return [text for text in (file.units.get(name, "").strip(), get_bracketed_text(name)) if text]


def get_stated_unit(file: TableFile, name: str, is_magnitude: bool = False) -> str:
    """Return the unit of column `name` without annotations, or "" if none is stated."""
    stated = [remove_annotations(text, is_magnitude) for text in get_unit_statements(file, name)]
    return select_unit([unit for unit in stated if unit], file, name)


def select_unit(stated: list[str], file: TableFile, name: str) -> str:
    """Return the first of the `stated` units, which must agree, or else the unit that ends `name`."""
    if len(stated) == 2 and compute_factor(*stated) != 1 and parse_unit(stated[1]) is not None:
        raise SkysweepError(
            f"column {name!r} is in {stated[0]} by the file's metadata and in {stated[1]} by its name. "
            "State the right one with --column 'ROLE=NAME (UNIT)'."
        )
    suffix = None if name in file.unit_overrides else _UNIT_SUFFIX.search(name)
    return stated[0] if stated else re.sub("_per_|_", "/", suffix[1]) if suffix else ""


def remove_annotations(text: str, is_magnitude: bool = False) -> str:
    # Gaia DR1 writes Angle[deg], and astropy mag(AB).
    text = re.sub(r"^[A-Za-z ]*\[(.*)\]$", r"\1", text.strip("\"' "))
    if not _ANNOTATION.search(text) and not is_magnitude:
        return text if text.strip("-") else ""
    parts = (part.strip() for part in re.split("[,;]", re.sub(r"\(\s*\)", "", _ANNOTATION.sub("", text))))
    return " ".join(part for part in parts if part.strip("-.") and not (is_magnitude and _BAND.fullmatch(part)))


def _replace_synonyms(text: str) -> str:
    text = re.sub(r"(?<![\w.])e-?(?=\s*(/|$| ))", "electron", text)
    # Upper case would be megajansky, and A the ampere.
    text = re.sub(r"(?<=/)\s*(A|AA|Ang)$", "Angstrom", text.replace("mjy", "mJy"))
    return re.sub(r"[A-Za-z]+", lambda word: _UNITS_BY_WORD.get(word[0].lower(), word[0]), text)


def _list_spellings(text: str) -> list[str]:
    """Return `text` as it is and in lower case. FITS writers often put the whole unit in upper case."""
    spellings = [_replace_synonyms(text), _replace_synonyms(text.lower())]
    return spellings[::-1] if text.isupper() else spellings


@cache
def _parse_spelling(spelling: str) -> Any:
    from astropy import units

    # The VOUnit parser accepts any word, and only warns.
    for unit_format, is_strict in (("generic", False), ("vounit", True), ("cds", False)):
        with (
            suppress(ValueError, TypeError, OverflowError, Warning),
            warnings.catch_warnings(action="error" if is_strict else "ignore"),
        ):
            unit = units.Unit(spelling, format=unit_format)
            unit.decompose()  # Overflows for "B1950", which astropy can read as a power of the byte.
            return unit
    return None


def parse_unit(text: str) -> Any:
    """Return the astropy unit, or None if astropy knows no spelling of `text`."""
    return next((unit for unit in map(_parse_spelling, _list_spellings(text)) if unit is not None), None)


@cache
def compute_factor(stated: str, target: str) -> float | None:
    """Return the factor from the unit `stated` to `target`, or None if either is unknown or they are not equivalent."""
    spellings = _list_spellings(stated)
    if target == "deg":
        spellings = [_ANGLES_BY_TIME_UNIT.get(spelling, spelling) for spelling in spellings]
    # The common case needs no astropy, whose import takes longer than a small ingest.
    if spellings[0].replace(" ", "") == _list_spellings(target)[0].replace(" ", ""):
        return 1.0
    target_unit = parse_unit(target)
    for unit in map(_parse_spelling, spellings):
        if unit is not None and target_unit is not None and unit.is_equivalent(target_unit):
            return float(unit.to(target_unit))
    return None


def require_factor(name: str, stated: str, target: str) -> float:
    """Return the factor that converts column `name` to `target`. An empty unit on either side converts nothing."""
    if not (stated and target):
        return 1.0
    if (factor := compute_factor(stated, target)) is None:
        problem = (
            "is not a known unit" if parse_unit(stated) is None else f"cannot be converted to {describe_unit(target)}"
        )
        raise SkysweepError(
            f"column {name!r} is in {stated}, which {problem}. State its unit with --column 'ROLE=NAME (UNIT)'."
        )
    return factor


def describe_unit(unit: str) -> str:
    return "a ratio" if unit == DIMENSIONLESS else unit


def format_unit(text: str) -> str:
    """Return astropy's spelling of a unit that is stored unconverted, or `text` itself if astropy does not know it."""
    unit = parse_unit(text) if text else None
    return text if unit is None else unit.to_string()
