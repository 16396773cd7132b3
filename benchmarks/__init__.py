"""Measurements against targets. Run one with `nox -s benchmarks -- NAME [CASE...]`."""
