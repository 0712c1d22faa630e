"""Kernels for flares."""
