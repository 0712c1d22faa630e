"""Simulation of star catalogues."""
