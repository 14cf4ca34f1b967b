"""Mechanisms that a few numbers describe, but that have exponentially many response functions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cfbounds import limits
from cfbounds.knowledge.mechanisms import Mechanism
from cfbounds.knowledge.tables import frozen
from cfbounds.language.tree import State


class Family(Mechanism):
    """A mechanism whose functions are listed only when asked for.

    One world needs only the table, so a family too large to list is still of use.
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
        limits.check(self.count, limits.FUNCTIONS, f"response functions {where}")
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
