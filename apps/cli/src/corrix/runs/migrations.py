"""From the content of a run archive in each version of its format to the next.

A migration is a list of changes. Each edits, in place, the archive's `content` and the `document`
of its problem, so that a stored run keeps its meaning where a default or a reading has changed.
Each imports what it needs, so that `corrix show` can read an archive without torch.
"""

import copy
import tomllib
from collections.abc import Callable
from typing import Any

import tomli_w

from io_archive.archive import ArchiveFormat, Migration

Tree = dict[str, Any]


def _migration(*changes: Callable[[Tree, Tree], None]) -> Migration:
    def migrate(content: Tree) -> Tree:
        source = content["source"]
        content.setdefault("superseded", copy.deepcopy(source))
        document = tomllib.loads(source["text"])
        for change in changes:
            change(content, document)
        source["text"] = tomli_w.dumps(document)
        return content

    return migrate


def _keep_old_readings(content: Tree, document: Tree) -> None:
    from corrix.runs.old_readings import keep_old_readings

    keep_old_readings(content, document)


def _pin_the_inputs_of_networks(content: Tree, document: Tree) -> None:
    """Version 2 gives networks more inputs by default, which stored weights would not fit."""
    from corrix.runs.sources import Source

    source, state = content["source"], content["state"] or {}
    if content["method"] == "solve":
        document["training"]["shape_inputs"] = False
    if content["method"] == "hybrid":
        document["hybrid"] |= {"embedding": 0, "compile": False}
        readable, its_document = copy.deepcopy((source, document))
        _keep_old_readings({"source": readable}, its_document)
        if Source(tomli_w.dumps(its_document), readable["files"]).read({}).flow:
            document["hybrid"]["flux"] = False
        if state.get("fit"):
            state["fit"]["carried"] = None


def _keep_equal_cells(content: Tree, document: Tree) -> None:
    """Version 3 grades cells and steps, and compares levels through their frames."""
    if content["method"] != "simulate":
        return
    document["simulate"]["graded"] = False
    if not (state := content["state"]):
        return
    levels, results = state["levels"], 0
    running = levels[-1]["outcome"] == "running"
    for level in levels:
        results += level["role"] == "result"
        level |= {
            "resolution": 2.0 ** (results - 1),
            "stored": running and level["role"] == "result",
        }
    if running and levels[-1]["role"] != "result":  # a check kept no frames, so it starts again
        state["at"], levels[-1]["stored"] = None, True
    if state["at"] and len(state["roughness"]) and state["at"]["interval"]:
        state["at"]["power"] = state["roughness"]
    state["worst"] = {}


def _drop_the_estimates_of_networks(content: Tree, document: Tree) -> None:
    """They hold no companions. The trainer makes new ones when it is asked for them.

    The weights were trained without narrow features, and would not fit a thin layer's outputs.
    """
    if content["method"] == "solve":
        document["training"]["narrow_features"] = False
    if content["method"] == "solve" and (state := content["state"]):
        state["finished"] = [[course, weights] for course, weights, _ in state["finished"]]
        state["estimates"] = []


def _keep_correctors_to_the_state(content: Tree, document: Tree) -> None:
    """Version 3 also shows a network the forcing and the geometry, which old weights lack."""
    if content["method"] == "hybrid":
        document["hybrid"]["informed"] = False


_TO_VERSION_2 = _migration(_pin_the_inputs_of_networks)
_TO_VERSION_3 = _migration(
    # One change to a line. `content["state"]` is None if the run had not started.
    _keep_old_readings,
    _keep_equal_cells,
    _drop_the_estimates_of_networks,
    _keep_correctors_to_the_state,
)
FORMAT = ArchiveFormat("corrix run", (_TO_VERSION_2, _TO_VERSION_3))
