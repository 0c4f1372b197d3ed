"""Turn a threat model's names into rules on the positions of one table."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_advnids._table._cells import Table
from sklearn_advnids._table._columns import column_names
from sklearn_advnids.adversarial._finder import ColumnFinder
from sklearn_advnids.adversarial._formula import Formula, inputs_of
from sklearn_advnids.adversarial._rules import Rules

if TYPE_CHECKING:
    from sklearn_advnids.adversarial._threat_model import ThreatModel


def resolve(model: "ThreatModel", table: Table, names: Any = None) -> Rules:
    """Apply a threat model to a table, under its own column names or others."""
    names = column_names(table.native) if names is None else list(names)
    changing = [*model.free, *model.increase_only, *model.at_least, *model.derived]
    named = [*changing, *(model.fixed or ())]
    numeric = [*model.increase_only, *model.at_least, *model.integer, *model.bounds]
    nominal = {*model.free, *(model.fixed or ())} - set(numeric)
    finder = ColumnFinder(table, names, named, nominal, model.ignore_absent)
    find, positions = finder.find, np.arange(table.values.shape[1])
    if set(named) - set(model.derived) and not find(*named):
        raise ValueError(
            f"X has none of the columns that {model!r} names. {finder.describe()}"
        )

    derived = _formulas(model.derived, finder)
    floors = _formulas(model.at_least, finder)
    movable = np.isin(positions, find(*changing))
    if model.fixed is not None:
        movable |= ~np.isin(positions, find(*model.fixed))
    # A column whose formula has lost an input is free.
    increase_only = np.isin(positions, find(*model.increase_only))
    increase_only[[j for j in find(*model.at_least) if j not in floors]] = False
    settable = movable & ~np.isin(positions, list(derived))
    free = settable & ~increase_only & ~np.isin(positions, list(floors))

    inputs = [j for rule in (derived | floors).values() for j in rule.inputs.values()]
    text = {*find(*numeric), *derived, *inputs} & set(table.levels)
    if model.fixed is not None:  # a free column is free in whatever form it comes
        text -= set(np.flatnonzero(free).tolist()) - set(inputs)
    if text:
        raise ValueError(
            f"The threat model treats {[finder.names[j] for j in text]} as numbers, "
            "but X holds text or categories there."
        )
    integer = np.isin(positions, find(*model.integer))
    low, high = np.full(len(positions), -np.inf), np.full(len(positions), np.inf)
    for column, pair in model.bounds.items():
        numbers = [j for j in find(column) if j not in table.levels]
        low[numbers], high[numbers] = interval(pair)
    levels = list(finder.level_columns)
    integer[levels], low[levels], high[levels] = True, 0, 1
    return Rules(
        settable=np.flatnonzero(settable),
        derived=_inputs_first(derived),
        floors=floors,
        increase_only=increase_only,
        may_be_missing=free & (model.fixed is not None),
        integer=integer,
        low=low,
        high=high,
        named={j: column for column in named for j in find(column)},
    )


def interval(pair: Sequence[float | None]) -> tuple[float, float]:
    """Return a pair of bounds with infinity for None."""
    low, high = pair
    return -np.inf if low is None else low, np.inf if high is None else high


def _formulas(texts: Mapping[Any, str], finder: ColumnFinder) -> dict[int, Formula]:
    """Return the formula of each position, if the table has all of its inputs."""
    formulas = {}
    for column, text in texts.items():
        for position in finder.find(column):
            inputs = {name: j for name in inputs_of(text) for j in finder.find(name)}
            if len(inputs) == len(inputs_of(text)):
                formulas[position] = Formula(text, inputs)
    return formulas


def _inputs_first(derived: dict[int, Formula]) -> dict[int, Formula]:
    graph = {j: formula.inputs.values() for j, formula in derived.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:
        raise ValueError("The formulas in derived depend on each other.") from None
    return {j: derived[j] for j in order if j in derived}
