"""HTML reports that work offline."""
