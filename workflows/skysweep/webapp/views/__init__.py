"""The endpoints that every store has, with one module for each part of the page."""
