"""Numbers against the step, against time, and against a swept key."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

from corrix.report.canvas import LARGEST, charts
from corrix.runs.history import History
from pde_core.verdict.histories import Histories

_MOST_DIAGNOSTICS = 9
_MOST_DOTTED = 8


def draw_history(history: History) -> Figure:
    """Each diagnostic against the step. One that falls by decades gets a logarithmic axis.

    Those that are equal throughout share a panel, and one that stays zero has none.
    """
    alike: dict[bytes, list[str]] = {}
    for name, column in history.diagnostics.items():
        if any(column):
            alike.setdefault(column.tobytes(), []).append(name)
    groups = [*alike.values()][:_MOST_DIAGNOSTICS] or [[*history.diagnostics]]
    columns = {", ".join(names): history.columns[names[0]] for names in groups}
    figure, axes = charts(len(columns))
    for panel, (name, column) in zip(axes, columns.items()):
        values = np.clip(column, -LARGEST, LARGEST)
        positive = values[values > 0]
        decades = np.ptp(np.log10(positive)) if len(positive) else 0
        if decades > 2 and not (values < 0).any() and not (np.diff(values) > 0).all():
            panel.set_yscale("log", nonpositive="mask")
            panel.yaxis.set_major_formatter(FormatStrFormatter("%.0e"))
            panel.yaxis.set_minor_locator(NullLocator())
        marker = "." if len(values) <= _MOST_DOTTED else ""
        panel.plot(history.columns["step"], values, linewidth=0.8, marker=marker)
        panel.set(title=name, xlabel="step")
    return figure


def draw_quantities(histories: Histories) -> Figure:
    """Each quantity against time, in the band of its error."""
    figure, axes = charts(len(histories.values), 4.2, 2.6)
    for panel, (name, values) in zip(axes, histories.values.items()):
        values, errors = (each.clip(-LARGEST, LARGEST) for each in (values, histories.errors[name]))
        panel.plot(histories.times, values, linewidth=1.2)
        panel.fill_between(histories.times, values - errors, values + errors, alpha=0.3, lw=0)
        panel.set(title=name, xlabel="t")
    return figure
