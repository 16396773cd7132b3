"""The patchwork network on a problem: its rows, its tree, and the run that adapts them."""
