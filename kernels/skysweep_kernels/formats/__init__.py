"""Kernels that decode file formats."""
