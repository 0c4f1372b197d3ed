"""A threat model's rules on the columns of one table."""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from sklearn_advnids._table._cells import Mask, Matrix, Table
from sklearn_advnids._table._columns import column_names, find_columns
from sklearn_advnids._vocabulary import plain_name
from sklearn_advnids.preprocessing._flow_relevance import sample_rows

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}

# Sensors round what they derive, and files are often stored in single precision.
_DERIVED_TOLERANCE = 1e-4


def _evaluate(node: ast.expr, column: Callable[[str], Any]) -> Any:
    match node:
        case ast.Name(name):
            return column(name)
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, column)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            function = _OPERATORS[type(operator)]
        case ast.Call(ast.Name(name), [left, right], []) if name in _FUNCTIONS:
            function = _FUNCTIONS[name]
        case _:
            raise SyntaxError(f"{ast.unparse(node)!r} is not allowed")
    with np.errstate(all="ignore"):
        return function(_evaluate(left, column), _evaluate(right, column))


@lru_cache
def _parse(formula: str) -> ast.expr:
    return ast.parse(formula.strip(), mode="eval").body


class Expression(NamedTuple):
    """A formula, and the position of each column that it reads."""

    text: str
    inputs: dict[str, int]

    def __call__(self, rows: Matrix) -> Matrix:
        """Return the formula's value for each row."""
        value = _evaluate(_parse(self.text), lambda name: rows[:, self.inputs[name]])
        return np.broadcast_to(value, len(rows))


@lru_cache
def inputs_of(formula: str) -> tuple[str, ...]:
    """Return the names that ``formula`` reads, or raise if it is not arithmetic."""
    names: dict[str, float] = {}
    try:
        _evaluate(_parse(formula), lambda name: names.setdefault(name, 1.0))
    except SyntaxError as error:
        raise ValueError(
            f"Cannot read the formula {formula!r}: {error.msg}. A formula has column "
            "names, numbers, + - * / // **, min(a, b) and max(a, b)."
        ) from None
    return tuple(names)


def _same(a: Matrix, b: Matrix) -> Mask:
    """Compare cell by cell, with NaN equal to NaN."""
    return (a == b) | ((a != a) & (b != b))


def has_level(table: Table, column: int, codes: Matrix) -> Mask:
    """Mark the codes that occur in a nominal column, and so can be written to it."""
    seen = table.values[:, column]
    return np.isin(codes, seen) | (np.isnan(codes) & np.isnan(seen).any())


class Rules:
    """A ``ThreatModel`` on a table, under the table's own column names or others.

    Columns go by position. The masks and the bounds have an entry for each of them.
    """

    def __init__(self, model: Any, table: Table, names: Any = None) -> None:
        changing = [*model.free, *model.increase_only, *model.at_least, *model.derived]
        named = [*changing, *(model.fixed or ())]
        numeric = [*model.increase_only, *model.at_least, *model.integer, *model.bounds]
        names, hint = _names_and_hint(table, names)
        # A level's 0/1 column, such as proto_tcp, answers to the name of its source.
        nominal = {*model.free, *(model.fixed or ())} - set(numeric)
        sources = _level_columns(table, names, named, nominal)
        aliases = [sources.get(j, name) for j, name in enumerate(names)]
        positions_of = cache(partial(find_columns, aliases))

        def find(*columns: Any) -> list[int]:
            for column in columns:
                if not positions_of(column) and not model.ignore_absent:
                    raise ValueError(
                        f"The threat model names column {column!r}, which X lacks. If "
                        f"an earlier step drops it, set ignore_absent=True. {hint}"
                    )
            return [j for column in columns for j in positions_of(column)]

        if set(named) - set(model.derived) and not find(*named):
            raise ValueError(f"X has none of the columns that {model!r} names. {hint}")
        among = partial(np.isin, range(len(names)))
        # What the threat model calls each column that it names.
        self.named = {j: column for column in named for j in find(column)}
        # The columns that follow from others, each after its inputs.
        self.derived = _inputs_first(_formulas(model.derived, find))
        # These are evaluated on the original row. One that lost an input is no floor.
        self.floors = _formulas(model.at_least, find)
        lost = set(find(*model.at_least)) - set(self.floors)
        self.increase_only = among(list(set(find(*model.increase_only)) - lost))
        # The columns that can fall only so far.
        self.floored = sorted({*self.floors, *np.flatnonzero(self.increase_only)})
        movable = among(find(*changing))
        if model.fixed is not None:
            movable |= ~among(find(*model.fixed))
        # The columns that the attacker sets.
        self.settable = np.flatnonzero(movable & ~among(list(self.derived)))
        # With ``fixed``, a free column may come in any form, or be left unset.
        free = [] if model.fixed is None else [*set(self.settable) - set(self.floored)]
        self.may_be_missing = among(free)

        formulas = (self.derived | self.floors).values()
        inputs = {j for formula in formulas for j in formula.inputs.values()}
        numbers = {*find(*numeric), *self.derived} - set(free) | inputs
        if text := numbers & set(table.levels):
            raise ValueError(
                f"The threat model treats {[names[j] for j in text]} as numbers, "
                "but X holds text or categories there."
            )
        self.integer = among([*find(*model.integer), *sources])
        self.low, self.high = np.full((len(names), 2), [-np.inf, np.inf]).T
        for column, pair in model.bounds.items():
            bounded = [j for j in find(column) if j not in table.levels]
            self.low[bounded], self.high[bounded] = interval(pair)
        self.low[list(sources)], self.high[list(sources)] = 0, 1

    @property
    def movable(self) -> list[int]:
        """Return the position of every column that can change."""
        return [*self.settable.tolist(), *self.derived]

    def floor(self, original: Matrix, column: int) -> Matrix:
        """Return the lowest new value of each cell; minus infinity if it is unknown."""
        floor = np.full(len(original), np.inf if column in self.floored else -np.inf)
        if column in self.floors:
            floor = self.floors[column](original)
            floor = np.where(np.isfinite(floor), floor, -np.inf)
        if self.increase_only[column]:
            floor = np.minimum(floor, original[:, column])
        floor = np.fmax(floor, self.low[column])
        return np.ceil(floor) if self.integer[column] else floor

    def lowest(self, original: Matrix) -> Matrix:
        """Return the rows with every floored cell as low as it can be.

        A missing cell stays missing.
        """
        rows = original.copy(order="K")
        for column in self.floored:
            rows[:, column] = np.minimum(rows[:, column], self.floor(original, column))
        return rows

    def repair(self, original: Matrix, proposal: Matrix) -> Matrix:
        """Return the valid rows nearest to a proposal for the settable columns."""
        rows = original.copy(order="F")
        for column, wanted in zip(self.settable.tolist(), proposal.T, strict=True):
            old, new = original[:, column], self._nearest(wanted, column)
            allowed = np.isfinite(wanted) & (wanted != old)
            if self.may_be_missing[column]:
                allowed |= np.isnan(wanted)
            if column in self.floored:
                floor = self.floor(original, column)
                doubtful, new = (new < floor) | (wanted < old), np.maximum(new, floor)
                with np.errstate(invalid="ignore"):
                    old_is_nearer = np.abs(old - wanted) <= np.abs(new - wanted)
                allowed &= ~(doubtful & old_is_nearer)
                allowed &= np.isfinite(new) & (new <= self.high[column])
            np.copyto(rows[:, column], new, where=allowed)
        self.derive(original, rows)
        return rows

    def derive(self, original: Matrix, rows: Matrix, smooth: bool = False) -> None:
        """Recompute in ``rows`` each derived cell whose inputs have changed.

        ``smooth`` recomputes every cell and neither rounds nor clips, which gives a
        function that can be differentiated.
        """
        for column, formula in self.derived.items():
            new = formula(rows)
            update = np.isfinite(new)
            if not smooth:
                inputs = formula.inputs.values()
                kept = [_same(original[:, j], rows[:, j]) for j in inputs]
                update &= ~np.logical_and.reduce(kept)
                new = self._nearest(new, column)
            rows[:, column] = np.where(update, new, original[:, column])

    def is_valid(self, original: Matrix, rows: Matrix) -> Mask:
        """Return whether each of ``rows`` is a permitted change of its original."""
        expected = self.repair(original, rows[:, self.settable])
        valid, at = _same(expected, rows), list(self.derived)
        valid[:, at] |= np.isclose(rows[:, at], expected[:, at], _DERIVED_TOLERANCE, 0)
        return np.asarray(valid.all(axis=1))

    def check_unscaled(self, table: Table) -> None:
        """Raise if the settable columns are plainly not in the units of the rules."""
        values, rows = table.values, sample_rows(len(table.values))
        names = column_names(table.native) or range(values.shape[1])
        columns = {j: values[rows, j] for j in self.settable.tolist()}
        columns = {j: x[np.isfinite(x)] for j, x in columns.items()}
        columns = {j: x for j, x in columns.items() if len(x) and np.ptp(x) > 0}
        fractional = [
            names[j]
            for j, x in columns.items()
            if self.integer[j] and np.mean(x != np.rint(x)) > 0.5
        ]
        tolerance = 1e-2 if len(values) > len(rows) else 1e-6
        graded = {j: x for j, x in columns.items() if len(np.unique(x)) > 2}
        if fractional:
            sign = f"the integer columns {fractional} hold mostly fractions"
        elif columns and all(
            abs(x.mean()) < tolerance and abs(x.std() - 1) < 10 * tolerance
            for x in columns.values()
        ):
            sign = "every column that it moves has mean 0 and variance 1"
        elif any(self.high[j] > 1 or self.integer[j] for j in graded) and all(
            x.min() == 0 and np.isclose(x.max(), 1) for x in graded.values()
        ):
            sign = "every column that it moves runs from 0 to 1"
        else:
            return
        raise ValueError(
            f"X looks scaled: {sign}. A threat model speaks of columns in their own "
            "units, so put this step before any scaler."
        )

    def _nearest(self, values: Matrix, column: int) -> Matrix:
        low, high = self.low[column], self.high[column]
        if self.integer[column]:
            return np.rint(values).clip(np.ceil(low), np.floor(high))
        return values.clip(low, high)


def _names_and_hint(table: Table, names: Any) -> tuple[list[str], str]:
    """Return a name for each column, and what to tell a user who asks for another."""
    names = column_names(table.native) if names is None else list(names)
    if names is not None and all(isinstance(name, str) for name in names):
        return names, f"Its columns are {names}."
    n_columns = table.values.shape[1]
    return [f"x{j}" for j in range(n_columns)], (
        f"X has n_features={n_columns} and no column names: pass a DataFrame, and put "
        "this step before any scaler."
    )


def interval(pair: Sequence[float | None]) -> tuple[float, float]:
    """Return a pair of bounds with infinity for None."""
    low, high = pair
    return -np.inf if low is None else low, np.inf if high is None else high


def _formulas(texts: Mapping[Any, str], find: Any) -> dict[int, Expression]:
    """Return the formula of each position, if the table has all of its inputs."""
    formulas = {}
    for column, text in texts.items():
        for position in find(column):
            inputs = {name: j for name in inputs_of(text) for j in find(name)}
            if len(inputs) == len(inputs_of(text)):
                formulas[position] = Expression(text, inputs)
    return formulas


def _inputs_first(derived: dict[int, Expression]) -> dict[int, Expression]:
    graph = {j: formula.inputs.values() for j, formula in derived.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:
        raise ValueError("The formulas in derived depend on each other.") from None
    return {j: derived[j] for j in order if j in derived}


def _level_columns(
    table: Table, names: list[str], named: list[Any], nominal: set[Any]
) -> dict[int, str]:
    """Return the position of each level's column, and the name of its source."""
    plain, nominal = set(map(plain_name, named)), set(map(plain_name, nominal))
    found = {}
    for position, name in enumerate(names):
        prefixes = [name[:end] for end, letter in enumerate(name) if letter == "_"]
        sources = [prefix for prefix in prefixes if plain_name(prefix) in nominal]
        if not sources or position in table.levels:
            continue
        # The level "-" makes a name that differs from its source's only in punctuation.
        has_own_rule = plain_name(name) in plain - {plain_name(sources[-1])}
        cells = table.values[:, position]
        if not has_own_rule and np.all((cells == 0) | (cells == 1) | np.isnan(cells)):
            found[position] = sources[-1]
    # An encoder removes the source, so a column that stands beside it is no level.
    kept = {plain_name(name) for j, name in enumerate(names) if j not in found}
    return {j: source for j, source in found.items() if plain_name(source) not in kept}
