"""The `corrix` process."""

import gc
import os
import signal
import sys
import time


def main() -> None:
    started = time.monotonic()
    # torch, sympy and matplotlib create a million objects that live to the end. By default the
    # collector walks them all again and again while they load, and once more on exit. Young
    # objects are still collected as usual, since a cycle may hold large tensors.
    gc.set_threshold(700, 10, 150)
    # Files are written atomically and the driver handles signals while it steps. At any other
    # time, Ctrl-C may end the process at once, which spares a traceback from deep in an import.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # What `check --expand` and `examples` print is TOML, which is UTF-8 in any locale.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    from corrix.cli import run

    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
        from corrix.sharing import run_shared

        status = run_shared(lambda: run(sys.argv[1:], started))
    else:
        status = run(sys.argv[1:], started)
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
