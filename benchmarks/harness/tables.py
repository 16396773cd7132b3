"""Measured against target, as a Markdown table and an exit code."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

import attrs


def chosen_cases(known: Collection[str]) -> list[str]:
    """The cases named on the command line, or all of them."""
    if unknown := [name for name in sys.argv[1:] if name not in known]:
        sys.exit(f"No case '{unknown[0]}'. Known: {', '.join(known)}.")
    return sys.argv[1:] or list(known)


def shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"
    return "" if value is None else str(value)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(shown, line))} |" for line in lines)


@attrs.define
class Scorecard:
    """Collects figures, echoing each to stderr so that a long run shows its progress."""

    title: str
    rows: list[tuple[object, ...]] = attrs.field(factory=list)
    missed: bool = False

    def note(self, what: str, measured: object) -> None:
        """A figure that has no target."""
        self._add(what, measured, None, None, None)

    def at_most(self, what: str, measured: float, must: float, aim: float | None = None) -> None:
        reached = aim is not None and measured <= aim
        self._judge(what, measured, "≤", must, aim, measured <= must, reached)

    def at_least(self, what: str, measured: float, must: float, aim: float | None = None) -> None:
        reached = aim is not None and measured >= aim
        self._judge(what, measured, "≥", must, aim, measured >= must, reached)

    def within(self, what: str, measured: float, low: float, high: float) -> None:
        met = low <= measured <= high
        self._judge(what, f"{measured:.5g}", "", f"{low:.5g} to {high:.5g}", None, met, False)

    def holds(self, what: str, measured: object, met: bool) -> None:
        """A rule that is no single figure."""
        self._judge(what, measured, "", None, None, met, False)

    def _judge(
        self,
        what: str,
        measured: object,
        sign: str,
        must: object,
        aim: float | None,
        met: bool,
        reached: bool,
    ) -> None:
        self.missed |= not met
        targets = (None if t is None else f"{sign} {shown(t)}".strip() for t in (must, aim))
        self._add(what, measured, *targets, "MISSED" if not met else "aim" if reached else "must")

    def _add(self, *row: object) -> None:
        self.rows.append(row)
        print("  ".join(map(shown, row)).rstrip(), file=sys.stderr, flush=True)

    def finish(self) -> NoReturn:
        """Print the table, and exit with 1 if a must was missed."""
        header = (self.title, "Measured", "Must", "Aim", "Met")
        print(markdown(header, self.rows), flush=True)
        sys.exit(int(self.missed))
