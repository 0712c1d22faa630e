"""One backend for each kind of cluster."""
