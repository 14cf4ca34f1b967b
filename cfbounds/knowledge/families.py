"""Mechanisms that a few numbers describe, but that have exponentially many response functions."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cfbounds import limits
from cfbounds.errors import ModelError, listing, suggestion
from cfbounds.knowledge.mechanisms import Mechanism, Recipe
from cfbounds.knowledge.states import position
from cfbounds.knowledge.tables import frozen, make_table, table_shape
from cfbounds.language.tree import State
from cfbounds.language.vocabulary import Vocabulary

MOST_FUNCTIONS = 2**16


class Family(Mechanism):
    """A mechanism whose functions are listed only when asked for.

    One world needs only the table, so a family too large to list is still of use there.
    """

    name: str

    def __init__(self, name: str, table: np.ndarray, **parameters: object) -> None:
        self.__dict__.update(parameters, name=name, table=frozen(table), size=table.shape[-1])

    @property
    def count(self) -> float:
        """The number of response functions."""
        raise NotImplementedError

    @property
    def weights(self) -> np.ndarray:
        return self._listed[0]

    @property
    def outputs(self) -> np.ndarray:
        return self._listed[1]

    @cached_property
    def _listed(self) -> tuple[np.ndarray, np.ndarray]:
        shape, where = self.table.shape[:-1], f"in the mechanism of {self.name}"
        limits.check(self.count, MOST_FUNCTIONS, f"response functions {where}")
        limits.check(self.count * math.prod(shape), limits.TABLE_ENTRIES, f"outputs {where}")
        weights, outputs = self._list()
        return frozen(weights), frozen(outputs.reshape(len(weights), *shape))

    def _list(self) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.name}>"


class IndependentRows(Family):
    """Draws the variable's state afresh for each setting of its parents."""

    @property
    def count(self) -> float:
        return math.prod(np.count_nonzero(self.table, axis=-1).astype(float).ravel().tolist())

    def _list(self) -> tuple[np.ndarray, np.ndarray]:
        return _all_draws(self.table.reshape(-1, self.size))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndependentRows) and np.array_equal(self.table, other.table)


class NoisyGate(Family):
    """A noisy-OR, in positions: each link is a parent's axis, its active state and its strength."""

    links: tuple[tuple[int, int, float], ...]
    leak: float
    on: int  # the variable's own active state

    @property
    def count(self) -> float:
        if self.leak == 1:
            return 1
        return 2 ** sum(0 < strength < 1 for *_, strength in self.links) + (self.leak > 0)

    def _list(self) -> tuple[np.ndarray, np.ndarray]:
        shape = self.table.shape[:-1]
        leaking = np.full((1, *shape), self.on, dtype=np.int32)
        if self.leak == 1:
            return np.ones(1), leaking
        weights, working = _all_draws(np.array([(1 - p, p) for *_, p in self.links]))
        grid, fires = np.indices(shape, sparse=True), np.zeros((len(weights), *shape), dtype=bool)
        for works, (axis, active, _) in zip(working.T, self.links, strict=True):
            fires[works == 1] |= grid[axis] == active
        outputs = np.where(fires, np.int32(self.on), np.int32(1 - self.on))
        if not self.leak:
            return weights, outputs
        return np.append(weights * (1 - self.leak), self.leak), np.concatenate([outputs, leaking])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, NoisyGate)
            and (self.links, self.leak, self.on) == (other.links, other.leak, other.on)
            and self.table.shape == other.table.shape
        )

    def written(self, parents: Sequence[str], states: Mapping[str, tuple[State, ...]]) -> NoisyOr:
        """Return the mechanism as a user writes it."""
        active = {parents[axis]: place for axis, place, _ in self.links} | {self.name: self.on}
        return NoisyOr(
            {parents[axis]: strength for axis, _, strength in self.links},
            self.leak,
            {v: states[v][i] for v, i in active.items() if (states[v], i) != ((0, 1), 1)},
        )


@dataclass(frozen=True)
class NoisyOr:
    """A mechanism in which each active parent, on its own, may make the variable active.

    `strengths` gives each parent's chance of doing so, and `leak` the chance that the variable is
    active regardless. These chances are independent. The active state is 1, unless `active` names
    another for a parent or for the variable itself, as it must for labels.
    """

    strengths: Mapping[str, float]
    leak: float = 0.0
    active: Mapping[str, State] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Independent:
    """A table whose rows are drawn independently, as a model file writes it."""

    table: object


def make_recipe(
    name: str, given: object, names: Collection[str], declared: Mapping[str, tuple[State, ...]]
) -> Recipe:
    """Read any way of writing a mechanism."""
    if isinstance(given, NoisyOr):
        return _NoisyOrRecipe(name, given, names)
    if isinstance(given, Independent):
        return _IndependentRecipe(name, given)
    return Recipe(name, given, names, declared)


class _IndependentRecipe(Recipe):
    def __init__(self, name: str, given: Independent) -> None:
        self.name, self.given, self.parents = name, given, {}

    def build(
        self, parents: tuple[str, ...], vocabulary: Vocabulary
    ) -> tuple[Mechanism, tuple[State, ...]]:
        states = {v: vocabulary.states.get(v, (0, 1)) for v in (*parents, self.name)}
        table = make_table(self.name, self.given.table, parents, states)
        if np.isnan(table).any():
            raise ModelError(f"The independent mechanism of {self.name} needs its whole table.")
        return IndependentRows(self.name, table), states[self.name]


class _NoisyOrRecipe(Recipe):
    def __init__(self, name: str, given: NoisyOr, names: Collection[str]) -> None:
        self.name, self.given, self.names, self.parents = name, given, names, {}
        self.title = f"The noisy-OR of {name}"
        if not isinstance(given.strengths, Mapping) or not given.strengths:
            raise ModelError(f"{self.title} needs a dict from each parent to its strength.")
        self.add_parents(list(given.strengths))
        for what, chance in (*given.strengths.items(), ("the leak", given.leak)):
            if not isinstance(chance, int | float | np.floating) or not 0 <= chance <= 1:
                raise ModelError(
                    f"{self.title} needs a probability from 0 to 1 for {what}, not {chance!r:.40}."
                )
        if not isinstance(given.active, Mapping):
            raise ModelError(f"{self.title} needs `active` as a dict from variables to states.")
        for other in given.active:
            if other != name and other not in self.parents:
                advice = suggestion(other, (name, *self.parents))
                raise ModelError(f"{self.title} does not use {other!r}.{advice}")

    def build(
        self, parents: tuple[str, ...], vocabulary: Vocabulary
    ) -> tuple[Mechanism, tuple[State, ...]]:
        name, given = self.name, self.given
        states = {v: vocabulary.states.get(v, (0, 1)) for v in (*parents, name)}
        if len(states[name]) != 2:
            raise ModelError(f"{self.title} needs two states, not {listing(states[name])}.")
        shape = table_shape(name, parents, states)[:-1]
        links = tuple(
            (axis, self.active(parent, states[parent]), float(given.strengths[parent]))
            for axis, parent in enumerate(parents)
            if parent in given.strengths
        )
        grid, off = np.indices(shape, sparse=True), np.full(shape, 1.0 - given.leak)
        for axis, active, strength in links:
            off *= np.where(grid[axis] == active, 1 - strength, 1)
        on = self.active(name, states[name])
        table = np.stack([off, 1 - off] if on else [1 - off, off], axis=-1)
        return NoisyGate(name, table, links=links, leak=float(given.leak), on=on), states[name]

    def active(self, name: str, states: tuple[State, ...]) -> int:
        if name not in self.given.active and set(states) != {0, 1}:
            raise ModelError(
                f"{self.title} needs to know which state of {name} is active: name one of "
                f"{listing(states)} under `active`."
            )
        return position(name, states, self.given.active.get(name, 1))


def _all_draws(laws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List every possible way to draw once from each law: the weights, and each way's picks."""
    options = [np.flatnonzero(law) for law in laws]
    left = np.arange(math.prod(map(len, options)))
    weights, picks = np.ones(len(left)), np.empty((len(left), len(laws)), dtype=np.int32)
    for column in reversed(range(len(laws))):
        left, digit = np.divmod(left, len(options[column]))
        picks[:, column] = options[column][digit]
        weights *= laws[column][picks[:, column]]
    return weights, picks
