"""Active learning: each answer improves the next suggestion."""
