"""The paper's own recipe on the cavity: the largest velocity difference on the centre lines."""

import functools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness.command import corrix, fields_at
from benchmarks.harness.reference import centre_line_difference
from benchmarks.harness.tables import Scorecard, chosen_cases

CASES = {  # Reynolds number, strength of the correction, table, limit
    "400": (400, 1, "ghia1982", 0.02),
    "3200": (3200, 1, "computed", 0.06),
    "3200-uncorrected": (3200, 0, "computed", 0.06),
}


def difference(case: str) -> float:
    reynolds, strength, table, _ = CASES[case]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        options = "--set=training.recipe=paper", f"--set=correction.strength={strength}"
        corrix("solve", f"cavity-{reynolds}", "--out", folder, *options)
        return centre_line_difference(functools.partial(fields_at, folder, "xy"), table, reynolds)


def main() -> None:
    card, cases = Scorecard("Centre lines"), chosen_cases(CASES)
    with ThreadPoolExecutor(2) as pool:
        for case, found in zip(cases, pool.map(difference, cases), strict=True):
            _, strength, table, limit = CASES[case]
            (card.at_most if strength else card.at_least)(
                f"Re {case}, against {table}", found, limit
            )
    card.finish()


if __name__ == "__main__":
    main()
