"""Errors, file systems, geometry and time systems, on which every other package builds."""
