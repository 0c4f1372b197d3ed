"""Plots of how well hidden families are detected."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_advnids.model_selection._leave_one_out import leave_one_attack_out
from sklearn_advnids.plotting._axes import ABOVE, axes_or_new


class NoveltyDisplay:
    """Plot the table of :func:`~sklearn_advnids.model_selection.leave_one_attack_out`.

    Parameters
    ----------
    results : DataFrame
        What ``leave_one_attack_out`` returned.
    name : str, default=None
        The detector's name, for the legend.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the last plot.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids import NovelAttackDetector
    >>> from sklearn_advnids.datasets import make_payloads
    >>> from sklearn_advnids.plotting import NoveltyDisplay
    >>> packets = make_payloads(400, n_bytes=64, random_state=0)
    >>> display = NoveltyDisplay.from_estimator(
    ...     NovelAttackDetector(GaussianNB()), packets.data, packets.target
    ... )
    >>> len(display.results)
    5
    """

    def __init__(self, results: pd.DataFrame, *, name: str | None = None) -> None:
        self.results = results
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        detector: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        name: str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Fit a detector without each family in turn, and plot what it flags.

        Parameters
        ----------
        detector : estimator
            A novelty detector, which is cloned.
        X : array-like of shape (n_samples, n_features)
            Labelled traffic.
        y : array-like of shape (n_samples,)
            Its classes.
        name : str, default=None
            The detector's name, for the legend.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **options : dict
            Passed to ``leave_one_attack_out``.

        Returns
        -------
        display : NoveltyDisplay
            The display, with the table in ``results``.
        """
        return cls(leave_one_attack_out(detector, X, y, **options), name=name).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot each family's detection rate, false-alarm rate and AUROC.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : NoveltyDisplay
            This display.
        """
        results = self.results.sort_values("detection_rate", ascending=False)
        ax = axes_or_new(ax, figsize=(7, 1.4 + 0.45 * len(results)))
        places = np.arange(len(results))
        handles = []
        for offset, column, label in (
            (-0.2, "detection_rate", "Detected"),
            (0.2, "false_alarm_rate", "False alarms"),
        ):
            bars = ax.barh(places + offset, results[column], height=0.4, label=label)
            ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small")
            handles.append(bars)
        # On the lower bar's line, where it hides no label.
        handles += ax.plot(
            results["auroc"], places + 0.2, "kD", markersize=4, label="AUROC"
        )
        names = zip(results["family"], results["n_novel"], strict=True)
        ax.set_yticks(places, [f"{name} ({n_rows:,})" for name, n_rows in names])
        ax.set(xlim=(0, 1.14), ylim=(len(places) - 0.5, -0.5))
        ax.set(xlabel="Share of rows, or AUROC", ylabel="Hidden family (rows)")
        ax.legend(handles=handles, title=self.name, ncols=3, **ABOVE)
        self.ax_, self.figure_ = ax, ax.figure
        return self
