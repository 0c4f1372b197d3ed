"""How the cells of one column become numbers that can be compared, and words."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Array, Points

_OFTEN_MISSING = 0.01  # from this share on, a missing cell is a value like any other
_LARGEST = 1e36  # of what float32 can hold, with room to spare
_CONSTANT = 0.01  # the spread of a constant column: a change of 1% is a deviation

MAX_CODES = 256
_MISSING, _FIRST_POOL, _FIRST_LEVEL = 0, 1, 4
_N_PORTS = 2**16
_PORT_RANGES = [1024, 32768]  # where registered and ephemeral ports begin
_OWN_CODE_SHARE = 0.0005  # a level that is rarer, or seen under 3 times, is pooled


def spell_number(value: float) -> str:
    """Write a number as an analyst would: 0.0123, 45.6 or 78,900."""
    if np.isnan(value):
        return "missing"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def spell_range(low: float, high: float) -> str:
    """Write a range of numbers, or one number if its ends read alike."""
    return " to ".join(dict.fromkeys(map(spell_number, (low, high))))


class Magnitude:
    """A column of sizes, counts or durations, on a standardized log scale.

    The scale turns linear near zero, at a point set by the column's own small values,
    so the unit of measurement doesn't matter.
    """

    def fit(self, values: Array) -> Self:
        """Learn the scale from a column that has at least one finite value."""
        finite = values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)
        # A signed column has no natural zero. One negative value is a mark, such as -1.
        is_signed = len(np.unique(finite[finite < 0])) > max(len(finite) / 20, 1)
        self.origin = float(np.median(finite)) if is_signed else 0.0
        sizes = np.abs(finite[finite != self.origin] - self.origin)
        share = 0.9 if is_signed else 0.05
        self.unit = float(np.quantile(sizes, share)) if len(sizes) else 1.0
        logs = self._logs(finite)
        self.mean = float(logs.mean(dtype=np.float64))
        self.spread = float(logs.std(dtype=np.float64) if np.ptp(logs) else _CONSTANT)
        self.usual = tuple(np.quantile(finite, [0.05, 0.95], method="nearest").tolist())

        low, high = (np.array([logs.min(), logs.max()]) - self.mean) / self.spread
        far = np.arcsinh(_LARGEST) * 2 / self.spread
        self.stand_ins = np.array(  # for NaN, infinity and minus infinity
            [
                low - 1 if np.isnan(values).mean() >= _OFTEN_MISSING else np.nan,
                high + 1 if np.isposinf(values).any() else far,
                low - 1 if np.isneginf(values).any() else -far,
            ]
        )
        return self

    def _logs(self, values: Array) -> Points:
        with np.errstate(over="ignore"):
            units = ((values - self.origin) / self.unit).astype(np.float32)
        return np.arcsinh(units.clip(-_LARGEST, _LARGEST, out=units), out=units)

    def encode(self, values: Array) -> Points:
        """Return the cells on the common scale; NaN where a cell is no evidence."""
        points = self._logs(values)
        points -= self.mean
        points /= self.spread
        if not (is_finite := np.isfinite(values)).all():
            odd = values[~is_finite]
            points[~is_finite] = self.stand_ins[(odd > 0) + 2 * (odd < 0)]
        return points

    def spell(self, value: float) -> str:
        """Write a cell."""
        return spell_number(value)

    def is_usual(self, value: float) -> bool:
        """Tell whether a cell is among the middle 90% of the known ones."""
        return self.usual[0] <= value <= self.usual[1]

    def spell_usual(self, values: Array | None = None) -> str:
        """Say what the column holds in most known rows, or among ``values``."""
        if values is None:
            return spell_range(*self.usual)
        return spell_range(np.fmin.reduce(values), np.fmax.reduce(values))


class HostMeasure(Magnitude):
    """A column of ``HostContext``, on a scale that is the same on every network.

    Eleven peers are then never far from ten, however steady the ten were in training.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def encode(self, values: Array) -> Points:
        """Return the log of a count, or a share stretched to weigh about as much."""
        cells = values.clip(0, _LARGEST).astype(np.float32)
        if "unanswered" in self.name:  # one flow in ten is already far from none
            return np.sqrt(cells) * 6
        return np.multiply(cells, 3) if "regularity" in self.name else np.log(cells + 2)


class Nominal:
    """A column of names, such as protocols or ports, which are equal or else differ.

    Each common level gets a code. Rare and unseen levels share one, or for ports one
    for each range, so a new level is as strange as rare ones were in training.

    Cells arrive as whole numbers: positions among ``names``, or the numbers that the
    column holds. A negative one is a level without a name.
    """

    def __init__(self, names: list[str] | None, is_port: bool) -> None:
        self.names = names
        self.is_port = is_port

    def fit(self, values: Array) -> Self:
        """Choose the levels that get a code of their own."""
        is_missing = np.isnan(values)
        levels = values[(values >= 0) & (values < _N_PORTS)].astype(np.intp)
        # The last place is for any level beyond those that were seen.
        counts = np.bincount(levels, minlength=_N_PORTS if self.is_port else 0)
        counts = np.append(counts, 0)
        common = np.argsort(-counts, kind="stable")[: MAX_CODES - _FIRST_LEVEL]
        common = common[counts[common] >= max(3, _OWN_CODE_SHARE * len(values))]
        self.codes = np.full(len(counts), _FIRST_POOL, dtype=np.uint8)
        if self.is_port and self.names is None:
            for start in _PORT_RANGES:
                self.codes[start:] += 1
        self.codes[common] = _FIRST_LEVEL + np.arange(len(common))
        self.is_seen: NDArray[np.bool_] = counts > 0
        self.missing = _MISSING if is_missing.mean() >= _OFTEN_MISSING else np.nan
        self.usual = _commonest(values)
        return self

    def _places(self, values: Array) -> NDArray[np.intp]:
        is_listed = (values >= 0) & (values < len(self.codes))
        return np.where(is_listed, values, -1).astype(np.intp)

    def encode(self, values: Array) -> Points:
        """Return the cells' codes; NaN where a cell is no evidence."""
        points = self.codes[self._places(values)].astype(np.float32)
        points[np.isnan(values)] = self.missing
        return points

    def spell(self, value: float) -> str:
        """Write a cell."""
        if np.isnan(value):
            return "missing"
        if self.names is None:
            return f"{value:g}"
        return self.names[int(value)] if value >= 0 else "a rare value"

    def is_new(self, value: float) -> bool:
        """Tell whether a cell is a level that training lacked."""
        if np.isnan(value) or (self.names is None and not 0 <= value < _N_PORTS):
            return False  # a mark such as -1 is not remembered
        return not self.is_seen[self._places(np.array(value))]

    def is_usual(self, value: float) -> bool:
        """Tell whether a cell is one of the commonest levels."""
        return value in self.usual

    def spell_usual(self, values: Array | None = None) -> str:
        """Say what the column holds in most known rows, or among ``values``."""
        levels = self.usual if values is None else _commonest(values)
        return " or ".join(map(self.spell, levels))


def _commonest(values: Array) -> Array:
    """Return up to three levels, of which none is ten times as rare as the first."""
    levels, counts = np.unique(values, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:3]
    return levels[top[counts[top] * 10 >= counts.max()]]
