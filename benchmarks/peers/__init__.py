"""Other programs for the same problems. They are needed only to run the benchmarks."""
