"""All that must hold on a surface inside the domain.

By default, every field is as smooth as its equations make it, with their fluxes in place of the top
derivatives. A source makes a flux jump. A condition takes the place of the continuity that it
speaks of, or if it holds no jump, of the one that would have to react to it.
"""

from collections.abc import Iterator, Sequence

import attrs
import sympy

from pde_core.analysis.fluxes import Across, nesting, steepness
from pde_core.errors import ProblemError, located
from pde_core.inner import InnerCondition, InnerPlace, Jump, Source
from pde_core.language.operators import Slope, interfaces, jumping_flux
from pde_core.statement import Equation, Problem
from pde_core.symbols import Partial, partial, partials

_Key = tuple[str, int]
"""A field, and an order of its derivative along the normal."""


@attrs.frozen
class Surface:
    """All that is said of one plane, or of one curved surface."""

    place: InnerPlace
    """The whole of it."""
    stated: tuple[InnerCondition, ...]
    sources: tuple[Source, ...]


def surfaces_of(problem: Problem) -> list[Surface]:
    def key(place: InnerPlace) -> object:
        """Two ways to write a plane may differ by round-off."""
        ranges = ((axis, at, *problem.domain.bounds[axis]) for axis, at in place.at.items())
        return (
            tuple((a, round((at - low) / (high - low), 11)) for a, at, low, high in ranges)
            or place.level
        )

    places = {key(each): each for each in reversed(problem.inner_places) if each.level is not None}
    return [
        Surface(
            attrs.evolve(place, part=sympy.S.One),
            tuple(each for each in problem.inner if key(each.place) == own),
            tuple(each for each in problem.sources if key(each.place) == own),
        )
        for own, place in places.items()
    ]


def check_surfaces(problem: Problem) -> None:
    """Refuse what `residuals_across` has no rule for."""
    for surface in surfaces_of(problem):
        across = Across(problem, surface.place.axis)
        with located("equations"):
            residuals_across(across, [], surface.sources)
        for place in dict.fromkeys(each.place for each in surface.stated):
            with located(f"conditions.{place.name}"):
                stated = [each for each in surface.stated if each.place is place]
                residuals_across(across, stated, surface.sources)


def residuals_across(
    across: Across, stated: Sequence[InnerCondition], sources: Sequence[Source]
) -> list[sympy.Expr]:
    """Each is a mean over both sides, as an `InnerCondition`'s is."""
    kept = _continuities(across, sources)
    touched = []
    for condition in sorted(stated, key=lambda each: not each.residual.has(Jump)):
        jumped = [jump.args[0] for jump in condition.residual.atoms(Jump)]
        if jumped or condition.releases:
            named = _leading(across, jumped or [condition.residual])
            wanted = named if jumped else [k for key in named for k in _reaction(across, key, kept)]
            # Where those are gone, as with two laws on the values, the highest that is left.
            fields = {field for field, _ in wanted}
            others = sorted((key for key in kept if key[0] in fields), key=lambda key: -key[1])
            left = [key for key in (*wanted, *others) if key in kept]
            if left and not isinstance(kept.pop(left[0]), Jump) and jumped:
                raise ProblemError(
                    f"{condition.text!r} would override a delta(...) at the same place; write the"
                    " source into the condition"
                )
            if not across.axis and len(named) > 1:
                touched += [(condition, key) for key in wanted]
    for condition, (field, _) in (each for each in touched if each[1] in kept):
        raise ProblemError(
            f"{condition.text!r} mixes several fields, so it is not clear what stays continuous of"
            f" {field}. Give a jump(...) for every component"
        )
    return [*kept.values(), *(condition.residual for condition in stated)]


def _leading(across: Across, expressions: Sequence[sympy.Expr]) -> list[_Key]:
    top = across.order(*expressions)
    symbols = (symbol for symbol in partials(*expressions) if across.order(symbol) == top)
    return list(dict.fromkeys((symbol.field, top) for symbol in symbols))


def _continuities(across: Across, sources: Sequence[Source]) -> dict[_Key, sympy.Expr]:
    problem, orders = across.problem, across.orders
    kept = {
        (field, order): Jump(across.derivative(partial(field), order))
        for field, top in orders.items()
        for order in range(top)
    }
    loads = [[s for s in sources if s.equation == n] for n in range(len(problem.equations))]
    in_flux = [bool(own) or _is_flux(across, e) for e, own in zip(problem.equations, loads)]
    # A field with one derivative, and that only within fluxes, may jump: a pressure or a stress.
    pinned = {
        symbol.field
        for equation, conserves in zip(problem.equations, in_flux, strict=True)
        for symbol in partials(equation.residual)
        if across.order(symbol) and not conserves
    }
    for field in (field for field, top in orders.items() if top == 1 and field not in pinned):
        del kept[field, 0]
    for number, field in enumerate(_owners(across)):
        equation, top = problem.equations[number], across.order(problem.equations[number].residual)
        if loads[number] and not field:
            raise ProblemError(
                f"nothing in {equation.text!r} can take up delta(...): that needs a field's highest"
                " derivative across the place"
            )
        if in_flux[number]:
            owned = field and not (top == 1 and field in pinned)
            for depth, residual in enumerate(flux_jumps(across, equation, loads[number])):
                kept[field if owned else f"[{number}]", top - 1 - depth] = residual
    return kept


def flux_jumps(across: Across, equation: Equation, sources: Sequence[Source]) -> list[sympy.Expr]:
    """That its flux, and any moment, jump by what `sources` bring."""
    depth = max(1, nesting(equation.written), *(1 + source.order for source in sources))
    depth = min(depth, across.order(equation.residual)) if across.axis != "t" else 1
    lead, spikes = across.lead(equation, depth), dict.fromkeys(range(depth), sympy.S.Zero)
    for source in sources:
        spikes[source.order] += source.strength / lead / steepness(source.place.level)
    loads = across.cancelling(spikes, depth)
    return [Jump(flux) + load for flux, load in zip(across.fluxes(equation, depth), loads)]


def _is_flux(across: Across, equation: Equation) -> bool:
    """Whether the fields' own derivatives would not do: a flux jumps, or holds a pressure."""
    if across.axis == "t" or not across.order(equation.residual):
        return False
    if jumping_flux(equation.written):
        return True
    steep = [symbol for symbol in partials(equation.residual) if across.order(symbol)]
    loose = [symbol for symbol in steep if across.orders[symbol.field] == 1]
    if not loose or len({symbol.field for symbol in steep}) == 1:
        return False
    lead, top = across.lead(equation), across.order(equation.residual)
    bare = equation.written.xreplace(dict.fromkeys(equation.written.atoms(Slope), sympy.S.Zero))
    factors = [bare.diff(s) / lead for s in steep if s in loose or across.order(s) == top]
    return not any(each.has(Partial) or interfaces(each) for each in factors)


def _owners(across: Across) -> list[str]:
    """For each equation, the field whose top derivative it settles, or ""."""
    choices = [
        [field for field, top in _leading(across, [e.residual]) if 0 < top == across.orders[field]]
        for e in across.problem.equations
    ]
    owners = [""] * len(choices)
    for number in sorted(range(len(choices)), key=lambda number: len(choices[number])):
        owners[number] = next((field for field in choices[number] if field not in owners), "")
    return owners


def _reaction(across: Across, held: _Key, kept: dict[_Key, sympy.Expr]) -> Iterator[_Key]:
    """What must be free to jump: on a beam, the shear if it is held, the moment if its slope is."""
    defines = dict(_definitions(across))
    chain = [held[0]]
    while chain[-1] in defines and defines[chain[-1]] not in chain:
        chain.append(defines[chain[-1]])
    defined_by = {field: base for base, field in defines.items()}
    while chain[0] in defined_by and defined_by[chain[0]] not in chain:
        chain.insert(0, defined_by[chain[0]])
    keys = [(field, order) for field in chain for order in range(across.orders[field])]
    if held not in keys or (opposite := keys[-1 - keys.index(held)]) == held:
        return
    own = held[0], across.orders[held[0]] - 1 - held[1]
    if len(across.problem.domain.space) > 1 and own != opposite and {own, opposite} <= set(kept):
        raise ProblemError(
            f"it is not clear whether {held[0]} or {opposite[0]} reacts to this. Say with jump(...)"
            " = 0 what stays continuous"
        )
    yield from (opposite, own)


def _definitions(across: Across) -> Iterator[tuple[str, str]]:
    """Each field whose equation only gives its top derivative a name, as M = EI w_xx does."""
    equations, owners = across.problem.equations, _owners(across)
    for equation, field in zip(equations, owners, strict=True):
        bare = [s for s in partials(equation.residual) if s.field != field or not s.axes.strip("t")]
        if len(bare) == 1 and not bare[0].axes and (name := bare[0].field) != field:
            its_own = equations[owners.index(name)].residual if name in owners else partial(name)
            if field and all(s.axes.strip("t") for s in partials(its_own) if s.field == name):
                yield field, name
