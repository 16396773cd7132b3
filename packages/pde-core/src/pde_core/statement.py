"""A problem as it is stated: fields, equations, domain and conditions."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.forms import Form
from pde_core.geometry import Domain, Place
from pde_core.inner import InnerCondition, InnerPlace, Source, one_sided, without_plain_jumps
from pde_core.language.draws import Draw
from pde_core.language.expressions import Scope
from pde_core.language.integrals import IntegralSymbol, integrals_in
from pde_core.language.measurements import Measurements
from pde_core.loading import Loader
from pde_core.structure import Flow, flow_in, time_orders
from pde_core.symbols import partials


@attrs.frozen
class Equation:
    text: str
    residual: sympy.Expr
    """Left minus right, with definitions substituted and operators expanded."""
    written: sympy.Expr
    """The same, with the outermost derivatives of compound terms left as `Slope`s."""


@attrs.frozen
class Condition:
    text: str
    residual: sympy.Expr
    place: Place


@attrs.frozen(eq=False)
class Eigen:
    """What `[eigen]` asks for. The equations are linear in μ, a `power` of the eigenvalue λ."""

    value: str
    count: int
    near: float
    power: float
    one: "Problem"
    """That of a single mode, whose only unknown is μ."""


@attrs.frozen(eq=False)
class Problem:
    title: str
    fields: tuple[str, ...]
    domain: Domain
    equations: tuple[Equation, ...]
    conditions: tuple[Condition, ...]
    guess: Mapping[str, sympy.Expr]
    """By field, the `initial` of a steady problem: where to start, as a function of coordinates."""
    exact: Mapping[str, sympy.Expr]
    tolerance: float
    unknowns: Mapping[str, float]
    """Starting guesses. Expressions hold `variable(name)`."""
    unknown_fields: Mapping[str, float]
    """Starting guesses for the last of `fields`, which only the data determine."""
    data: tuple[Measurements, ...]
    points: Tensor | None
    """Collocation points `(n, d)` from `training.points_file`."""
    random: Mapping[str, Draw]
    quantities: Mapping[str, Any]
    settings: Mapping[str, Mapping[str, Any]]
    """The method tables as written; each method reads its own."""
    document: dict[str, Any]
    scope: Scope
    show: object = attrs.field(factory=list)
    """As written. `language.shown` reads it."""
    forms: frozenset[Form] = frozenset()
    """Those that it uses."""
    inner: tuple[InnerCondition, ...] = ()
    """The conditions at places inside the domain, which `conditions` leaves out."""
    sources: tuple[Source, ...] = ()
    """The terms with a `delta`, which `equations` leave out."""
    constraints: tuple[Equation, ...] = ()
    """Equations between numbers, which hold fields only in integrals."""
    complex_fields: Mapping[str, tuple[str, str]] = attrs.field(factory=dict)
    """For each, its real and its imaginary part, which are among `fields`."""
    eigen: Eigen | None = None
    """With it, the fields are those of every mode in turn, and the unknowns their eigenvalues."""
    loader: Loader | None = None
    """That of its files, to read it again at one value of its parameters."""

    def forms_beyond(self, taken: Collection[Form]) -> list[Form]:
        """What a method that has a rule for `taken` must refuse."""
        return [form for form in Form if form in self.forms and form not in taken]

    @property
    def coordinates(self) -> tuple[str, ...]:
        return self.domain.coordinates

    @property
    def residuals(self) -> list[sympy.Expr]:
        """Of the equations, and then of the conditions, the sources and the constraints."""
        outer = [e.residual for e in self.equations] + [c.residual for c in self.conditions]
        inner = [one_sided(condition.residual) for condition in self.inner]
        strengths = [source.strength for source in self.sources]
        return outer + inner + strengths + [each.residual for each in self.constraints]

    @functools.cached_property
    def integrals(self) -> list[IntegralSymbol]:
        """All that `residuals` hold, with those inside others."""
        return integrals_in(*self.residuals, nested=True)

    @property
    def inner_places(self) -> list[InnerPlace]:
        """Those of the inner conditions, and of the sources."""
        return list(dict.fromkeys([c.place for c in self.inner] + [s.place for s in self.sources]))

    @functools.cached_property
    def flow(self) -> Flow | None:
        """That of a problem with modes is in `eigen.one`."""
        if self.eigen:
            return None
        return flow_in([equation.residual for equation in self.equations], self.fields, self.domain)

    @functools.cached_property
    def floating_fields(self) -> tuple[str, ...]:
        """Those that only appear differentiated in space, so that nothing fixes their level."""
        stated = [equation.residual for equation in (*self.equations, *self.constraints)]
        stated += [condition.residual for condition in self.conditions]
        stated += [without_plain_jumps(condition.residual) for condition in self.inner]
        stated += [source.strength for source in self.sources]
        anchored = {s.field for s in partials(*stated) if not s.axes.strip("t")}
        anchored |= {measured.field for measured in self.data}
        return tuple(field for field in self.fields if field not in anchored)

    @functools.cached_property
    def time_orders(self) -> Mapping[str, int]:
        """For each field, its highest order of differentiation in time in the equations."""
        return time_orders(equation.residual for equation in self.equations)

    @functools.cached_property
    def is_linear(self) -> bool:
        return not any(partials(r.diff(s)) for r in self.residuals for s in partials(r))

    def conditions_on(self, *fields: str) -> list[Condition]:
        """Those that hold any of `fields`, or a derivative of one."""
        return [c for c in self.conditions if any(s.field in fields for s in partials(c.residual))]

    def parse(self, text: str) -> sympy.Expr:
        return self.scope.expression(text)

    def number(self, value: object) -> float:
        return self.scope.number(value)

    def one_draw(self, seed: int = 0) -> dict[sympy.Symbol, Tensor]:
        """One value `(1,)` of every symbol of `[random]`."""
        return self.drawn(torch.Generator().manual_seed(seed), 1)

    def drawn(self, generator: torch.Generator, batch: int) -> dict[sympy.Symbol, Tensor]:
        """`batch` values of every symbol of `[random]`."""
        samples = [draw.sample(generator, batch) for draw in self.random.values()]
        return {symbol: values for sample in samples for symbol, values in sample.items()}
