"""Kernels for light curves."""
