"""The review app: a Starlette server, and the single-page client in `static`."""
