"""Words for the person at the terminal. Results go to stdout, and everything else to stderr."""

import sys


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr, flush=True)
