"""Compilation, SIMD types and statistics that the other kernels share."""
