"""Networks on grids of one to three dimensions. Each starts as zero, so as the plain solver."""
