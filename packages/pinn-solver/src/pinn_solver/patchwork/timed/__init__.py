"""A patchwork through time: in windows of boxes, or in implicit steps."""
