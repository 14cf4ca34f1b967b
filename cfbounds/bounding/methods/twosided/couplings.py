"""Real couplings of the rows of one table, and ways to improve them.

Rows that are never read together need no joint prior, so the rows fall into groups, and each group
has response functions of its own. Groups are padded to one size and handled as a batch. States
that the query cannot tell apart may be lumped, so a function gives each row a *class*.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import limits, tolerances
from cfbounds.bounding.compile.forbidden import Forbidden
from cfbounds.bounding.compile.priors import within
from cfbounds.bounding.methods.twosided.listing import Listing, list_functions
from cfbounds.clock import Clock
from cfbounds.knowledge.mechanisms import share_uniform
from cfbounds.optimize.generation import Generated
from cfbounds.optimize.joint import Joint
from cfbounds.optimize.polytope import Forms, Listed, Polytope, can_list
from cfbounds.optimize.progress import Progress, finish
from cfbounds.optimize.transport import transport

_LISTED = 1100  # response functions of a group; up to here all are listed
_LISTED_PAIR = 4100
_FUNCTIONS = 12_000  # allowed ones, up to which a linear program lists them all
_WHOLE = 2**62  # a uniform is cut in whole numbers of parts, so that rare states keep their digits
_TOLL = 1000  # what a forbidden pair costs a search, in units of the most that it can gain


class Coupling(NamedTuple):
    """With probability `weights[g, f]`, the rows of group `g` give the classes `classes[g, f]`."""

    weights: np.ndarray
    classes: np.ndarray

    def replace(self, groups: np.ndarray | Sequence[int], new: Coupling) -> Coupling:
        """Return the coupling with some groups replaced, and without weightless functions."""
        if len(groups) == len(self.weights):
            weights, classes = new
        else:
            count = max(self.weights.shape[1], new.weights.shape[1])
            weights, classes = self.padded(count)
            weights[groups], classes[groups] = new.padded(count)
        used = weights > 0
        order = np.argsort(~used, axis=1, kind="stable")[:, : used.sum(axis=1).max()]
        each = np.arange(len(weights))[:, None]
        return Coupling(weights[each, order], classes[each, order])

    def padded(self, count: int) -> Coupling:
        """Return a copy with room for `count` functions in each group."""
        groups, have, rows = self.classes.shape
        weights, classes = np.zeros((groups, count)), np.zeros((groups, count, rows), np.intp)
        weights[:, :have], classes[:, :have] = self
        return Coupling(weights, classes)

    def of(self, groups: np.ndarray | int) -> Coupling:
        """Return the coupling of some groups."""
        return Coupling(self.weights[groups], self.classes[groups])


class RowGains(NamedTuple):
    """Gains that each depend on the classes of a few rows, given by their places in one group.

    Number `e` is `tables[e][classes at places[e]]`, for a function of the group `groups[e]`.
    """

    groups: np.ndarray
    places: np.ndarray
    tables: np.ndarray

    def where(self, keep: np.ndarray) -> RowGains:
        """Return some of the gains."""
        return RowGains(self.groups[keep], self.places[keep], self.tables[keep])

    def within(self, groups: np.ndarray) -> RowGains:
        """Return the gains of some groups, in order, with the groups numbered anew."""
        number = np.minimum(np.searchsorted(groups, self.groups), len(groups) - 1)
        return RowGains(number, self.places, self.tables).where(groups[number] == self.groups)


def linked(count: int, *ties: np.ndarray) -> np.ndarray:
    """Label each row with the first that it is tied to; each column of `ties` ties some rows."""
    leader, is_settled = np.arange(count), False
    while not is_settled:
        is_settled = True
        for tie in ties:
            first = leader[tie].min(axis=0)
            if (leader[tie] != first).any():
                for rows in tie:
                    np.minimum.at(leader, rows, first)
                leader, is_settled = leader[leader], False
    return leader


class RowGroups:
    """Distributions over the same classes, each between `low` and `high`, in independent groups.

    Column `s` of `read` lists the rows that setting `s` reads together. `forbidden` has pairs of
    rows, and marks the pairs of classes that no function may give them. Row `r` is at `place[r]`
    in `group[r]`, and the limits have the axes (group, place, class).
    """

    def __init__(
        self,
        low: np.ndarray,
        high: np.ndarray,
        read: np.ndarray,
        clock: Clock,
        forbidden: Forbidden | None = None,
    ) -> None:
        self.clock, self.classes = clock, low.shape[1]
        leader = linked(len(low), read, *([forbidden.rows.T] if forbidden else []))
        self.group = (np.cumsum(leader == np.arange(len(low))) - 1)[leader]
        sizes = np.bincount(self.group)
        self.place = np.empty(len(low), dtype=np.intp)
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.place[np.argsort(self.group, kind="stable")] = np.arange(len(low)) - starts
        self.low, self.high = both = np.zeros((2, len(sizes), sizes.max(), self.classes))
        both[..., 0] = 1
        both[:, self.group, self.place] = low, high
        self.is_loose = (self.low < self.high).any(axis=(1, 2))
        listed = _LISTED_PAIR if sizes.max() == 2 else _LISTED
        self.is_small = sizes.max() * math.log(self.classes) < math.log(listed)
        self.forbidden = self.gains(forbidden.rows, forbidden.states) if forbidden else None
        self._fitting = forbidden.fitting if forbidden else None
        self._listings: dict[tuple[int, tuple[int, ...], int], Listing | None] = {}

    @cached_property
    def middle(self) -> np.ndarray:
        """Each row's distribution, as far inside its limits as can be."""
        return within(self.low, self.high) if self.is_loose.any() else self.low

    def gains(self, rows: np.ndarray, tables: np.ndarray) -> RowGains:
        """Return tables over the classes of some rows, one for each line of `rows`, as gains."""
        return RowGains(self.group[rows[:, 0]], self.place[rows], tables)

    def start(self) -> Coupling:
        """Return a coupling that fits: the comonotone one, unless it has forbidden pairs."""
        if self._fitting is None:
            return self.ordered()
        weights, states = self._fitting
        classes = np.zeros((len(self.low), len(weights), self.low.shape[1]), dtype=np.intp)
        classes[self.group, :, self.place] = states.T
        return Coupling(np.tile(weights, (len(self.low), 1)), classes)

    def ordered(self) -> Coupling:
        """Read the rows of each group at one shared uniform: the comonotone coupling."""
        size = self.low.size * self.low[0].size
        limits.check(size, 8 * limits.TABLE_ENTRIES, "outputs in one coupling")
        lengths = np.ceil(self.middle * _WHOLE).astype(np.int64)
        is_likeliest = np.arange(self.classes) == lengths.argmax(axis=2)[..., None]
        ends = np.cumsum(lengths + is_likeliest * (_WHOLE - lengths.sum(axis=2))[..., None], axis=2)
        cuts = np.sort(ends.reshape(len(ends), -1), axis=1)
        starts = np.hstack([np.zeros_like(cuts[:, :1]), cuts[:, :-1]])
        classes = (starts[:, :, None, None] >= ends[:, None, :, :-1]).sum(axis=3)
        whole = Coupling((cuts - starts) / _WHOLE, classes)
        return whole if self.is_small else whole.replace(range(len(cuts)), whole)

    def breaches(self, coupling: Coupling) -> np.ndarray:
        """Return, for each group, the weight of the functions that have a forbidden pair."""
        return (coupling.weights - self.without_breaches(coupling)).sum(axis=1)

    def without_breaches(self, coupling: Coupling) -> np.ndarray:
        """Return the weights, with 0 for the functions that have a forbidden pair."""
        if self.forbidden is None:
            return coupling.weights
        groups, places, tables = self.forbidden
        shown = (coupling.classes[groups, :, place] for place in places.T)
        pair, function = np.nonzero(tables[(np.arange(len(groups))[:, None], *shown)])
        weights = coupling.weights.copy()
        weights[groups[pair], function] = 0
        return weights

    def tolled(self, gains: Sequence[RowGains]) -> list[RowGains]:
        """Add a loss on the forbidden pairs. No allowed function pays it, so bounds still hold."""
        if self.forbidden is None:
            return list(gains)
        most = np.zeros(len(self.low))
        for groups, _, tables in gains:
            np.add.at(most, groups, np.abs(tables).max(axis=tuple(range(1, tables.ndim))))
        groups, places, tables = self.forbidden
        return [*gains, RowGains(groups, places, -_TOLL * most[groups, None, None] * tables)]

    def solve_small(
        self, groups: np.ndarray, gains: Sequence[RowGains]
    ) -> tuple[Coupling, np.ndarray]:
        """Return best couplings of some groups of known rows, and bounds on their gains.

        That is a transport problem with a marginal for each row and a cell for each function.
        """
        size = self.low.shape[1]
        functions = np.indices([self.classes] * size).reshape(size, -1)
        totals = np.zeros((len(groups), functions.shape[1]))
        for part in self.tolled(gains):
            own, places, tables = part if len(groups) == len(self.low) else part.within(groups)
            shown = (functions[place] for place in places.T)
            np.add.at(totals, own, tables[(np.arange(len(own))[:, None], *shown)])
        found = transport(totals, list(self.low[groups].transpose(1, 0, 2)), self.clock)
        return self.repaired(
            groups, Coupling(found.weights, functions.T[found.cells])
        ), found.bounds

    def solve_one(
        self, coupling: Coupling, group: int, gains: Sequence[RowGains], rounds: int, is_proof: bool
    ) -> tuple[Coupling, float]:
        """Improve one group by a linear program over the rows that have gains, and bound it.

        The program is solved whole if it is small, else by some rounds of column generation,
        which starts from the present functions. For a proof, those are skipped if they give none.
        """
        own = [part for part in (p.where(p.groups == group) for p in gains) if len(part.groups)]
        if not own:
            return coupling, math.inf
        places = self.tied(group, np.concatenate([part.places.ravel() for part in own]))
        if (listing := self.listing(group, places)) is not None:
            totals = (listing.totals(np.searchsorted(places, p.places.T), p.tables) for p in own)
            answer = listing.program.maximize(np.sum(list(totals), axis=0))
            if answer.point is None:  # rounded tables can miss a forbidden pair's limit
                return coupling, math.inf
            bound, point = answer.bound, (answer.point, listing.functions)
        else:
            found = self._generate(coupling, group, own, rounds, is_proof)
            if found.values is None:
                return coupling, found.bound
            bound, point = found.bound, found.point()
        weights, classes = self._repair(group, places, *(a[point[0] > 0] for a in point))
        if len(places) < self.low.shape[1]:  # the other rows keep their law, apart from these
            used = coupling.weights[group] > 0
            laws = [weights, coupling.weights[group, used]]
            if self.forbidden is None:  # or only their marginals, in fewer functions
                weights, picks = share_uniform([weights, *self.marginals(coupling)[group]])
                others = picks[:, 1:].astype(np.intp)
            else:
                weights, picks = share_uniform(laws)
                others = coupling.classes[group, used][picks[:, 1]]
            others[:, places] = classes[picks[:, 0]]
            classes = others
        return coupling.replace([group], Coupling(weights[None], classes[None])), bound

    def tied(self, group: int, places: np.ndarray) -> list[int]:
        """Return some places of a group, with all that forbidden pairs tie to them, in order."""
        if self.forbidden is None:
            return np.unique(places).tolist()
        pairs = self.forbidden.places[self.forbidden.groups == group]
        leader = linked(self.low.shape[1], pairs.T)
        return np.flatnonzero(np.isin(leader, leader[places])).tolist()

    def listing(self, group: int, places: list[int], most: int = _FUNCTIONS) -> Listing | None:
        """Return all the functions of some `tied` places, if there are at `most` so many."""
        key = group, tuple(places), most
        if key not in self._listings:
            low, high = self.low[group, places], self.high[group, places]
            functions = list_functions(high > 0, *self._banned(group, places), most)
            self._listings[key] = None
            if functions is not None and len(functions):
                self._listings[key] = Listing(functions, low, high, self.clock)
        return self._listings[key]

    def _banned(self, group: int, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the forbidden pairs among some `tied` places, which are numbered anew."""
        if self.forbidden is None:
            return np.zeros((0, 2), dtype=np.intp), np.zeros((0, 0, 0), dtype=bool)
        groups, pairs, tables = self.forbidden
        keep = (groups == group) & np.isin(pairs[:, 0], places)
        return np.searchsorted(places, pairs[keep]), tables[keep]

    def _generate(
        self, coupling: Coupling, group: int, gains: Sequence[RowGains], rounds: int, is_proof: bool
    ) -> Progress:
        """Solve a program over a junction tree if it is sparse, else by column generation."""
        tables: dict[tuple[int, ...], np.ndarray] = {}
        for part in gains:
            for scope, table in zip(part.places.tolist(), part.tables, strict=True):
                key = tuple(sorted(scope))
                tables[key] = tables.get(key, 0) + table.transpose([scope.index(p) for p in key])
        costs = np.concatenate([table.ravel() for table in tables.values()])
        places, forms = self.forms(group, list(tables), sparse.csr_array(costs[None]))
        polytope: Polytope
        priced = min(2**22, 5000 * (rounds - 1))
        if len(tables) < 3 * len(places) and can_list(forms.joint, max(3000, len(costs))):
            polytope = Listed(forms, self.clock)
        elif is_proof and forms.joint.cells > priced:
            return Progress(math.inf)
        else:
            seeds = np.unique(
                coupling.classes[group, coupling.weights[group] > 0][:, places], axis=0
            )
            polytope = Generated(forms, self.clock, seeds, priced)
        objective = np.append(np.zeros(len(forms.low)), 1)
        slack = tolerances.NEGLIGIBLE * np.abs(costs).max()
        return finish(itertools.islice(polytope.maximize(objective, slack), rounds))

    def forms(
        self, group: int, scopes: Sequence[tuple[int, ...]], wanted: sparse.csr_array
    ) -> tuple[list[int], Forms]:
        """Return the places that a program over `scopes` needs, and its linear forms.

        The forms are those places' marginals, which are limited, and then `wanted`, whose columns
        are the features of the scopes.
        """
        places = self.tied(group, np.concatenate(scopes))
        pairs, banned = self._banned(group, places)
        number = {place: index for index, place in enumerate(places)}
        every = [*(tuple(map(number.get, scope)) for scope in scopes), *map(tuple, pairs.tolist())]
        joint = Joint([self.classes] * len(places), [*((n,) for n in range(len(places))), *every])
        low, high = self.low[group, places], self.high[group, places]
        limited = high > 0
        # A row's largest entry follows from the others, if the row is known.
        limited[np.arange(len(places)), high.argmax(axis=1)] = (low < high).any(axis=1)
        limited = np.flatnonzero(limited)
        matrix = sparse.csr_array(
            (
                np.append(np.ones(len(limited)), wanted.data),
                np.append(limited, low.size + wanted.indices),
                np.append(np.arange(len(limited)), len(limited) + wanted.indptr),
            ),
            shape=(len(limited) + wanted.shape[0], joint.offsets[-1]),
        )
        first_pair = low.size + wanted.shape[1]
        never = np.append(np.flatnonzero(high == 0), first_pair + np.flatnonzero(banned))
        return places, Forms(joint, matrix, low.flat[limited], high.flat[limited], never)

    def marginals(self, coupling: Coupling) -> np.ndarray:
        """Return each row's distribution under a coupling, by (group, place, class)."""
        shown = coupling.classes[..., None] == np.arange(self.classes)
        return np.einsum("gf,gfrc->grc", coupling.weights, shown)

    def glue(self, coupling: Coupling) -> tuple[np.ndarray, np.ndarray]:
        """Lay the groups on one shared uniform, as weights and each function's class by row."""
        weights = self.without_breaches(coupling)
        if len(weights) == 1:
            used = weights[0] > 0
            return weights[0, used], coupling.classes[0, used][:, self.place]
        weights, picks = share_uniform(weights)
        return weights, coupling.classes[self.group, picks[:, self.group], self.place]

    def repaired(self, groups: np.ndarray, coupling: Coupling) -> Coupling:
        """Return a coupling of some groups, with every marginal right to its own last digits."""
        misses = _misses(self.marginals(coupling), self.low[groups], self.high[groups])
        for index in np.flatnonzero(misses.any(axis=(1, 2))).tolist():
            weights, classes = self._repair(groups[index], slice(None), *coupling.of(index))
            coupling = coupling.replace([index], Coupling(weights[None], classes[None]))
        return coupling

    def _repair(
        self, group: int, places: list[int] | slice, weights: np.ndarray, classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Trim the functions that give a class too often, then add some for what is missing."""
        low, high = self.low[group, places], self.high[group, places]
        reached = self.marginals(Coupling(weights[None], classes[None]))[0]
        if not _misses(reached, low, high).any():
            return weights, classes
        wanted = np.clip(reached, low, high)
        over = wanted.sum(axis=1, keepdims=True) > 1
        wanted = np.where(over, within(low, wanted), within(wanted, high))
        trim = np.divide(wanted, reached, out=np.ones_like(wanted), where=reached > wanted)
        rows = np.arange(len(low))
        weights = weights * trim[rows, classes].min(axis=1)
        missing = np.maximum(wanted - self.marginals(Coupling(weights[None], classes[None]))[0], 0)
        if (total := missing.sum(axis=1).max()) == 0:
            return weights, classes
        # The rows miss the same total but for rounding, which their likeliest classes absorb.
        missing[rows, wanted.argmax(axis=1)] += total - missing.sum(axis=1)
        extra, picks = share_uniform(missing)
        return np.append(weights, extra * total), np.vstack([classes, picks])


def _misses(reached: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    slack = tolerances.NEGLIGIBLE
    return (reached < low * (1 - slack)) | (reached > high * (1 + slack))
