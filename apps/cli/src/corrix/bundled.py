"""The example problems that come with the command."""

import re
import tomllib
from pathlib import Path

from pde_core.errors import ProblemError, suggestion


def examples() -> dict[str, Path]:
    """The files by name, with numbers in names in order of size."""
    paths = (Path(__file__).parent / "examples").glob("*.toml")
    ordered = sorted(paths, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(9), p.stem))
    return {path.stem: path for path in ordered}


def example(name: str) -> str:
    if name not in (known := examples()):
        raise ProblemError(f"there is no example '{name}'. {suggestion(name, known)}")
    return known[name].read_text(encoding="utf-8")


def catalogue() -> str:
    titles = {name: tomllib.loads(example(name))["title"] for name in examples()}
    width = max(map(len, titles))
    return "\n".join(f"{name:{width}}  {title}" for name, title in titles.items())
