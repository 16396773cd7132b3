"""What every method needs while it runs: settings, memory and parameters."""
