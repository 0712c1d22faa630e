"""Kernels for streams."""
