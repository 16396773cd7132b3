"""Traps in time alone."""

import math

from benchmarks.generator.draws import Draw, Posed


def dose(draw: Draw) -> Posed:
    """A short injection into a tank that drains slowly."""
    pulse, rate, start = draw.bump(), draw.uniform(0.3, 3), draw.uniform(0, 1)

    def level(offset: float) -> float:
        added = pulse.response(lambda since: math.exp(-rate * since), offset)
        return start * math.exp(-rate * (pulse.centre + offset)) + added

    return draw.pose(
        [f"T_t = -{rate}/t_end*(T - base) + A/t_end*{draw.density(pulse, 't')}"],
        {"initial": f"T = base + {start}*A"},
        {
            "during": draw.rise(level(0), t=pulse.centre),
            "end": draw.rise(level(1 - pulse.centre), t=1),
        },
    )


def hammer(draw: Draw) -> Posed:
    """A damped oscillator at rest is struck."""
    blow, natural, damping = draw.bump(), draw.uniform(6, 30), draw.uniform(0.01, 0.3)
    frequency = natural * math.sqrt(1 - damping**2)

    def swing(since: float) -> float:
        return (
            natural / frequency * math.exp(-damping * natural * since) * math.sin(frequency * since)
        )

    half_periods = math.floor((1 - blow.centre) * frequency / math.pi - 0.5)
    crests = {
        "first": 0.5 * math.pi / frequency,
        "last": (half_periods + 0.5) * math.pi / frequency,
    }
    force = f"A*omega/t_end*{draw.density(blow, 't')}"
    return draw.pose(
        [f"T_tt + 2*{damping}*omega*T_t + omega^2*(T - base) = {force}"],
        {"initial": ["T = base", "T_t = 0"]},
        {name: draw.rise(blow.response(swing, s), t=blow.centre + s) for name, s in crests.items()},
        definitions={"omega": f"{natural}/t_end"},
    )


def decay_chain(draw: Draw) -> Posed:
    """Stiff: a short-lived parent leaves a trace of a long-lived daughter. Bateman's formula."""
    fast, slow, share = 1 / draw.size, draw.uniform(0.5, 3), draw.decades(1e-14, 1)
    early = draw.uniform(0.3, 3) / fast

    def daughter(t: float) -> float:
        grown = fast / (fast - slow) * (math.exp(-slow * t) - math.exp(-fast * t))
        return draw.amplitude * share * grown

    return draw.pose(
        ["a_t = -a/life", f"b_t = {share}*a/life - {slow}*b/t_end"],
        {"initial": ["a = A", "b = 0"]},
        {
            "parent": (
                {"value": "a", "at": draw.at(t=early)},
                draw.amplitude * math.exp(-fast * early),
            ),
            "early": ({"value": "b", "at": draw.at(t=early)}, daughter(early)),
            "end": ({"value": "b", "at": draw.at(t=1)}, daughter(1)),
        },
        fields=["a", "b"],
        definitions={"life": draw.scaled("t", draw.size)},
    )
