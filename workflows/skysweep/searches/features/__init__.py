"""The computation of light-curve features."""
