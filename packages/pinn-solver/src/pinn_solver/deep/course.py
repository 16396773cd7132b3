"""Where a run stands, and the moves that it can make from there."""

import enum

import attrs

WIDER = 1.25  # of the layers at each widening, which makes a step about 2.7 times dearer
DENSER = 1.4  # of the points, each time that more are taken
_LESS_TRUST = 100  # the data's weight is divided by this, and so their rows by 10


class Move(enum.Enum):
    CONTINUE = enum.auto()
    FINISH = enum.auto()
    SHORTEN = enum.auto()
    WIDEN = enum.auto()
    DENSIFY = enum.auto()
    RESCALE = enum.auto()
    DISTRUST = enum.auto()


@attrs.frozen
class Course:
    """The time window and the phase, and what has been adapted so far."""

    start: float
    end: float
    phase: int = 0
    began: float = 0.0
    """The run's progress when this stage began."""
    widenings: int = 0
    oversampling: float = 0.8
    """Rows of the equations for each weight."""
    restarts: int = 0
    strictness: float = 1.0
    """Divides the target, where the error has proved far larger than the residual."""
    trust: float = 1.0
    """Multiplies the weight of the data. It falls until noise cannot bend the equations."""

    @property
    def widening(self) -> float:
        return WIDER**self.widenings

    def adapted(self, move: Move) -> "Course":
        if move is Move.SHORTEN:
            return attrs.evolve(self, end=(self.start + self.end) / 2)
        if move is Move.DISTRUST:
            return attrs.evolve(self, trust=self.trust / _LESS_TRUST)
        if move is Move.WIDEN:
            return attrs.evolve(self, widenings=self.widenings + 1)
        return attrs.evolve(self, oversampling=DENSER * self.oversampling)
