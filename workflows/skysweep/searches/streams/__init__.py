"""The blind search for stellar streams. docs/streams.md describes the method."""
