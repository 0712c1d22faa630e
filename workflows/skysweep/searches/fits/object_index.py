"""The objects that the labels of a formula search refer to."""

from skysweep.labels.object_index import ObjectIndex


class FormulaObjectIndex(ObjectIndex):
    candidate_table = "fits"
