"""Which trap has which number."""

from collections.abc import Callable

import attrs
import numpy as np

from benchmarks.generator import ill_posed, layers, nonlinear, odes, sources, transients
from benchmarks.generator.draws import Draw, Posed

Kind = Callable[[Draw], Posed]

DIMENSIONS: dict[Kind, tuple[int, ...]] = {
    odes.dose: (0,),
    odes.hammer: (0,),
    odes.decay_chain: (0,),
    sources.fin: (1, 1),
    sources.wire: (1,),
    sources.hot_spot: (2, 2, 2, 3, 3),
    sources.heater: (2, 2, 2, 3),
    sources.electrode: (2, 2),
    layers.glue_line: (1, 2, 3),
    layers.boundary_layer: (1, 2, 3),
    layers.faint_signal: (1,),
    nonlinear.radiator: (1,),
    nonlinear.population: (1,),
    nonlinear.ignition: (1,),
    transients.quench: (1, 1, 2, 3),
    transients.wall_pulse: (1,),
    transients.flash: (1, 2, 3),
    transients.spill: (1, 2),
    transients.ring: (1,),
    transients.laser: (2,),
    transients.slug: (1,),
    transients.pluck: (1,),
    ill_posed.unbalanced: (2,),
    ill_posed.resonance: (1,),
    ill_posed.no_inflow: (1,),
    ill_posed.runaway: (1,),
    ill_posed.endless_flux: (2,),
}
"""Each entry is a card. Half of the 46 are ODEs or 1D, 35% are 2D and 15% are 3D."""
DECK = [(kind, dimensions) for kind, cards in DIMENSIONS.items() for dimensions in cards]
KINDS = [kind.__name__ for kind in DIMENSIONS]


@attrs.frozen
class Trap:
    number: int
    kind: str
    dimensions: int
    """In space."""
    size: float
    """Of its feature, as a share of the domain. Kinds with no narrow feature ignore it."""
    posed: Posed


def trap(seed: int, number: int, size: float | None = None) -> Trap:
    """The seed shuffles the deck, which is dealt round and round. `size` replaces the drawn one."""
    order = np.random.default_rng(seed).permutation(len(DECK))
    kind, dimensions = DECK[order[number % len(DECK)]]
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[number]))
    draw = Draw(random, dimensions, size)
    return Trap(number, kind.__name__, dimensions, draw.size, kind(draw))
