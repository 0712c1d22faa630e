"""What a search declares about itself, and the discovery of built-in and plug-in searches."""
