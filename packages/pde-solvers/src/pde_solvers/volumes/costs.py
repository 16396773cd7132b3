"""Nominal seconds of one core. They only decide which resolution is worth running."""

import attrs


@attrs.frozen
class Growth:
    """factor · unknowns^power"""

    factor: float
    power: float = 1

    def __call__(self, unknowns: int) -> float:
        return float(self.factor * unknowns**self.power)


STAGE, DIFFERENCING, DIFFERENCE = 2e-5, 6e-5, 8e-9
"""An explicit stage: its overhead, and along each axis that of a channel and of an unknown."""

WENO_SWEEP, WENO_VALUE = 6e-4, 1.5e-7
"""A step of WENO along each axis: its overhead, and an unknown."""

GUARDS = 2e-4
"""What the guards against vacuum add to that overhead, for each channel but the first."""

STEADY_START = 0.1
STEADY = Growth(1e-5), Growth(2e-5), Growth(3e-7, 1.4), Growth(1e-6, 1.3)
GRADED = Growth(1e-5), Growth(1e-5), Growth(3e-7, 1.3), Growth(4e-5)
"""A steady solve, by dimensions. Sparse factors fill in, but multigrid in a solid is linear."""

SEPARATED, SEPARATED_STEP = Growth(5e-6), Growth(4e-7)
"""A steady solve and an implicit step, where the Jacobian is a sum over the axes."""

FRONT_STEP, FRONT = 2e-3, (Growth(0), Growth(3e-6), Growth(2e-6, 1.15), Growth(1e-6, 1.6))
"""A step across a front: its overhead along each axis, and by dimensions its factorisations."""

RADAU = 2
"""The factor on a step of three stages, with a real and a complex factorisation."""

EVALUATION, NONLINEAR_EVALUATIONS, STEPS_PER_SOLVE = 4e-4, 3, 8
"""An implicit step: a rate's overhead, the rates that it needs, and how many cost one solve."""
