"""The objects that the labels of an `artefacts` result refer to."""

from skysweep.labels.object_index import DetectedObjectIndex, ObjectIndex
from skysweep.store.reader import Store


def open_object_index(result: Store) -> ObjectIndex:
    return DetectedObjectIndex(result) if result.find_source("cutouts") else ObjectIndex(result)
