"""Fitted models, which know nothing of labels or of any one search."""
