"""One deep network for each time window: its inputs, its training and its error."""
