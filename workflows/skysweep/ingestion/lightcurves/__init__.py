"""Ingest of light curves."""
