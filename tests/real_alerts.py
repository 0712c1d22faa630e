"""Alert packets as fastavro and astropy read them, and how well image features follow ZTF's own score."""

import gzip
import io
import tarfile
import warnings

import fastavro
import numpy as np
from astropy.io import fits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import skysweep
from skysweep.models.quantile_scaler import QuantileScaler
from skysweep.models.random_forest import grow_forest
from skysweep.searches.classify.detection_classifier import TREE_COUNT
from skysweep_kernels.cutouts.stamp_features import NAMES

CUTOUTS = ("cutoutScience", "cutoutTemplate", "cutoutDifference")


def read_members(tarball):
    with tarfile.open(tarball) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def parse_packet(content):
    return next(fastavro.reader(io.BytesIO(content)))


def decode_pixels(stamp):
    with warnings.catch_warnings(action="ignore"):
        content = gzip.decompress(stamp["stampData"]) if isinstance(stamp, dict) else stamp
        return fits.open(io.BytesIO(content), ignore_missing_simple=True)[0].data


def compute_auc_against_drb(store, repeats):
    """Return the ROC-AUC of the app's forest on image features alone, in five folds grouped by object."""
    table = skysweep.query(store).dropna(subset="drb")
    values, is_real, areas = table[list(NAMES)].to_numpy(), (table["drb"] > 0.5).to_numpy(), []
    for repeat in range(repeats):
        scores = np.empty(len(table))
        for fitted, test_rows in StratifiedGroupKFold(5, shuffle=True, random_state=repeat).split(
            values, is_real, table["object_id"]
        ):
            scaler = QuantileScaler.from_sample(values[fitted])
            scaled = scaler.scale_features(scaler.fill_missing(values))
            forest = grow_forest(scaled[fitted], is_real[fitted], TREE_COUNT, repeat, bootstrap=True)
            scores[test_rows] = forest.predict_proba(scaled[test_rows])[:, 1]
        areas.append(roc_auc_score(is_real, scores))
    return np.mean(areas)
