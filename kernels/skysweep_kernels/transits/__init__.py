"""Kernels for transits."""
