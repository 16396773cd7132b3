"""Small problems for the tests of training, and a way to start a run on one."""

import json

import torch

from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.problem import read_problem
from pde_core.symbols import partial
from pde_core.verdict.judgement import judge
from pinn_solver import Trainer, make_plan

LINE, SQUARE, TIME = "x = [0, 1]\n", "x = [0, 1]\ny = [0, 1]\n", "t = [0, 1]\n"
MOMENTUM = ["u*u_x + v*u_y + p_x = nu*lap(u)", "u*v_x + v*v_y + p_y = nu*lap(v)"]
LID = 'y_max = ["u = 1", "v = 0"]\nboundary = ["u = 0", "v = 0"]\n[definitions]\nnu = 0.01\n'


def text(fields, equations, domain, rest):
    head = f"fields = {list(fields)}\nequations = {equations}\n"
    return f"{head}[domain]\n{domain}\n[conditions]\n{rest}\n"


HEAT = text("u", ["u_t = 0.1*u_xx"], LINE + TIME, 'initial = "u = sin(pi*x)"\nboundary = "u = 0"')
CAVITY = text("uvp", [*MOMENTUM, "u_x + v_y = 0"], SQUARE, LID)
TINY = {"features": 6, "hidden": [6]}


def start(file, network=TINY, correction=None, loader=None, **training):
    tables = {"network": network, "correction": correction or {}, "training": training}
    training.setdefault("compile", False)
    overrides = {
        f"{table}.{key}": json.dumps(value).replace('":', '" =')
        for table, settings in tables.items()
        for key, value in settings.items()
    }
    return Trainer(make_plan(read_problem(file, overrides, loader)))


def finish(run):
    rows = []
    while not run.done:
        rows.append(dict(run.step()))
    return rows


def judged(file, network=TINY, **training):
    run = start(file, network, **training)
    finish(run)
    return run, judge(run.plan.problem, run.solution(), run.assess())


def error(run, exact, field=None):
    problem = run.plan.problem
    terms = [partial(field or problem.fields[0]), problem.parse(exact)]
    points = problem.domain.interior(2000, Stream(7))
    found, true = evaluate(problem, terms, points, run.solution()).T
    return float(torch.sqrt((found - true).square().mean() / true.var()))
