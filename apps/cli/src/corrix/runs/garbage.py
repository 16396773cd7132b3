"""Fewer full collections of garbage while Corrix works."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_full_collections() -> Iterator[None]:
    """torch, sympy and matplotlib create a million objects that live to the end.

    By default the collector walks them all again and again while they load. Young objects are
    still collected as usual, since a cycle may hold large tensors.
    """
    before = gc.get_threshold()
    gc.set_threshold(*before[:2], max(before[2], 150))
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def loading() -> Iterator[None]:
    """No collection during imports, which leave no garbage. It is a quarter of their time."""
    collecting, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            # This moves the new objects to the oldest generation, without walking them.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
