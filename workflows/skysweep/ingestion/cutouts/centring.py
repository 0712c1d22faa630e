"""The detection's pixel in each stamp, and stored images that are centred on it."""

import re
import warnings
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import floor, isfinite
from typing import NamedTuple

import numpy as np

from skysweep.ingestion.cutouts.batch import CutoutBatch
from skysweep.io.readers.stamps import Stamp
from skysweep_kernels.cutouts.stamp_features import CENTRE, PLANES, SIDE

Pixel = tuple[int, int]  # zero-based row and column

_ZTF_DETECTOR_SHAPE = (3080, 3072)
_ZTF_FAR_EDGE = 3000
_CHECKSUM_RADIUS = 7
_WCS_KEYWORD = re.compile(
    rb"(CRPIX|CRVAL|CDELT|CTYPE|CUNIT|CROTA|CD|PC|PV|PS)\d|[AB]P?_(ORDER|\d)|(LON|LAT)POLE|RADE(CSYS|SYS)|EQUINOX"
)


class DetectionStamps(NamedTuple):
    """One detection's stamps, in the order of PLANES. Unknown coordinates are NaN."""

    stamps: Sequence[Stamp | None]
    detector_position: tuple[float, float]  # y and x
    sky_position: tuple[float, float] | np.ndarray  # RA and Dec
    is_rubin: bool = False  # for stamps that have lost their header
    checksum_uses_position: bool = True  # False for a table whose position columns are not in lower case


def centre_stamps(detections: Sequence[DetectionStamps]) -> CutoutBatch:
    """Return the centred images, with the columns `stamp_size` (0 if a detection has no stamp) and `checksum`."""
    images = np.full((len(detections), len(PLANES), SIDE, SIDE), np.nan, np.float32)
    windows = np.full((*images.shape[:2], 2 * _CHECKSUM_RADIUS + 1, 2 * _CHECKSUM_RADIUS + 1), np.nan, np.float32)
    sizes = [0] * len(detections)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, detection in enumerate(detections):
            for plane, stamp in enumerate(detection.stamps):
                if stamp is None:
                    continue
                centre, size = _locate_detection(stamp, detection)
                sizes[row] = max(sizes[row], size)
                _copy_centred(stamp.pixels, centre, images[row, plane])
                if plane % 2 == 0:
                    _copy_centred(stamp.pixels, _get_checksum_centre(stamp, detection), windows[row, plane])
    return CutoutBatch({"stamp_size": np.array(sizes, np.int64), "checksum": _hash_windows(windows)}, images)


def compute_checksums(images: np.ndarray, centre: Pixel = (CENTRE, CENTRE)) -> np.ndarray:
    """Return the checksums of the windows about `centre` in SIDE by SIDE `images`."""
    rows, columns = (slice(index - _CHECKSUM_RADIUS, index + _CHECKSUM_RADIUS + 1) for index in centre)
    return _hash_windows(images[:, :, rows, columns])


def restore_checksums(batch: CutoutBatch, exported_checksums: Sequence[str]) -> None:
    """Give exported detections their checksums back, where a window within a pixel of the centre confirms them."""
    for centre in product(range(CENTRE - 1, CENTRE + 2), repeat=2):
        checksums = compute_checksums(batch.images, (centre[0], centre[1]))
        np.copyto(batch.columns["checksum"], checksums, where=checksums.astype("T") == exported_checksums)


def _hash_windows(windows: np.ndarray) -> np.ndarray:
    """Return the CRC-32 of each detection's science and difference windows."""
    return np.array(list(map(zlib.crc32, np.nan_to_num(windows[:, ::2]))), np.int64)


def _get_checksum_centre(stamp: Stamp, detection: DetectionStamps) -> Pixel:
    """Return the centre of the checksum's window, which need not be the detection's pixel.

    Label bases identify a detection by its checksum, so any change to this rule detaches existing labels.
    """
    shape = stamp.pixels.shape
    y, x = detection.detector_position if detection.checksum_uses_position else (np.nan, np.nan)
    if stamp.corner:
        row, column = y - stamp.corner[0], x - stamp.corner[1]
        pixel = _round_inside((row, column), shape)
    else:
        pixel = _locate_in_clipped_stamp(shape, (y, x))
    return pixel or (shape[0] // 2, shape[1] // 2)


def _locate_detection(stamp: Stamp, detection: DetectionStamps) -> tuple[Pixel, int]:
    """Return the detection's pixel, and the side of the square about it that the stamp was to cover."""
    shape, position = stamp.pixels.shape, detection.detector_position
    if pixel := _round_inside(_get_stated_position(stamp, detection), shape):
        margins = (*pixel, shape[0] - 1 - pixel[0], shape[1] - 1 - pixel[1])
        # An even or slightly off-centre stamp lacks a row on one side, which must not count as masked.
        is_complete = max(margins) - min(margins) <= 2
        return pixel, 2 * min(margins) + 1 if is_complete else max(*shape, 2 * max(margins) - 1)
    if (pixel := _locate_in_clipped_stamp(shape, position)) and (SIDE in shape or _is_ztf_corner(shape, position)):
        return pixel, SIDE
    return (shape[0] // 2, shape[1] // 2), max(shape)


def _get_stated_position(stamp: Stamp, detection: DetectionStamps) -> tuple[float, float] | None:
    """Return the detection's fractional row and column, where a header or Rubin's geometry determines them."""
    (y, x), (height, width) = detection.detector_position, stamp.pixels.shape
    if stamp.source_pixel:
        return stamp.source_pixel
    if stamp.corner:
        return y - stamp.corner[0] - 1, x - stamp.corner[1] - 1
    if stamp.wcs_header and isfinite(sum(detection.sky_position)):
        cards = (stamp.wcs_header[offset : offset + 80] for offset in range(0, len(stamp.wcs_header), 80))
        return _project_position(b"".join(filter(_WCS_KEYWORD.match, cards)), *detection.sky_position)
    if detection.is_rubin and height == width and isfinite(y + x):
        # Rubin centres the box on the centroid, whose fractional part selects between the middle pixels.
        return y - floor(y - height / 2 + 1), x - floor(x - width / 2 + 1)
    return None


@lru_cache(maxsize=len(PLANES))
def _project_position(wcs_cards: bytes, ra: float, dec: float) -> tuple[float, float] | None:
    """Return the row and column of an ICRS position, or None if the WCS is invalid or not celestial."""
    from astropy.coordinates import SkyCoord
    from astropy.io import fits
    from astropy.wcs import WCS, NoConvergence

    with warnings.catch_warnings(action="ignore"):
        try:
            column, row = SkyCoord(ra, dec, unit="deg").to_pixel(WCS(fits.Header.fromstring(wcs_cards), naxis=2))
        except (ValueError, KeyError, MemoryError, NoConvergence):  # wcslib reports some bad headers as MemoryError
            return None
    return float(row), float(column)


def _round_inside(position: tuple[float, float] | None, shape: tuple[int, ...]) -> Pixel | None:
    """Return the pixel that contains `position`, or None if it is unknown or outside `shape`."""
    if position is None or not isfinite(position[0] + position[1]):
        return None
    row, column = round(position[0]), round(position[1])
    return (row, column) if 0 <= row < shape[0] and 0 <= column < shape[1] else None


def _locate_in_clipped_stamp(shape: tuple[int, ...], position: tuple[float, float]) -> Pixel | None:
    """ZTF clips a stamp at a detector edge, and only the detector `position` shows on which side."""
    if not CENTRE < min(shape) < SIDE >= max(shape):
        return None
    axes = list(zip(shape, position, strict=True))
    if not all(length == SIDE or coordinate < SIDE or coordinate > _ZTF_FAR_EDGE for length, coordinate in axes):
        return None
    row, column = (length - 1 - CENTRE if coordinate < SIDE else CENTRE for length, coordinate in axes)
    return row, column


def _is_ztf_corner(shape: tuple[int, ...], position: tuple[float, float]) -> bool:
    """Distinguish a stamp that ZTF clipped on both axes from another survey's smaller stamp."""
    return all(
        abs(CENTRE + min(coordinate, detector_length + 1 - coordinate) - length) <= 2
        for length, coordinate, detector_length in zip(shape, position, _ZTF_DETECTOR_SHAPE, strict=True)
    )


def _copy_centred(pixels: np.ndarray, centre: Pixel, target: np.ndarray) -> None:
    """Copy `pixels` into the odd square `target`, with `centre` at its middle."""
    radius, (row, column) = len(target) // 2, centre
    top, left = max(0, row - radius), max(0, column - radius)
    overlap = pixels[top : row + radius + 1, left : column + radius + 1]
    top, left = top + radius - row, left + radius - column
    target[top : top + overlap.shape[0], left : left + overlap.shape[1]] = overlap
