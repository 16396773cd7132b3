"""What joins each method to a run folder."""
