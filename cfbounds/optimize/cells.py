"""The joint laws of some outcomes, as explicit columns: one for each cell of each clique.

Laws on the cliques of a junction forest that agree where they overlap always come from one joint
law, so this is exact although it never lists whole assignments.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cfbounds.clock import Clock
from cfbounds.inference.factors import Scope
from cfbounds.optimize.entries import Entries
from cfbounds.optimize.gluing import glue
from cfbounds.optimize.joint import Joint

_FEW_COLUMNS = 64  # up to here, looking for equal ones costs more than it saves
_RUN = 2**19  # entries that are worked on at once


class Cells:
    """Columns `x >= 0` with `structure @ x = totals`; the forms are then `values @ x`.

    Cells that show a forbidden feature are left out, and of cells that no row can tell apart one
    is kept. With `relaxed`, the cliques are the scopes and they agree only on single outcomes: the
    columns then give bounds, but no law. The `core` of a relaxation has fewer scopes over the same
    outcomes, and its junction forest is kept whole.

    Cells are numbered clique by clique, from `starts`, and `kept` has the number of each column.
    """

    def __init__(
        self,
        joint: Joint,
        forms: sparse.csr_array,
        forbidden: np.ndarray,
        *,
        relaxed: bool = False,
        core: Joint | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.joint, self._clock = joint, clock or Clock()
        layout = _star(joint, core) if relaxed else _forest(joint)
        self.cliques = layout.cliques
        self.starts = np.cumsum([0, *(math.prod(joint.shape(c)) for c in self.cliques)])
        self.kept = np.arange(self.starts[-1])
        self._features = int(joint.offsets[-1])
        self._tables, rows = self._lay_out(layout)
        self.totals = 1.0 * (np.arange(rows) < len(layout.roots))
        if len(forbidden) or len(self.kept) > _FEW_COLUMNS:
            self.kept = self._distinct_and_allowed(forms, forbidden)
        shown, self.structure_entries = self._entries(forms)
        self.value_entries = shown.after(forms)

    @cached_property
    def values(self) -> sparse.csc_array:
        """Each form's value at each column."""
        return self.value_entries.by_column()

    @cached_property
    def structure(self) -> sparse.csc_array:
        """The rows that make each root a distribution, then those that make cliques agree."""
        return self.structure_entries.by_column()

    def states(self, clique: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a clique's columns, and for each the states of the clique's outcomes."""
        columns = np.arange(*np.searchsorted(self.kept, self.starts[clique : clique + 2]))
        cells = self.kept[columns] - self.starts[clique]
        return columns, np.transpose(
            np.unravel_index(cells, self.joint.shape(self.cliques[clique]))
        )

    def law(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a point as weights on whole assignments."""
        laws = []
        for columns, states in map(self.states, range(len(self.cliques))):
            used = point[columns] > 0
            laws.append((point[columns[used]], states[used]))
        return glue(self.joint, laws)

    def _lay_out(self, layout: _Layout) -> tuple[list[list[_Table]], int]:
        """Return the tables that each clique's cells fall into, and the number of structural rows.

        A scope's table is its features. The structural rows are numbered on from the last feature.
        """
        joint, first = self.joint, self._features
        tables = [
            [_Table(joint.scopes[s], joint.offsets[s], 1) for s in own] for own in layout.scored
        ]
        for root in layout.roots:
            tables[root].append(_Table((), first, 1))
            first += 1
        for child, parent, shared in layout.links:
            tables[child].append(_Table(shared, first, 1))
            tables[parent].append(_Table(shared, first, -1))
            first += math.prod(joint.shape(shared))
        return tables, first - self._features

    def _places(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield runs of columns: their clique, their numbers, and their rows by [column, table]."""
        firsts = np.searchsorted(self.kept, self.starts).tolist()
        for clique, (outcomes, tables) in enumerate(zip(self.cliques, self._tables, strict=True)):
            strides, shape = np.zeros((len(outcomes), len(tables))), self.joint.shape(outcomes)
            for number, table in enumerate(tables):
                for outcome, stride in zip(
                    table.scope, self.joint.strides(table.scope), strict=True
                ):
                    strides[outcomes.index(outcome), number] = stride
            step = _RUN // (len(tables) + len(outcomes))
            for first in range(firsts[clique], firsts[clique + 1], step):
                self._clock.check()
                columns = np.arange(first, min(first + step, firsts[clique + 1]))
                states = np.unravel_index(self.kept[columns] - self.starts[clique], shape)
                places = (np.array(states, dtype=float).T @ strides).astype(np.intp)
                yield clique, columns, places + [table.first for table in tables]

    def _distinct_and_allowed(self, forms: sparse.csr_array, forbidden: np.ndarray) -> np.ndarray:
        """Return the first of each set of cells with the same entries, but for the forbidden ones.

        Entries are compared by a 64-bit hash of their bits, so a tiny one counts like any other.
        """
        entries, count = Entries.of(forms), self._features + len(self.totals)
        marks = np.zeros(count, dtype=np.uint64)
        rows = _scrambled(entries.rows.astype(np.uint64) + np.uint64(count))
        np.add.at(marks, entries.columns, _scrambled(rows ^ entries.values.view(np.uint64)))
        marks[self._features :] = _scrambled(np.arange(1, len(self.totals) + 1, dtype=np.uint64))
        is_forbidden = np.zeros(count, dtype=bool)
        is_forbidden[forbidden] = True
        kept = [np.zeros(0, dtype=np.intp)]
        for _, runs in groupby(self._places(), key=lambda run: run[0]):
            parts = [(c, marks[p].sum(axis=1), is_forbidden[p].any(axis=1)) for _, c, p in runs]
            cells, hashes, is_out = map(np.concatenate, zip(*parts, strict=True))
            kept.append(np.sort(cells[~is_out][np.unique(hashes[~is_out], return_index=True)[1]]))
        return np.concatenate(kept)

    def _entries(self, forms: sparse.csr_array) -> tuple[Entries, Entries]:
        """Return which columns show each feature that a form uses, and the structural rows."""
        features, width = self._features, len(self.kept)
        is_used = np.arange(features + len(self.totals)) >= features
        is_used[forms.indices] = True
        parts = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
        for clique, columns, places in self._places():
            column, table = is_used[places].nonzero()
            signs = np.array([own.sign for own in self._tables[clique]], dtype=float)
            parts.append((places[column, table], columns[column], signs[table]))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        shows, links = rows < features, rows >= features
        return (
            Entries(rows[shows], columns[shows], values[shows], (features, width)),
            Entries(
                rows[links] - features, columns[links], values[links], (len(self.totals), width)
            ),
        )


class _Table(NamedTuple):
    """Rows from `first` on, one for each setting of `scope`. A cell adds `sign` to its own."""

    scope: Scope
    first: int
    sign: int


def _scrambled(words: np.ndarray) -> np.ndarray:
    """Mix 64-bit words as SplitMix64 does."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


class _Link(NamedTuple):
    """Two cliques that must agree on the law of some outcomes."""

    child: int
    parent: int
    shared: Scope


class _Layout(NamedTuple):
    cliques: list[Scope]
    scored: list[list[int]]  # by clique, the scopes whose features it shows
    links: list[_Link]
    roots: list[int]


def _forest(joint: Joint) -> _Layout:
    assert joint.cliques is not None
    cliques = list(enumerate(joint.cliques))
    return _Layout(
        [clique.own + clique.shared for _, clique in cliques],
        [clique.scopes for _, clique in cliques],
        [_Link(index, c.parent, c.shared) for index, c in cliques if c.parent is not None],
        [index for index, clique in cliques if clique.parent is None],
    )


def _star(joint: Joint, core: Joint | None) -> _Layout:
    """Score each scope in a clique of the core, or else hang it on the core by single outcomes."""
    outcomes = list(range(len(joint.sizes)))
    singles = _Layout([(outcome,) for outcome in outcomes], [], [], outcomes)
    cliques, _, links, roots = _forest(core) if core else singles
    scored: list[list[int]] = [[] for _ in cliques]
    homes: dict[int, list[int]] = {outcome: [] for outcome in outcomes}
    for number, clique in enumerate(cliques):
        for outcome in clique:
            homes[outcome].append(number)
    for index, scope in enumerate(joint.scopes):
        if core and (around := set.intersection(*(set(homes[outcome]) for outcome in scope))):
            scored[min(around)].append(index)
            continue
        links += [_Link(len(cliques), homes[outcome][0], (outcome,)) for outcome in scope]
        cliques.append(scope)
        scored.append([index])
    return _Layout(cliques, scored, links, roots)
