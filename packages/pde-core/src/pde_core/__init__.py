"""What a problem is: expressions, geometry, conditions, scaling and jets."""

__version__ = "0.3.0"
