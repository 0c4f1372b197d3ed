"""A plot of scores over time, with the incidents among them."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import is_outlier_detector

from sklearn_advnids.incidents._report import count
from sklearn_advnids.plotting._axes import Display, on_time_axis
from sklearn_advnids.stream._incidents import group_alerts, read_edge_frame

_COLORS = ("C3", "C0", "C1", "C2", "C4", "C5", "C6", "C8", "C9")  # C7 is grey
_WIDE_RANGE = 1000  # scores that reach further from zero get a logarithmic axis


@dataclass(eq=False, repr=False)
class TimelineDisplay(Display):
    """Plot the score of every flow over time, and mark the worst incidents.

    Parameters
    ----------
    times : array-like of shape (n_samples,)
        The time of each flow, as datetimes or seconds.
    scores : array-like of shape (n_samples,)
        Their scores, lower for worse. The worse ones are drawn higher.
    incidents : DataFrame
        What :func:`~sklearn_advnids.stream.group_alerts` returned for these flows.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the last plot.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn_advnids import MIDASScorer
    >>> from sklearn_advnids.datasets import make_flows
    >>> from sklearn_advnids.plotting import TimelineDisplay
    >>> edges = make_flows(2000, random_state=0).edges
    >>> scores = MIDASScorer("relational").score_stream(edges)
    >>> display = TimelineDisplay.from_predictions(edges, scores > 1000, -scores)
    >>> int(display.incidents["n_flows"].sum()) == int((scores > 1000).sum())
    True
    """

    times: ArrayLike
    scores: ArrayLike
    incidents: pd.DataFrame

    @classmethod
    def from_estimator(
        cls,
        detector: Any,
        X: Any,
        *,
        gap: float | str | timedelta | None = None,
        n_incidents: int = 5,
        ax: Any = None,
    ) -> Self:
        """Score flows with a fitted outlier detector, and plot them.

        Parameters
        ----------
        detector : estimator
            A fitted detector or Pipeline whose ``decision_function`` is negative for
            alerts.
        X : DataFrame of shape (n_samples, n_features)
            Its input, which includes the source, destination and time.
        gap : float, str or timedelta, default=None
            The silence that ends an incident, as for ``group_alerts``.
        n_incidents : int, default=5
            How many of the worst incidents get a colour and a name.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : TimelineDisplay
            The display, with the table of incidents in ``incidents``.
        """
        if not is_outlier_detector(detector):
            raise ValueError(
                "detector must be an outlier detector. For any other model, pass its "
                "alerts and scores to from_predictions."
            )
        scores = detector.decision_function(X)
        return cls.from_predictions(
            X, scores < 0, scores, gap=gap, n_incidents=n_incidents, ax=ax
        )

    @classmethod
    def from_predictions(
        cls,
        edges: Any,
        alerts: ArrayLike,
        scores: ArrayLike,
        *,
        gap: float | str | timedelta | None = None,
        n_incidents: int = 5,
        ax: Any = None,
    ) -> Self:
        """Group alerts into incidents, and plot them among all the scores.

        Parameters
        ----------
        edges : array-like or DataFrame of shape (n_samples, n_features)
            The source, destination and time of every flow.
        alerts : array-like of bool of shape (n_samples,)
            Which flows raised an alert.
        scores : array-like of shape (n_samples,)
            Their scores, lower for worse.
        gap : float, str or timedelta, default=None
            The silence that ends an incident, as for ``group_alerts``.
        n_incidents : int, default=5
            How many of the worst incidents get a colour and a name.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : TimelineDisplay
            The display, with the table of incidents in ``incidents``.
        """
        if scores is None:
            raise ValueError("scores are needed, since they give each flow's height.")
        incidents = group_alerts(edges, alerts, scores, gap)
        display = cls(read_edge_frame(edges)["time"], scores, incidents)
        return display.plot(ax, n_incidents=n_incidents)

    def plot(self, ax: Any = None, *, n_incidents: int = 5) -> Self:
        """Plot flows in grey, alerts in black, and the worst incidents in colour.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        n_incidents : int, default=5
            How many of the worst incidents get a colour and a name.

        Returns
        -------
        display : TimelineDisplay
            This display.
        """
        ax = self._axes(ax, figsize=(9, 3.5))
        times = on_time_axis(ax, pd.Series(self.times))
        scores = np.ravel(self.scores).astype(float)
        alerts = np.zeros(len(scores), bool)
        for rows in self.incidents["rows"]:
            alerts[rows] = True

        def draw(rows: Any, color: str, size: int, label: str) -> Any:
            style = {"color": color, "markersize": size, "rasterized": True}
            return ax.plot(times[rows], scores[rows], ".", label=label, **style)

        label = f"{count((~alerts).sum(), 'flow')} without an alert"
        handles = draw(~alerts, "0.75", 2, label)
        label = count(alerts.sum(), "alert")
        label += f" in {count(len(self.incidents), 'incident')}"
        handles += draw(alerts, "black", 3, label)
        worst = self.incidents[:n_incidents].itertuples()
        for incident, color in zip(worst, cycle(_COLORS)):
            handles += draw(incident.rows, color, 6, _name(incident))
        legend = ax.legend(
            handles=handles,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            markerscale=2,
            fontsize="small",
        )
        for text in legend.get_texts():
            text.set_parse_math(False)  # a host's name is not a formula

        ax.set_ylabel("Score (worse is up)")
        if (np.abs(scores) > _WIDE_RANGE).any():
            ax.set_yscale("symlog")
        ax.yaxis.set_inverted(True)
        return self


def _name(incident: Any) -> str:
    way = "From" if incident.role == "source" else "To"
    flows, peers = count(incident.n_flows, "flow"), count(incident.n_peers, "peer")
    return f"{way} {incident.host}: {flows}, {peers}"
