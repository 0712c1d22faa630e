"""Kernels for models."""
