"""From a user's text to a checked syntax tree. Nothing here runs the text."""

import ast
import math
import re

import attrs

from pde_core.errors import ProblemError

MAX_CHARACTERS = 4096
MAX_NESTING = 250

NAME = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(
    rf"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{NAME.pattern})"
    r"|(?P<operator>\*\*|<=|>=|==|[-+*/^()\[\],<>=&|−·×])|(?P<other>\S))"
)
_SPELLINGS = {"^": "**", "−": "-", "·": "*", "×": "*", "&": "and", "|": "or", "=": "=="}
_ALLOWED = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.List, ast.Name, ast.Load),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd, ast.And, ast.Or),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq),
)


@attrs.frozen
class Tree:
    """A syntax tree whose leaves stand for the names and numbers of the text."""

    root: ast.expr
    leaves: dict[str, str | float]


def is_name(text: str) -> bool:
    return bool(NAME.fullmatch(text)) and text not in ("and", "or")


def part_names(text: str) -> tuple[str, str]:
    """The real and the imaginary part of `text`."""
    return f"re({text})", f"im({text})"


def parse_tree(text: str) -> Tree:
    """Check `text` against the grammar.

    Names and numbers are swapped for placeholders before `ast` sees them, so `lambda` and `ν`
    are names like any other, and no Python statement or literal can be spelled.
    """
    if len(text) > MAX_CHARACTERS:
        raise ProblemError(f"the expression is over {MAX_CHARACTERS} characters; use [definitions]")
    words, leaves = list[str](), dict[str, str | float]()
    for token in _TOKEN.finditer(text.rstrip()):
        if token["other"]:
            raise ProblemError(
                f"{token['other']!r} cannot appear in {text!r}: write mathematics, not Python"
            )
        if token["operator"] or token["name"] in ("and", "or"):
            word = token.group().strip()
            words.append(_SPELLINGS.get(word, word))
            continue
        if token["number"] and not math.isfinite(float(token["number"])):
            raise ProblemError(f"the number {token['number']} is too large")
        words.append(f"_{len(leaves)}")
        leaves[words[-1]] = token["name"] or float(token["number"])
    try:
        root = ast.parse(" ".join(words), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ProblemError(
            f"cannot read {text!r}: check its brackets and operators, and write products with '*'"
        ) from None
    level: list[ast.AST] = [root]
    for _ in range(MAX_NESTING):
        if not all(isinstance(node, _ALLOWED) for node in level):
            raise ProblemError(f"cannot read {text!r}: write mathematics, not Python")
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return Tree(root, leaves)
    raise ProblemError(f"the expression nests over {MAX_NESTING} operations; use [definitions]")
