"""Incompressible flow on a staggered grid. `family.StaggeredFlow` is the entry point."""
