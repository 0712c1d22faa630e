"""The Kepler, K2 and TESS light curves of a list of stars, from MAST."""

import csv
import logging
import re
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from astroquery.exceptions import RemoteServiceError
from astroquery.mast import ObservationsClass, conf

from skysweep.core.arguments import ensure_list
from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, get_file_version, read_bytes, resolve_path, stage_file
from skysweep.downloads.connections import CONNECTION_ERRORS, set_default_timeout
from skysweep.downloads.directory import call_with_retries, fetch_all, open_download_directory
from skysweep.io.readers.fits import FitsFile

log = logging.getLogger(__name__)

SERVICE = "https://mast.stsci.edu"
MAX_STARS, MAX_LIST_BYTES = 1_000_000, 2**26
# For each cadence: the pipelines, and the suffix of their light curves' names.
_PRODUCTS = {
    "kepler": {"long": (["Kepler", "K2"], "_llc.fits"), "short": (["Kepler", "K2"], "_slc.fits")},
    "tess": {"short": (["SPOC"], "_lc.fits"), "fast": (["SPOC"], "_fast-lc.fits"), "long": (["TESS-SPOC"], "_lc.fits")},
}
_PREFIXES = {"kepler": "kic|epic|kplr|ktwo", "tess": "tic"}
_ID_COLUMN = re.compile(r"(kic|epic|tic|kep|star|target|object)?[ _]?(id|name)?", re.I)
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}([,.\s]\d{3})+$")
_FIRST_EPIC = 200_000_000
_STARS_PER_QUERY = 200
_TRANSIENT_ERRORS = (*CONNECTION_ERRORS, ValueError, RemoteServiceError)

Stars = int | PathLike | Iterable[int | PathLike]


def download_kepler(stars: Stars, to: PathLike, *, cadence: str = "long", service: str = SERVICE) -> list[Path]:
    """Download every Kepler quarter or K2 campaign of some stars from MAST. An interrupted download resumes.

    Parameters
    ----------
    stars : int, str, path, or a list of them
        KIC or EPIC numbers, or files that list them.
    to : path
        The output directory.
    cadence : {"long", "short"}
        30-minute or 1-minute exposures.
    service : str
        The URL of the MAST portal.

    Returns
    -------
    list of pathlib.Path
        The downloaded files.

    Examples
    --------
    >>> download_kepler(["KIC 6850504"], "kepler20")  # doctest: +SKIP
    """
    return _download_mission("kepler", stars, to, cadence, service)


def download_tess(stars: Stars, to: PathLike, *, cadence: str = "short", service: str = SERVICE) -> list[Path]:
    """Download every TESS sector of some stars from MAST. An interrupted download resumes.

    Parameters
    ----------
    stars : int, str, path, or a list of them
        TIC numbers, or files that list them.
    to : path
        The output directory.
    cadence : {"short", "fast", "long"}
        2-minute or 20-second exposures, or the TESS-SPOC light curves from full-frame images.
    service : str
        The URL of the MAST portal.

    Returns
    -------
    list of pathlib.Path
        The downloaded files.

    Examples
    --------
    >>> download_tess([413248763], "gj357")  # doctest: +SKIP
    """
    return _download_mission("tess", stars, to, cadence, service)


def _download_mission(mission: str, stars: Stars, to: PathLike, cadence: str, service: str) -> list[Path]:
    if cadence not in _PRODUCTS[mission]:
        raise SkysweepError(f"--cadence takes {', '.join(_PRODUCTS[mission])}, not {cadence!r}.")
    numbers, archive = parse_star_numbers(stars, mission), _open_archive(service.rstrip("/"))
    # More stars may be added to a directory, but ingest would mix two cadences.
    with (
        open_download_directory(to, {"mission": mission, "cadence": cadence}) as directory,
        conf.set_temp("enable_cloud_dataset", False),
        warnings.catch_warnings(action="ignore"),
    ):
        products: dict[str, int] = {}
        for start in range(0, len(numbers), _STARS_PER_QUERY):
            number_batch = numbers[start : start + _STARS_PER_QUERY]
            products |= call_with_retries(
                partial(_find_products, archive, mission, cadence, number_batch),
                _TRANSIENT_ERRORS,
                f"A query to {service}",
            )
        if missing := sorted(set(numbers) - set(products.values())):
            listing = ", ".join(map(str, missing[:20])) + ", ..." * (len(missing) > 20)
            log.warning("Stars with no %s-cadence light curve at MAST: %d (%s)", cadence, len(missing), listing)
        return fetch_all("download light curves", lambda uri: _fetch_file(archive, uri, directory), sorted(products))


def _open_archive(service: str) -> Any:
    archive = ObservationsClass()
    set_default_timeout(archive._session)
    # astroquery fixes its addresses as it is imported.
    portal = archive._portal_api_connection
    for name in ("MAST_REQUEST_URL", "COLUMNS_CONFIG_URL", "MAST_DOWNLOAD_URL"):
        setattr(portal, name, getattr(portal, name).replace(conf.server, service))
    return archive


def _find_products(archive: Any, mission: str, cadence: str, numbers: list[int]) -> dict[str, int]:
    """Map each light curve's URI to its star's number."""
    pipelines, suffix = _PRODUCTS[mission][cadence]
    if mission == "tess":
        names = {spelling: number for number in numbers for spelling in (str(number), f"{number:09}")}
    else:
        names = {f"{'ktwo' if number >= _FIRST_EPIC else 'kplr'}{number:09}": number for number in numbers}
    observations = archive.query_criteria(
        target_name=list(names), provenance_name=pipelines, dataproduct_type="timeseries"
    )
    stars = {str(row["obsid"]): names[str(row["target_name"])] for row in observations}
    products = archive.get_product_list(list(stars)) if stars else []
    return {
        str(row["dataURI"]): stars[str(row["parent_obsid"])] for row in products if str(row["dataURI"]).endswith(suffix)
    }


def _fetch_file(archive: Any, uri: str, directory: Path) -> Path:
    path = directory / PurePosixPath(uri).name

    def transfer_file() -> None:
        with stage_file(path) as staged_path:
            state, message, _ = archive.download_file(uri, local_path=staged_path, cache=False, verbose=False)
            if state != "COMPLETE":
                raise OSError(message)
            # An error page or a truncated file must not be stored as a light curve.
            FitsFile(staged_path, len)

    if not path.exists():
        call_with_retries(transfer_file, (*_TRANSIENT_ERRORS, SkysweepError), f"The download of {uri}")
    return path


def parse_star_numbers(stars: Stars, mission: str) -> list[int]:
    """Parse numbers, with or without a catalogue prefix, and files that list them or have a column of them."""
    pattern = re.compile(rf"(?:{_PREFIXES[mission]})?[ _-]*(\d{{1,11}})(?:\.0)?", re.I)
    numbers = []
    for argument in ensure_list(stars):
        words = [word.strip() for word in str(argument).split(",")]
        if not all(map(pattern.fullmatch, words)) and (path := resolve_path(str(argument))).is_file():
            words = _read_star_list(path, pattern, mission)
        for word in words:
            if not (match := pattern.fullmatch(word)):
                catalogues = "KIC or EPIC" if mission == "kepler" else "TIC"
                raise SkysweepError(f"{word[:60]!r} is neither a {catalogues} number nor a file that lists some.")
            numbers.append(int(match[1]))
    if not 1 <= len(numbers) <= MAX_STARS:
        raise SkysweepError(f"Name from 1 to {MAX_STARS:,} stars.")
    return list(dict.fromkeys(numbers))


def _read_star_list(path: Path, pattern: re.Pattern[str], mission: str) -> list[str]:
    if get_file_version(path)[0] > MAX_LIST_BYTES:
        raise SkysweepError(f"{path} is larger than a list's limit of {MAX_LIST_BYTES:,} bytes.")
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise SkysweepError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = [line for line in text.splitlines() if line.strip(' \t,;|"') and not line.lstrip().startswith("#")]
    separator = next((character for character in "\t;|," if lines and character in lines[-1]), ",")
    cells = csv.reader(lines, delimiter=separator)
    rows = [[_THOUSANDS.sub(lambda match: re.sub(r"\D", "", match[0]), cell.strip()) for cell in row] for row in cells]
    first = next((index for index, row in enumerate(rows) if any(map(pattern.fullmatch, row))), len(rows))
    if first == len(rows):
        raise SkysweepError(f"{path} lists no star by its number.")
    # A row of units may lie under the header, and one of totals at the end.
    rows = rows[:-1] if rows and re.match(r"(total|sum)\b", rows[-1][0], re.I) else rows
    for header in reversed(rows[:first]):
        if id_columns := [index for index, name in enumerate(header) if name and _ID_COLUMN.fullmatch(name)]:
            if long_row := next((row for row in rows[first:] if any(row[len(header) :])), None):
                raise SkysweepError(
                    f"{path}: the row {separator.join(long_row)[:60]!r} has more cells than the header."
                )
            # A column that names the catalogue comes before a bare "id".
            column = max(id_columns, key=lambda index: bool(re.match(f"{_PREFIXES[mission]}|kep", header[index], re.I)))
            return [row[column] for row in rows[first:] if len(row) > column and row[column]]
    if any(sum(map(bool, row)) > 1 for row in rows[first:]) and len(rows) > 1:
        raise SkysweepError(f"{path} has several columns, and none is named kic, epic, tic or id.")
    return [cell for row in rows[first:] for cell in row if cell]
