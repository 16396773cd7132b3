"""Where a run stands, and the moves that it can make from there."""

import enum

import attrs

WIDER = 1.25  # of the layers at each widening, which makes a step about 2.7 times dearer
DENSER = 1.4  # of the points, each time that more are taken
BALANCES = (60.0, 3000.0)  # the first stops a leak of heat, and the second bends a slender beam
_NO_GAIN = 0.1  # a change of the residual that other points would make too
_LESS_TRUST = 100  # the data's weight is divided by this, and so their rows by 10


class Move(enum.Enum):
    CONTINUE = enum.auto()
    FINISH = enum.auto()
    SHORTEN = enum.auto()
    WIDEN = enum.auto()
    DENSIFY = enum.auto()
    RESCALE = enum.auto()
    DISTRUST = enum.auto()
    BALANCE = enum.auto()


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
    departures: int = 0
    """The unstable steady states that have been left."""
    strictness: float = 1.0
    """Divides the target, where the error has proved far larger than the residual."""
    trust: float = 1.0
    """Multiplies the weight of the data. It falls until noise cannot bend the equations."""
    balance: float = 0.0
    """The factor on the balances. It rises while they hold much of the residual."""
    plateau: float = 0.0
    """The residual at which the last move was made."""
    futile: int = 0

    @property
    def widening(self) -> float:
        return WIDER**self.widenings

    def adapted(self, move: Move, residual: float) -> "Course":
        """After a `move` that is made at `residual`."""
        course = attrs.evolve(self, futile=self.futile_at(residual), plateau=residual)
        if move is Move.SHORTEN:
            return attrs.evolve(course, end=(self.start + self.end) / 2)
        if move is Move.DISTRUST:
            return attrs.evolve(course, trust=self.trust / _LESS_TRUST)
        if move is Move.BALANCE:
            return attrs.evolve(course, balance=next(b for b in BALANCES if b > self.balance))
        if move is Move.WIDEN:
            return attrs.evolve(course, widenings=self.widenings + 1)
        return attrs.evolve(course, oversampling=DENSER * self.oversampling)

    def futile_at(self, residual: float) -> int:
        """The moves in a row that have gained nothing, if the last one ends at `residual`."""
        return self.futile + 1 if abs(residual - self.plateau) < _NO_GAIN * residual else 0
