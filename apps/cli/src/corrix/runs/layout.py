"""The names of the files in a run folder."""

from pathlib import Path

RUNS = Path("runs")
ARCHIVE = "run.archive"
PROBLEM = "problem.toml"
HISTORY = "history.csv"
SUMMARY = "summary.json"
REPORT = "report.html"
FRAMES = "frames"
EXPORT = "export"
SERIES, TABLE = "solution.pvd", "solution.csv"
FIELDS_PICTURE = "fields.png"
ERRORS_PICTURE = "errors.png"
RESIDUAL_PICTURE = "residual.png"
TREE_PICTURE = "tree.png"
HISTORY_PICTURE = "history.png"
COMPARISON_PICTURE = "comparison.png"
QUANTITIES = "quantities.csv"
QUANTITIES_PICTURE = "quantities.png"
SWEEP_PLAN = "sweep.json"
SWEEP = "sweep.csv"
SWEEP_PICTURE = "sweep.png"

RESULTS = (
    *(SUMMARY, REPORT, HISTORY, QUANTITIES),
    *(FIELDS_PICTURE, ERRORS_PICTURE, RESIDUAL_PICTURE, TREE_PICTURE, HISTORY_PICTURE),
    QUANTITIES_PICTURE,
)
"""What a run of any method may write about its result."""
