"""From the structure of a problem to the settings of its training."""
