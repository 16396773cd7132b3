"""Seeded traps: problems with a feature that is easy to miss, and their exact answers.

Each kind works out its answers on the unit box and the unit time, and writes its file in units
that are drawn at random. Nothing here imports a solver.
"""
