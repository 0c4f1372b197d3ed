"""Arithmetic on columns, written as text and evaluated without running any code."""

import ast
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sklearn_advnids._table._cells import Matrix

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}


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


class Formula(NamedTuple):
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
