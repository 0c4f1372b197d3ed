"""Box plots of a classifier's certainty, after Wong et al., figures 2 and 3."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_advnids.ood import certainty_outcomes
from sklearn_advnids.ood._analysis import OUTCOMES, by_predicted_class
from sklearn_advnids.plotting._axes import ABOVE, Display


class CertaintyDisplay(Display):
    """Plot the certainty of right, wrong and novel rows, by predicted class.

    Parameters
    ----------
    outcomes : DataFrame
        What :func:`~sklearn_advnids.ood.certainty_outcomes` returned.
    name : str, default=None
        The classifier's name, for the legend.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the last plot.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    sklearn_advnids.ood.certainty_tests : The same certainties, tested.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_advnids.plotting import CertaintyDisplay
    >>> model = GaussianNB().fit([[0], [1], [4], [5]], ["dos", "dos", "scan", "scan"])
    >>> display = CertaintyDisplay.from_estimator(model, [[0], [2.4]], ["dos", "scan"])
    >>> display.ax_.get_xlabel()
    'Certainty'
    """

    def __init__(self, outcomes: pd.DataFrame, *, name: str | None = None) -> None:
        self.outcomes = outcomes
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        classes: Sequence[Any] | None = None,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted classifier's certainty on test rows.

        Parameters
        ----------
        estimator : fitted classifier
            Any with ``predict_proba``.
        X : array-like of shape (n_samples, n_features)
            Test rows.
        y : array-like of shape (n_samples,)
            Their classes, which may include some that the classifier lacks.
        classes : list, default=None
            As in :meth:`plot`.
        name : str, default=None
            The classifier's name, for the legend.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : CertaintyDisplay
            The display, with the table in ``outcomes``.
        """
        outcomes = certainty_outcomes(estimator, X, y)
        return cls(outcomes, name=name).plot(ax, classes=classes)

    def plot(self, ax: Any = None, *, classes: Sequence[Any] | None = None) -> Self:
        """Draw a box for each outcome, with its number of rows on the right.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        classes : list, default=None
            The predicted classes to show, among them ``"all"`` for every row together.
            None shows ``"all"`` and then each class.

        Returns
        -------
        display : CertaintyDisplay
            This display.
        """
        panels = by_predicted_class(self.outcomes)
        if classes is not None:
            by_label = dict(panels)
            if not len(classes) or any(label not in by_label for label in classes):
                raise ValueError(
                    f"classes must list some of {list(by_label)}; got {classes!r}."
                )
            panels = [(label, by_label[label]) for label in classes]
        shown = np.unique(self.outcomes["outcome"].cat.codes)
        ax = self._axes(ax, figsize=(7, 1.3 + 0.2 * len(shown) * len(panels)))
        step = 0.8 / len(shown)
        for position, outcome in enumerate(shown):
            samples = [certainties[outcome] for _, certainties in panels]
            places = np.arange(len(panels)) + (position + 0.5) * step - 0.4
            color = f"C{outcome}"
            ax.boxplot(
                samples,
                positions=places,
                widths=0.8 * step,
                orientation="horizontal",
                patch_artist=True,
                manage_ticks=False,
                label=OUTCOMES[outcome].capitalize(),
                boxprops={"facecolor": (color, 0.4), "edgecolor": color},
                medianprops={"color": color, "linewidth": 2},
                whiskerprops={"color": color},
                capprops={"color": color},
                flierprops={"marker": ".", "markeredgecolor": (color, 0.5)},
            )
            for place, sample in zip(places, samples, strict=True):
                count = f"{len(sample):,}"
                ax.text(1.03, place, count, color=color, size="x-small", va="center")
        for boundary in np.arange(1, len(panels)) - 0.5:
            ax.axhline(boundary, color="0.9", linewidth=0.8)
        ax.set_yticks(range(len(panels)), [str(label) for label, _ in panels])
        ax.set(xlim=(-0.02, 1.14), ylim=(len(panels) - 0.5, -0.5))
        ax.set(xlabel="Certainty", ylabel="Predicted class")
        ax.legend(title=self.name, ncols=len(shown), **ABOVE)
        return self
