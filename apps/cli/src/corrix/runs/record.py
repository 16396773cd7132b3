"""What the archive of a run holds: enough to rebuild every other file of its folder."""

from pathlib import Path
from typing import Any

import attrs

from corrix.runs.history import History
from corrix.runs.migrations import FORMAT
from corrix.runs.sources import Source
from io_archive import FormatError
from pde_core import ProblemError, Run


@attrs.define
class Record:
    method: str
    source: Source
    """The expanded problem and its files."""
    budget: float | None = None
    """The seconds that `--time` allowed, for all sittings together."""
    seconds: float = 0.0
    spent: float = 0.0
    """The share of the budget that the last step was told had gone."""
    failure: str | None = None
    history: History = attrs.field(factory=History)
    state: dict[str, Any] | None = None
    """The run's `state_dict()`, or None before it has started."""
    superseded: Source | None = None
    """The source before it was migrated, of which the folder may still hold copies."""

    def save(self, path: Path) -> None:
        content = attrs.asdict(self, recurse=False) | {
            "source": {"text": self.source.text, "files": self.source.files},
            "history": self.history.state_dict(),
        }
        del content["superseded"]
        FORMAT.save(path, content)

    def restore(self, run: Run) -> None:
        """Bring a run at step 0 to where this record left it."""
        try:
            if self.state is not None:
                run.load_state_dict(self.state)
        except (LookupError, TypeError, RuntimeError) as error:
            raise ProblemError(f"the saved state is incomplete ({error!r})") from error

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            content = FORMAT.load(path)
            content["source"] = Source(content["source"]["text"], content["source"]["files"])
            if "superseded" in content:
                content["superseded"] = Source(**content["superseded"])
            content["history"] = History.from_state(content["history"])
            return cls(**content)
        except FormatError as error:
            raise ProblemError(str(error)) from None
        except (KeyError, TypeError) as error:
            raise ProblemError(f"{path}: the archive holds no complete run ({error!r})") from None
