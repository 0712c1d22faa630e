"""Zarr stores: surveys in HEALPix order, and the results of searches."""
