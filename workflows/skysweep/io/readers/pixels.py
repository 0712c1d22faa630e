"""The light curve and the centroids of a Kepler, K2 or TESS pixel file, in its pipeline's aperture."""

from typing import Any

import numpy as np

from skysweep.core.errors import SkysweepError

# Under the names that the missions' light-curve files give them.
DERIVED = ("SAP_FLUX", "SAP_FLUX_ERR", "MOM_CENTR1", "MOM_CENTR2")
IMAGES = ("FLUX", "FLUX_ERR")
_OPTIMAL = 2


def is_pixel_table(hdu: Any) -> bool:
    return {*IMAGES, "TIME"} <= set(hdu.columns.names) and "," in (hdu.columns["FLUX"].dim or "")


def find_aperture(hdus: Any, images: np.ndarray) -> np.ndarray:
    """Return the pipeline's aperture mask or, without one, the bright connected region nearest the centre."""
    if "APERTURE" in hdus and (optimal := hdus["APERTURE"].data & _OPTIMAL > 0).any():
        return optimal
    from scipy import ndimage

    median_image = np.nan_to_num(np.nanmedian(images[:: max(1, len(images) // 200)], axis=0))
    excess = median_image - np.median(median_image)
    regions, count = ndimage.label(excess > 4.5 * np.median(np.abs(excess)))
    if not count:
        raise SkysweepError("it has no aperture, and no pixel is significantly above the background.")
    pixels = np.argwhere(regions > 0)
    nearest = pixels[np.linalg.norm(pixels - (np.array(median_image.shape) - 1) / 2, axis=1).argmin()]
    return regions == regions[tuple(nearest)]


def compute_photometry(rows: Any, aperture: np.ndarray) -> dict[str, np.ndarray]:
    flux, error = (np.asarray(rows[name])[:, aperture].astype(float) for name in IMAGES)
    # Ignore pixels that are NaN in every exposure, which would otherwise invalidate all sums.
    is_read = ~np.isnan(flux).all(axis=0)
    flux, error, (y, x) = flux[:, is_read], error[:, is_read], np.argwhere(aperture)[is_read].T
    total = np.where(flux.any(axis=1), flux.sum(axis=1), np.nan)
    return dict(zip(DERIVED, (total, np.sqrt((error**2).sum(axis=1)), flux @ x / total, flux @ y / total), strict=True))
