"""Real servers that the tests start for themselves, on loopback."""
