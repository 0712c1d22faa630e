"""SNAD's and the Miner's features as the light-curve package computes them, in skysweep's order."""

import light_curve as lc


def build_snad_extractor(periodogram=True, **grid):
    spectrum = [lc.Amplitude(), lc.BeyondNStd(1), lc.BeyondNStd(2), lc.Cusum(), lc.Eta()]
    spectrum += [lc.InterPercentileRange(0.25), lc.StandardDeviation(), lc.PercentAmplitude()]
    grid = grid or {"resolution": 10, "max_freq_factor": 2, "nyquist": "median"}
    return lc.Extractor(
        *(lc.Amplitude(), lc.BeyondNStd(1), lc.BeyondNStd(2), lc.Cusum(), lc.Eta(), lc.EtaE()),
        *(lc.InterPercentileRange(0.25), lc.InterPercentileRange(0.1), lc.Kurtosis(), lc.LinearFit(), lc.LinearTrend()),
        *(lc.MagnitudePercentageRatio(0.4, 0.05), lc.MagnitudePercentageRatio(0.2, 0.1), lc.MaximumSlope(), lc.Mean()),
        *(lc.MedianAbsoluteDeviation(), lc.MedianBufferRangePercentage(0.05), lc.PercentAmplitude()),
        *(lc.PercentDifferenceMagnitudePercentile(0.05), lc.PercentDifferenceMagnitudePercentile(0.2)),
        *([lc.Periodogram(peaks=3, features=spectrum, **grid)] if periodogram else []),
        *(lc.ReducedChi2(), lc.Skew(), lc.StandardDeviation(), lc.StetsonK(), lc.WeightedMean()),
    )


def build_miner_extractor(periodogram=True, **grid):
    spectrum = [lc.BeyondNStd(2), lc.BeyondNStd(3), lc.StandardDeviation()]
    grid = grid or {"resolution": 10, "max_freq_factor": 2, "nyquist": "average"}
    return lc.Extractor(
        *(lc.Amplitude(), lc.AndersonDarlingNormal(), lc.BeyondNStd(1), lc.BeyondNStd(2), lc.Cusum()),
        *(lc.InterPercentileRange(fraction) for fraction in (0.02, 0.1, 0.25)),
        *(lc.Kurtosis(), lc.LinearFit(), lc.LinearTrend(), lc.MagnitudePercentageRatio(0.4, 0.05)),
        *(lc.MagnitudePercentageRatio(0.2, 0.05), lc.Mean(), lc.MedianAbsoluteDeviation()),
        *(lc.MedianBufferRangePercentage(0.1), lc.MedianBufferRangePercentage(0.2), lc.PercentAmplitude()),
        *(lc.PercentDifferenceMagnitudePercentile(0.05), lc.PercentDifferenceMagnitudePercentile(0.1)),
        *([lc.Periodogram(peaks=5, features=spectrum, **grid)] if periodogram else []),
        *(lc.Skew(), lc.StandardDeviation(), lc.StetsonK(), lc.WeightedMean()),
    )


def build_miner_flux_extractor():
    return lc.Extractor(
        *(lc.AndersonDarlingNormal(), lc.Cusum(), lc.ExcessVariance(), lc.Kurtosis()),
        *(lc.MeanVariance(), lc.Skew(), lc.StetsonK()),
    )
