"""Waves that no grid could afford: a slug of a millionth of its pipe, or a pluck as narrow."""

from pde_core import Problem
from pde_core.language.integrals import integrals_in
from pde_core.language.quantities import read_quantities
from pde_solvers.characteristics.waves import read_waves
from pde_solvers.stepping import Unfit
from pde_solvers.volumes.family import VolumeFamily


class CharacteristicFamily(VolumeFamily):
    """A simulation traces its `waves`. Its cells and steppers serve only those who ask for them."""

    description = "waves traced along their characteristics"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.waves = read_waves(problem, self.evolution, self.rules)
        if integrals_in(*(each.expression for each in read_quantities(problem).values())):
            raise Unfit("the rules of integral() do not follow a wave")
        if problem.domain.periodic and any(start.growth != 0 for start in self.waves.starts):
            raise Unfit("a ring that is struck may drift as a whole")
