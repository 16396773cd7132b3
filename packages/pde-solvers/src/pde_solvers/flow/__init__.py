"""Incompressible flow on a staggered grid. `family.FlowFamily` is the entry point."""
