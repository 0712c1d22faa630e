"""One name for each passband, however the inputs spell it."""

import re
import unicodedata
from collections.abc import Iterable

from skysweep.core.errors import SkysweepError

MAX_BANDS = 64
UNKNOWN_BAND = "unknown"
_ZTF_NUMBERS = {"1": "g", "2": "r", "3": "i"}
_BY_WAVELENGTH = ["u", "U", "B", "g", "V", "r", "R", "i", "I", "z", "y", "J", "H", "K"]
_SURVEY = r"(?:ztf|lsst|sdss|ps1|des)"


def _normalize_band(spelling: str) -> str:
    spelling = unicodedata.normalize("NFKC", spelling).rstrip(". ") or spelling
    name = re.sub(rf"^(?:{_SURVEY}[\W_]*|z(?=[gri]$))|[\W_]+{_SURVEY}$|(?<=\d)[.,]0+$", "", spelling, flags=re.I)
    # ZTF has no other filters than g, r and i.
    name = name.lower() if re.fullmatch(r"z(tf[\W_]*)?[gri]", spelling, re.I) else name or spelling
    # A name becomes part of feature names, so it is ASCII. Code points keep other letters distinct.
    name = re.sub(r"[^\x00-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", name.replace("'", "p"))
    return re.sub(r"\W", "_", name)


def name_bands(spellings_by_input: Iterable[Iterable[str]]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the canonical bands by ascending wavelength, and each spelling's index among them.

    Letter case is ignored, since ZTF's r is often written R, unless one file has the letter in both cases.
    """
    batches = [{spelling: _normalize_band(spelling) for spelling in spellings} for spellings in spellings_by_input]
    normalized = {spelling: name for batch in batches for spelling, name in batch.items()}
    case_sensitive = {
        name for batch in batches for name in batch.values() if name.islower() and name.upper() in batch.values()
    }
    numbers = {name for name in normalized.values() if name.isdigit()}
    canonical = {name.lower(): name for name in sorted(normalized.values(), reverse=True)} | {
        letter: letter for letter in "ugrizy"
    }
    if numbers <= set(_ZTF_NUMBERS):
        canonical |= _ZTF_NUMBERS
    names = {
        spelling: name if name.lower() in case_sensitive else canonical[name.lower()]
        for spelling, name in normalized.items()
    }
    order = {name: index for index, name in enumerate(_BY_WAVELENGTH)}
    bands = tuple(sorted(set(names.values()), key=lambda name: (order.get(name, len(order)), len(name), name)))
    validate_band_count(bands)
    return bands or (UNKNOWN_BAND,), {spelling: bands.index(name) for spelling, name in names.items()}


def validate_band_count(bands: Iterable[str]) -> None:
    if len(names := list(bands)) > MAX_BANDS:
        raise SkysweepError(
            f"there are more than the limit of {MAX_BANDS} bands, such as {names[-1][:30]!r}. "
            "Name the right column with --column band=NAME."
        )
