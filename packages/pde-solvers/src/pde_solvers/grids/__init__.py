"""Tensor-product grids, and fields and expressions on them."""
