"""A problem as it was understood, written back in the notation of problem files."""

import re

import sympy
from sympy.printing.str import StrPrinter

from pde_core.problem import Problem

_LONGEST = 400


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return str(getattr(symbol, "label", re.sub(r"[][{}]", "", symbol.name)))

    def _print_Exp(self, call: sympy.Expr) -> str:
        return f"exp({self._print(call.args[0])})"

    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.6g}"


def equation(residual: sympy.Expr) -> str:
    text = _Printer({"order": "none"}).doprint(residual).replace("**", "^")
    return f"{text if len(text) <= _LONGEST else text[:_LONGEST] + ' …'} = 0"


def understood(problem: Problem) -> list[str]:
    """The domain, and the equations and conditions with definitions and operators worked out."""
    domain = problem.domain
    spans = [
        f"{axis} in [{low:g}, {high:g}]{' (periodic)' * (axis in domain.periodic)}"
        for axis, (low, high) in domain.bounds.items()
    ]
    spans += [] if domain.is_box else [f"region {problem.document['domain'].get('region')}"]
    lines = [f"fields: {', '.join(problem.fields)}", f"domain: {', '.join(spans)}"]
    lines += [f"equation: {equation(item.residual)}" for item in problem.equations]
    return lines + [f"{item.place.name}: {equation(item.residual)}" for item in problem.conditions]
