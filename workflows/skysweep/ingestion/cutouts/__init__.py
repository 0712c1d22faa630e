"""Ingest of cutouts."""
