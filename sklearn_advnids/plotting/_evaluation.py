"""Plots of recall under attack, and of how well hidden families are detected."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_advnids.model_selection import evaluate_robustness, leave_one_attack_out
from sklearn_advnids.plotting._axes import ABOVE, Display


class _ResultsDisplay(Display):
    def __init__(self, results: pd.DataFrame, *, name: str | None = None) -> None:
        self.results = results
        self.name = name


def _label_rows(ax: Any, names: pd.Series, sizes: pd.Series) -> None:
    """Name the rows of bars from the top down, each with its number of flows."""
    labels = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)


class RobustnessDisplay(_ResultsDisplay):
    """Plot the results of :func:`~sklearn_advnids.model_selection.evaluate_robustness`.

    Parameters
    ----------
    results : DataFrame
        What ``evaluate_robustness`` returned.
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
    >>> from sklearn_advnids import RobustFlowClassifier, ThreatModel
    >>> from sklearn_advnids.datasets import make_flows
    >>> from sklearn_advnids.plotting import RobustnessDisplay
    >>> train, test = make_flows(1000, random_state=0), make_flows(200, random_state=1)
    >>> detector = RobustFlowClassifier(threat_model=ThreatModel.unsw_nb15())
    >>> display = RobustnessDisplay.from_estimator(
    ...     detector.fit(train.data, train.target),
    ...     test.data,
    ...     test.target,
    ...     n_queries=[10, 50],
    ... )
    >>> display.ax_.get_ylabel()
    'Recall'
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        threat_model: Any = None,
        *,
        name: str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Evaluate a fitted detector and plot its recall against the budget.

        Parameters
        ----------
        estimator : fitted classifier or Pipeline
            The detector.
        X : array-like or DataFrame of shape (n_samples, n_features)
            Test flows, benign and malicious.
        y : array-like of shape (n_samples,)
            Their labels.
        threat_model : ThreatModel, default=None
            What the attacker may change. None takes the detector's own.
        name : str, default=None
            The detector's name, for the legend.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **options : dict
            Passed to ``evaluate_robustness``.

        Returns
        -------
        display : RobustnessDisplay
            The display, with the table in ``results``.
        """
        results = evaluate_robustness(estimator, X, y, threat_model, **options)
        return cls(results, name=name).plot(ax)

    def plot(
        self, ax: Any = None, *, category: Any = "all", each_attack: bool = False
    ) -> Self:
        """Plot recall against the budget, with certified recall as a dashed line.

        Draw several detectors on the same axes to compare them.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        category : str or int, default="all"
            The attack category to show.
        each_attack : bool, default=False
            Whether to draw every attack as well as the strongest.

        Returns
        -------
        display : RobustnessDisplay
            This display.
        """
        rows = self.results[self.results["category"] == category]
        if rows.empty:
            known = self.results["category"].unique().tolist()
            raise ValueError(f"category must be one of {known}; got {category!r}.")
        ax = self._axes(ax)
        curves = dict(list(rows.groupby("attack", sort=False)))
        clean, strongest = curves.pop("none"), curves.pop("strongest")

        def draw(curve: pd.DataFrame, **style: Any) -> Any:
            curve = pd.concat([clean, curve])
            return ax.plot(curve["n_queries"], curve["recall"], **style)[0]

        line = draw(strongest, marker="o", label=self._title(), clip_on=False)
        prefix = f"{self.name}: " if self.name else ""
        if certified := clean["certified_recall"].item():
            label = f"{prefix}certified"
            ax.axhline(certified, color=line.get_color(), linestyle="--", label=label)
        for attack, curve in curves.items() if each_attack else ():
            draw(curve, marker="x", linestyle=":", label=f"{prefix}{attack}")
        ax.set_xscale("symlog", linthresh=10, linscale=0.5)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.set_ylim(0, 1.02)
        ax.set(xlabel="Queries for each flow (0 is no attack)", ylabel="Recall")
        ax.legend(**ABOVE)
        return self

    def plot_categories(self, ax: Any = None) -> Self:
        """Plot each category's recall: clean, at the largest budget, and certified.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : RobustnessDisplay
            This display.
        """
        ax = self._axes(ax)
        budget = self.results["n_queries"].max()
        clean = self.results.query("attack == 'none'")
        attacked = self.results.query("attack == 'strongest' and n_queries == @budget")
        bars = {
            "No attack": clean["recall"],
            f"After {budget:,} queries": attacked["recall"],
            "Certified": clean["certified_recall"],
        }
        places = np.arange(len(clean))
        for offset, (label, recall) in zip((-0.27, 0, 0.27), bars.items(), strict=True):
            ax.barh(places + offset, recall, height=0.27, label=label)
        _label_rows(ax, clean["category"], clean["n_rows"])
        ax.set(xlim=(0, 1), xlabel="Recall")
        ax.legend(title=self._title(), ncols=3, **ABOVE)
        return self

    def _title(self) -> str:
        rate = f"{self.results['false_alarm_rate'].iloc[0]:.1%} false alarms"
        return f"{self.name} ({rate})" if self.name else rate


class NoveltyDisplay(_ResultsDisplay):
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
        ax = self._axes(ax, figsize=(7, 1.4 + 0.45 * len(results)))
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
        handles += ax.plot(results["auroc"], places + 0.2, "kD", ms=4, label="AUROC")
        _label_rows(ax, results["family"], results["n_novel"])
        ax.set_xlim(0, 1.14)
        ax.set(xlabel="Share of rows, or AUROC", ylabel="Hidden family (rows)")
        ax.legend(handles=handles, title=self.name, ncols=3, **ABOVE)
        return self
