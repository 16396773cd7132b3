"""The commands. Each imports its work when it runs, so that `--help` does not wait for torch."""

import errno
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

from corrix.commands import hybrid as hybrid_commands
from corrix.commands import options
from corrix.commands.exits import BAD_INPUT, FAILED, SYSTEM_FAULT, exit_if
from corrix.runs.garbage import loading
from corrix.runs.layout import RUNS, SWEEP_PLAN
from corrix.runs.messages import say
from corrix.version import __version__
from io_archive import FormatError
from pde_core import Diverged, ProblemError

_ON_A_FULL_DISK = " What was saved before is intact: free some space, and resume or repeat."

app = typer.Typer(
    help="Solve partial differential equations written in one small file.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(hybrid_commands.app, name="hybrid")


def run(arguments: Sequence[str], started: float | None = None) -> int:
    """Run one command line and return its exit code. Budgets count from `started`."""
    try:
        app(list(arguments), prog_name="corrix", obj=started or time.monotonic())
    except SystemExit as ending:
        return int(ending.code or 0)
    except (ProblemError, FormatError) as error:
        say(f"error: {error}")
        return BAD_INPUT
    except Diverged as failure:
        say(f"error: {failure}")
        return FAILED
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = _ON_A_FULL_DISK if full else ""
        say(f"error: {error.filename or 'output'}: {error.strerror or error}.{advice}")
        return SYSTEM_FAULT if full or not error.filename else BAD_INPUT
    return 0


def _print_version(asked: bool) -> None:
    if asked:
        print(f"corrix {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[
        bool, Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


@app.command()
def solve(
    context: Context,
    problem: options.ProblemName,
    out: options.Out = None,
    sets: options.Sets = None,
    sweeps: options.Sweeps = None,
    seed: options.Seed = None,
    seconds: options.Seconds = None,
    steps: Annotated[int | None, Option(metavar="N", help="Take this many steps.")] = None,
    device: options.Device = None,
    seeds: Annotated[
        int | None, Option(metavar="N", min=2, max=64, help="Run N seeds and report their spread.")
    ] = None,
    start: options.Start = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a network on the equations (Scale-PINN)."""
    with loading():
        from corrix.methods.registry import SOLVE
        from corrix.runs.launch import Request, begin

    flags = {"training.seed": seed, "training.steps": steps, "training.device": device}
    request = Request(
        SOLVE, problem, options.overrides(sets, flags), out, seconds, overwrite, start
    )
    if seeds and sweeps:
        raise ProblemError("--seeds and --sweep do not combine. Add --sweep training.seed=0,1,2.")
    if seeds:
        from corrix.commands.seeds import begin_seeds

        exit_if(begin_seeds(request, seeds, context.obj) == "failed")
    elif sweeps:
        from corrix.commands.sweep import sweep

        exit_if(sweep(request, sweeps, context.obj) == "failed")
    else:
        exit_if(begin(request, context.obj).failed)


@app.command()
def simulate(
    context: Context,
    problem: options.ProblemName,
    out: options.Out = None,
    sets: options.Sets = None,
    sweeps: options.Sweeps = None,
    cells: options.Cells = None,
    dt: Annotated[float | None, Option(metavar="STEP", help="The time step.")] = None,
    start: options.Start = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Solve on a grid with a classical method."""
    with loading():
        from corrix.methods.registry import SIMULATE
        from corrix.runs.launch import Request, begin

    flags = {"simulate.cells": cells, "simulate.dt": dt, "simulate.device": device}
    request = Request(
        SIMULATE, problem, options.overrides(sets, flags), out, None, overwrite, start
    )
    if sweeps:
        from corrix.commands.sweep import sweep

        exit_if(sweep(request, sweeps, context.obj) == "failed")
    else:
        exit_if(begin(request, context.obj).failed)


@app.command()
def resume(context: Context, folder: options.RunFolder, device: options.Device = None) -> None:
    """Carry on exactly where a run stopped."""
    with loading():
        from corrix.commands import seeds, sweep
        from corrix.runs import launch
        from corrix.runs.folder import Folder

    if (folder / SWEEP_PLAN).is_file():
        exit_if(sweep.resume(folder, device, context.obj) == "failed")
    elif not Folder(folder).holds_run and seeds.members(Folder(folder)):
        exit_if(seeds.resume_seeds(folder, device, context.obj) == "failed")
    else:
        exit_if(launch.resume(folder, device, context.obj).failed)


@app.command(hidden=True)
def worker() -> None:
    """Finish the runs that `--seeds` or `--sweep` hands over."""
    with loading():
        from corrix.runs.side_by_side import serve

    serve(run)


@app.command("eval")
def evaluate(
    folder: options.RunFolder,
    points: Annotated[Path, Option(metavar="FILE.csv", help="A column for each coordinate.")],
    expr: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A further column, such as 'v_x - u_y'.")
    ] = None,
    errors: Annotated[bool, Option("--errors", help="Also the estimated error of each.")] = False,
    device: options.Device = "cpu",
) -> None:
    """Print the solution at given points, as CSV."""
    with loading():
        from corrix.commands.evaluate import write_values

    write_values(folder, points, expr or (), device, sys.stdout.buffer, errors)


@app.command()
def export(
    folder: options.RunFolder,
    cells: options.Cells = None,
    frames: Annotated[int | None, Option(metavar="N", help="The number of times.")] = None,
    sets: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Choose a parameter's value.")
    ] = None,
    device: options.Device = "cpu",
) -> None:
    """Write the solution for ParaView and as CSV."""
    with loading():
        from corrix.commands import export as exporting

    paths = exporting.export(folder, cells, frames, options.overrides(sets, {}), device)
    say(*(f"Wrote {path}" for path in paths))


@app.command()
def show(folder: options.RunFolder) -> None:
    """Print the verdict, diagnostics and settings of a run."""
    from corrix.commands import show as showing

    print(showing.show(folder))


@app.command()
def compare(
    folder: options.RunFolder,
    reference: Annotated[Path, Argument(metavar="DIR", help="The run to measure it against.")],
    device: options.Device = "cpu",
) -> None:
    """Print the difference between any two runs."""
    with loading():
        from corrix.commands.compare import compare_folders

    print(compare_folders(folder, reference, device))


@app.command()
def check(
    problem: options.ProblemName,
    sets: options.Sets = None,
    expand: Annotated[
        bool, Option("--expand", help="Print the file with every default filled in.")
    ] = False,
    picture: Annotated[
        Path | None, Option(metavar="FILE.png", help="By default runs/NAME-domain.png.")
    ] = None,
) -> None:
    """Validate a problem and draw its domain."""
    with loading():
        from corrix.commands import check as checking

    checked = checking.check(problem, options.overrides(sets, {}))
    print(checked.expanded.rstrip() if expand else "\n".join(checked.lines))
    if picture and len(checked.problem.domain.space) > 3:
        say("A domain of more than three dimensions cannot be drawn.")
    elif 0 < len(checked.problem.domain.space) <= 3 and (picture or not expand):
        with loading():
            from corrix.report.domain_picture import draw_domain

        path = picture or RUNS / f"{Path(problem).stem}-domain.png"
        draw_domain(checked.problem, path)
        say(f"The domain, its places and their normals are drawn in {path}")


@app.command()
def examples(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.toml", help="Copy it to a new file.")] = None,
) -> None:
    """List the bundled problems, or print or copy one to start from."""
    from corrix import bundled

    if not out:
        print(bundled.example(name).rstrip() if name else bundled.catalogue())
    elif name:
        text = bundled.example(name)
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    else:
        raise ProblemError("--out: name the example to copy. `corrix examples` lists them.")
