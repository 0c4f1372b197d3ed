"""A plot of the worst incidents, each as the pattern that its flows make in time."""

from typing import Any, Self

import pandas as pd

from sklearn_advnids.incidents._flows import SECOND, as_times, read_flow_table
from sklearn_advnids.incidents._measures import KINDS
from sklearn_advnids.plotting._axes import Display, on_time_axis

_COLORS = {kind.name: f"C{number}" for number, kind in enumerate(KINDS)}


class IncidentDisplay(Display):
    """Plot incidents over time, with a stroke for each flow and a bar while it lasts.

    A beacon looks like a comb, a scan like a block, and a long connection like a line.

    Parameters
    ----------
    incidents : DataFrame
        Rows of the table from ``fit`` or ``find_incidents`` of an ``IncidentDetector``.
    X : DataFrame of shape (n_samples, n_features)
        The flows in which they were found.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the last plot.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn_advnids import IncidentDetector
    >>> from sklearn_advnids.datasets import make_network_log
    >>> from sklearn_advnids.plotting import IncidentDisplay
    >>> flows = make_network_log(random_state=0)
    >>> X = flows.data.join(flows.edges)
    >>> display = IncidentDisplay(IncidentDetector().fit(X).incidents_, X).plot()
    """

    def __init__(self, incidents: pd.DataFrame, X: Any) -> None:
        self.incidents = incidents
        self.X = X

    def plot(self, ax: Any = None, *, n_incidents: int = 10) -> Self:
        """Plot one row for each incident, with the worst at the top.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        n_incidents : int, default=10
            How many incidents to draw.

        Returns
        -------
        display : IncidentDisplay
            This display.
        """
        flows, time_type = read_flow_table(self.X)
        times = as_times(pd.Series(flows.time), time_type)
        worst, names = self.incidents[:n_incidents], []
        ax = self._axes(ax, figsize=(10, 1 + 0.36 * len(worst)))
        for place, it in enumerate(worst.itertuples()):
            is_whole = len(it.rows) == it.n_flows and it.rows.max() < len(flows)
            if not is_whole or times[it.rows].min() != it.first_time:
                raise ValueError(
                    "incidents must be what fit or find_incidents gave for this X."
                )
            own, style = flows[it.rows], {"color": _COLORS[it.kind], "rasterized": True}
            ended = pd.Series(own.time + (own.duration * SECOND).astype(int))
            start = on_time_axis(ax, times[it.rows])
            stop = on_time_axis(ax, as_times(ended, time_type))
            ax.plot(start, [place] * len(own), "|", markersize=13, mew=0.7, **style)
            ax.hlines([place] * len(own), start, stop, linewidth=3, **style)
            port = (
                "" if pd.isna(it.destination_port) else f", port {it.destination_port}"
            )
            ends = ("many" if pd.isna(e) else e for e in (it.source, it.destination))
            names.append(f"{it.kind}: {' → '.join(ends)}{port}")
        ax.set_yticks(range(len(names)), names, parse_math=False)
        ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
        return self
