"""Assignments to many small discrete outcomes, scored by tables over a few at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cfbounds.inference.factors import Factor, Scope
from cfbounds.inference.ordering import find_order

_ONE_CLIQUE = 256  # assignments; up to here, listing them all is quicker than planning


class Clique(NamedTuple):
    """A node of the junction forest: its `own` outcomes, and those `shared` with its parent."""

    own: Scope
    shared: Scope
    parent: int | None  # a later clique
    scopes: list[int]  # the scopes that are scored here


class Joint:
    """Outcomes of the given `sizes`. A feature is one combination of states on one scope.

    Features are numbered scope by scope, so a vector of scores is all the tables end to end.
    """

    def __init__(self, sizes: Sequence[int], scopes: Sequence[Scope]) -> None:
        self.sizes, self.scopes = list(sizes), list(scopes)
        self.offsets = np.cumsum([0, *(math.prod(self.shape(scope)) for scope in scopes)])

    def shape(self, scope: Scope) -> list[int]:
        """Return the sizes of some outcomes."""
        return [self.sizes[outcome] for outcome in scope]

    def strides(self, scope: Scope) -> list[int]:
        """Return how far each outcome of a scope moves the index into its table."""
        shape = self.shape(scope)
        return [math.prod(shape[place + 1 :]) for place in range(len(shape))]

    def features(self, assignments: np.ndarray) -> np.ndarray:
        """Return the feature that each assignment shows on each scope."""
        members, strides = self._padded
        found = np.tile(self.offsets[:-1], (len(assignments), 1))
        for place in range(members.shape[1]):
            found += assignments[:, members[:, place]] * strides[:, place]
        return found

    @cached_property
    def cliques(self) -> list[Clique] | None:
        """A junction forest, children first; None if it is past all use."""
        everything = tuple(range(len(self.sizes)))
        if len(everything) <= 8 and math.prod(self.sizes) <= _ONE_CLIQUE:
            return [Clique(everything, (), None, list(range(len(self.scopes))))]
        singles = [(outcome,) for outcome in everything]
        order = find_order([*singles, *self.scopes], dict(enumerate(self.sizes)))
        if order.largest > 2**40:
            return None
        place = {outcome: index for index, (outcome, _) in enumerate(order.steps)}
        home: dict[int, int] = {}
        found: list[Clique] = []
        for outcome, around in reversed(order.steps):
            shared = tuple(sorted(around, key=place.__getitem__))
            parent = home[shared[0]] if shared else None
            if parent is not None and len(shared) == len(found[parent].own + found[parent].shared):
                found[parent] = found[parent]._replace(own=(outcome, *found[parent].own))
                home[outcome] = parent
            else:
                home[outcome] = len(found)
                found.append(Clique((outcome,), shared, parent, []))
        for index, scope in enumerate(self.scopes):
            found[home[min(scope, key=place.__getitem__)]].scopes.append(index)
        last = len(found) - 1
        return [c._replace(parent=None if c.parent is None else last - c.parent) for c in found][
            ::-1
        ]

    @cached_property
    def cells(self) -> float:
        """The entries of all the cliques: the cost of `best`."""
        if self.cliques is None:
            return math.inf
        return sum(math.prod(self.shape(clique.own + clique.shared)) for clique in self.cliques)

    def best(self, scores: np.ndarray, count: int) -> tuple[float, np.ndarray]:
        """Return the highest total score, and up to `count` good assignments with the best first."""
        assert self.cliques is not None
        inbox: list[list[Factor]] = [[] for _ in self.cliques]
        tables = []
        for clique, received in zip(self.cliques, inbox, strict=True):
            scope = clique.own + clique.shared
            scored = [
                Factor(s, scores[self.offsets[i] : self.offsets[i + 1]].reshape(self.shape(s)))
                for i in clique.scopes
                for s in [self.scopes[i]]
            ]
            # Later axes first: the sum then grows by whole contiguous blocks.
            scored.sort(key=lambda factor: sorted(-scope.index(n) for n in factor.scope))
            parts = [factor.aligned(scope) for factor in scored]
            if received:
                parts.append(sum((factor.aligned(scope) for factor in received), np.zeros(())))
            table = np.broadcast_to(sum(parts, np.zeros(())), self.shape(scope))
            tables.append(table.reshape(math.prod(self.shape(clique.own)), -1))
            if clique.parent is not None:
                message = tables[-1].max(axis=0).reshape(self.shape(clique.shared))
                inbox[clique.parent].append(Factor(clique.shared, message))
        total, assignments = 0.0, np.zeros((count, len(self.sizes)), dtype=np.intp)
        for clique, table in zip(self.cliques[::-1], tables[::-1], strict=True):
            if clique.parent is None:
                picks = _leaders(table.reshape(self.sizes[clique.own[0]], -1), count)
                total += float(table[picks[0], 0])
            else:
                picks = table[
                    :, assignments[:, clique.shared] @ self.strides(clique.shared)
                ].argmax(0)
            assignments[:, clique.own] = np.transpose(
                np.unravel_index(picks, self.shape(clique.own))
            )
        return total, assignments

    def climb(self, scores: np.ndarray, assignments: np.ndarray) -> np.ndarray:
        """Improve each assignment by changing one outcome at a time. This proves nothing."""
        assignments, features = assignments.astype(np.intp), self.features(assignments)
        for _ in range(4):
            before = assignments.copy()
            for outcome, (scopes, strides) in enumerate(self._touching):
                base = features[:, scopes] - assignments[:, outcome, None] * strides
                totals = [
                    scores[base + s * strides].sum(axis=1) for s in range(self.sizes[outcome])
                ]
                assignments[:, outcome] = np.argmax(totals, axis=0)
                features[:, scopes] = base + assignments[:, outcome, None] * strides
            if (assignments == before).all():
                break
        return assignments

    @cached_property
    def _padded(self) -> tuple[np.ndarray, np.ndarray]:
        members, strides = np.zeros(
            (2, len(self.scopes), max(map(len, self.scopes))), dtype=np.intp
        )
        for index, scope in enumerate(self.scopes):
            members[index, : len(scope)], strides[index, : len(scope)] = scope, self.strides(scope)
        return members, strides

    @cached_property
    def _touching(self) -> list[tuple[np.ndarray, np.ndarray]]:
        members, strides = self._padded
        places = (
            np.nonzero((members == outcome) & (strides > 0)) for outcome in range(len(self.sizes))
        )
        return [(scopes, strides[scopes, place]) for scopes, place in places]


def _leaders(table: np.ndarray, count: int) -> np.ndarray:
    """Return the flat places of the maxima of the `count` best columns, the best first."""
    tops = table.max(axis=0)
    columns = np.argpartition(-tops, count)[:count] if len(tops) > count else np.arange(len(tops))
    columns = np.resize(columns[np.argsort(-tops[columns])], count)
    return table[:, columns].argmax(axis=0) * table.shape[1] + columns
