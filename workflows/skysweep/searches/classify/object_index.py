"""The objects that the labels of a `classify` result refer to."""

from skysweep.labels.object_index import DetectionIndex
from skysweep.store.reader import Store


def open_detection_index(result: Store) -> DetectionIndex:
    if not result.find_source("cutouts"):
        raise result.build_lineage_error(f"The cutouts behind {result.path} were not found.")
    return DetectionIndex(result)
