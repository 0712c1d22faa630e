"""Running a search from its inputs to a committed result."""
