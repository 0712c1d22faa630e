"""Ingest of feature tables."""
