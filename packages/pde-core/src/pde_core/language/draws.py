"""`[random]`: values drawn from the seed, once per trajectory."""

from collections.abc import Callable
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.symbols import variable

MAX_COUNT = 100


@attrs.frozen
class Draw:
    name: str
    distribution: str
    """"uniform" over a range, "normal" with a mean and a deviation, or "choice" from a list."""
    numbers: tuple[float, ...]
    count: int | None
    """How many values `sum(...)` runs over, or None for a single one."""

    @property
    def symbols(self) -> list[sympy.Symbol]:
        if self.count is None:
            return [variable(self.name)]
        return [variable(f"{self.name}.{index}") for index in range(self.count)]

    def sample(self, generator: torch.Generator, batch: int) -> dict[sympy.Symbol, Tensor]:
        shape = (len(self.symbols), batch)
        numbers = torch.tensor(self.numbers, dtype=torch.float64)
        values = numbers.new_empty(shape)
        if self.distribution == "choice":
            values = numbers[torch.randint(len(numbers), shape, generator=generator)]
        elif self.distribution == "uniform":
            values.uniform_(*self.numbers, generator=generator)
        else:
            values.normal_(*self.numbers, generator=generator)
        return dict(zip(self.symbols, values, strict=True))


def read_draw(name: str, entry: object, number: Callable[[Any], float]) -> Draw:
    table = dict(entry) if isinstance(entry, dict) else {}
    count = table.pop("count", None)
    if count is not None and not (type(count) is int and 1 <= count <= MAX_COUNT):
        raise ProblemError(f"count must be a whole number from 1 to {MAX_COUNT}")
    match [(key, [*map(number, raw)]) for key, raw in table.items() if isinstance(raw, list)]:
        case [("uniform", [low, high])] if 0 <= high - low < 1e300 and len(table) == 1:
            return Draw(name, "uniform", (low, high), count)
        case [("normal", [mean, deviation])] if deviation > 0 and len(table) == 1:
            return Draw(name, "normal", (mean, deviation), count)
        case [("choice", [_, *_] as values)] if len(table) == 1:
            return Draw(name, "choice", tuple(values), count)
    raise ProblemError(
        "write { uniform = [low, high] }, { normal = [mean, deviation] } or { choice = [..] },"
        " with an optional count"
    )
