"""A linear-Gaussian system x = Bx + e, and the ways that users write one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cfbounds import limits
from cfbounds.errors import ModelError, QueryError, listing, suggestion
from cfbounds.knowledge.graph import Graph, confounder_name, unused
from cfbounds.knowledge.tables import frozen
from cfbounds.language import tree
from cfbounds.language.parser import parse
from cfbounds.language.printing import quote, show
from cfbounds.language.resolve import Resolver
from cfbounds.language.tree import Expression
from cfbounds.language.vocabulary import Vocabulary

CANCELLED = 1e-13  # a sum this small beside its terms is what rounding leaves of zero
_SINGULAR = 1e10  # a loop that magnifies rounding this much has no solution worth giving

# The coefficient of each variable, and under `None` the constant.
Combination = dict[tree.Variable | None, float]


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """The equations x = Bx + e, where the noise e is jointly normal."""

    names: tuple[str, ...]
    coefficients: np.ndarray  # B: row i holds the equation of variable i
    mean: np.ndarray  # of the noise, which makes it each equation's constant
    covariance: np.ndarray  # of the noise

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, LinearSystem)
            and self.names == other.names
            and all(
                np.array_equal(getattr(self, name), getattr(other, name))
                for name in ("coefficients", "mean", "covariance")
            )
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """What queries about this system may name."""
        return Vocabulary(dict.fromkeys(self.names, ()))

    @cached_property
    def graph(self) -> Graph:
        """The graph, which may have cycles. Correlated noises share a hidden cause."""
        names = self.names
        parents = (tuple(names[i] for i in np.flatnonzero(row)) for row in self.coefficients)
        hidden: dict[str, tuple[str, ...]] = {}
        for first, second, _ in self.covariances():
            hidden[unused(confounder_name((first, second)), self.index, hidden)] = first, second
        return Graph(dict(zip(names, parents, strict=True)), hidden)

    @cached_property
    def index(self) -> dict[str, int]:
        """Each variable's row and column."""
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each feedback loop or lone variable, causes first, with the inverse of its I - B."""
        return [(block, self._inverse(block)) for block in _components(self.coefficients != 0)]

    @cached_property
    def noise_factor(self) -> np.ndarray:
        """A matrix F of full column rank such that the covariance is F times its transpose."""
        return frozen(_factor(self.names, self.covariance))

    def equations(self) -> dict[str, str]:
        """Write each equation without its noise, so that reading it gives the same numbers."""
        written = {}
        for name, row, constant in zip(self.names, self.coefficients, self.mean, strict=True):
            parts = [(row[j], quote(self.names[j])) for j in np.flatnonzero(row)]
            text = ""
            for weight, word in [*parts, (constant, "")] if constant else parts:
                size = repr(abs(float(weight))).removesuffix(".0")
                text += (" - " if weight < 0 else " + ") if text else "-" * bool(weight < 0)
                text += size if not word else word if size == "1" else f"{size}*{word}"
            written[name] = text or "0"
        return written

    def variances(self) -> dict[str, float]:
        """Return the variance of each noise."""
        return dict(zip(self.names, self.covariance.diagonal().tolist(), strict=True))

    def covariances(self) -> list[list]:
        """Return `[name, name, covariance]` for each pair of correlated noises."""
        return [
            [self.names[i], self.names[j], float(self.covariance[i, j])]
            for i, j in np.argwhere(np.triu(self.covariance, 1))
        ]

    def do(self, action: Mapping[str, float]) -> LinearSystem:
        """Replace the equations of some variables by constants, without noise."""
        held = [self.index[name] for name in action]
        arrays = [array.copy() for array in (self.coefficients, self.mean, self.covariance)]
        coefficients, mean, covariance = arrays
        coefficients[held] = covariance[held] = covariance[:, held] = 0
        mean[held] = list(action.values())
        changed = LinearSystem(self.names, *map(frozen, arrays))
        try:
            changed.blocks  # noqa: B018 (cutting one loop can leave another without a solution)
        except ModelError as error:
            raise QueryError(f"With {listing(map(quote, action))} held fixed: {error}") from None
        return changed

    def _inverse(self, block: np.ndarray) -> np.ndarray:
        identity = np.eye(len(block))
        if len(block) == 1 and not self.coefficients[block[0], block[0]]:
            return identity
        inside = self.coefficients[np.ix_(block, block)]
        matrix, sizes = identity - inside, identity + np.abs(inside)
        with np.errstate(all="ignore"):
            try:
                inverse = np.linalg.inv(matrix)
            except np.linalg.LinAlgError:
                inverse = np.full_like(matrix, np.nan)
            # Unlike the usual condition number, this one does not depend on the variables' units.
            if np.sum(np.abs(inverse) * sizes.T) < _SINGULAR:
                inverse += inverse @ (identity - matrix @ inverse)
                return cancel(inverse, np.abs(inverse) @ sizes @ np.abs(inverse) / len(block))
        loop = listing(quote(self.names[i]) for i in block)
        raise ModelError(
            f"The equations have no unique solution: the feedback among {loop} has a gain of 1."
        )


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
            blank.mean[row] = _number(given, f"The equation of {name}, unless it is text,")
            continue
        try:
            parts = combination(Resolver(given, blank.vocabulary).number(parse(given)))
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


def combination(node: Expression) -> Combination:
    """Expand a resolved expression, or raise `QueryError` if it is not linear."""
    if isinstance(node, tree.Variable):
        return {node: 1.0}
    if isinstance(node, tree.Constant):
        return {None: float(node.value)}
    if not isinstance(node, tree.Arithmetic):
        raise _not_linear(node)
    result, *rest = map(combination, node.operands)
    for sign, part in zip(node.operators, rest, strict=True):
        if sign in "+-":
            for key, weight in part.items():
                total = result.get(key, 0.0) + (weight if sign == "+" else -weight)
                result[key] = 0.0 if abs(total) < 4e-16 * abs(weight) else total
            continue
        if sign == "*" and list(result) == [None]:
            result, part = part, result
        if list(part) != [None]:
            raise _not_linear(node)
        if sign == "/" and not part[None]:
            raise QueryError(f"Division by zero in {show(node)}.")
        result = {k: w * part[None] if sign == "*" else w / part[None] for k, w in result.items()}
    if not all(map(math.isfinite, result.values())):
        raise QueryError(f"The numbers in {show(node)} are too large.")
    return result


def cancel(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Make exactly zero each sum that is only rounding beside `sizes`, the size of its terms."""
    return np.where(np.abs(sums) < CANCELLED * sizes, 0.0, sums)


def is_finite_number(value: Any) -> bool:
    """Say whether a value is a real number that a float can hold. True and False are not."""
    if isinstance(value, np.generic):
        value = value.item()
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**1023


def _not_linear(node: Expression) -> QueryError:
    return QueryError(f"{show(node)} is not linear: only sums of multiples of variables are.")


def _number(value: Any, what: str) -> float:
    if not is_finite_number(value):
        raise ModelError(f"{what} must be a finite number, not {value!r:.40}.")
    return float(value)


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
        yield place(name), place(name), _number(value, f"The variance of {name}")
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
        yield min(pair), max(pair), _number(value, f"The covariance of {first} and {second}")


def _checked(system: LinearSystem) -> LinearSystem:
    for array in (system.coefficients, system.mean, system.covariance):
        frozen(array)
    system.blocks, system.noise_factor  # noqa: B018 (each raises if it does not exist)
    return system


def _factor(names: tuple[str, ...], covariance: np.ndarray) -> np.ndarray:
    """Factor by Cholesky's method with pivots, on the correlations so that units do not matter."""
    for i in np.flatnonzero(covariance.diagonal() < 0):
        raise ModelError(f"The variance of {names[i]} is negative.")
    scale = np.sqrt(covariance.diagonal())
    for i, j in np.argwhere(np.abs(covariance) / (1 + 1e-9) > np.outer(scale, scale))[:1]:
        raise ModelError(
            f"The covariance of {names[i]} and {names[j]} is {covariance[i, j]:.6g}, but their "
            f"variances allow at most {scale[i] * scale[j]:.6g} either way."
        )
    tied = np.flatnonzero(np.count_nonzero(covariance, axis=1) > 1)
    correlation = covariance[np.ix_(tied, tied)] / scale[tied] / scale[tied, None]
    columns = np.zeros_like(correlation)
    left = np.ones(len(tied))
    for rank in range(len(tied)):
        if left[pivot := left.argmax()] < CANCELLED:
            break
        column = correlation[pivot] - columns[:rank, pivot] @ columns[:rank]
        column[np.abs(column) < 1e-15] = 0
        columns[rank] = column / np.sqrt(left[pivot])
        left -= columns[rank] ** 2
    if (wrong := np.abs(columns.T @ columns - correlation) > 1e-8).any():
        culprits = listing(names[i] for i in tied[wrong.any(axis=1)])
        raise ModelError(
            f"No noise has these covariances: those of {culprits} contradict the rest, so the "
            "matrix is not positive semidefinite."
        )
    factor = np.diag(scale)
    factor[np.ix_(tied, tied)] = columns.T * scale[tied, None]
    return factor[:, factor.any(axis=0)]


def _components(reads: np.ndarray) -> list[np.ndarray]:
    """Return the strongly connected components, causes first, by Kosaraju's two searches."""

    def searches(links: np.ndarray, roots: Iterable[int]) -> Iterator[list[int]]:
        fresh = np.ones(len(links), dtype=bool)
        for root in filter(fresh.__getitem__, roots):
            fresh[root] = False
            stack, finished = [root], []
            while stack:
                onward = links[stack[-1]] & fresh
                if onward[step := int(onward.argmax())]:
                    fresh[step] = False
                    stack.append(step)
                else:
                    finished.append(stack.pop())
            yield finished

    order = [i for found in searches(reads.T.copy(), range(len(reads))) for i in found]
    return [np.sort(found) for found in searches(reads, reversed(order))]
