"""Fitting formulas to light curves, and searching for a formula that suits several."""
