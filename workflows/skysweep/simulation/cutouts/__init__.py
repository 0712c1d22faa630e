"""Simulation of cutouts."""
