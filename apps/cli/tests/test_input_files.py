"""Users' files are read as they are meant, and those of stored runs as they were."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from corrix.runs.job import result_in
from corrix.runs.sources import Source
from io_archive.tables import read_csv
from pde_core.errors import ProblemError
from pde_core.formulas import evaluate

STORED = Path(__file__).with_name("old_readings")
"""Runs of archive version 2, each with what `corrix export --cells 6` then wrote."""
COOLING = """
fields = ["T"]
equations = ["T_t = -h*T"]
domain = { t = [0, 2400] }
unknowns = { h = 0.01 }
data = { files = ["log.csv"] }
"""


def logged(text, units=None):
    head = f'units = "{units}"' if units else ""
    (data,) = Source(head + COOLING, {"log.csv": text.encode()}).read({}).data
    return [*data.points[:, 0].tolist(), *data.values.tolist()]


@pytest.mark.parametrize(
    "header", ["t [min],T [°C]", "t,T\nmin,degC", "t,T\n(min),(°C)", "% t (min),T (degC)"]
)
def test_units_are_converted_dropped_or_refused_as_the_problem_says(header):
    text = f"{header}\n2,20\n3,30\n"
    assert logged(text, "SI") == pytest.approx([120, 180, 293.15, 303.15])
    assert logged(text, "as written") == [2, 3, 20, 30]
    with pytest.raises(ProblemError, match=r"'min' of 't' is 60 times.*\"SI\".*\"as written\""):
        logged(text)


@pytest.mark.parametrize("header", ["t [s],T [°C],p [Pa]", "t,T(t),p [kPa]", "t,T (probe 1),p"])
def test_what_is_no_multiple_or_is_not_used_needs_no_choice(header):
    assert logged(f"{header}\n2,20,1\n") == [2, 20]


def test_an_unknown_unit_is_not_taken_for_si():
    with pytest.raises(ProblemError, match="'C' of 'T' is not known"):
        logged("t [s],T [C]\n2,20\n", "SI")
    with pytest.raises(ProblemError, match="units: write"):
        logged("t,T\n2,20\n", "metric")


def test_eval_reads_points_in_the_units_of_the_run(corrix, scripted, no_pictures):
    Path("points.txt").write_text("% Length unit: mm\n% X  t  u (m/s)\n500  0  7\n")
    scripted()
    assert "'mm' of 'x'" in corrix("eval", "run", "--points=points.txt", code=2).err
    scripted("--set=units=SI", "--overwrite")
    assert corrix("eval", "run", "--points=points.txt").out == "x,t,u\n0.5,0,1\n"


@pytest.mark.parametrize("name", ["csv", "lednicer", "bodies"])
def test_a_stored_run_exports_what_it_did_and_resumes(corrix, no_pictures, name):
    shutil.copytree(STORED / name, "run")
    for _ in ("as stored", "as saved again"):
        corrix("export", "run", "--cells=6")
        now, then = (
            read_csv(Path("run", file).read_bytes())
            for file in ("export/solution.csv", "exported.csv")
        )
        for column, values in then.items():
            np.testing.assert_allclose(now[column], values, rtol=1e-10, atol=1e-12)
        corrix("resume", "run")


def test_a_stored_run_keeps_its_readings():
    problem = result_in(STORED / "csv").problem
    # The comment mark counted as a column, and shifted the others.
    assert problem.data[0].points[:, 0].tolist() == [0.25, 0.5, 0.75]
    assert problem.data[0].values.tolist() == [300, 310, 320]
    points = torch.tensor([[0.2], [0.9]], dtype=torch.float64)
    tables = evaluate(problem, [problem.parse("k"), problem.parse("g")], points)
    assert tables.flatten().tolist() == pytest.approx([2, 1.4, 4, 2.8])
    assert problem.document["tables"]["k"]["beyond"] == "constant"
    # The counts were a corner, and the overlap a void.
    assert result_in(STORED / "lednicer").problem.domain.body.shapes["wing"].high.tolist() == [3, 3]
    assert not result_in(STORED / "bodies").problem.domain.contains(torch.tensor([[0.8] * 3]))
