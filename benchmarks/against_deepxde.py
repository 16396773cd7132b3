"""Five problems in Corrix and in DeepXDE: lines of user code, time and error.

Both have half a minute: Corrix for the whole command, DeepXDE for training alone, on one core.
DeepXDE's line count leaves out the training calls, and it has no estimate of its error to stop on.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.command import PROBLEMS, corrix, fields_at
from benchmarks.harness.tables import chosen_cases, markdown
from benchmarks.harness.timing import in_own_process
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.problem import read_problem

CASES = {
    "foil": "typical",
    "bracket": "typical",
    "kovasznay": "typical",
    "struck-string": "typical",
    "pin-fin": "tuning",
}
SCRIPTS = Path(__file__).parent / "peers" / "deepxde_scripts"
SECONDS = 30


def code_lines(text: str) -> int:
    return sum(bool(line.partition("#")[0].strip()) for line in text.splitlines())


def compare(name: str) -> list[object]:
    file, script = PROBLEMS / CASES[name] / f"{name}.toml", name.replace("-", "_")
    text = file.read_text(encoding="utf-8")
    problem = read_problem(text)
    points = problem.domain.interior(4096, Stream(0))
    true = evaluate(problem, list(problem.exact.values()), points).numpy()
    columns = [problem.fields.index(field) for field in problem.exact]

    def error(found: object) -> float:
        gaps = np.linalg.norm(np.asarray(found)[:, columns] - true, axis=0)
        return float((gaps / np.linalg.norm(true - true.mean(0), axis=0)).max())

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        seconds = corrix("solve", file, "--time", SECONDS, "--out", folder).seconds
        ours = error(fields_at(folder, problem.coordinates, points.numpy()))
    arguments = script, SECONDS, points.tolist()
    found, spent = in_own_process("benchmarks.peers.deepxde_pinn:run_script", *arguments)
    lines = code_lines((SCRIPTS / f"{script}.py").read_text(encoding="utf-8"))
    return [
        name,
        code_lines(text.partition("[exact]")[0]),
        seconds,
        ours,
        lines,
        spent,
        error(found),
    ]


def main() -> None:
    header = [f"{who} {what}" for who in ("Corrix", "DeepXDE") for what in ("lines", "s", "error")]
    print(markdown(["Problem", *header], [compare(name) for name in chosen_cases(CASES)]))


if __name__ == "__main__":
    main()
