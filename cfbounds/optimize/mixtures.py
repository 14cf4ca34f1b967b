"""Linear programs in which some variables are a mixture of very many listed columns.

The solver holds only the columns that have been of use. Given its multipliers, the best of all a
mixture's columns is one product with the list. Since a mixture's shares sum to 1, adding that
column's reduced cost to the dual bound gives a bound over all the columns, whether or not the
solver has them yet. So column generation may stop at any time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.clock import Clock
from cfbounds.optimize.highs import Answer, LinearProgram

_PENALTY = 100.0  # for missing a mixture's row, in units of the largest cost; any is valid
_FRESH = 30  # columns that each mixture may add in one round
_ROUNDS = 30
_ENOUGH = 0.03  # the share of the gap to the floor that the missing columns may account for


class Mixture(NamedTuple):
    """The variables `entries` are `values @ q`, for a distribution `q` within `rows`.

    No entry of `values` or `rows` is above 1, and the first of the rows is the sum of `q`.
    """

    entries: np.ndarray
    values: sparse.csr_array
    rows: sparse.csr_array
    low: np.ndarray
    high: np.ndarray


class Mixtures:
    """Some mixtures as the rows `low <= links @ v + columns @ q <= high`, from row `first` on."""

    def __init__(self, mixtures: Sequence[Mixture], width: int, first: int) -> None:
        blocks = [sparse.vstack([-own.values, own.rows]) for own in mixtures]
        self.columns = sparse.block_diag(blocks, format="csc")
        tops, self.starts = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0).T
        self.rows = first + np.arange(tops[-1])
        entries = np.concatenate([own.entries for own in mixtures])
        places = np.concatenate(
            [top + np.arange(len(own.entries)) for top, own in zip(tops, mixtures, strict=False)]
        )
        self.links = sparse.csr_array(
            (np.ones(len(places)), (places, entries)), shape=(tops[-1], width)
        )
        self.low, self.high = np.zeros((2, tops[-1]))
        is_limit = ~np.isin(np.arange(tops[-1]), places)
        self.low[is_limit] = np.concatenate([own.low for own in mixtures])
        self.high[is_limit] = np.concatenate([own.high for own in mixtures])

    def prices(self, duals: np.ndarray) -> list[np.ndarray]:
        """Return the reduced cost of each column, rounded up, mixture by mixture."""
        own = duals[self.rows]
        reduced = tolerances.ROUNDING * np.abs(own).sum() - self.columns.T @ own
        return np.split(reduced, self.starts[1:-1])


class PricedProgram(LinearProgram):
    """A program whose rows include those of some `mixtures`. Its answers leave their shares out.

    Each such row may be missed at a penalty, so the columns at hand always have a solution.
    Columns are added until the bound is at most `floor`, or the rest can change it little.
    """

    def __init__(
        self,
        matrix: sparse.csr_array,
        low: np.ndarray,
        high: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        clock: Clock,
        mixtures: Mixtures,
    ) -> None:
        self.mixtures, self.floor = mixtures, -math.inf
        self._held = np.zeros(0, dtype=np.intp)  # the columns that the solver has
        self._prices: list[np.ndarray] = []  # at the last answer
        super().__init__(matrix, low, high, least, most, clock)

    def load(
        self,
        matrix: sparse.csc_array | sparse.csr_array,
        low: np.ndarray,
        high: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        basis: Any = None,
    ) -> None:
        """Replace the program. A `basis` brings its columns, and else the present ones stay."""
        super().load(matrix, low, high, least, most)
        self._held, basis = basis or (self._held, None)
        each = sparse.eye_array(len(self.mixtures.rows))
        self._append(sparse.hstack([each, -each], format="csc"), _PENALTY)
        self._append(self.mixtures.columns[:, self._held], 0.0)
        self.start_from(basis)

    @property
    def basis(self) -> Any:
        """The last basis with its columns, for `load`."""
        return self._held, super().basis

    def maximize(self, costs: np.ndarray) -> Answer:
        """Solve and add columns in turns."""
        answer, noise = super().maximize(costs), tolerances.SOLVED * np.abs(costs).max()
        for _ in range(_ROUNDS):
            if answer.point is None or answer.bound <= self.floor:
                break
            missing = sum(own.max() for own in self._prices)
            if missing <= max(_ENOUGH * min(answer.bound - self.floor, 1), noise):
                break
            if not self._exchange(self._prices, noise):
                break
            answer = super().maximize(costs)
        return answer

    def _exchange(self, prices: list[np.ndarray], noise: float) -> bool:
        """Add each mixture's best columns, drop the worst if many are held; say if any is new."""
        every, held = np.concatenate(prices), self._held
        best = [np.argsort(-own)[:_FRESH] for own in prices]
        fresh = np.concatenate([*map(np.add, best, self.mixtures.starts)])
        fresh = np.setdiff1d(fresh[every[fresh] > noise], held)
        worst = np.argsort(-every[held])[2 * len(self.mixtures.rows) :]
        gone = np.sort(worst[every[held[worst]] < -noise])  # so none of them is basic
        first = len(self.least) + 2 * len(self.mixtures.rows)
        self._highs.deleteCols(len(gone), (first + gone).astype(np.int32))
        self._append(self.mixtures.columns[:, fresh], 0.0)
        self._held = np.append(np.delete(held, gone), fresh)
        return len(fresh) > 0

    def _append(self, columns: sparse.csc_array, penalty: float) -> None:
        """Give the solver alone some columns over the mixtures' rows."""
        zeros = np.zeros(columns.shape[1])
        starts, rows = columns.indptr[:-1], self.mixtures.rows[columns.indices]
        layout = starts.astype(np.int32), rows.astype(np.int32), columns.data
        self._highs.addCols(len(zeros), zeros + penalty, zeros, zeros + 2, columns.nnz, *layout)

    def _answer(self, costs: np.ndarray, duals: np.ndarray, point: np.ndarray | None) -> Answer:
        answer = super()._answer(costs, duals, point)
        self._prices = self.mixtures.prices(answer.duals)
        best = sum(float(own.max()) for own in self._prices)
        return answer._replace(bound=answer.bound + best)
