"""Simulated surveys with known answers, for the demo, tests, benchmarks and injection."""
