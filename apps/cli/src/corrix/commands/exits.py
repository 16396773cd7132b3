"""The exit codes of the commands."""

import typer

SYSTEM_FAULT, BAD_INPUT, FAILED = 1, 2, 3


def exit_if(failed: bool) -> None:
    if failed:
        raise typer.Exit(FAILED)
