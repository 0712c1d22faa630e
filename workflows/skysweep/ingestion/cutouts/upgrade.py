"""Re-centring the Rubin images of a store without CENTRING_MARKER, which has their detections at pixel (30, 30)."""

import numpy as np

from skysweep.ingestion.cutouts.batch import CutoutBatch
from skysweep.store.reader import Store, read_header
from skysweep_kernels.cutouts.stamp_features import CENTRE

CENTRING_MARKER = {"cutout_centring": 2}
# How the description of the column `x` ends if the store was made from packets, or from a broker's table of them.
_RUBIN_X_DESCRIPTIONS = ("Rubin packet's own x", "diaSource.x")


def upgrade_centring(batch: CutoutBatch, store: Store) -> CutoutBatch:
    """Return a `batch` that was read from `store` with every image centred. Its checksums stay as they are."""
    columns = batch.columns
    # On a worker, store.header is abridged.
    if not {"x", "y"} <= columns.keys() or CENTRING_MARKER.keys() <= (read_header(store.path) or {}).keys():
        return batch
    sizes, has_pixel = columns["stamp_size"], np.isfinite(batch.images).any(axis=1)
    radii = sizes // 2
    lower_margins = CENTRE - np.minimum(*(has_pixel.any(axis=axis).argmax(axis=1) for axis in (1, 2)))
    is_from_packets = any(column.meaning.endswith(_RUBIN_X_DESCRIPTIONS) for column in store.table().schema)
    # Only a stamp that was positioned by its header has an odd stamp_size and pixels outside that square.
    is_offset = np.isfinite(columns["x"] + columns["y"]) & (sizes % 2 == 1)
    is_offset &= is_from_packets | (has_pixel.any(axis=(1, 2)) & (lower_margins > radii))

    images = batch.images.copy()
    images[is_offset] = np.nan
    images[is_offset, :, 1:, 1:] = batch.images[is_offset, :, :-1, :-1]
    # The upper margins gain a pixel and the lower margins lose one.
    radii = np.minimum(np.clip(lower_margins - 1, radii, radii + 1), CENTRE - 1)
    return CutoutBatch(columns | {"stamp_size": np.where(is_offset, 2 * radii + 1, sizes)}, images)
