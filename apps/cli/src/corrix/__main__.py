"""The `corrix` process."""

import atexit
import contextlib
import os
import signal
import sys
import time
import warnings

from corrix.runs.garbage import rare_full_collections
from corrix.runs.messages import working


def main() -> None:
    started, ended = time.monotonic(), list[int]()
    atexit.register(_leave, ended)  # first, so that it runs after the libraries' own handlers
    # Files are written atomically and the driver handles signals while it runs. At any other
    # time, Ctrl-C may end the process at once, which spares a traceback from deep in an import.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What `check --expand` and `examples` print is TOML, which is UTF-8 in any locale.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    with rare_full_collections():
        from corrix.commands.cli import run

        def command() -> int:
            with working("Working"):
                return run(sys.argv[1:], started)

        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
            from corrix.runs.torchrun import run_shared

            status = run_shared(command)
        else:
            status = command()
    ended.append(status)
    sys.exit(status)


def _leave(ended: list[int]) -> None:
    """Every file is closed by now. Taking torch apart object by object would take 0.15 s more."""
    if ended:
        with contextlib.suppress(OSError):  # then Python's own exit tries again, and says why
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(ended[0])


if __name__ == "__main__":
    main()
