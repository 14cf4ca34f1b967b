"""Real couplings of all the rows of one table, and how to improve them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cfbounds.bounding.solvers.joint import Joint
from cfbounds.bounding.solvers.polytope import Forms, Generated, Listed, Polytope, can_list
from cfbounds.bounding.solvers.progress import finish
from cfbounds.bounding.solvers.transport import transport
from cfbounds.bounding.space.priors import within
from cfbounds.inference.clock import Clock
from cfbounds.knowledge.mechanisms import share_uniform

_BATCHED = 1100  # response functions of a group; up to here all are listed, and groups are batched
_SETTLED = 1e-11


class Coupling(NamedTuple):
    """With probability `weights[f]`, the rows give the classes `classes[f]`."""

    weights: np.ndarray
    classes: np.ndarray


class Edges(NamedTuple):
    """Gains that each depend on a few rows, with the most each could give and how far it is now."""

    rows: np.ndarray
    tables: np.ndarray
    best: np.ndarray
    regrets: np.ndarray


class _Piece(NamedTuple):
    rows: np.ndarray
    coupling: Coupling | None
    bound: float


class Rows:
    """Distributions over the same classes, each between `low` and `high`."""

    def __init__(self, low: np.ndarray, high: np.ndarray, clock: Clock) -> None:
        self.low, self.high, self.clock = low, high, clock
        self.classes = low.shape[1]

    def ordered(self, order: np.ndarray | None = None) -> Coupling:
        """Read every row at one shared uniform, taking the classes in the given order."""
        order = np.arange(self.classes) if order is None else order
        weights, picks = share_uniform(within(self.low, self.high)[:, order])
        return Coupling(weights, order[picks])

    def improve(
        self, coupling: Coupling, edges: list[Edges], effort: int
    ) -> tuple[Coupling, float]:
        """Solve each connected group of rows anew, if it has any regret.

        Also return how much of the edges' separate bests is proven to be out of reach together.
        """
        group = self.groups([edge.rows for edge in edges])
        count = len(group)
        regret = sum(np.bincount(group[e.rows[:, 0]], e.regrets, count) for e in edges)
        best = sum(np.bincount(group[e.rows[:, 0]], e.best, count) for e in edges)
        open_groups = np.flatnonzero(regret > _SETTLED / count)
        sizes = np.bincount(group, minlength=count)
        loose = np.bincount(group, (self.low < self.high).any(axis=1), count) > 0
        small = ~loose & (sizes * np.log(self.classes) < np.log(_BATCHED))
        pieces: list[_Piece] = []
        for size in np.unique(sizes[open_groups[small[open_groups]]]):
            batch = open_groups[small[open_groups] & (sizes[open_groups] == size)]
            pieces += self._list_all(group, batch, edges)
        for leader in open_groups[~small[open_groups]]:
            pieces.append(self._program(coupling, np.flatnonzero(group == leader), edges, effort))
        unreachable = sum(max(best[group[piece.rows[0]]] - piece.bound, 0) for piece in pieces)
        return self._glue(coupling, [p for p in pieces if p.coupling is not None]), unreachable

    def groups(self, links: list[np.ndarray]) -> np.ndarray:
        """Label each row with the first row that a chain of links joins it to."""
        group = np.arange(len(self.low))
        while True:
            before = group.copy()
            for rows in links:
                np.minimum.at(group, rows, group[rows].min(axis=1, keepdims=True))
            group = group[group]
            if (group == before).all():
                return group

    def forms(self, rows: np.ndarray, scopes: list[tuple[int, ...]], gains: np.ndarray) -> Forms:
        """State the marginals of some rows as limits, and gains on `scopes` as one more form."""
        joint = Joint([self.classes] * len(rows), [*((r,) for r in range(len(rows))), *scopes])
        low, high = self.low[rows], self.high[rows]
        limited = high > 0
        # A row's largest entry follows from the others, if the row is known.
        limited[np.arange(len(rows)), high.argmax(axis=1)] = (low < high).any(axis=1)
        limited, paying = np.flatnonzero(limited), np.flatnonzero(gains)
        matrix = sparse.csr_array(
            (
                np.append(np.ones(len(limited)), gains[paying]),
                np.append(limited, low.size + paying),
                np.append(np.arange(len(limited) + 1), len(limited) + len(paying)),
            ),
            shape=(len(limited) + 1, joint.offsets[-1]),
        )
        return Forms(
            joint, matrix, low.flat[limited], high.flat[limited], np.flatnonzero(high == 0)
        )

    def _list_all(
        self, group: np.ndarray, batch: np.ndarray, edges: list[Edges]
    ) -> Iterator[_Piece]:
        """Solve groups of one size together, over all their response functions."""
        slot = np.full(len(group), -1)
        slot[batch] = np.arange(len(batch))
        members = np.flatnonzero(slot[group] >= 0)
        members = members[np.argsort(slot[group[members]], kind="stable")].reshape(len(batch), -1)
        size = members.shape[1]
        place = np.zeros(len(group), dtype=np.intp)
        place[members] = np.arange(size)
        functions = np.indices([self.classes] * size).reshape(size, -1)
        gains = np.zeros((len(batch), functions.shape[1]))
        for edge in edges:
            chosen = np.flatnonzero(slot[group[edge.rows[:, 0]]] >= 0)
            shown = (functions[place[rows]] for rows in edge.rows[chosen].T)
            np.add.at(
                gains, slot[group[edge.rows[chosen, 0]]], edge.tables[(chosen[:, None], *shown)]
            )
        found = transport(gains, [self.low[rows] for rows in members.T], self.clock)
        classes = functions.T[found.cells]
        reached = np.einsum("gf,gfrc->grc", found.weights, np.eye(self.classes)[classes])
        met = np.abs(reached - self.low[members]).max(axis=(1, 2)) < 1e-14
        for index, rows in enumerate(members):
            coupling = Coupling(found.weights[index], classes[index])
            yield _Piece(
                rows, coupling if met[index] else self._repair(rows, coupling), found.bounds[index]
            )

    def _program(
        self, coupling: Coupling, rows: np.ndarray, edges: list[Edges], effort: int
    ) -> _Piece:
        """Solve one large group: whole if it is sparse, else by rounds of column generation."""
        place = np.full(len(self.low), -1)
        place[rows] = np.arange(len(rows))
        tables: dict[tuple[int, ...], np.ndarray] = {}
        for edge in edges:
            chosen = place[edge.rows[:, 0]] >= 0
            for scope, table in zip(
                place[edge.rows[chosen]].tolist(), edge.tables[chosen], strict=True
            ):
                key = tuple(sorted(scope))
                tables[key] = tables.get(key, 0) + table.transpose(
                    [scope.index(row) for row in key]
                )
        forms = self.forms(rows, list(tables), np.concatenate([t.ravel() for t in tables.values()]))
        polytope: Polytope
        if len(tables) < 3 * len(rows) and can_list(forms.joint, 3000):
            polytope = Listed(forms, self.clock)
        else:
            seeds = np.unique(coupling.classes[:, rows], axis=0)
            polytope = Generated(forms, self.clock, seeds, min(2**22, 4000 * effort))
        objective = np.append(np.zeros(len(forms.low)), 1)
        found = finish(itertools.islice(polytope.maximize(objective, _SETTLED), 2 + effort))
        better = None if found.values is None else self._repair(rows, Coupling(*found.point()))
        return _Piece(rows, better, found.bound)

    def _repair(self, rows: np.ndarray, coupling: Coupling) -> Coupling:
        """Make the marginals right to rounding: trim what is too much, then add what is missing."""
        weights, classes = coupling
        places = np.arange(len(rows)) * self.classes + classes

        def marginals(masses: np.ndarray) -> np.ndarray:
            totals = np.bincount(
                places.ravel(), np.repeat(masses, len(rows)), len(rows) * self.classes
            )
            return totals.reshape(len(rows), -1)

        reached = marginals(weights)
        wanted = np.clip(reached, self.low[rows], self.high[rows])
        if np.abs(reached - wanted).max() < 1e-14:
            return coupling
        wanted = np.where(
            wanted.sum(axis=1, keepdims=True) > 1,
            within(self.low[rows], wanted),
            within(wanted, self.high[rows]),
        )
        trim = np.minimum(wanted / np.maximum(reached, 1e-300), 1).ravel()
        weights = weights * trim[places].min(axis=1)
        missing = np.maximum(wanted - marginals(weights), 0) + 1e-18 * wanted
        extra, picks = share_uniform(missing)
        return Coupling(
            np.append(weights, extra * max(1 - weights.sum(), 0)), np.vstack([classes, picks])
        )

    def _glue(self, coupling: Coupling, pieces: list[_Piece]) -> Coupling:
        """Replace the pieces' rows, laying all the parts on one shared uniform."""
        if not pieces:
            return coupling
        parts = [piece.coupling for piece in pieces if piece.coupling is not None]
        weights, picks = share_uniform([coupling.weights, *(part.weights for part in parts)])
        classes = coupling.classes[picks[:, 0]]
        for column, (piece, part) in enumerate(zip(pieces, parts, strict=True), start=1):
            classes[:, piece.rows] = part.classes[picks[:, column]]
        real = weights > 1e-17
        weights, classes = weights[real], classes[real]
        starts = np.flatnonzero(np.append(True, (classes[1:] != classes[:-1]).any(axis=1)))
        return Coupling(np.add.reduceat(weights, starts), classes[starts])
