"""Classifiers that learn from the label base which objects are artefacts."""
