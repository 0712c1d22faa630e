"""The unit and meaning of each feature. Q is the quantile function of the magnitudes."""

import re

_DESCRIPTIONS = {
    "amplitude": ("mag", "Half the range"),
    "anderson_darling_normal": ("", "Anderson-Darling statistic against a normal distribution"),
    r"beyond_(\d)_std": ("", r"Fraction of values over \1 standard deviations from the mean"),
    "chi2": ("", "Reduced chi-square about the weighted mean"),
    "cusum": ("", "Range of the running sum of deviations, over N standard deviations"),
    "eta": ("", "Von Neumann ratio: mean squared step over the variance"),
    "eta_e": ("", "Von Neumann ratio for uneven times"),
    "excess_variance": ("", "Variance beyond the errors, over the squared mean"),
    r"inter_percentile_range_(\d+)": ("mag", r"Range without the lowest and highest \1%"),
    "kurtosis": ("", "Excess kurtosis"),
    "linear_fit_slope": ("mag / d", "Slope of a straight line, weighted by the errors"),
    "linear_fit_slope_sigma": ("mag / d", "Standard error of the weighted slope"),
    "linear_fit_reduced_chi2": ("", "Reduced chi-square of the weighted line"),
    "linear_trend": ("mag / d", "Slope of a straight line, unweighted"),
    "linear_trend_sigma": ("mag / d", "Standard error of the unweighted slope"),
    r"magnitude_percentage_ratio_(\d+)_(\d+)": ("", r"The \1% inter-percentile range over the \2% one"),
    "maximum_slope": ("mag / d", "Steepest slope between neighbours"),
    "mean": ("mag", "Mean"),
    "mean_variance": ("", "Standard deviation over the mean"),
    "median_absolute_deviation": ("mag", "Median distance from the median"),
    r"median_buffer_range_percentage_(\d+)": ("", r"Fraction of values within \1% of the amplitude from the median"),
    "percent_amplitude": ("mag", "Largest distance from the median"),
    r"percent_difference_magnitude_percentile_(\d+)": ("", r"The \1% inter-percentile range over the median"),
    r"period_(\d)": ("d", r"Period of peak \1 of the periodogram, the highest being 0"),
    r"period_s_to_n_(\d)": ("", r"Height of peak \1 of the periodogram, in its standard deviations"),
    "skew": ("", "Skewness"),
    "standard_deviation": ("mag", "Standard deviation"),
    "stetson_K": ("", "Stetson's K: mean absolute residual over the root mean square"),
    "weighted_mean": ("mag", "Mean weighted by the errors"),
    "event_snr": ("", "Log10 of the signal-to-noise ratio of the best bump, without its best night"),
    "event_width": ("", "Log10 of that bump's fading time in days"),
    "event_share": ("", "Fraction of the variation that lies in the bump"),
    "event_nights": ("", "Log10 of 1 + the nightly means in it that are 3 errors high"),
    "second_event": ("", "Signal-to-noise ratio of the next best bump, over that of the best"),
    "quiet_scatter": ("", "Log10 of the scatter outside the bump, in errors"),
    "quiet_drift": ("", "Log10 of the part of that scatter which lasts from night to night"),
    "period": ("d", "Period from all bands, if the star varies"),
    "period_power": ("", "Fraction of the variance that the period explains"),
    "period_evidence": ("", "Log odds of the period against noise; below about 15 it may be chance"),
    "period_cycles": ("", "Periods that the light curve spans; with under 3, it may not repeat at all"),
}


def describe_feature(feature: str) -> tuple[str, str]:
    for prefix, suffix, subject in (("periodogram_", "", "the periodogram"), ("", "_flux", "the flux")):
        if feature.startswith(prefix) and feature.endswith(suffix):
            return "", f"{describe_feature(feature.removeprefix(prefix).removesuffix(suffix))[1]}, of {subject}"
    return next(
        (unit, match.expand(description))
        for pattern, (unit, description) in _DESCRIPTIONS.items()
        if (match := re.fullmatch(pattern, feature))
    )
