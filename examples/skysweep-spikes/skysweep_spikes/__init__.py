"""An example plug-in for skysweep: one search and one file format."""
