"""The model of a problem with unknown fields, which are held while the others are fitted."""

import attrs
from torch import Tensor
from torch.nn.functional import pad

from pinn_solver.patchwork.rows.model import Model
from scale_correction import Rows, SparseJacobian
from scale_correction.dissection import Dissection


@attrs.frozen(eq=False, slots=False)
class HeldJacobian(SparseJacobian):
    """Its steps move only the first weights of each block, for which `free` has the slopes."""

    free: SparseJacobian

    @property
    def plan(self) -> Dissection:
        return self.free.plan

    def solve(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        step, left = self.free.solve(residual)
        self.solves.append(self.free.solves.pop())
        return self._widened(step), left

    def inverse(self, gradient: Tensor) -> Tensor:
        return self._widened(self.free.inverse(gradient[..., : self.free.links[0].slopes.shape[2]]))

    def _widened(self, step: Tensor) -> Tensor:
        return pad(step, (0, self.links[0].slopes.shape[2] - step.shape[-1]))


class HeldModel(Model):
    @property
    def free(self) -> int:
        """The number of fields that are fitted. They come first."""
        return self.shape[1] - len(self.system.problem.unknown_fields)

    def _sparse(
        self, positions: Tensor, rows: list[Rows], links: tuple[Rows, Rows]
    ) -> HeldJacobian:
        def narrowed(part: Rows) -> Rows:
            return Rows(part.blocks, part.slopes[..., : self.free * self.shape[2]].contiguous())

        free = SparseJacobian(
            positions, [*map(narrowed, rows)], (narrowed(links[0]), narrowed(links[1]))
        )
        return HeldJacobian(positions, rows, links, free)
