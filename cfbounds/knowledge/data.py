"""A table of data: distinct rows, each with a count or a probability."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cfbounds.errors import ModelError
from cfbounds.knowledge.states import position
from cfbounds.knowledge.tables import frozen, normalise
from cfbounds.language.tree import State

MISSING = -1


@dataclass(frozen=True, eq=False)
class Data:
    """Row `r` has the value `labels[c][codes[r, c]]` in column `c`, or a `MISSING` code."""

    columns: tuple[str, ...]
    labels: tuple[tuple[State, ...], ...]
    codes: np.ndarray
    weights: np.ndarray
    exact: bool = False  # the weights are probabilities, not counts
    given: tuple[str, ...] = ()  # the table is conditional on these columns
    do: tuple[str, ...] = ()  # these columns were set by experiment
    source: str = "the data"  # names the table in messages
    ordered: frozenset[str] = frozenset()  # columns whose labels are in a meaningful order

    def __eq__(self, other: object) -> bool:
        fields = ("columns", "labels", "exact", "given", "do")
        return (
            isinstance(other, Data)
            and all(getattr(self, name) == getattr(other, name) for name in fields)
            and np.array_equal(self.codes, other.codes)
            and np.array_equal(self.weights, other.weights)
        )

    def bind(self, states: Mapping[str, tuple[State, ...]]) -> Data:
        """Keep the columns that are variables, code them by their states, and merge equal rows.

        Rows of weight 0 are dropped, and probabilities are rescaled within each setting of the
        `given` and `do` columns.
        """
        for name in (*self.given, *self.do):
            if name not in states:
                raise ModelError(f"{self.source} depends on {name}, which is not in the graph.")
        kept = [index for index, name in enumerate(self.columns) if name in states]
        columns = tuple(self.columns[index] for index in kept)
        if not set(columns) - {*self.given, *self.do}:
            raise ModelError(f"{self.source} has no column that measures a variable of the graph.")
        codes = np.empty((len(self.weights), len(kept)), dtype=np.int32)
        for place, (index, name) in enumerate(zip(kept, columns, strict=True)):
            try:
                lookup = [position(name, states[name], label) for label in self.labels[index]]
            except ModelError as error:
                raise ModelError(f"In {self.source}: {error}") from None
            codes[:, place] = np.array([*lookup, MISSING])[self.codes[:, index]]
        fixed = [columns.index(name) for name in (*self.given, *self.do)]
        weights = self.weights
        if self.exact:
            weights = weights.copy()
            settings, group = distinct_rows(codes[:, fixed])
            for number, setting in enumerate(settings):
                pairs = zip(fixed, setting, strict=True)
                where = ", ".join(f"{columns[c]}={states[columns[c]][s]}" for c, s in pairs)
                text = f"{self.source} for {where}" if where else self.source
                weights[group == number] = normalise(
                    weights[group == number], partial(lambda text, _: text, text)
                )
        rows, group = distinct_rows(codes[weights > 0])
        return replace(
            self,
            columns=columns,
            labels=tuple(states[name] for name in columns),
            codes=frozen(rows),
            weights=frozen(np.bincount(group, weights[weights > 0], len(rows))),
        )


def distinct_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of an array of codes, sorted, and each row's place among them."""
    key = np.zeros(len(codes), dtype=np.int64)
    span = 1
    for column in codes.T:
        size = int(column.max(initial=0)) + 2
        if span * size >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], len(codes)
        key, span = key * size + column + 1, span * size
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    return codes[first], group
