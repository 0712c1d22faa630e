"""A time column as modified Julian dates: its unit, origin, scale and reference position, wherever they are stated."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.core.time_systems import MIN_DATE_MJD, MJD_ORIGIN, UNSTATED, TimeSystem, complete_time_system
from skysweep.io import column_aliases
from skysweep.io.measurements import read_first_values
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import split_dates, to_floats
from skysweep.io.roles import UNIT_IN_NAME, normalize_name
from skysweep.io.units import get_unit_statements, remove_annotations, require_factor, select_unit

_MAX_DAYS = 5e5
_MIN_JULIAN_DATE = MJD_ORIGIN - 1e5
# If both a value and its origin's MJD are larger, the value is a date already, and the origin a header's leftover.
_MAX_DAYS_FROM_EPOCH = 40_000
_GPS_TO_TAI_DAYS = 19 / 86400
_MJD_START = datetime(1858, 11, 17)
_OFFSET = re.compile(
    r"(?<![\d.+])(?<!\+ )(2,?4\d\d,?\d{3}(?:\.\d*)?)(?!\d)"
    r"|(?:(?<=[Jj][Dd])|(?<=UTC|TDB|TAI))\s*[-\N{MINUS SIGN}]\s*(\d{1,5}(?:\.\d*)?)(?![\d,])"
)
_SINCE = re.compile(r"\b(?:since|from|after)\b\s*(.*)", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+\d?|[A-Z]+\d?(?![a-z])")


@dataclass(frozen=True)
class TimeStatement:
    """What one name, unit or header states. An empty or None field is not stated."""

    scale: str = ""
    reference: str | None = None
    origin: float | None = None  # the Julian date of 0, which is 0.0 for a Julian date
    unit: str = ""

    def with_defaults(self, other: "TimeStatement") -> "TimeStatement":
        return TimeStatement(
            self.scale or other.scale,
            other.reference if self.reference is None else self.reference,
            other.origin if self.origin is None else self.origin,
            self.unit or other.unit,
        )


_SCALES = {"UTC": "utc ut ut1 gmt", "TAI": "tai iat", "TT": "tt tdt et", "TDB": "tdb", "TCB": "tcb", "TCG": "tcg"}
_REFERENCES = {
    "barycentric": "barycentric barycenter barycentre bary solarsystem",
    "heliocentric": "heliocentric heliocenter heliocentre helio",
    "": "topocentric topocenter geocentric geocenter embarycenter local",
}
_STATEMENTS_BY_WORD = {
    **{word: TimeStatement(scale) for scale, words in _SCALES.items() for word in words.split()},
    **{word: TimeStatement("", reference) for reference, words in _REFERENCES.items() for word in words.split()},
    "gps": TimeStatement("GPS"),
    "jd": TimeStatement(origin=0.0),
    "mjd": TimeStatement(origin=MJD_ORIGIN),
    "hjd": TimeStatement("", "heliocentric", 0.0),
    "bjd": TimeStatement("", "barycentric", 0.0),
    "bmjd": TimeStatement("", "barycentric", MJD_ORIGIN),
    **dict.fromkeys(("hmjd", "mhjd"), TimeStatement("", "heliocentric", MJD_ORIGIN)),
    **dict.fromkeys(("btjd", "tbjd"), TimeStatement("TDB", "barycentric", 2457000.0)),
    "bkjd": TimeStatement("TDB", "barycentric", 2454833.0),
    "unix": TimeStatement("UTC", "", 2440587.5, "s"),
    # These describe calendar dates, which need no origin.
    **dict.fromkeys(("iso", "isot", "date", "datetime", "yyyy", "mm", "dd", "thh", "hh", "ss"), TimeStatement()),
}
_STATEMENTS_BY_NAME = {normalize_name(name): statement for name, statement in column_aliases.TIMES.items()}


def parse_statement(text: str) -> tuple[TimeStatement, str]:
    """Return what a text such as "BJD - 2457000, days" states, and the rest of it, here "days"."""
    statement, subtrahend = TimeStatement(), 0.0
    if since := _SINCE.search(text):
        statement, text = _parse_epoch(since[1]), text[: since.start()]
    elif offset := _OFFSET.search(text):
        subtrahend, text = float((offset[1] or offset[2]).replace(",", "")), _OFFSET.sub(" ", text)
    elif re.search(r"jd'", text, re.IGNORECASE):
        subtrahend, text = 2450000.0, text.replace("'", "")
    for word in _WORD.findall(text):
        statement = statement.with_defaults(_STATEMENTS_BY_WORD.get(word.lower(), TimeStatement()))
    if subtrahend:
        start = 0.0 if subtrahend > _MIN_JULIAN_DATE else MJD_ORIGIN if statement.origin is None else statement.origin
        statement = replace(statement, origin=start + subtrahend)
    remainder = _WORD.sub(lambda word: "" if word[0].lower() in _STATEMENTS_BY_WORD else word[0], text)
    return statement, remainder.strip(" ,;:_-\N{MINUS SIGN}") if re.search(r"[^\W_]", remainder) else ""


def _parse_epoch(text: str) -> TimeStatement:
    """Parse what follows "since": a calendar date, "MJD 58000", or an event whose date is unknown."""
    if date := re.match(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?", text):
        days = (datetime.fromisoformat(date[0]) - _MJD_START).total_seconds() / 86400
        return TimeStatement(origin=MJD_ORIGIN + days).with_defaults(parse_statement(text[date.end() :])[0])
    if epoch := re.fullmatch(r"([A-Za-z_]+)[ =]*(\d+\.?\d*)", text.strip()):
        statement = parse_statement(epoch[1])[0]
        return replace(statement, origin=None if statement.origin is None else statement.origin + float(epoch[2]))
    return TimeStatement()


def _parse_frame(scale: Any, reference: Any, origin: float | None) -> TimeStatement:
    scale_statement, reference_statement = (parse_statement(str(text or ""))[0] for text in (scale, reference))
    # LOCAL is a reference position, but also a free-running clock.
    is_julian = scale_statement.origin is not None
    return TimeStatement(scale_statement.scale, reference_statement.reference, origin).with_defaults(
        TimeStatement(reference=scale_statement.reference if is_julian else None)
    )


def _parse_header(keywords: Mapping[str, Any]) -> TimeStatement:
    """Read the keywords of FITS 4.0, section 9, and those of OGIP/93-003 that Kepler and TESS use."""

    def get_number(key: str) -> float | None:
        return float(keywords[key]) if re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", str(keywords.get(key))) else None

    origin, is_barycentric = None, False
    for prefix, start in (("MJDREF", MJD_ORIGIN), ("JDREF", 0.0), ("BJDREF", 0.0)):
        integer = get_number(f"{prefix}I")
        value = get_number(prefix) if integer is None else integer + (get_number(f"{prefix}F") or 0)
        if value is not None:
            origin, is_barycentric = start + value, prefix == "BJDREF"
    unit_statement, unit = parse_statement(str(keywords.get("TIMEUNIT") or ""))
    if zero := get_number("TIMEZERO"):
        origin = (origin or 0.0) + zero * require_factor("TIMEZERO", unit, "d")
    reference = keywords.get("TIMEREF") or keywords.get("TREFPOS")
    frame = _parse_frame(keywords.get("TIMESYS"), reference, origin)
    statement = replace(frame, unit=unit).with_defaults(unit_statement)
    return statement.with_defaults(TimeStatement(reference="barycentric" if is_barycentric else None))


@dataclass(frozen=True)
class TimeColumn:
    name: str
    unit: str
    origin: float | None  # as a Julian date
    system: TimeSystem
    offset: float = 0.0  # in days, to the system's scale

    @classmethod
    def from_file(cls, file: TableFile, name: str, default: str = "") -> "TimeColumn":
        """Combine --column, the column's metadata and name, the file's header and `default`, in that order."""
        statement = TimeStatement()
        units: list[str] = []
        for text in get_unit_statements(file, name):
            parsed, remainder = parse_statement(text)
            statement = statement.with_defaults(parsed)
            units += filter(None, [remove_annotations(remainder)])
        frame = _parse_frame(*file.time_frames[name]) if name in file.time_frames else TimeStatement()
        short_name = UNIT_IN_NAME.sub("", name)
        short_name = short_name if _OFFSET.search(short_name) else short_name.rpartition(".")[2]
        if "'" not in short_name:
            short_name = _STATEMENTS_BY_NAME.get(normalize_name(short_name), short_name)
        name_statement = parse_statement(short_name)[0]
        for other in (frame, name_statement):
            statement = statement.with_defaults(other)

        header = _parse_header(file.keywords).with_defaults(parse_statement(default)[0])
        if statement.origin is not None:
            header = replace(header, unit="")
        # A column that states its own scale is not the one that the header describes. astropy, besides, writes
        # TREFPOS = TOPOCENTER for any Time without a location.
        if statement.scale and (statement.scale != header.scale or not header.reference):
            header = replace(header, reference=None)
        if statement.reference is not None and header.reference not in (None, statement.reference):
            header = replace(header, scale="")
        # A column named JD or HJD is often truncated, and its product then says by how much.
        statement = replace(statement, origin=statement.origin or None).with_defaults(header)

        system = complete_time_system(statement.scale.replace("GPS", "TAI"), statement.reference)
        unit = select_unit(units, file, name) or statement.unit
        column = cls(name, unit, statement.origin, system, _GPS_TO_TAI_DAYS * (statement.scale == "GPS"))
        require_factor(name, unit, "d")
        if not statement.origin:
            first_times = read_first_values(file, name, lambda cells: column.to_mjd(cells, file))
            if len(first_times) and first_times[0] < MIN_DATE_MJD:
                return replace(column, system=UNSTATED)
        return column

    def to_mjd(self, cells: pa.ChunkedArray, file: TableFile) -> np.ndarray:
        numbers, dates = split_dates(cells, self.name)
        factor = require_factor(self.name, self.unit, "d")
        days = to_floats(numbers, self.name, None, factor, file.get_thousands_separator)
        if self.origin is None and "date" in self.name.lower() and (serial := (days > 30_000) & (days < 50_000)).any():
            raise SkysweepError(
                f"column {self.name!r} holds {days[serial][0]:g}, which could be a spreadsheet's day number. "
                "Write dates as YYYY-MM-DD or, if they are modified Julian dates, name the column mjd."
            )
        origin = self.origin - MJD_ORIGIN if self.origin else 0.0
        shift = origin * (days < _MAX_DAYS_FROM_EPOCH) if origin > _MAX_DAYS_FROM_EPOCH else origin
        mjd = np.where(days > _MIN_JULIAN_DATE, days - MJD_ORIGIN, days + shift)
        mjd[np.isinf(mjd)] = np.nan
        if (is_invalid := np.abs(mjd) > _MAX_DAYS).any():
            raise SkysweepError(
                f"column {self.name!r} holds {cells[int(is_invalid.argmax())]}, which is not a valid time in days. "
                f"State what it is, as in --column 'time={self.name} (unix)'."
            )
        mjd = mjd if dates is None else np.where(np.isnan(dates), mjd, dates)
        return mjd + self.offset if self.offset else mjd

    def describe_format(self) -> str:
        if self.system == UNSTATED:
            return "days from an unstated origin"
        origin = f"JD - {self.origin:.10g}, " if self.origin and self.origin != MJD_ORIGIN else ""
        return f"{f'{self.unit}, ' if self.unit else ''}{origin}{self.system}"
