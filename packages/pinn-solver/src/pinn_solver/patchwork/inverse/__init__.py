"""Unknown numbers and fields on a patchwork."""
