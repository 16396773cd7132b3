"""From a syntax tree to a sympy expression, node by node, with the names that a problem defines."""

import ast
import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence

import attrs
import sympy

from pde_core.axes import Names, readings
from pde_core.errors import ProblemError, located, suggestion
from pde_core.geometry.shapes import Shape
from pde_core.inner import delta, jump
from pde_core.language import algebra, complex_numbers
from pde_core.language.algebra import BINARY_FUNCTIONS, Value, checked, scalar
from pde_core.language.complex_numbers import UNIT, linearly, tidied
from pde_core.language.integrals import at_outer_point, integral
from pde_core.language.operators import MAX_ORDER, Operators, expanded
from pde_core.language.shape_levels import inside
from pde_core.language.syntax import Tree, parse_tree, part_names
from pde_core.symbols import AXES, SPACE, USUAL_SPACE, Where, coordinate, normal

FUNCTIONS = algebra.FUNCTIONS | complex_numbers.FUNCTIONS
_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_OPERATORS = (
    *("lap", "grad", "div", "dot", "diff", "where", "inside", "jump", "delta", "sum"),
    *("integral", "outer"),
)


@attrs.define
class Scope:
    """The names that expressions may use. A user's own names win over the built-in ones."""

    coordinates: tuple[str, ...] = ()
    axisymmetric: bool = False
    symbols: Mapping[str, sympy.Expr] = attrs.field(factory=dict)
    """Fields, unknowns and anything else that is already an expression."""
    definitions: Mapping[str, str | float] = attrs.field(factory=dict)
    series: Mapping[str, Sequence[sympy.Expr]] = attrs.field(factory=dict)
    """Names with several values, which `sum(...)` runs over."""
    verbatim: bool = False
    """As in `Operators`."""
    names: Names = attrs.field(factory=dict)
    """Those of `coordinates`, where the file has its own."""
    imaginary: bool = False
    """Whether `i` is the imaginary unit."""
    backwards: bool = False
    """Whether the code's time is the negative of the file's."""
    shapes: Mapping[str, Shape] = attrs.field(factory=dict)
    _resolved: dict[tuple[str, int | None], Value] = attrs.field(factory=dict, init=False)
    _resolving: list[str] = attrs.field(factory=list, init=False)
    _term: int | None = attrs.field(default=None, init=False)

    @property
    def operators(self) -> Operators:
        space = tuple(axis for axis in self.coordinates if axis in SPACE)
        return Operators(space, self.axisymmetric, self.verbatim)

    @property
    def axes(self) -> dict[str, str]:
        """The coordinates, by the names that the file gives them."""
        return {self.names.get(axis, axis): axis for axis in self.coordinates}

    def axis(self, name: str) -> str:
        """The axis in space or time that the file calls `name`."""
        if name not in self.axes:
            raise ProblemError(f"[domain] has no axis '{name}'. {suggestion(name, self.axes)}")
        if self.axes[name] not in AXES:
            raise ProblemError(f"'{name}' is a parameter, and no axis")
        return self.axes[name]

    def value(self, text: str) -> Value:
        """A scalar or a vector, real or complex, with its `Slope`s."""
        return self._define(text)

    def written(self, text: str) -> sympy.Expr:
        """With its `Slope`s."""
        real, *imaginary = self.parts(text)
        if imaginary:
            raise ProblemError(
                f"{text!r} is complex, and a real value is needed; take its re(), im() or abs()"
            )
        return real

    def parts(self, text: str) -> list[sympy.Expr]:
        """With their `Slope`s: the real part, and the imaginary one unless it is zero."""
        real, imaginary = complex_numbers.parts(scalar(self._define(text)))
        return [real] if imaginary == 0 else [real, imaginary]

    def expression(self, text: str) -> sympy.Expr:
        return checked(expanded(self.written(text)))

    def residuals(self, text: str) -> list[sympy.Expr]:
        """Left minus right of an equation, one for each component and each complex part."""

        def difference(tree: Tree) -> Value:
            match tree.root:
                case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                    return algebra.subtract(self._value(left, tree), self._value(right, tree))
            raise ProblemError(f"{text!r} is no equation: it needs exactly one '='")

        components = algebra.components(self._read(text, difference))
        return [part for each in components for part in complex_numbers.equations(each)]

    def indicator(self, text: str) -> sympy.Expr:
        """1 where the comparison `text` holds, and 0 elsewhere."""
        one, zero = sympy.S.One, sympy.S.Zero
        return scalar(
            tidied(self._read(text, lambda tree: self._branch(tree.root, tree, one, zero)))
        )

    def number(self, value: object) -> float:
        """A finite number, given as one or as a constant expression."""
        if isinstance(value, str):
            if not (constant := self.expression(value)).is_Number:
                raise ProblemError(f"{value!r} must be a constant")
            return float(constant)
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e308:
            raise ProblemError(f"{value!r} must be a finite number")
        return float(value)

    def _read(self, text: str, build: Callable[[Tree], Value]) -> Value:
        try:
            return build(parse_tree(text))
        except RecursionError:
            raise ProblemError("the expression and its definitions nest too deeply") from None

    def check_definitions(self) -> None:
        """Read every definition, used or not."""
        for name in self.definitions:
            if self.series:
                self._read(name, lambda tree: self._sum(tree.root, tree))
            else:
                self.lookup(name)

    def lookup(self, name: str) -> Value:
        if (value := self._own(name)) is not None:
            return value
        if name in self.axes:
            return self._way(name) * coordinate(self.axes[name])
        if name in _CONSTANTS:
            return algebra.number(_CONSTANTS[name])
        if name == "i" and self.imaginary:
            return UNIT
        if name[0] == "n" and (axis := self.axes.get(name[1:], "")) in SPACE:
            return normal(axis)
        if (value := self._subscripted(name)) is not None:
            return value
        raise ProblemError(self._on_unknown(name))

    def _on_unknown(self, name: str) -> str:
        if name in (*USUAL_SPACE, "t"):
            return f"'{name}' is not a coordinate here; [domain] gives the coordinates"
        own = (re.sub(r"^(?:re|im)\((.*)\)$", r"\1", symbol) for symbol in self.symbols)
        hint = suggestion(name, [*own, *self.definitions, *self.series, *self.axes, "pi"])
        if name in ("i", "j", "I") and self.imaginary:
            hint = f"The imaginary unit is i. {hint}"
        elif name == "i":
            hint = 'It is the imaginary unit once fields are listed as complex = ["u"].'
        return f"unknown name '{name}'. {hint} Define it in [definitions]."

    def _subscripted(self, name: str) -> Value | None:
        """The derivative that a name such as u_xx or u_age stands for, if any."""
        names = {axis: own for own, axis in self.axes.items() if axis in AXES} | {"n": "n"}
        for cut in reversed([index for index, letter in enumerate(name[:-1]) if letter == "_"]):
            stem, suffix = name[:cut], name[cut + 1 :]
            found = readings(suffix, names)
            strays = [letter for letter in suffix if letter not in names.values()]
            if not found and not set(strays) <= {*USUAL_SPACE, "t"}:
                continue
            if (value := self._own(stem)) is None:
                continue
            with located(name):
                if not found:
                    return self._diff(value, strays[0])
                if found[1:]:
                    raise ProblemError(f"can be read in two ways; write diff({stem}, ...)")
                if len(found[0]) > MAX_ORDER:
                    raise ProblemError(f"is past the limit of order {MAX_ORDER}")
                return functools.reduce(self._diff, map(names.__getitem__, found[0]), value)
        return None

    def _own(self, name: str) -> Value | None:
        if name in self.symbols:
            return self.symbols[name]
        if (halves := part_names(name))[0] in self.symbols:
            return complex_numbers.joined(*(self.symbols[half] for half in halves))
        if name in self.series:
            if self._term is None:
                raise ProblemError(f"'{name}' has several values, so it belongs inside sum(...)")
            return self.series[name][self._term]
        if name not in self.definitions:
            return None
        if (name, self._term) not in self._resolved:
            if name in self._resolving:
                circle = " -> ".join([*self._resolving, name])
                raise ProblemError(f"the definitions go in a circle: {circle}")
            self._resolving.append(name)
            try:
                self._resolved[name, self._term] = self._define(self.definitions[name])
            except ProblemError as error:
                if str(error).startswith("definitions."):  # the innermost one is the cause
                    raise
                raise ProblemError(f"definitions.{name}: {error}") from None
            finally:
                self._resolving.pop()
        return self._resolved[name, self._term]

    def _define(self, definition: object) -> Value:
        if isinstance(definition, list):
            return algebra.vector(map(self._define, definition))
        if isinstance(definition, str):
            return self._read(definition, lambda tree: self._value(tree.root, tree))
        return algebra.number(self.number(definition))

    def _diff(self, value: Value, name: str) -> Value:
        if name == "n":
            return linearly(self.operators.along_normal, value)
        if name not in self.axes:
            raise ProblemError(f"cannot differentiate along '{name}': [domain] has no such axis")
        if self.axes[name] not in AXES:
            raise ProblemError(f"cannot differentiate along the parameter '{name}'")
        slope = linearly(lambda part: self.operators.diff(part, self.axes[name]), value)
        return algebra.multiply(self._way(name), slope)

    def _way(self, name: str) -> sympy.Expr:
        return sympy.Integer(-1 if self.backwards and name == "t" else 1)

    def _value(self, node: ast.expr, tree: Tree) -> Value:
        match node:
            case ast.Name(id=key):
                leaf = tree.leaves[key]
                return self.lookup(leaf) if isinstance(leaf, str) else algebra.number(leaf)
            case ast.List(elts=[_, *_] as parts):
                return algebra.vector(self._value(part, tree) for part in parts)
            case ast.UnaryOp(op=sign, operand=operand):
                factor = sympy.Integer(-1 if isinstance(sign, ast.USub) else 1)
                return algebra.multiply(factor, self._value(operand, tree))
            case ast.BinOp(left=left, op=operator, right=right):
                a, b = self._value(left, tree), self._value(right, tree)
                return tidied(_arithmetic(operator, a, b))
            case ast.Call(func=ast.Name(id=key), args=arguments):
                return tidied(self._call(str(tree.leaves[key]), arguments, tree))
            case ast.Call():
                raise ProblemError("two brackets touch: write products with '*'")
        raise ProblemError("a value is missing, or a comparison stands outside where(...)")

    def _branch(self, test: ast.expr, tree: Tree, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        match test:
            case ast.BoolOp(op=operator, values=[first, *rest]):
                remainder = ast.BoolOp(operator, rest) if rest[1:] else rest[0]
                other = self._branch(remainder, tree, a, b)
                both = isinstance(operator, ast.And)
                return self._branch(first, tree, *((other, b) if both else (a, other)))
            case ast.Compare(ops=operators) if not any(isinstance(o, ast.Eq) for o in operators):
                sides = [scalar(self._value(side, tree)) for side in (test.left, *test.comparators)]
                for order, (left, right) in zip(operators, itertools.pairwise(sides), strict=True):
                    level = left - right if isinstance(order, ast.Gt | ast.LtE) else right - left
                    strict = isinstance(order, ast.Gt | ast.Lt)
                    a = checked(Where(checked(level), *((a, b) if strict else (b, a))))
                return a
            case ast.Call(func=ast.Name(id=key), args=[ast.Name(id=shape)]):
                if tree.leaves[key] == "inside":
                    return checked(self._inside(str(tree.leaves[shape]), a, b))
        raise ProblemError(
            "a test is inside(shape), or compares with <, <=, > or >=; 'and' and 'or' join tests"
        )

    def _inside(self, name: str, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        if name not in self.shapes:
            raise ProblemError(f"[shapes] has no '{name}'. {suggestion(name, self.shapes)}")
        return inside(self.shapes[name], self.operators.space, a, b)

    def _call(self, name: str, nodes: list[ast.expr], tree: Tree) -> Value:
        match name, nodes:
            case "where", [test, yes, no]:
                a, b = (scalar(self._value(node, tree)) for node in (yes, no))
                return self._branch(test, tree, a, b)
            case "diff", [node, *axes] if axes and all(isinstance(a, ast.Name) for a in axes):
                names = (str(tree.leaves[a.id]) for a in axes if isinstance(a, ast.Name))
                return functools.reduce(self._diff, names, self._value(node, tree))
            case "inside" | "jump" | "delta", _ if name in (*self.symbols, *self.definitions):
                raise ProblemError(
                    f"the file defines '{name}', so it is no function. Write products with '*',"
                    " or give it another name."
                )
            case "inside", [ast.Name(id=shape)]:
                return self._inside(str(tree.leaves[shape]), sympy.S.One, sympy.S.Zero)
            case "integral", [node, *along]:
                return self._integral(self._value(node, tree), along, tree)
            case "sum", [node] if self.series:
                return self._sum(node, tree)
        if name not in (known := [*FUNCTIONS, *BINARY_FUNCTIONS, *_OPERATORS]):
            raise ProblemError(
                f"unknown function '{name}'. {suggestion(name, known)} Write products with '*'."
            )
        match name, [self._value(node, tree) for node in nodes]:
            case "lap" | "grad" | "div", [value]:
                return linearly(getattr(self.operators, name), value)
            case "jump", [value]:
                return linearly(functools.partial(algebra.each, jump), value)
            case "outer", [value]:
                return linearly(functools.partial(algebra.each, at_outer_point), value)
            case "delta", [value]:
                return delta(scalar(value))
            case "dot", [a, b]:
                return algebra.dot(a, b)
            case "re" | "im" | "conj", [value]:
                return algebra.each(FUNCTIONS[name], value)
            case _, [value] if name in FUNCTIONS:
                return checked(FUNCTIONS[name](scalar(value)))
            case _, [first, *rest] if name in BINARY_FUNCTIONS and rest:
                if name != "atan2" or len(rest) == 1:
                    function = BINARY_FUNCTIONS[name]
                    return functools.reduce(
                        lambda a, b: checked(function(a, scalar(b))), rest, scalar(first)
                    )
        raise ProblemError(
            f"wrong arguments for {name}. The forms are sin(a), atan2(a, b), min(a, b), dot(a, b),"
            " diff(a, x), where(x < 1, a, b), inside(shape), jump(a), delta(x - 1), and sum(a)"
            " over the counted values of [random]"
        )

    def _integral(self, value: Value, nodes: list[ast.expr], tree: Tree) -> Value:
        match nodes:
            case [] if space := "".join(self.operators.space):
                ring = 2 * math.pi * coordinate("x") if self.axisymmetric else sympy.S.One
                axes, value = space, algebra.multiply(ring, value)
            case [ast.Name(id=key)] | [ast.Name(id=key), _, _]:
                axes = self.axis(str(tree.leaves[key]))
            case _:
                raise ProblemError(
                    "the forms are integral(e) over a region in space, integral(e, x) along an"
                    " axis, and integral(e, t, 0, t) between limits"
                )
        limits = [scalar(self._value(node, tree)) for node in nodes[1:]]
        over = functools.partial(integral, axes=axes, limits=limits, coordinates=self.coordinates)
        return linearly(functools.partial(algebra.each, over), value)

    def _sum(self, node: ast.expr, tree: Tree) -> Value:
        terms, outer = [], self._term
        try:
            for term in range(max(map(len, self.series.values()))):
                self._term = term
                terms.append(self._value(node, tree))
        finally:
            self._term = outer
        return functools.reduce(algebra.add, terms)


def _arithmetic(operator: ast.operator, a: Value, b: Value) -> Value:
    match operator:
        case ast.Add():
            return algebra.add(a, b)
        case ast.Sub():
            return algebra.subtract(a, b)
        case ast.Mult():
            return algebra.multiply(a, b)
        case ast.Div():
            return algebra.each(lambda part: algebra.divide(part, scalar(b)), a)
    return checked(algebra.power(scalar(a), scalar(b)))
