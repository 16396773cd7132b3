"""A method whose answer and mishaps are written in `[training]`, to test the app around it."""

import signal

import torch

from pde_core.errors import Diverged, ProblemError
from pde_core.formulas import evaluate
from pde_core.running import Assessment
from pde_core.symbols import differentiate

seen = []
"""The problem of each run that started, and the `spent` of each step."""


def expand(problem, seconds):
    return {"training": {"steps": 10, **problem.settings["training"]}}


def start(problem, folder):
    if "refusal" in problem.settings["training"]:
        raise ProblemError(problem.settings["training"]["refusal"])
    seen.append(problem)
    return ScriptedRun(problem)


class ScriptedRun:
    threads = 1
    choices = ("Follows <the> script.",)

    def __init__(self, problem):
        self.problem, self.script = problem, problem.settings["training"]
        self.steps, self.spent, self.level = 0, 0, torch.ones(())

    @property
    def progress(self):
        return max(self.steps / self.script["steps"], self.spent)

    @property
    def done(self):
        return self.progress >= 1

    def step(self, spent=0.0):
        seen.append(spent)
        if self.steps == self.script.get("diverge_at"):
            raise Diverged("The loss is NaN.")
        if self.steps == self.script.get("signal_at"):
            signal.raise_signal(self.script["signal"])
        self.steps, self.spent, self.level = self.steps + 1, spent, self.level / 2
        return {"loss": float(self.level)}

    def state_dict(self):
        return {"steps": self.steps, "spent": self.spent, "level": self.level}

    def load_state_dict(self, state):
        self.steps, self.spent, self.level = state["steps"], state["spent"], state["level"]

    def solution(self):
        return self

    def partials(self, points, wanted):
        values = {}
        for symbol in wanted:
            answer = self.problem.parse(self.script["answer"][symbol.field])
            for axis in symbol.axes:
                answer = differentiate(answer, axis)
            values[symbol] = evaluate(self.problem, [answer], points)[:, 0].expand(len(points))
        return values

    def assess(self):
        return Assessment(self.script.get("estimate"))
