"""Sweep whole sky surveys for what nobody has found yet."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `skysweep --help` and a query do not wait for Dask or numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
