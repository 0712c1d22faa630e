"""The objects of a store of cutouts as sequences of frames, and their labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skysweep.core.errors import SkysweepError
from skysweep.features.cutout_images import normalize_by_noise
from skysweep.labels.database import LabelBase
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import DetectedObjectIndex, DetectionIndex
from skysweep.labels.taxonomy import ARTEFACT
from skysweep.models import frame_networks
from skysweep.models.neural import Weights
from skysweep.store.reader import Store, to_dataframe, to_row_ranges
from skysweep.store.schema import IMAGE_TABLE, split_batches
from skysweep_kernels.cutouts.stamp_features import CENTRE

MAX_FRAMES = 5_000_000
_MAX_TRAINING_FRAMES, _BATCH_OBJECTS = 40_000, 2048


@dataclass(frozen=True)
class FrameSequences:
    store: Store
    objects: pd.DataFrame  # object_id, ra, dec, frames
    object_of_row: np.ndarray
    order: np.ndarray  # the rows, sorted by object and then by time

    @classmethod
    def from_store(cls, store: Store) -> "FrameSequences":
        if store.table().rows > MAX_FRAMES:
            raise SkysweepError(f"The sequence model takes up to {MAX_FRAMES:,} frames.")
        rows = to_dataframe(store.table().read(["candid", "object_id", "ra", "dec", "time"]))
        # A detection with no object id is a separate object.
        rows["object_id"] = rows["object_id"].where(rows["object_id"] != "", rows["candid"].astype("string"))
        grouped = rows.groupby("object_id", sort=False)
        objects = grouped.agg(ra=("ra", "first"), dec=("dec", "first"), frames=("ra", "size")).reset_index()
        numbers = grouped.ngroup().to_numpy()
        return cls(store, objects, numbers, np.lexsort((rows["time"], numbers)))

    def read_answers(self, base: LabelBase) -> dict[int, bool]:
        """Return whether each labelled object is an artefact: by its tags, or else by having a bogus detection."""
        detections, answers = LabelIndex(base, DetectionIndex(self.store)), dict[int, bool]()
        for row, key in detections.get_classes().items():
            object_number = int(self.object_of_row[row])
            answers[object_number] = answers.get(object_number, False) or not detections.classes.terms[key].real
        tagged = LabelIndex(base, DetectedObjectIndex(self.store)).get_answers(ARTEFACT)
        return answers | {int(self.object_of_row[row]): answer for row, answer in tagged.items()}

    def read_frames(self, rows: np.ndarray) -> np.ndarray:
        """Return the centre of each science and difference image, on an asinh scale, with -1 for missing pixels."""
        distinct, indices = np.unique(rows, return_inverse=True)
        table, parts = self.store.table(IMAGE_TABLE), []
        centre = slice(CENTRE - frame_networks.FRAME_SIZE // 2, CENTRE + frame_networks.FRAME_SIZE // 2)
        for batch in split_batches(distinct, 1024):
            planes = table.read(["science", "difference"], to_row_ranges(batch)).values()
            parts.append(np.stack([normalize_by_noise(images[:, centre, centre]) for images in planes], axis=1))
        return np.nan_to_num(np.arcsinh(np.concatenate(parts) / 3), nan=-1.0)[indices].astype(np.float32)

    def train_encoder(self, seed: int) -> Weights:
        return frame_networks.train_encoder(
            self.read_frames(np.random.default_rng(seed).permutation(self.order)[:_MAX_TRAINING_FRAMES]), seed
        )

    def encode_objects(
        self, encoder: Weights, objects: np.ndarray, mirror_count: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes by mirror image, object and frame, and a mask of frames. Long sequences are subsampled."""
        sizes = self.objects["frames"].to_numpy()
        length = min(int(sizes.max()), frame_networks.MAX_SEQUENCE_LENGTH)
        starts, sizes, indices = (np.cumsum(sizes) - sizes)[objects, None], sizes[objects, None], np.arange(length)
        present = indices < sizes
        rows = self.order[(starts + np.where(sizes > length, indices * sizes // length, indices))[present]]
        codes, encoded = np.zeros((mirror_count, *present.shape, frame_networks.LATENT_SIZE), np.float32), []
        for batch in split_batches(rows):
            frames = self.read_frames(batch)
            encoded.append(
                [
                    frame_networks.encode_frames(encoder, frame_networks.mirror_frames(frames, mirror))
                    for mirror in range(mirror_count)
                ]
            )
        codes[:, present] = np.concatenate(encoded, axis=1)
        return codes, present

    def predict_probabilities(self, encoder: Weights, recurrent: Weights) -> np.ndarray:
        batches = (
            self.encode_objects(encoder, objects_batch)
            for objects_batch in split_batches(np.arange(len(self.objects)), _BATCH_OBJECTS)
        )
        return np.concatenate(
            [frame_networks.predict_probabilities(recurrent, codes[0], present) for codes, present in batches]
        )
