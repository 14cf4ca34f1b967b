"""Shrink the ranges of a search's masses and laws, without solving its relaxation again.

Only McCormick's planes tie the flows to the priors. With the relaxation's multipliers on those
planes, the value of every model in the box is at most

    constant  +  slopes @ (masses and flows)  +  sum over priors of  slopes @ prior.

The middle term is at its best in one outer sweep, and each of the others in a small linear program.
A model that beats the witness falls short of those bests by no more than the `gap`, in all.

- So a mass `m` is at most `max (m + t * (value - floor))` for every `t >= 0`, which is one more
  sweep. Many masses and many `t` are swept together.
- And a prior falls short by its own term, plus the regret of each of its slots times the least mass
  there. The laws that keep this within the gap are a small polytope, or a few of its vertices.

Narrower laws restrict the next sweeps, and larger masses make the next regrets dearer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.blame import Blame
from cfbounds.bounding.methods.twosided.flows import Flows, Layer
from cfbounds.bounding.methods.twosided.narrowed_block import Floored
from cfbounds.optimize.highs import Answer
from cfbounds.optimize.mixtures import Mixture
from cfbounds.optimize.pieces import PieceRanges, Pieces
from cfbounds.optimize.relaxation import Box, Relaxation

_MULTIPLIERS = np.array([0.0, 0.03, 0.3])  # in units of a mass's range over the gap
_MASSES = 50  # narrowed in one round
_WORTHY_MASS, _WORTHY_LAW = 1e-3, 1e-2  # the least fault to narrow for, as a share of the largest
_ENTRIES = 2**21  # in one batch of sweeps
_WORK = 2**30  # of the sweeps for one layer's masses; past this they keep their ranges


class _Sweep(NamedTuple):
    """The layers of a search, with the `best` gains of their slots within the present box."""

    layers: Sequence[Layer]
    best: Sequence[Floored]

    def back(self, number: int, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pass one layer. `slopes` is by (unknown, problem).

        Return the slopes on the earlier unknowns, and each slot's gains with their best mean.
        """
        layer = self.layers[number]
        gains = (slopes[layer.flows] * (layer.flows > 0)[..., None]).mT
        best = self.best[number].bound(gains)
        by_mass = slopes[layer.distinct] + layer.slots @ best
        return slopes[: layer.distinct[0]] + layer.sums.T @ by_mass, gains, best

    def most(self, slopes: np.ndarray, layers: int) -> np.ndarray:
        """Bound `slopes @ v` over the flows of the first few layers, for each problem."""
        rounding = tolerances.NEGLIGIBLE * np.abs(slopes).sum(axis=0)
        for number in reversed(range(layers)):
            slopes = self.back(number, slopes)[0]
        return slopes[0] + rounding

    def work(self, layers: int) -> int:
        """Estimate one problem's work in `most`: a transport problem takes its cells squared."""
        return sum(layer.flows.size * layer.flows.shape[1] for layer in self.layers[:layers])


class _Loss(NamedTuple):
    """A prior falls short by the sum of `tops - slopes * v` over its unknowns.

    A mixture falls short by `prices.max() - prices @ q` too.
    """

    tops: np.ndarray
    slopes: np.ndarray
    prices: list[np.ndarray]


class Narrowing:
    """The `Guide` of a search on `flows`. An empty box is marked by crossed limits."""

    def __init__(self, flows: Flows, blame: Blame) -> None:
        self._flows, self._blame = flows, blame
        program, clock = flows.program, flows.chain.clock
        self._is_mass = np.isin(np.arange(len(flows.costs)), program.products[1])
        self._is_flow = self._is_mass.copy()  # a flow, a mass or the constant
        self._is_flow[[0, *program.products[0]]] = True
        self._is_flow_row = abs(program.matrix) @ self._is_flow > 0
        self._priors = [PieceRanges(pieces, clock) for pieces in self._pieces()]
        self._mixtures = [PieceRanges(_as_piece(own), clock) for own in program.mixtures]

    def start(self, box: Box, floor: float) -> None:
        """Narrow every mass. Without multipliers, each deviation from the outer sweep costs."""
        masses = np.flatnonzero(self._is_mass)
        self._narrow_masses(self._flows.costs[:, None], -floor, masses, box.least, box.most)

    def narrow(
        self, relaxation: Relaxation, answer: Answer, faults: np.ndarray, floor: float
    ) -> None:
        """Narrow the laws and then the masses that are most at fault."""
        least, most, program = relaxation.least, relaxation.most, relaxation.program
        constant, slopes, prices = relaxation.lagrangian(answer, self._is_flow_row)
        # Limits that narrowing or a split has set are no part of a sweep, so they are charged for.
        is_moved = np.where(answer.reduced > 0, most < program.most, least > program.least)
        charged = np.where(self._is_flow, answer.reduced * is_moved, slopes)
        tops = np.maximum(charged * least, charged * most)
        constant += tops.sum() + tolerances.NEGLIGIBLE * np.abs(tops).sum()
        relaxation.narrow_by_costs(answer, floor)

        on_flows, sweep = (slopes - charged)[:, None], self._sweep(least, most)
        gap = constant + sweep.most(on_flows, len(sweep.layers))[0] - floor
        pull, earned = self._regrets(sweep, on_flows, least)
        loss = _Loss(tops + earned, charged + pull, prices)
        gap = self._drop_vertices(loss, gap, most)
        wanted = faults * (faults > _WORTHY_LAW * faults.max())
        is_left = gap > 0 and self._narrow_laws(loss, gap, wanted, least, most)
        if not (is_left and program.propagate(least, most)):
            least[0] = 2
            return
        masses = np.flatnonzero(self._is_mass & (faults > _WORTHY_MASS * faults.max()))
        masses = masses[np.argsort(-faults[masses])[:_MASSES]]
        self._narrow_masses(on_flows, constant - floor, masses, least, most)

    def scores(self, faults: np.ndarray, box: Box) -> np.ndarray:
        """Score the unknowns to split."""
        return self._blame.scores(self._flows.layers, faults, box)

    def learn(self, variable: int, gain: float) -> None:
        """Note what a split gained."""
        self._blame.learn(self._flows.layers, variable, gain)

    def _drop_vertices(self, loss: _Loss, gap: float, most: np.ndarray) -> float:
        """Rule out the vertices that lose more than `gap`; return it less what all must lose."""
        excesses = []
        for shares, entries, table in self._flows.program.vertices:
            tops = np.append(loss.tops[shares], loss.tops[entries])
            earned = loss.slopes[shares] + loss.slopes[entries] @ table
            rounding = tolerances.NEGLIGIBLE * (np.abs(tops).sum() + np.abs(earned).max())
            losses = tops.sum() - earned - rounding
            needed = max(losses.min(initial=np.inf, where=most[shares] > 0), 0)
            excesses.append((shares, losses - needed))
            gap -= needed
        for shares, excess in excesses:
            most[shares[excess > gap]] = 0
        return gap

    def _sweep(self, least: np.ndarray, most: np.ndarray) -> _Sweep:
        layers, clock = self._flows.layers, self._flows.chain.clock
        best = []
        for layer in layers:
            ranges = least[layer.laws] * (layer.laws > 0), most[layer.laws] * (layer.laws > 0)
            best.append(Floored(layer.block, layer.facts, layer.settings, ranges, clock))
        return _Sweep(layers, best)

    def _regrets(
        self, sweep: _Sweep, slopes: np.ndarray, least: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots' regrets at their least masses, as `earned - pull * v` by unknown."""
        pull, earned = np.zeros((2, len(least)))
        for number, layer in reversed(list(enumerate(sweep.layers))):
            slopes, gains, best = sweep.back(number, slopes)
            np.add.at(pull, layer.laws, least[layer.masses, None] * gains[:, 0])
            np.add.at(earned, layer.laws.max(axis=1), least[layer.masses] * best[:, 0])
        return pull, earned

    def _narrow_laws(
        self, loss: _Loss, gap: float, wanted: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> bool:
        """Narrow the laws to those that lose at most `gap`; say whether there are any."""
        listed = zip(self._mixtures, loss.prices, strict=True)
        for ranges, prices in [*((own, None) for own in self._priors), *listed]:
            pieces, own = ranges.pieces, ranges.pieces.entries
            if not wanted[own].any():
                continue
            slopes, tops = loss.slopes[own] @ pieces.values, loss.tops[own]
            rounding = tolerances.NEGLIGIBLE * (np.abs(tops) + np.abs(loss.slopes[own]))
            needed = np.bincount(pieces.of_entry, tops - rounding) - gap
            box = least[own], most[own]
            if prices is not None:
                slopes, needed = slopes + prices, needed + prices.max()
                box = np.zeros(len(prices)), np.full(len(prices), 2.0)
            if not ranges.narrow((slopes, needed), box, wanted[own], (least, most)):
                return False
        return True

    def _narrow_masses(
        self,
        slopes: np.ndarray,
        constant: float,
        masses: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
    ) -> None:
        """Narrow some masses, given that `slopes @ v + constant` is positive."""
        sweep = self._sweep(least, most)
        constant += tolerances.NEGLIGIBLE * np.abs(slopes).sum()
        gap = max(sweep.most(slopes, len(sweep.layers))[0] + constant, tolerances.NEGLIGIBLE)
        for number, layer in reversed(list(enumerate(sweep.layers))):
            slopes = sweep.back(number, slopes)[0]
            is_wide = (most - least)[layer.distinct] > tolerances.SOLVED
            chosen = np.flatnonzero(np.isin(layer.distinct, masses) & is_wide)
            each = 2 * len(_MULTIPLIERS)
            if each * len(chosen) * sweep.work(number) > _WORK:
                continue
            step = max(1, _ENTRIES // (each * len(slopes)))
            for start in range(0, len(chosen), step):
                self._flows.chain.clock.check()
                part = chosen[start : start + step]
                own, sums = layer.distinct[part], layer.sums[part].T.toarray()
                times = _MULTIPLIERS[:, None] * (most - least)[own] / gap
                # By (unknown, sign, multiplier, mass).
                aims = np.stack([-sums, sums], axis=1)[:, :, None] + slopes[..., None, None] * times
                found = sweep.most(aims.reshape(len(slopes), -1), number).reshape(aims.shape[1:])
                below, above = (found + times * constant).min(axis=1)
                least[own], most[own] = np.maximum(least[own], -below), np.minimum(most[own], above)

    def _pieces(self) -> Iterator[Pieces]:
        """Yield the priors that rows describe and whose vertices are not listed, by layer."""
        program = self._flows.program
        rows = np.flatnonzero(~self._is_flow_row)
        matrix = program.matrix[rows]
        matrix.eliminate_zeros()
        rows, matrix = rows[np.diff(matrix.indptr) > 0], matrix[np.diff(matrix.indptr) > 0]
        ties = sparse.block_array([[None, matrix], [matrix.T, None]])
        of_row, of_column = np.split(connected_components(ties, directed=False)[1], [len(rows)])
        listed = [of_column[own.shares[0]] for own in program.vertices]
        for layer in self._flows.layers:
            pieces = np.setdiff1d(np.intersect1d(of_column[layer.laws], of_row), listed)
            if len(pieces):
                own, columns = (np.flatnonzero(np.isin(of, pieces)) for of in (of_row, of_column))
                numbers = np.searchsorted(pieces, of_column[columns])
                yield Pieces(
                    matrix[own][:, columns],
                    program.low[rows[own]],
                    program.high[rows[own]],
                    np.searchsorted(pieces, of_row[own]),
                    numbers,
                    columns,
                    sparse.eye_array(len(columns), format="csr"),
                    numbers,
                )


def _as_piece(mixture: Mixture) -> Pieces:
    entries, values, rows, low, high = mixture
    of_row, of_column, of_entry = (np.zeros(n, dtype=np.intp) for n in (*rows.shape, len(entries)))
    return Pieces(rows, low, high, of_row, of_column, entries, values, of_entry)
