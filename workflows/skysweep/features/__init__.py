"""Features of light curves: the named sets, their computation, and feature matrices."""
