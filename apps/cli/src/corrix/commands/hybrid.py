"""The commands under `corrix hybrid`. Like the others, each imports its work when it runs."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Context, Option

from corrix.commands import options
from corrix.commands.exits import exit_if
from corrix.runs.garbage import loading
from corrix.runs.messages import say
from pde_core import located

app = typer.Typer(
    help="A coarse solver with a learned source term (INC).",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _quoted(path: Path | None) -> str | None:
    """As an override, which is TOML, and holds wherever the run is resumed from."""
    return json.dumps(str(path.resolve()), ensure_ascii=False) if path else None


@app.command()
def train(
    context: Context,
    problem: options.ProblemName,
    out: options.Out = None,
    sets: options.Sets = None,
    seed: options.Seed = None,
    seconds: options.Seconds = None,
    steps: Annotated[int | None, Option(metavar="N", help="Optimizer steps for each mode.")] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Your own trajectories (.npz, .pvd), or an earlier run's."),
    ] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make data with the fine solver, and train a corrector for the coarse one."""
    with loading():
        from corrix.methods.registry import HYBRID
        from corrix.runs.launch import Request, begin

    files = f"[{', '.join(str(_quoted(path)) for path in data)}]" if data else None
    flags = {"seed": seed, "steps": steps, "data": files, "device": device}
    overrides = options.overrides(sets, {f"hybrid.{key}": value for key, value in flags.items()})
    exit_if(begin(Request(HYBRID, problem, overrides, out, seconds, overwrite), context.obj).failed)


@app.command()
def run(
    context: Context,
    folder: options.RunFolder,
    start: Annotated[
        Path | None,
        Option(metavar="FILE", help="A state (.npy), or the end of a series (.pvd) or of a run."),
    ] = None,
    sets: options.Sets = None,
    until: Annotated[float | None, Option(metavar="T", help="The final time.")] = None,
    out: options.Out = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Roll a trained corrector out, from the problem's start or from your own."""
    import attrs

    with loading():
        from corrix.commands.hybrid_payoff import where_plain_wins
        from corrix.runs.folder import Folder
        from corrix.runs.launch import begin
        from corrix.runs.rollouts import rollout_request, trained_in

    flags = {"trained": _quoted(folder), "start": _quoted(start), "device": device}
    overrides = options.overrides(sets, {f"hybrid.{key}": value for key, value in flags.items()})
    request = rollout_request(trained_in(folder)[0], overrides, until, out)
    request = attrs.evolve(request, overwrite=overwrite)
    if out is None:
        request.record()  # a refusal then leaves no folder behind
        request = attrs.evolve(request, out=Folder.fresh(f"{folder.resolve().name}-rollout").path)
    failed = begin(request, context.obj).failed
    say(*where_plain_wins(folder))
    exit_if(failed)


@app.command()
def compare(
    folder: options.RunFolder,
    seed: options.Seed = 0,
    starts: Annotated[
        int | None, Option(metavar="N", min=1, max=256, help="By default 16, or 1 for statistics.")
    ] = None,
    sets: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Hold a parameter. Others take fresh values."),
    ] = None,
    cases: Annotated[
        int | None,
        Option(metavar="N", min=1, max=256, help="The sets of such values; by default 8."),
    ] = None,
    device: options.Device = "cpu",
) -> None:
    """On fresh starts: each trained mode against plain solvers, and whether it pays."""
    with loading():
        from corrix.commands.hybrid_reports import compare_modes

    print(compare_modes(folder, seed or 0, starts, options.overrides(sets, {}), cases, device))


@app.command()
def noise(
    problem: options.ProblemName,
    sets: options.Sets = None,
    amplitudes: Annotated[
        list[float] | None,
        Option("--amplitude", metavar="A", help="Also a whole run with so much, in spreads."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Inject equal noise into the state and into the right-hand side."""
    with loading():
        from corrix.commands.hybrid_reports import noise_table
        from corrix.runs.sources import find_source

    source = find_source(problem)
    with located(problem):
        stated = source.read_anew(options.overrides(sets, {"hybrid.device": device}))
        print(noise_table(stated, amplitudes or []))
