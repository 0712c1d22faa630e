"""Normalising and rendering a detection's stamps."""

import io

import numpy as np
from PIL import Image

from skysweep.store.reader import Store, Table
from skysweep.store.schema import IMAGE_TABLE, get_filled_side

_MASKED_COLOUR = (96, 40, 110)


def normalize_by_noise(images: np.ndarray) -> np.ndarray:
    """Subtract each image's median and divide by its robust scatter (MAD). Masked pixels stay NaN."""
    pixels = np.where(np.isfinite(images), images, np.nan).reshape(len(images), -1)
    median_indices = np.isfinite(pixels).sum(axis=1, keepdims=True) // 2

    def compute_medians(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.sort(values), median_indices.clip(max=pixels.shape[1] - 1), axis=1)

    pixels = pixels - compute_medians(pixels)
    noise = 1.4826 * compute_medians(np.abs(pixels))
    return (pixels / np.where(noise > 0, noise, 1)).reshape(images.shape)


def crop_centre(images: np.ndarray, side: int) -> np.ndarray:
    low = images.shape[-1] // 2 - side // 2
    return images[..., low : low + side, low : low + side]


class CutoutRenderer:
    def __init__(self, cutouts: Store) -> None:
        self._images: Table = cutouts.table(IMAGE_TABLE)
        self._sides = get_filled_side(cutouts.table().read(["stamp_size"])["stamp_size"]).astype(np.int8)

    def render_rgb(self, row: int, plane: str) -> np.ndarray:
        """Render with the first row at the bottom. Zero is mid-grey in a difference, and masked pixels are purple."""
        pixels = self._images.read([plane], np.array([[row, row + 1]]))[plane]
        (image,) = np.arcsinh(normalize_by_noise(crop_centre(pixels, int(self._sides[row]))) / 2)
        centre = np.abs(np.nan_to_num(crop_centre(image, min(7, len(image))))).max()
        top = np.clip(centre, 1.8, 4.5)
        grey = (image + top) / (2 * top) if plane == "difference" else (image + 0.8) / (top + 1.6)
        return np.where(np.isnan(image)[..., None], _MASKED_COLOUR, 255 * np.nan_to_num(grey).clip(0, 1)[..., None])[
            ::-1
        ].astype(np.uint8)

    def render_png(self, row: int, plane: str) -> bytes:
        content = io.BytesIO()
        Image.fromarray(self.render_rgb(row, plane)).save(content, "png", compress_level=1)
        return content.getvalue()
