"""The objects that the labels of a transit search refer to."""

from skysweep.labels.object_index import MeasuredObjectIndex


class TransitStarIndex(MeasuredObjectIndex):
    fallback_table = "stars"
