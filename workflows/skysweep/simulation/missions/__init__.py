"""Simulation of Kepler and TESS light curves."""
