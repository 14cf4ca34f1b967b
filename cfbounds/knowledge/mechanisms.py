"""Mechanisms: priors over response functions, and the ways that users write them."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cfbounds import limits
from cfbounds.errors import ModelError, QueryError, suggestion
from cfbounds.knowledge.states import as_state, locator, states_seen
from cfbounds.knowledge.tables import frozen, normalise, table_shape
from cfbounds.language import tree
from cfbounds.language.parser import parse
from cfbounds.language.resolve import Resolver
from cfbounds.language.tree import Expression, State
from cfbounds.language.values import tabulate
from cfbounds.language.vocabulary import Vocabulary, as_number


@dataclass(frozen=True, eq=False)
class Mechanism:
    """A prior over response functions.

    With probability `weights[f]`, the variable's state at a setting of its parents is number
    `outputs[f, *setting]`. The axes after the first follow the graph's order of the parents.
    """

    weights: np.ndarray
    outputs: np.ndarray
    size: int  # the variable's number of states

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mechanism)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.outputs, other.outputs)
        )

    @cached_property
    def table(self) -> np.ndarray:
        """The conditional table that the prior implies."""
        flat = self.outputs.reshape(len(self.weights), -1)
        rows = flat.shape[1]
        cells = flat + np.arange(rows) * self.size
        totals = np.bincount(cells.ravel(), np.repeat(self.weights, rows), rows * self.size)
        return frozen(totals.reshape(*self.outputs.shape[1:], self.size))


def order_preserving(table: np.ndarray) -> Mechanism:
    """Return the mechanism that reads every row's quantile function at one shared uniform."""
    rows = table.reshape(-1, table.shape[-1])
    weights, picks = share_uniform(rows)
    return Mechanism(weights, picks.reshape(len(weights), *table.shape[:-1]), table.shape[-1])


def share_uniform(laws: Sequence[np.ndarray] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Couple distributions through one uniform: give the weights, and each piece's pick from each.

    The cuts are sums of integers, so that no rounding lends weight to an impossible pick and the
    smallest probabilities keep a place.
    """
    whole = 2**62
    edges = []
    for law in laws:
        lengths = np.ceil(law / law.sum() * whole).astype(np.int64)
        lengths[lengths.argmax()] += whole - lengths.sum()
        edges.append(np.cumsum(lengths))
    cuts = np.unique(np.concatenate([[0], *edges]))
    limits.check(len(cuts) * len(edges), 8 * limits.TABLE_ENTRIES, "outputs in one mechanism")
    picks = np.empty((len(cuts) - 1, len(edges)), np.min_scalar_type(-max(map(len, edges))))
    for column, edge in enumerate(edges):
        picks[:, column] = np.searchsorted(edge, cuts[:-1], side="right")
    return np.diff(cuts) / whole, picks


@dataclass(frozen=True, eq=False)
class Responses:
    """A prior over response functions, written out.

    Each function lists the variable's state for every setting of `parents`, with the last parent
    changing fastest.
    """

    parents: Sequence[str]
    functions: Sequence[Sequence[State]]
    weights: Sequence[float]


class Recipe:
    """A mechanism as the user wrote it, read far enough to know its parents.

    It may be an expression, a Python function whose parameters name the parents, a constant, a
    dict from any of those to its probability, or `Responses`.
    """

    def __init__(
        self,
        name: str,
        given: object,
        names: Collection[str],
        declared: Mapping[str, tuple[State, ...]],
    ) -> None:
        self.name, self.names, self.declared = name, names, declared
        self.parents: dict[str, None] = {}
        self.functions: list[Callable[[Vocabulary, dict[str, np.ndarray]], np.ndarray]] = []
        self.listed = given if isinstance(given, Responses) else None
        self.own = frozenset(declared.get(name, ()))
        if isinstance(given, Responses):
            self.add_responses(given)
            weights = list(given.weights)
        else:
            prior = given if isinstance(given, Mapping) else {None: 1.0}
            for function in prior if prior is given else [given]:
                self.add(function)
            weights = list(prior.values())
        if not all(isinstance(w, int | float | np.number) and 0 <= w <= 2 for w in weights):
            raise ModelError(f"Each response function of {name} needs a probability from 0 to 1.")
        self.weights = normalise(np.array(weights, dtype=float), lambda _: f"{name}'s mechanism")

    def add_parents(self, names: Sequence[str]) -> None:
        for name in names:
            if not isinstance(name, str) or name not in self.names:
                raise ModelError(
                    f"The mechanism of {self.name} uses {name!r}, which is not a variable."
                    + suggestion(name, self.names)
                )
            self.parents[name] = None

    def add(self, function: object) -> None:
        if callable(function):
            self.add_python(function)
            return
        state = as_state(self.name, function)
        is_state = state in self.own or as_number(state) is not None
        if isinstance(state, str) and not is_state:
            try:
                self.add_expression(state)
            except QueryError as error:
                raise ModelError(f"In the mechanism of {self.name}: {error}") from None
        else:
            self.functions.append(lambda *_: np.array(state, dtype=object))

    def add_python(self, function: Callable) -> None:
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            raise ModelError(f"The mechanism of {self.name} needs named parameters.") from None
        used = [p.name for p in parameters if p.default is p.empty or p.name in self.names]
        self.add_parents(used)

        def outputs(vocabulary: Vocabulary, grid: dict[str, np.ndarray]) -> np.ndarray:
            results = []
            for values in itertools.product(*(vocabulary.states[name] for name in used)):
                setting = dict(zip(used, values, strict=True))
                try:
                    results.append(as_state(self.name, function(**setting)))
                except Exception as error:
                    raise ModelError(
                        f"The mechanism of {self.name} failed on {setting}: {error}"
                    ) from error
            return _spread(np.array(results, dtype=object), used, vocabulary, grid)

        self.functions.append(outputs)

    def add_responses(self, given: Responses) -> None:
        if not all(isinstance(p, Sized) for p in (given.parents, given.functions, given.weights)):
            raise ModelError(f"The parents, functions and weights of {self.name} must be lists.")
        self.add_parents(given.parents)
        if len(given.functions) != len(given.weights):
            raise ModelError(f"The mechanism of {self.name} needs one weight for each function.")

        if len(self.parents) < len(given.parents):
            raise ModelError(f"The mechanism of {self.name} lists a parent twice.")

    def list_outputs(self, given: Responses, vocabulary: Vocabulary) -> np.ndarray:
        """Return the written-out functions together, with one axis for each of their parents."""
        shape = [len(vocabulary.states[name]) for name in given.parents]
        rows = math.prod(shape)
        try:
            values = np.array(given.functions, dtype=object)
        except ValueError:
            values = np.empty(0)
        if values.shape != (len(given.functions), rows):
            raise ModelError(
                f"Each response function of {self.name} needs {rows} outputs, one for each setting "
                "of its parents."
            )
        return values.reshape(-1, *shape)

    def add_expression(self, text: str) -> None:
        node = _parse(text)

        def with_states(part: Expression) -> Expression:
            """Turn the words that stand for the result, and are its states, into constants."""
            if isinstance(part, tree.Choice):
                return tree.Choice(
                    with_states(part.then), part.condition, with_states(part.otherwise)
                )
            if isinstance(part, tree.Variable) and not part.action and part.name in self.own:
                return tree.Constant(part.name)
            return part

        def find_parents(part: Expression, anchor: Expression | None = None) -> None:
            if not isinstance(part, tree.Variable):
                for child in tree.children(part):
                    left = getattr(part, "left", None)
                    find_parents(child, left if left is not child else None)
            elif part.action:
                raise ModelError(f"The mechanism of {self.name} cannot call {part.name}(...).")
            elif part.name in self.names and not (
                isinstance(anchor, tree.Variable)
                and part.name in self.declared.get(anchor.name, ())
            ):
                self.parents[part.name] = None

        def outputs(vocabulary: Vocabulary, grid: dict[str, np.ndarray]) -> np.ndarray:
            def resolve(part: Expression) -> Expression:
                if isinstance(part, tree.Choice):
                    condition = resolver.event(part.condition)
                    return tree.Choice(resolve(part.then), condition, resolve(part.otherwise))
                return resolver.value(part)

            resolver = Resolver(text, vocabulary)
            positions = {tree.Variable(name): axis for name, axis in grid.items()}
            try:
                return tabulate(resolve(node), positions, vocabulary.states)
            except QueryError as error:
                raise ModelError(f"In the mechanism of {self.name}: {error}") from None

        node = with_states(node)
        find_parents(node)
        self.functions.append(outputs)

    def build(
        self, parents: tuple[str, ...], vocabulary: Vocabulary
    ) -> tuple[Mechanism, tuple[State, ...]]:
        """Tabulate the functions over `parents`. Also return the variable's states."""
        known = {name: vocabulary.states[name] for name in parents}
        shape = table_shape(self.name, parents, known | {self.name: (0,)})[:-1]
        total = len(self.weights) * math.prod(shape)
        limits.check(total, limits.TABLE_ENTRIES, f"outputs in the mechanism of {self.name}")
        grid = dict(zip(parents, np.indices(shape, sparse=True), strict=True))
        if self.listed:
            results = [self.list_outputs(self.listed, vocabulary)]
        else:
            results = [function(vocabulary, grid) for function in self.functions]
        try:
            distinct = [_distinct(result) for result in results]
        except TypeError:
            raise ModelError(f"Each output of {self.name}'s mechanism must be a state.") from None
        seen = dict.fromkeys(value for values, _ in distinct for value in values)
        states = vocabulary.states.get(self.name) or states_seen(self.name, seen)
        table_shape(self.name, parents, known | {self.name: states})
        locate = locator(self.name, states)
        try:
            places = {value: locate(value) for value in seen}
        except ModelError as error:
            raise ModelError(f"The mechanism of {self.name} gives a wrong value. {error}") from None
        coded = [
            np.array([places[value] for value in values], np.int32)[codes]
            for values, codes in distinct
        ]
        outputs = np.empty((len(self.weights), *shape), dtype=np.int32)
        if self.listed:
            functions = np.arange(len(outputs)).reshape(-1, *[1] * len(shape))
            outputs[...] = coded[0][(functions, *(grid[name] for name in self.listed.parents))]
        else:
            for index, function in enumerate(coded):
                outputs[index] = function
        return Mechanism(self.weights, frozen(outputs), len(states)), states


_parse = lru_cache(maxsize=256)(parse)


def _distinct(outputs: np.ndarray) -> tuple[list, np.ndarray]:
    """Return the distinct values of an array, and each entry's place among them."""
    if outputs.dtype != object and outputs.size > 100:
        values = np.unique(outputs)
        return values.tolist(), np.searchsorted(values, outputs)
    places: dict[object, int] = {}
    codes = [places.setdefault(value, len(places)) for value in outputs.ravel().tolist()]
    return list(places), np.array(codes).reshape(outputs.shape)


def _spread(
    values: np.ndarray, used: Sequence[str], vocabulary: Vocabulary, grid: dict[str, np.ndarray]
) -> np.ndarray:
    """Lay outputs that are listed over the parents `used` on the grid of all the parents."""
    shaped = values.reshape([len(vocabulary.states[name]) for name in used])
    return shaped[tuple(grid[name] for name in used)] if used else shaped
