"""Checks of the arguments that the analyses share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real

from cfbounds import limits
from cfbounds.errors import QueryError, suggestion
from cfbounds.knowledge.knowledge import Knowledge

SWEEP_POINTS = 100_000


def variables(knowledge: Knowledge, given: str | Iterable[str] | None) -> tuple[str, ...]:
    """Check one or several names. None stands for every variable."""
    if given is None:
        return knowledge.graph.order
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) or name not in knowledge.states:
            raise QueryError(f"Unknown variable {name!r}.{suggestion(name, knowledge.states)}")
    return tuple(dict.fromkeys(names))


def number(value: object, what: str) -> float:
    """Check that a value is a finite number."""
    if not isinstance(value, Real) or not -1e300 < value < 1e300:  # type: ignore[operator]
        raise QueryError(f"{what} must be a finite number, not {value!r:.40}.")
    return float(value)


def axes(over: Mapping[str, Iterable[float]]) -> dict[str, tuple[float, ...]]:
    """Check the values of a sweep's one or two parameters."""
    if not isinstance(over, Mapping) or len(over) not in (1, 2):
        raise QueryError("A sweep is over one or two parameters, as in over={'t': [0, 0.1]}.")
    found = {}
    for name, values in over.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise QueryError(f"The values of {name} must be a list, not {values!r:.40}.")
        found[name] = tuple(
            number(value, f"A value of {name}") for value in islice(values, SWEEP_POINTS + 1)
        )
        if not found[name]:
            raise QueryError(f"The parameter {name} has no values.")
    limits.check(math.prod(map(len, found.values())), SWEEP_POINTS, "points in one sweep")
    return found
