"""A run in its folder: starting, stepping, saving and resuming it."""
