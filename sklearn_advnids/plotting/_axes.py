"""Axes to draw on, with matplotlib loaded on first use."""

from typing import Any

import pandas as pd

# Places a legend above its axes, where it hides no data.
ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}


class Display:
    """Keeps the axes and the figure that it last drew on."""

    def _axes(self, ax: Any, **figure_options: Any) -> Any:
        """Return ``ax``, or for None the axes of a new figure with these options."""
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    "Plots need matplotlib: pip install 'sklearn-advnids[plot]'."
                ) from error
            ax = plt.subplots(layout="constrained", **figure_options)[1]
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def on_time_axis(ax: Any, times: pd.Series) -> Any:
    """Make the x axis one of such times, and return them as it takes them."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    ax.set_xlabel("Time")
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        times = times.dt.tz_localize(None)  # as the clock on the wall showed them
    return (times.dt.total_seconds() if times.dtype.kind == "m" else times).to_numpy()
