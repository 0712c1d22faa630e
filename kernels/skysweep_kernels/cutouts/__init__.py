"""Kernels for cutouts."""
