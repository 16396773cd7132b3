"""A number written with its error."""

import math


def with_error(value: float, error: float | None) -> str:
    """A value to the digits that its error leaves.

    >>> with_error(18.25413, 0.0017), with_error(-2.4511e-5, 3e-8)
    ('18.254 ± 0.002', '-2.451e-05 ± 3e-08')
    """
    if error is None:
        return f"{value:.6g} ± ?"
    if not (value and error and math.isfinite(value + error)):
        return f"{value:.6g} ± {error:.1g}"
    place = math.floor(math.log10(error))
    bar = math.ceil(error / 10.0**place - 1e-9) * 10.0**place
    digits = min(max(math.floor(math.log10(abs(value))) - place + 1, 1), 15)
    plain = 1e-4 <= abs(value) < 1e6 and digits < 15
    shown = f"{value:.{max(-place, 0)}f}" if plain else f"{value:.{digits - 1}e}"
    return f"{shown} ± {bar:g}"
