"""The arguments and options that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pde_core import ProblemError

ProblemName = Annotated[
    str, Argument(metavar="PROBLEM", help="A problem file, or the name of a bundled example.")
]
RunFolder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder; by default a new one under runs/.")
]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a definition (Re=400) or a setting."),
]
Sweeps = Annotated[
    list[str] | None,
    Option("--sweep", metavar="KEY=A,B,C", help="Run each value, and tabulate the quantities."),
]
Seed = Annotated[int | None, Option(metavar="N", help="The seed of all random choices.")]
Seconds = Annotated[
    float | None, Option("--time", metavar="SECONDS", help="A budget for the whole command.")
]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda, cuda:1...")]
Cells = Annotated[str | None, Option(metavar="256x64", help="The cells along each space axis.")]
Start = Annotated[Path | None, Option(metavar="DIR", help="Begin where that run ended.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that --out holds.")]


def overrides(sets: list[str] | None, flags: Mapping[str, object]) -> dict[str, str]:
    """The pairs of `--set`, and over them the settings that flags of their own gave."""
    pairs = {}
    for text in sets or ():
        key, _, value = text.partition("=")
        if not (key.strip() and value.strip()):
            raise ProblemError(f"--set {text}: write KEY=VALUE, as in --set Re=400")
        pairs[key.strip()] = value
    return pairs | {key: str(value) for key, value in flags.items() if value is not None}
