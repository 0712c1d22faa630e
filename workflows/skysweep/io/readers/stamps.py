"""A parser of small in-memory FITS images. astropy would take longer than the rest of an alert's ingestion."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from skysweep.core.errors import SkysweepError

MAX_STAMP_BYTES = 2**25
_BLOCK = 2880
_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_CARD = re.compile(rb"(BITPIX|NAXIS[12]?|BSCALE|BZERO|BLANK|CUTMIN[XY]|CRPIX[12]) *= *([-+.\dEeD]+)")
_END = re.compile(rb"SIMPLE.{74}(?:.{80})*?END {77}", re.S)


class Stamp(NamedTuple):
    pixels: np.ndarray
    # Rubin's CUTMINY and CUTMINX: the detector row and column that precede the first pixel.
    corner: tuple[float, float] | None = None
    source_pixel: tuple[float, float] | None = None  # zero-based row and column of the detection, if the header has it
    wcs_header: bytes = b""  # the FITS header, if it has a WCS


def get_source_pixel(cards: Mapping[str, float]) -> tuple[float, float] | None:
    """Return the detection's zero-based row and column in a Rubin stamp, whose WCS has it as reference point."""
    if "CUTMINX" in cards and "CRPIX1" in cards and "CRPIX2" in cards:
        return cards["CRPIX2"] - 1, cards["CRPIX1"] - 1
    return None


def _get_header_length(content: bytes | memoryview) -> int:
    return -(-header.end() // _BLOCK) * _BLOCK if (header := _END.match(content)) else 0


@lru_cache(maxsize=16)
def _parse_cards(header: bytes) -> dict[str, float]:
    """Return the numeric cards of `header`. It is cached, since all ZTF stamps have the same header."""
    cards = (_CARD.match(header, offset) for offset in range(0, len(header.rstrip()), 80))
    return {card[1].decode(): float(card[2].replace(b"D", b"E")) for card in cards if card}


def read_stamp(content: bytes | memoryview) -> Stamp:
    """Return the primary image of a FITS file, which may be gzipped."""
    try:
        if content[:2] == b"\x1f\x8b":
            content = isal_zlib.decompressobj(31).decompress(content, MAX_STAMP_BYTES)
        end = _get_header_length(content)
        cards = _parse_cards(header := bytes(content[:end]))
        shape = int(cards["NAXIS2"]), int(cards["NAXIS1"])
        if cards["NAXIS"] != 2 or min(shape) < 1:
            raise ValueError
        stored = np.frombuffer(content, _TYPES[int(cards["BITPIX"])], shape[0] * shape[1], end).reshape(shape)
    except (isal_zlib.IsalError, KeyError, ValueError, OverflowError):
        raise SkysweepError(f"a cutout is not a complete FITS image of up to {MAX_STAMP_BYTES >> 20} MB.") from None
    pixels = stored
    if cards.keys() & {"BSCALE", "BZERO", "BLANK"}:
        scaled = stored * cards.get("BSCALE", 1.0) + cards.get("BZERO", 0.0)
        pixels = np.where(stored == cards.get("BLANK"), np.nan, scaled)
    corner = (cards["CUTMINY"], cards["CUTMINX"]) if cards.keys() >= {"CUTMINX", "CUTMINY"} else None
    return Stamp(pixels, corner, get_source_pixel(cards), header if "CRPIX1" in cards else b"")
