"""The text of `--sweep KEY=A,B,C`."""

import re
from collections.abc import Iterator, Sequence

from pde_core import ProblemError, located

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|.""", re.DOTALL)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_WITH_UNIT = re.compile(r"[-+]?[\d.]+\s*(?![eE][-+]?\d|x\d)([^\W\d_]|[%°])[\w/]*")
"""Such as 10mm or 20 °C, but neither 1e3 nor the cells 64x32."""
_FORM = "write KEY=A,B,C, as in --sweep Re=100,400,1000"


def read_sweeps(texts: Sequence[str]) -> dict[str, list[str]]:
    """The values of each key. A comma within brackets or quotes is part of a value.

    >>> read_sweeps(["k=0.1, 1e3", "domain.t=[0,1],[0,2]", "f=max(x,1),0"])
    {'k': ['0.1', '1e3'], 'domain.t': ['[0,1]', '[0,2]'], 'f': ['max(x,1)', '0']}
    """
    swept: dict[str, list[str]] = {}
    for text in texts:
        key, _, listed = map(str.strip, text.partition("="))
        with located(f"--sweep {text}"):
            if not (key and listed):
                raise ProblemError(_FORM)
            if key in swept:
                raise ProblemError(f"{key} is swept already. List all its values in one option.")
            swept[key] = [value.strip() for value in _values(listed)]
            _check(swept[key])
    return swept


def _values(listed: str) -> Iterator[str]:
    value, awaited = "", list[str]()
    for token in _TOKEN.findall(listed):
        if token == "," and not awaited:
            yield value
            value = ""
            continue
        if token in _CLOSING:
            awaited.append(_CLOSING[token])
        elif token in ")]}'\"" and (not awaited or awaited.pop() != token):
            raise ProblemError(f"a {token} has no partner")
        value += token
    if awaited:
        raise ProblemError(f"a {awaited[-1]} is missing")
    yield value


def _check(values: list[str]) -> None:
    if not all(values):
        raise ProblemError(f"a value is empty: {_FORM}, with no spaces")
    if len(values) < 2:
        raise ProblemError(f"that is one value, which --set takes. For several, {_FORM}")
    if any(re.match(r"0\d", value) for value in values):
        raise ProblemError("commas part the values, so write 1000 for 1,000 and 0.05 for 0,05")
    for value in values:
        if _WITH_UNIT.fullmatch(value):
            raise ProblemError(f"give {value} as a plain number, in the units of the problem")
