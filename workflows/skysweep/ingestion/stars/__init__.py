"""Ingest of star catalogues."""
