"""One run for every family of solvers: the choice, the resolution, the error and the frames."""
