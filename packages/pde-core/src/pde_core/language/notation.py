"""An expression, written back in the notation of problem files."""

import sympy
from sympy.printing.str import StrPrinter

from pde_core.axes import Names
from pde_core.symbols import label


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, names: Names | None) -> None:
        super().__init__({"order": "none"})
        self._names = names

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return label(symbol, self._names)

    def _print_Exp(self, call: sympy.Expr) -> str:
        return f"exp({self._print(call.args[0])})"

    def _print_Where(self, call: sympy.Expr) -> str:
        return "where({} > 0, {}, {})".format(*map(self._print, call.args))

    def _print_Jump(self, call: sympy.Expr) -> str:
        return f"jump({self._print(call.args[0])})"

    def _print_Delta(self, call: sympy.Expr) -> str:
        return "delta" + "'" * int(call.args[1]) + f"({self._print(call.args[0])})"

    def _print_Slope(self, call: sympy.Expr) -> str:
        return "diff({}, {})".format(*map(self._print, call.args))

    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.6g}"


def as_text(expression: sympy.Expr, longest: int, names: Names | None = None) -> str:
    """Cut short after `longest` characters."""
    text: str = _Printer(names).doprint(expression).replace("**", "^")
    return text if len(text) <= longest else f"{text[:longest]} …"
