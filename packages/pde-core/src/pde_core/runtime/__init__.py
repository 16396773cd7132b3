"""What every method needs while it runs: settings, memory, parameters and lattices."""
