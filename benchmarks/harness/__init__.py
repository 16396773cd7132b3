"""What the benchmarks share: tables, timing, reference data and running the command."""
