"""Apart from the package's own module, which imports those that name the version."""

__version__ = "0.3.0"
