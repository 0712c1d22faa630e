"""numba kernels on plain arrays. They are serial and release the GIL; Dask supplies the parallelism."""
