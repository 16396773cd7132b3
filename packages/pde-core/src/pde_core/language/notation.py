"""An expression, written back in the notation of problem files."""

import sympy
from sympy.printing.str import StrPrinter

from pde_core.symbols import label


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return label(symbol)

    def _print_Exp(self, call: sympy.Expr) -> str:
        return f"exp({self._print(call.args[0])})"

    def _print_Where(self, call: sympy.Expr) -> str:
        return "where({} > 0, {}, {})".format(*map(self._print, call.args))

    def _print_Slope(self, call: sympy.Expr) -> str:
        return "diff({}, {})".format(*map(self._print, call.args))

    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.6g}"


def as_text(expression: sympy.Expr, longest: int) -> str:
    """Cut short after `longest` characters."""
    text: str = _Printer({"order": "none"}).doprint(expression).replace("**", "^")
    return text if len(text) <= longest else f"{text[:longest]} …"
