"""Checks of what Python callers pass: one thing or several, numbers, and names."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any

from cfbounds.errors import Error, QueryError, suggestion


def several(given: object) -> list:
    """Return the items of a list, or one item alone. None is no items."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return list(given)
    return [] if given is None else [given]


def number(value: Any, what: str, error: type[Error] = QueryError) -> float:
    """Return a real number that a float can hold, which True and False are not."""
    plain: Any = value.item() if isinstance(value, Real) and hasattr(value, "item") else value
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(plain) < 2**1023:
        raise error(f"{what} must be a finite number, not {value!r:.40}.")
    return float(value)


def variables(
    given: object, known: Collection[str], error: type[Error] = QueryError
) -> tuple[str, ...]:
    """Return one or several names, or the keys of a dict, each of which must be `known`."""
    names = list(given) if isinstance(given, Mapping) else several(given)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise error(f"Unknown variable {name!r}.{suggestion(name, known)}")
    return tuple(dict.fromkeys(names))
