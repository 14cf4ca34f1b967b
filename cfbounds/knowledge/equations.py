"""The ways that users write a linear-Gaussian system: equations as text, or matrices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cfbounds import limits
from cfbounds.arguments import number
from cfbounds.errors import ModelError, QueryError, suggestion
from cfbounds.knowledge.linear import LinearSystem, combination
from cfbounds.knowledge.tables import frozen
from cfbounds.language.resolve import read_number


def make_system(
    equations: Mapping[str, str | float],
    variance: Mapping[str, float] | None = None,
    covariance: Sequence[Sequence] | None = None,
) -> LinearSystem:
    """Read equations such as `{"X": 0, "Y": "0.5*X + 1"}`, each with a noise of its own.

    A noise has variance 1 unless `variance` says otherwise. `covariance` lists
    `(name, name, value)` for the noises that are correlated.
    """
    if not isinstance(equations, Mapping):
        raise ModelError("The equations must map each name to text, such as Y = '0.5*X + 1'.")
    names = _names(equations)
    size = len(names)
    blank = LinearSystem(names, np.zeros((size, size)), np.zeros(size), np.eye(size))
    for row, (name, given) in enumerate(equations.items()):
        if not isinstance(given, str):
            blank.mean[row] = number(
                given, f"The equation of {name}, unless it is text,", ModelError
            )
            continue
        try:
            parts = combination(read_number(given, blank.vocabulary))
        except QueryError as error:
            raise ModelError(f"In the equation of {name}: {error}") from None
        for variable, weight in parts.items():
            if variable is None:
                blank.mean[row] = weight
            elif variable.action:
                raise ModelError(f"The equation of {name} cannot call {variable.name}(...).")
            else:
                blank.coefficients[row, blank.index[variable.name]] = weight
    for i, j, value in _noise_entries(blank.index, variance, covariance):
        blank.covariance[i, j] = blank.covariance[j, i] = value
    return _checked(blank)


def system_from_matrix(
    coefficients: object,
    mean: object = None,
    covariance: object = None,
    names: Iterable[str] | None = None,
) -> LinearSystem:
    """Build x = Bx + e from B, whose entry (i, j) is the effect of variable j on variable i.

    By default the noises are independent and standard, and the names are X0, X1 and so on.
    `covariance` is a matrix, or a vector of variances.
    """
    matrix = _array(coefficients, "The matrix of coefficients")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ModelError(f"The matrix of coefficients must be square, not {matrix.shape}.")
    size = len(matrix)
    listed = _names([f"X{i}" for i in range(size)] if names is None else names)
    if len(listed) != size:
        raise ModelError(f"The matrix has {size} rows, but there are {len(listed)} names.")
    centre = np.zeros(size) if mean is None else _array(mean, "The mean of the noise")
    if centre.shape != (size,):
        raise ModelError(f"The mean of the noise has shape {centre.shape}; it needs {(size,)}.")
    spread = np.ones(size) if covariance is None else _array(covariance, "The covariance")
    if spread.shape not in ((size,), (size, size)):
        raise ModelError(f"The covariance has shape {spread.shape}; it needs {(size, size)}.")
    spread = np.diag(spread) if spread.ndim == 1 else spread
    scale = np.sqrt(np.abs(spread.diagonal()))
    for i, j in np.argwhere(np.abs(spread - spread.T) > 1e-10 * np.outer(scale, scale))[:1]:
        raise ModelError(f"The covariance is not symmetric between {listed[i]} and {listed[j]}.")
    return _checked(LinearSystem(listed, matrix, centre, np.triu(spread) + np.triu(spread, 1).T))


def _array(given: Any, what: str) -> np.ndarray:
    try:
        limits.check(len(given), limits.LINEAR_VARIABLES, "variables in a linear model")
        array = np.asarray(given)
        if array.dtype.kind in "biufO" and np.isfinite(array := array.astype(float)).all():
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(f"{what} must be a regular array of finite numbers.")


def _names(given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise ModelError(f"The names must be a list, not {given!r:.40}.")
    names = tuple(given)
    if not names:
        raise ModelError("The model has no variables: give at least one equation.")
    limits.check(len(names), limits.LINEAR_VARIABLES, "variables in a linear model")
    for name in names:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A variable's name must be text, not {name!r:.40}.")
    if len(set(names)) < len(names):
        raise ModelError(f"The name {Counter(names).most_common(1)[0][0]!r} is used twice.")
    return tuple(map(str, names))


def _noise_entries(
    index: Mapping[str, int], variance: object, covariance: object
) -> Iterator[tuple[int, int, float]]:
    def place(name: object) -> int:
        if not isinstance(name, str) or name not in index:
            raise ModelError(
                f"The noise names {name!r:.80}, which has no equation.{suggestion(name, index)}"
            )
        return index[name]

    if not isinstance(variance, Mapping | None):
        raise ModelError("The variance must map names to numbers, such as { Y = 2.0 }.")
    for name, value in (variance or {}).items():
        yield place(name), place(name), number(value, f"The variance of {name}", ModelError)
    entries = [] if covariance is None else covariance
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, list | tuple) and len(entry) == 3 for entry in entries
    ):
        raise ModelError("The covariance must be a list of entries such as ['X', 'Y', 0.3].")
    seen = set()
    for first, second, value in entries:
        pair = frozenset((place(first), place(second)))
        if len(pair) == 1:
            raise ModelError(f"The covariance of {first} with itself belongs under `variance`.")
        if pair in seen:
            raise ModelError(f"The covariance of {first} and {second} is given twice.")
        seen.add(pair)
        yield (
            min(pair),
            max(pair),
            number(value, f"The covariance of {first} and {second}", ModelError),
        )


def _checked(system: LinearSystem) -> LinearSystem:
    for array in (system.coefficients, system.mean, system.covariance):
        frozen(array)
    system.blocks, system.noise_factor  # noqa: B018 (each raises if it does not exist)
    return system
