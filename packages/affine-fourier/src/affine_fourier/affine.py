"""Affine input expressions, such as `x; y; x-1; (y-2)/4; 2*x-y`."""

import ast
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pde_core.errors import ProblemError, located
from pde_core.language.syntax import Tree, parse_tree

MAX_EXPRESSIONS = 16
MAX_CHARACTERS = 1024
MAX_COEFFICIENT = 1e6


def parse_affine(text: str, coordinates: Sequence[str]) -> NDArray[np.float64]:
    """One row per expression: its coefficient of each coordinate, then its constant.

    Blank text means the coordinates in order.
    """
    if len(text) > MAX_CHARACTERS:
        raise ProblemError(f"the inputs are over the limit of {MAX_CHARACTERS} characters")
    expressions = [part.strip() for part in text.split(";") if part.strip()]
    if not expressions:
        return np.eye(len(coordinates), len(coordinates) + 1)
    if len(expressions) > MAX_EXPRESSIONS:
        raise ProblemError(f"the limit is {MAX_EXPRESSIONS} input expressions")
    rows = []
    for expression in expressions:
        with located(repr(expression)), np.errstate(all="ignore"):
            tree = parse_tree(expression)
            rows.append(_row(tree.root, tree, list(coordinates))[0])
            if not (np.abs(rows[-1]) <= MAX_COEFFICIENT).all():
                raise ProblemError(f"coefficients must be finite and at most {MAX_COEFFICIENT:g}")
    return np.stack(rows)


def _row(node: ast.expr, tree: Tree, names: list[str]) -> tuple[NDArray[np.float64], bool]:
    """The coefficients of `node`, and whether it is free of coordinates."""
    basis = np.eye(len(names) + 1)
    match node:
        case ast.Name(id=key):
            leaf = tree.leaves[key]
            if leaf in names:
                return basis[names.index(leaf)], False
            if isinstance(leaf, float) or leaf == "pi":
                return basis[-1] * (leaf if isinstance(leaf, float) else math.pi), True
            raise ProblemError(f"'{leaf}' is not one of the coordinates ({', '.join(names)})")
        case ast.UnaryOp(op=sign, operand=operand):
            row, constant = _row(operand, tree, names)
            return (-row if isinstance(sign, ast.USub) else row), constant
        case ast.BinOp(left=left, op=operator, right=right):
            (a, a_constant), (b, b_constant) = _row(left, tree, names), _row(right, tree, names)
            constant = a_constant and b_constant
            match operator:
                case ast.Add():
                    return a + b, constant
                case ast.Sub():
                    return a - b, constant
                case ast.Mult() if a_constant or b_constant:
                    return (b * a[-1] if a_constant else a * b[-1]), constant
                case ast.Div() if b_constant:
                    if b[-1] == 0:
                        raise ProblemError("the denominator is zero")
                    return a / b[-1], constant
    raise ProblemError(
        "an input must be affine: use +, -, and * or / by constants, and no functions"
    )
