"""Units as people write them in the headers of tables."""

import functools
import re
from typing import Any

_SPELLINGS = (
    (r"(?i)(?:[°º\ufffd]|deg(?:rees?)?\.?|\bo)[ _]?([CFK])\b", lambda m: f" deg{m[1].upper()}"),
    ("℃", " degC"),
    (r"\b(MM|CM|(?i:mins?|secs?|hours?|days?|celsius|kelvin))\b", lambda m: m[1].lower()),
    ("^k$", "K"),
    (r"(?i:\bkpa\b)", "kPa"),
    (r"(?<=[a-z\d²³])-(?=[a-zA-Z])", " "),
    ("\ufffd", "µ"),
    (r"(?<=[a-zA-Z])[.*·⋅×](?=[a-zA-Z ])", " "),
    (r"(?<=[a-zA-Z])\^?(-?\d)(?![\d.])", r"^\1 "),
    # Run together, pint would read these as a number metre, a millisecond and a millikelvin.
    (r"Nm\b", "N m"),
    (r"\bms(?=\^-|⁻)", "m s"),
    (r"(/.*[a-z²³])K\b(?<!degK)", r"\1 K"),
    (r"/([^/()]+)$", r"/(\1)"),
)


def to_si(unit: str) -> tuple[float, float] | None:
    """The factor and the offset that turn a value in `unit` into SI, or None if it is no unit."""
    if power := re.fullmatch(r"[x×]? ?(?:10\^|1[eE])([-+]?\d\d?) ?([^\d].*)?", unit):
        rest = to_si(power[2] or "")
        return rest and (10.0 ** int(power[1]) * rest[0], rest[1])
    if unit in ("", "-", "1", "a.u."):
        return 1.0, 0.0
    if unit in ("C", "F"):  # more often degrees than coulombs or farads
        return None
    for spelling, meaning in _SPELLINGS:
        unit = re.sub(spelling, meaning, unit)
    # pint evaluates arithmetic, and a tower of powers would never end.
    if re.search(r"\d{3}|\d[ )]*(\^|\*\*|e)", unit):
        return None
    registry = _registry()
    try:
        units = registry.parse_units(unit)
        zero, one = (registry.Quantity(value, units).to_base_units() for value in (0.0, 1.0))
    except Exception:  # its parser lets errors of any kind through
        return None
    return float(f"{one.magnitude - zero.magnitude:.12g}"), float(zero.magnitude)


@functools.cache
def _registry() -> Any:
    import pint  # with its definitions it takes half a second, and few files need it

    return pint.UnitRegistry()
