"""The value of a resolved expression: for many units at once, or from the values of its terms."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from cfbounds.errors import QueryError
from cfbounds.language import tree
from cfbounds.language.printing import show
from cfbounds.language.tree import Expression, State

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def fold(node: Expression, leaf: Callable[[Expression], Any]) -> Any:
    """Do the arithmetic of `node`, on whatever `leaf` returns for the parts that are not."""
    if not isinstance(node, tree.Arithmetic):
        return leaf(node)
    result = fold(node.operands[0], leaf)
    for sign, operand in zip(node.operators, node.operands[1:], strict=True):
        try:
            result = OPERATORS[sign](result, fold(operand, leaf))
        except ZeroDivisionError:
            raise QueryError("Division by zero: a divisor is 0 in every model.") from None
    return result


def tabulate(
    node: Expression,
    positions: Mapping[tree.Variable, np.ndarray],
    states: Mapping[str, tuple[State, ...]],
) -> np.ndarray:
    """Evaluate an expression about a unit, given arrays of each variable's state positions.

    The arrays broadcast together. Events give 0.0 or 1.0, and labels give an array of objects.
    """

    def value(part: Expression) -> Any:
        match part:
            case tree.Constant(constant):
                return np.array(constant, dtype=object if isinstance(constant, str) else float)
            case tree.Variable(name):
                kind = object if isinstance(states[name][0], str) else float
                return np.array(states[name], dtype=kind)[positions[part], ...]
            case tree.Arithmetic():
                # Rounding makes 0.1 + 0.2 = 0.3 true, as the person who wrote it expects.
                exact = fold(part, value)
                rounded = np.round(exact, 12)
                return np.where(np.abs(rounded - exact) <= 1e-14 * np.abs(exact), rounded, exact)
            case tree.Comparison(sign, left, right):
                return compare(sign, left, right) * 1.0
            case tree.Membership(left, options):
                return reduce(np.logical_or, [compare("=", left, o) for o in options]) * 1.0
            case tree.Logic("not", (operand,)):
                return 1.0 - value(operand)
            case tree.Logic(word, operands):
                return reduce(np.minimum if word == "and" else np.maximum, map(value, operands))
            case tree.Choice(then, condition, otherwise):
                return np.where(value(condition) != 0, value(then), value(otherwise))
        raise TypeError(part)

    def compare(sign: str, left: Expression, right: Expression) -> Any:
        sides = [value(left), value(right)]
        if sign not in ("=", "!=") and np.asarray(sides[0]).dtype == object:
            labelled = next(side for side in (left, right) if isinstance(side, tree.Variable))
            sides = [np.vectorize(states[labelled.name].index)(side) for side in sides]
        return np.asarray(OPERATORS[sign](*sides))

    with np.errstate(all="ignore"):
        result = np.asarray(value(node))
    if result.dtype != object and not np.isfinite(result).all():
        raise QueryError(f"{show(node)} divides by zero or overflows for some states.")
    return result
