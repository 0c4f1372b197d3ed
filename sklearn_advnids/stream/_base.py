"""What the stream transformers share: input, a clock, and learning all or nothing."""

from abc import ABCMeta, abstractmethod
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._saving import SavedState
from sklearn_advnids._table._validation import check_predict_input, is_empty
from sklearn_advnids.stream._edges import Edges, as_table, find_roles, read_column
from sklearn_advnids.stream._keys import address_keys
from sklearn_advnids.stream._times import Times, read_times

Floats = NDArray[np.float64]
Updates = dict[str, Any]  # new values for fitted attributes

COLUMN = [Integral, str, None]  # the constraint on a parameter that chooses a column
MANY_LATE = 10  # rows; fewer are ordinary in any log


class BaseStream(SavedState, TransformerMixin, BaseEstimator, metaclass=ABCMeta):
    """A transformer whose answer for a row depends on the rows before it.

    Fitted arrays are never changed in place. A batch yields a new state, which replaces
    the old in one step, so an error or an interrupt leaves the stream as it was.
    """

    _roles: ClassVar[tuple[str, ...]]  # those of the columns that a parameter chooses

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Start a new stream, and learn the rows of ``X``.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Rows with a source, a destination and a time, in any order.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        self._fit(X)
        return self

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the next rows of the stream.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows; there may be none.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated transformer.
        """
        if not is_empty(X):
            self._stream(X)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    @abstractmethod
    def _set_up(self) -> None:
        """Set the other fitted attributes, as they are before the first row."""

    @abstractmethod
    def _read_other_columns(self, table: Any) -> dict[str, Any]:
        """Return what counts in a table besides its addresses and times."""

    @abstractmethod
    def _advance(self, edges: Edges) -> tuple[Floats, Updates]:
        """Return the output for the stream's next rows, and the state after them."""

    @fit_method
    def _fit(self, X: Any) -> Floats:
        return self._learn(self._start(X))

    def _stream(self, X: Any) -> Floats:
        """Learn the next rows, which may be the first, and return their output."""
        if hasattr(self, "n_samples_seen_"):
            return self._learn(self._read(X))
        return self._fit(X)

    def _learn(self, edges: Edges) -> Floats:
        output, state = self._advance(edges)
        self.__dict__.update(state)
        return output

    def _start(self, X: Any) -> Edges:
        """Read the first batch, and set up an empty stream that starts with it."""
        edges = self._read(X, reset=True)
        self._start_clock(edges.times[0].item())
        self._set_up()
        return edges

    def _start_clock(self, origin: float) -> None:
        self.origin_ = self.end_ = self._trusted_end = origin
        self.n_samples_seen_ = self.n_late_ = self.n_set_back_ = self._late_streak = 0

    def _find_columns(self, table: Any) -> None:
        validate_data(self, table, skip_check_array=True)
        self.columns_ = find_roles(self, self._roles, table)

    def _read(self, X: Any, reset: bool = False) -> Edges:
        table = as_table(X)
        if reset:
            self._find_columns(table)
        elif hasattr(self, "feature_names_in_"):
            check_predict_input(self, table)
        else:  # that check would make an array of a frame without names
            validate_data(self, table, reset=False, skip_check_array=True)
        columns = {
            end: address_keys(read_column(table, self.columns_[end]), end)
            for end in ("source", "destination")
        }
        times, dated = read_times(read_column(table, self.columns_["time"]))
        if reset:
            self.dated_ = dated
        elif dated != self.dated_:
            kinds = ("numbers", "datetimes")
            raise ValueError(
                f"The time column holds {kinds[dated]}, but the stream began with "
                f"{kinds[self.dated_]}."
            )
        return Edges.in_time_order(times, columns | self._read_other_columns(table))

    def _is_continued_by(self, times: Times) -> bool:
        """Tell whether a batch lies mostly after the stream, and reaches beyond it."""
        middle = times[(len(times) - 1) // 2]
        return bool(middle > self._trusted_end or middle >= self.end_ < times[-1])

    def _move_clock(self, times: Times, long_silence: float) -> tuple[bool, Updates]:
        """Return whether a batch sets the clock back, and the clock after the batch.

        The clock follows the latest time, so one wrong time could leave it ahead for
        good. It is set back once many rows in succession lie a long silence behind it.
        """
        streak = self._late_streak + len(times)
        if not _lie_behind(times, self.end_, long_silence):
            streak = 0
        set_back = streak >= MANY_LATE
        end, trusted_end = times[-1].item(), _trusted_end(times, self.origin_)
        if not set_back:
            end, trusted_end = max(end, self.end_), max(trusted_end, self._trusted_end)
        return set_back, {
            "end_": end,
            "n_samples_seen_": self.n_samples_seen_ + len(times),
            "_trusted_end": trusted_end,
            "n_set_back_": self.n_set_back_ + set_back,
            "_late_streak": 0 if set_back else streak,
        }


def _lie_behind(times: Times, end: float, long_silence: float) -> bool:
    """Tell whether a long silence parts most of the sorted times from ``end``."""
    middle = len(times) // 2
    if end - times[middle].item() <= long_silence:
        return False
    earlier = times[middle : np.searchsorted(times, end)].astype(np.float64)
    return bool(np.diff(earlier, append=end).max() > long_silence)


def _trusted_end(times: Times, origin: float) -> float:
    """Return the last sorted time that is not twice as far from ``origin`` as most."""
    most = times[len(times) * 9 // 10].item()
    limit = min(most + abs(most - origin), times[-1].item())
    return times[np.searchsorted(times, limit, "right") - 1].item()
