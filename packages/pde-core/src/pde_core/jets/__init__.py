"""Forward jets: the derivatives of a plain module in one pass."""
