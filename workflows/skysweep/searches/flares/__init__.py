"""The flare search."""
