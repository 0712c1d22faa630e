"""From archive files to a survey store, by an external sort on Dask."""
