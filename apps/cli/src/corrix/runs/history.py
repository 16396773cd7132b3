"""The numbers that each step reports, thinned so that a long run keeps a short record."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from io_archive import csv_header, csv_rows

DIGITS = 4


@attrs.define
class History:
    """Holds the latest row, and those whose number has at most `DIGITS` significant digits."""

    count: int = 0
    columns: dict[str, "array[float]"] = attrs.field(factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def add(self, row: Mapping[str, float]) -> None:
        if len(str(self.count).rstrip("0")) > DIGITS:
            for column in self.columns.values():
                column.pop()
        self.count += 1
        for name in row:
            if name not in self.columns:
                self.columns[name] = array("d", [math.nan] * len(self))
        for name, column in self.columns.items():
            column.append(row.get(name, math.nan))

    @property
    def latest(self) -> dict[str, float]:
        """The diagnostics of the last step, without its number and time."""
        last = {name: column[-1] for name, column in self.diagnostics.items()}
        return {name: value for name, value in last.items() if not math.isnan(value)}

    @property
    def diagnostics(self) -> dict[str, "array[float]"]:
        return {k: v for k, v in self.columns.items() if k not in ("step", "seconds")}

    def as_csv(self) -> bytes:
        if not self.columns:
            return csv_header(["step", "seconds"])
        return csv_header(list(self.columns)) + csv_rows(np.array([*self.columns.values()]).T)

    def state_dict(self) -> dict[str, Any]:
        columns = {name: column.tobytes() for name, column in self.columns.items()}
        return {"count": self.count, "columns": columns}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "History":
        return cls(state["count"], {k: array("d", v) for k, v in state["columns"].items()})
