import numpy as np

import skysweep
from skysweep.models.artefact_scores import load_model_arrays
from skysweep.models.feature_classifier import FeatureClassifier


def test_a_format_1_model_is_saved_again_under_the_same_keys(format_1_directory):
    stored = load_model_arrays(skysweep.open_store(format_1_directory / "artefacts.zarr"))
    model = FeatureClassifier.from_arrays(stored)
    assert model.feature_weights is stored["process"]["stretch"] and model.support is stored["process"]["known"]
    saved = model.to_arrays()
    assert [(group, *arrays) for group, arrays in saved.items()] == [(group, *stored[group]) for group in stored]
    np.testing.assert_equal(saved, stored)
