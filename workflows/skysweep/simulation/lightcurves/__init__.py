"""Simulation of light curves."""
