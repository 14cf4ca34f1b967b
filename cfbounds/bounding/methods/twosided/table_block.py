"""An unconfounded variable of which only the table, or ranges of its entries, is known.

In one setting its copies read some rows `p, q, ...` of the table. Copies that read the same row
take the same state, and every coupling of the distinct rows comes from some prior. So the most
that one setting can gain is a transport problem:

    bound(gains) = max { sum_cells gains[i, j, ...] law[i, j, ...] : law has marginals p, q, ... }.

A real prior must choose the couplings of all the settings together; `improve` searches for one.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cfbounds import limits, tolerances
from cfbounds.bounding.compile.feasible_set import FeasibleSet
from cfbounds.bounding.compile.forbidden import Forbidden
from cfbounds.bounding.compile.priors import Prior, within
from cfbounds.bounding.methods.twosided import table_limits
from cfbounds.bounding.methods.twosided.blocks import (
    BlockPrior,
    JointLimits,
    SettingLimits,
    best_and_loss,
)
from cfbounds.bounding.methods.twosided.couplings import Coupling, RowGains, RowGroups
from cfbounds.bounding.methods.twosided.rearranging import can_rearrange, rearrange
from cfbounds.clock import Clock
from cfbounds.inference.factors import Scope
from cfbounds.inference.network import FreeFactor, Network, joint_law
from cfbounds.optimize.transport import Corners, corners, has_corners, transport_bounds

_CHUNK = 2**18  # entries in one batch of transport problems
_PROOF_EFFORT = 100  # rounds of column generation for a bound
_COPIES, _STATES = 24, 2000
_PROGRAM_ENTRIES = 2**17  # gains of one group; past this its linear program would take too long


def is_one_table(network: Network, free: FreeFactor, own: Scope) -> bool:
    """Say whether a factor is all the copies of one variable, and none of them feeds another."""
    nested = any(p in free.nodes for n in free.nodes for p in network.worlds.nodes[n].parents)
    return len(free.district) == 1 and not nested and own == network.open(free.nodes)


class Case(NamedTuple):
    """The settings in which the same copies read the same row. Each distinct row is an axis."""

    settings: np.ndarray
    rows: np.ndarray  # by (setting, axis)
    states: list[list[int]]  # on each axis, the states that all its copies can take
    cells: np.ndarray  # the block's cell for each combination of those states


class TableBlock:
    """See `Block`.

    Copy `c` reads the row `read[c, setting]` of `low` and `high`, which limit the rows
    `table_rows` of the table. The states that no copy's domain holds are `unnamed`: the query
    cannot tell them apart, so they form one class, after those of the `named` states.
    `forbidden` is as in `RowGroups`, over all the rows and states; `RestrictedBlock` passes it.
    """

    def __init__(
        self,
        feasible: FeasibleSet,
        network: Network,
        free: FreeFactor,
        clock: Clock,
        forbidden: Forbidden | None = None,
    ) -> None:
        self.district, self.clock = free.district, clock
        self.own = network.open(free.nodes)
        self.given = free.scope[: len(free.scope) - len(self.own)]
        self.shape = network.shape(free.scope)
        self.domains = [network.domain(node) for node in free.nodes]
        limits.check(len(self.domains), _COPIES, "copies of one variable")
        limits.check(sum(map(len, self.domains)), _STATES, "states in one coupling")
        zeros = np.zeros(network.shape(self.given), dtype=np.intp)
        read = np.array([(zeros + network.rows(node, self.given)).ravel() for node in free.nodes])
        low, high = feasible.row_ranges(free.district[0])
        is_used = np.full(len(low), forbidden is not None)
        is_used[read] = True
        self.table_rows, self.read = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[read]
        self.low, self.high = low[is_used], high[is_used]
        self.is_known = bool((self.low == self.high).all())

        every = set(range(low.shape[1]))
        self.named = sorted(every if forbidden else set().union(*self.domains))
        self.unnamed = sorted(every.difference(self.named))
        self.classes = [[self.named.index(state) for state in domain] for domain in self.domains]
        low, high = (self._lump(limit, self.named) for limit in (self.low, self.high))
        high = low if self.is_known else np.minimum(high, 1)
        self.rows = RowGroups(low, high, self.read, clock, forbidden)

    @cached_property
    def cases(self) -> list[Case]:
        """The settings, by which copies read the same row."""
        copies = len(self.domains)
        leaders = (self.read[:, None] == self.read[None]).argmax(axis=0)
        kinds: dict[tuple[int, ...], np.ndarray] = {}
        left = np.arange(leaders.shape[1])
        while len(left):
            alike = (leaders[:, left] == leaders[:, left[:1]]).all(axis=0)
            kinds[tuple(leaders[:, left[0]].tolist())], left = left[alike], left[~alike]
        cases = []
        for kind, settings in kinds.items():
            axes = sorted(set(kind))
            groups = [[copy for copy in range(copies) if kind[copy] == axis] for axis in axes]
            states = [
                [s for s in self.domains[group[0]] if all(s in self.domains[c] for c in group)]
                for group in groups
            ]
            cells = np.zeros((), dtype=np.intp)
            for group, common in zip(groups, states, strict=True):
                offsets = [
                    sum(self.domains[c].index(s) * self._stride(c) for c in group) for s in common
                ]
                cells = np.add.outer(cells, np.array(offsets, dtype=np.intp))
            cases.append(Case(settings, self.read[axes][:, settings].T, states, cells))
        return cases

    def bound(self, gains: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Solve the transport problem of each setting and context.

        Each marginal has a state for all that lie outside the copy's domain, which gains nothing.
        Where a row is known only by ranges, the mass above the lower limits is one more state,
        which gains the most that any state does.
        """
        contexts = gains.shape[1]
        if self.corners is not None:
            return self.corners.bound(gains, index)
        bounds = np.empty((len(index), contexts))
        for case, marginals in zip(self.cases, self._marginals, strict=True):
            shape = [masses.shape[1] for masses in marginals]
            step = max(1, _CHUNK // (contexts * math.prod(shape)))
            for start in range(0, len(case.settings), step):
                self.clock.check()
                settings = case.settings[start : start + step]
                padded = np.zeros((len(settings), contexts, *shape))
                named: tuple = (..., *(slice(len(states)) for states in case.states))
                padded[named] = gains[index[settings]][:, :, case.cells]
                for axis in range(2, 2 if self.is_known else padded.ndim):
                    view = np.moveaxis(padded, axis, 0)
                    view[-1] = view[:-1].max(axis=0)
                own = [masses[start : start + step] for masses in marginals]
                flat = padded.reshape(len(settings), contexts, -1)
                bounds[settings] = transport_bounds(flat, own, self.clock)
        return bounds

    @property
    def pair(self) -> list[np.ndarray]:
        """Each copy's marginal by (setting, state), with one state for all outside its domain."""
        copies = zip(self.domains, self.read, strict=True)
        return [self._lump(self.low, list(domain))[read] for domain, read in copies]

    @cached_property
    def corners(self) -> Corners | None:
        """Each setting's extreme laws, where there are two copies with few states."""
        if not self.is_known or len(self.read) != 2 or self.read.shape[1] > _CHUNK // 64:
            return None
        first, second = self.pair
        shape, (ours, theirs) = (first.shape[1], second.shape[1]), map(len, self.domains)
        if not has_corners(shape):
            return None
        laws, error = corners(first, second)
        laws = laws.reshape(len(first), -1, *shape)[..., :ours, :theirs]
        error = error.reshape(-1, *shape)[:, :ours, :theirs]
        same = self.read[0] == self.read[1]
        laws[same] = first[same, None, :ours, None] * np.equal.outer(*self.domains)
        error[same] = 0
        return Corners(laws.reshape(*laws.shape[:2], -1), error.reshape(len(error), -1))

    def start(self) -> BlockPrior:
        """Return any prior that fits."""
        return self.prior_of(self.rows.start())

    def improve(
        self, prior: BlockPrior, gains: np.ndarray, effort: int, is_proof: bool = False
    ) -> tuple[BlockPrior, float]:
        """Recouple the groups of rows that are not at their best.

        Small groups are solved exactly. Large ones are rearranged, and then get `effort` rounds
        of column generation. Settings in which every law gains about the same are left out, and
        counted at their best, as `steady`. With `is_proof`, only the bound is wanted.
        """
        rows, coupling = self.rows, prior.record
        count = len(rows.low)

        def by_group(values: np.ndarray) -> np.ndarray:
            return np.bincount(rows.group[self.read[0]], values, count)

        best, matters = np.full(len(gains), np.inf), np.asarray(gains.any(axis=1))
        size = np.abs(gains * prior.law).sum()
        if effort or rows.is_small:
            best, loss = best_and_loss(self, gains)
            size = np.abs(best).sum() + np.abs(loss).sum()
            matters = best + loss > tolerances.NEGLIGIBLE * size / len(gains)
        negligible = tolerances.NEGLIGIBLE * size
        bounds, steady = by_group(best), by_group(np.where(matters, 0, best))
        is_open = by_group(matters) > 0
        is_open &= bounds - by_group((gains * prior.law).sum(axis=1)) > negligible / count
        if not is_open.any():
            return prior, float(bounds.sum())

        row_gains = self.row_gains(gains, matters)
        if not row_gains:  # each setting reads one known row, so there is nothing to choose
            return prior, float((gains * prior.law).sum())
        known = np.flatnonzero(is_open & ~rows.is_loose)
        if rows.is_small and len(known):
            new, most = rows.solve_small(known, row_gains)
            coupling, is_open = coupling.replace(known, new), is_open & rows.is_loose
            bounds[known] = np.minimum(bounds[known], most + steady[known])
        elif len(known) and can_rearrange(rows):
            coupling = coupling.replace(
                known, rearrange(rows, coupling, known, row_gains, negligible)
            )
            reached = by_group((gains * self.prior_of(coupling).law).sum(axis=1))
            is_crowded = (coupling.weights > 0).sum(axis=1) > 4 * rows.low[0].size
            is_open &= rows.is_loose | is_crowded | (effort > 0) & (bounds - reached > negligible)
        if rows.forbidden is not None:  # a toll does not always keep a search out
            is_breached = (
                rows.breaches(coupling) > rows.breaches(prior.record) + tolerances.ROUNDING
            )
            breached = np.flatnonzero(is_breached)
            coupling = coupling.replace(breached, prior.record.of(breached))
            is_open |= is_breached
        is_open &= by_group(matters) * rows.classes**2 <= _PROGRAM_ENTRIES
        for group in np.flatnonzero(is_open).tolist():
            coupling, most_here = rows.solve_one(coupling, group, row_gains, 1 + effort, is_proof)
            bounds[group] = min(bounds[group], most_here + steady[group])
        return self.prior_of(coupling), float(bounds.sum())

    def most(self, prior: BlockPrior, gains: np.ndarray) -> float:
        """Solve the groups whose best function can be found; bound the others by setting."""
        return self.improve(prior, gains, _PROOF_EFFORT, is_proof=True)[1]

    def setting_limits(self) -> SettingLimits:
        """State each copy's marginal, and the Frechet bounds that follow from them."""
        return table_limits.setting_limits(self)

    def joint_limits(self, settings: np.ndarray, gains: np.ndarray) -> list[JointLimits]:
        """Describe each set of rows that these settings tie together."""
        return table_limits.joint_limits(self, settings, gains)

    def row_gains(self, gains: np.ndarray, keep: np.ndarray) -> list[RowGains]:
        """Write the gains of the settings in `keep` as tables over the classes of their rows."""
        found = []
        for case in self.cases:
            if self.is_known and len(case.states) == 1:  # one known row leaves nothing to choose
                continue
            settings, rows = (part[keep[case.settings]] for part in (case.settings, case.rows))
            tables = np.zeros((len(settings), *[self.rows.classes] * len(case.states)))
            every: tuple = (slice(None), *self.classes_of(case))
            tables[every] = gains[settings][:, case.cells]
            found.append(self.rows.gains(rows, tables))
        return found

    def prior_of(self, coupling: Coupling) -> BlockPrior:
        """Return the prior, and so the law, that a coupling of the rows makes."""
        rows, (weights, classes) = self.rows, coupling
        group, places = rows.group[self.read[0]], rows.place[self.read]
        if len(places) == 2 and rows.low[0].size ** 2 * len(weights) < 160 * len(group):
            # Most pairs of rows are read, so one product of indicators gives them all.
            shown = (classes[..., None] == np.arange(rows.classes)).reshape(
                *weights.shape, -1
            ) * 1.0
            pairs = ((shown.mT * weights[:, None]) @ shown).reshape(-1, *rows.low.shape[1:] * 2)
            law = pairs[group, places[0], :, places[1]][:, self.classes[0]][:, :, self.classes[1]]
        else:
            by_row = classes[rows.group, :, rows.place].T
            law = joint_law(weights[group], by_row, list(self.read), self.classes)
        return BlockPrior(law.reshape(len(group), -1), partial(self.build, coupling), coupling)

    def classes_of(self, case: Case) -> tuple[np.ndarray, ...]:
        """Return the index of a case's cells in a table over the classes of its rows."""
        return np.ix_(*([self.named.index(state) for state in states] for states in case.states))

    @cached_property
    def _marginals(self) -> list[list[np.ndarray]]:
        """For each axis of each case, the marginals that `bound` describes, by (setting, state)."""
        found = []
        for case in self.cases:
            axes = []
            for rows, states in zip(case.rows.T, case.states, strict=True):
                masses = self._lump(self.low, states)[rows]
                if not self.is_known:
                    masses = np.column_stack([masses, np.maximum(1 - masses.sum(axis=1), 0)])
                axes.append(masses)
            found.append(axes)
        return found

    def _stride(self, copy: int) -> int:
        return math.prod(map(len, self.domains[copy + 1 :]))

    def _lump(self, limit: np.ndarray, states: list[int]) -> np.ndarray:
        """Keep the columns of `states`, and sum the rest into one more if any can occur."""
        rest = sorted(set(range(limit.shape[1])) - set(states))
        if not rest or not self.high[:, rest].any():
            return limit[:, states]
        return np.column_stack([limit[:, states], limit[:, rest].sum(axis=1)])

    def build(self, coupling: Coupling) -> Prior:
        """Return the prior over states that a coupling of classes stands for."""
        weights, classes = self.rows.glue(coupling)
        outcomes = [(self.district[0], row) for row in self.table_rows.tolist()]
        states = np.array([*self.named, *self.unnamed[:1]], dtype=np.int32)[classes]
        is_lumped = classes == len(self.named)
        if len(self.unnamed) <= 1 or not is_lumped.any():
            return Prior(outcomes, weights, states)
        low, high = self.low[:, self.unnamed], self.high[:, self.unnamed]
        limits.check(len(weights) * low.size, limits.TABLE_ENTRIES, "outputs in one witness")
        shares = low if self.is_known else within(low, high, (weights @ is_lumped)[:, None])
        functions, weights, picks = _split_class(weights, is_lumped, shares)
        spelled = np.where(is_lumped[functions], np.array(self.unnamed)[picks], states[functions])
        return Prior(outcomes, weights, spelled)


def _split_class(
    weights: np.ndarray, has_class: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut functions into pieces so that, in each row, one class splits into its states.

    `has_class` is by (function, row), and `shares` by (row, state). In each row the functions that
    have the class are laid end to end, and the states along them, the rarest first so that they
    keep their digits. Returns each piece's function, its weight, and its state in every row.
    """
    order = np.argsort(shares, axis=1, kind="stable")
    ends = np.cumsum(np.take_along_axis(shares, order, axis=1), axis=1)[:, :-1]
    before = np.cumsum(weights[:, None] * has_class, axis=0)
    before = np.vstack([np.zeros(len(shares)), before[:-1]])
    offsets = ends.T[:, None, :] - before  # by (state, function, row)
    inside = np.nonzero(has_class & (offsets > 0) & (offsets < weights[:, None]))
    # Complex numbers sort by function, and then by the offset within it.
    every = np.arange(len(weights))
    cuts = np.unique(np.append(every, inside[1]) + 1j * np.append(0 * weights, offsets[inside]))
    functions, starts = cuts.real.astype(int), cuts.imag
    is_last = np.append(functions[1:] != functions[:-1], True)
    lengths = np.where(is_last, weights[functions], np.roll(starts, -1)) - starts
    limits.check(len(functions) * shares.size, 4 * limits.TABLE_ENTRIES, "outputs in one witness")
    ranks = (starts[:, None] >= offsets[:, functions]).sum(axis=0)
    return functions, lengths, order[np.arange(len(shares)), ranks]
