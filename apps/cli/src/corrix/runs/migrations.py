"""From the content of a run archive in each version of its format to the next."""

import tomllib
from typing import Any

import tomli_w
import torch

from corrix.runs.sources import Source
from pde_core.structure import find_flow


def pin_the_inputs_of_networks(content: dict[str, Any]) -> dict[str, Any]:
    """Version 2 gives networks more inputs by default, which stored weights would not fit."""
    source, state = content["source"], content["state"] or {}
    document = tomllib.loads(source["text"])
    if content["method"] == "solve":
        document["training"]["shape_inputs"] = False
        for *_, estimate in state.get("finished", ()):
            estimate["scatter"] = torch.zeros_like(estimate["mean"])
    if content["method"] == "hybrid":
        document["hybrid"] |= {"embedding": 0, "compile": False}
        if find_flow(Source(source["text"], source["files"]).read({})):
            document["hybrid"]["flux"] = False
        if state.get("fit"):
            state["fit"]["carried"] = None
    source["text"] = tomli_w.dumps(document)
    return content
