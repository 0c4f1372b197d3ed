"""Axes to draw on, with matplotlib loaded on first use."""

from typing import Any

# Places a legend above its axes, where it hides no data.
ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}


def axes_or_new(ax: Any, **figure_options: Any) -> Any:
    """Return ``ax``, or for None the axes of a new figure made with these options."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib: pip install 'sklearn-advnids[plot]'."
        ) from error
    return plt.subplots(layout="constrained", **figure_options)[1]
