"""The one Dask engine: checkpointed stages of tasks, and sweeps of patches built on them."""
