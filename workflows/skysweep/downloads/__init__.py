"""Getting regions and stars from the public archives."""
