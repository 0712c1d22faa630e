"""One package for each search."""
