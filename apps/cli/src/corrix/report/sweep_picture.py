"""The quantities of a sweep against its first key, with a line for each choice of the others."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from corrix.report.canvas import LARGEST, charts
from corrix.runs.sweep_table import Row, as_number, number_names, numbers

_MOST_PANELS = 24
_WIDE = 50
"""Positive numbers that span this factor get a logarithmic axis."""

_LONGEST_LABEL = 16
_FAILED = {"marker": "x", "color": "#c62828", "linestyle": "none"}


def draw_sweep(rows: list[Row]) -> Figure:
    """A doubtful run has a hollow mark, and a failed one a cross on the axis."""
    key, *others = rows[0]["values"]
    names = number_names(rows)[:_MOST_PANELS]
    lines: dict[str, list[Row]] = {}
    for row in rows:
        lines.setdefault(", ".join(f"{k} = {row['values'][k]}" for k in others), []).append(row)
    figure, axes = charts(len(names) or 1, 3.6, 2.6)
    for panel, name in zip(axes, names or [""]):
        positions = _positions(panel, list(dict.fromkeys(row["values"][key] for row in rows)))
        for index, (label, members) in enumerate(lines.items()):
            members = sorted(members, key=lambda row: positions[row["values"][key]])
            across = np.array([positions[row["values"][key]] for row in members])
            _draw_line(panel, across, members, name, f"C{index}", label)
        panel.set(title=name or "estimated error", xlabel=key)
    handles = axes[0].get_legend_handles_labels()[0]
    verdicts = {row["verdict"] for row in rows}
    if "doubtful" in verdicts:
        handles.append(Line2D([], [], marker="o", mfc="w", color="0.3", ls="", label="doubtful"))
    if "failed" in verdicts:
        handles.append(Line2D([], [], label="failed", **_FAILED))  # type: ignore[arg-type]
    if handles:
        axes[0].legend(handles=handles, fontsize=8)
    return figure


def _positions(panel: Axes, texts: list[str]) -> dict[str, float]:
    """Numbers lie at their values, and anything else in the order given."""
    values = [v for v in map(as_number, texts) if isinstance(v, float) and math.isfinite(v)]
    if len(values) < len(texts):
        labels = [s if len(s) <= _LONGEST_LABEL else f"{s[: _LONGEST_LABEL - 1]}…" for s in texts]
        panel.set_xticks(range(len(texts)), labels, fontsize=8)
        return {text: index for index, text in enumerate(texts)}
    if 0 < _WIDE * min(values) <= max(values):
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.xaxis.set_minor_formatter(NullFormatter())
    return dict(zip(texts, values))


def _draw_line(
    panel: Axes, across: np.ndarray, rows: list[Row], name: str, colour: str, label: str
) -> None:
    pairs = [
        numbers(row).get(name, (None, None)) if name else (row.get("estimated_error"), None)
        for row in rows
    ]
    values, errors = np.array(pairs, dtype=float).clip(-LARGEST, LARGEST).T
    verdicts = np.array([row["verdict"] for row in rows])
    panel.plot(across, values, "o-", color=colour, linewidth=1, markersize=4, label=label)
    panel.errorbar(across, values, errors, fmt="none", color=colour, linewidth=1, capsize=3)
    doubtful, failed = verdicts == "doubtful", across[verdicts == "failed"]
    panel.plot(across[doubtful], values[doubtful], "o", color=colour, mfc="w", markersize=7)
    on_axis = panel.get_xaxis_transform()
    panel.plot(failed, 0 * failed, transform=on_axis, clip_on=False, **_FAILED)  # type: ignore[arg-type]
