"""Linear programs through HiGHS.

HiGHS's status is never believed. Its dual values are turned into a bound by weak duality, which
holds for any multipliers because every column is bounded, and "infeasible" needs a checked ray.
If it fails, the answer is the bound that no multipliers give.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import highspy
import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.clock import Clock
from cfbounds.optimize.duality import Certificate
from cfbounds.optimize.entries import Entries

_OPTIONS = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "small_matrix_value": tolerances.NEGLIGIBLE,
}
_TOLERANCES = ("primal_feasibility_tolerance", "dual_feasibility_tolerance")
# The callers scale their programs, and HiGHS is faster if it does not. A second try is wary.
_QUICK = {"simplex_scale_strategy": 0, **dict.fromkeys(_TOLERANCES, tolerances.SIMPLEX)}
_WARY = {"simplex_scale_strategy": 2, **dict.fromkeys(_TOLERANCES, tolerances.WARY_SIMPLEX)}
_DUAL, _PRIMAL = 1, 4  # HiGHS's numbers for its simplex strategies
_DEVEX = 1
_FORMATS = {"csc": 1, "csr": 2}
_MINIMIZE = 1


class Answer(NamedTuple):
    """`bound` is proven, and is -inf for a proven infeasible program. `point` is unchecked."""

    bound: float
    point: np.ndarray | None
    duals: np.ndarray
    reduced: np.ndarray  # the costs, less what the duals account for
    certificate: Certificate | None = None  # of the bound, if it comes from weak duality


class LinearProgram:
    """`low <= matrix @ x <= high` and `least <= x <= most`, with finite `least` and `most`."""

    def __init__(
        self,
        matrix: sparse.csc_array | sparse.csr_array,
        low: np.ndarray,
        high: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        clock: Clock,
    ) -> None:
        self.clock = clock
        self._highs: Any = highspy.Highs()
        self._set(_OPTIONS | _QUICK)
        self.load(matrix, low, high, least, most)

    def load(
        self,
        matrix: sparse.csc_array | sparse.csr_array,
        low: np.ndarray,
        high: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        basis: Any = None,
    ) -> None:
        """Replace the whole program; `basis` is one that a program of the same shape ended with."""
        self._hold(matrix)
        self.low, self.high, self.least, self.most = (a.copy() for a in (low, high, least, most))
        rows, columns = matrix.shape
        header = (columns, rows, matrix.nnz, _FORMATS[matrix.format], _MINIMIZE, 0.0)
        vectors = (np.zeros(columns), least, most, low, high)
        continuous = np.zeros(columns, dtype=np.int32)
        self._highs.passModel(*header, *vectors, *_arrays(matrix), continuous)
        self.start_from(basis)
        self._primal = False

    def start_from(self, basis: Any) -> None:
        """Begin the next solve at a basis, if one is given."""
        if basis is not None:
            self._highs.setBasis(basis)

    @property
    def basis(self) -> Any:
        """The last basis, for `load`."""
        return self._highs.getBasis()

    def price_by_devex(self) -> None:
        """Skip the steepest-edge weights, which are dear to set up whenever rows are added."""
        self._set({"simplex_dual_edge_weight_strategy": _DEVEX})

    def add_columns(self, columns: sparse.csc_array) -> None:
        """Append columns for probabilities. Their limit of 2 never binds, so has no dual."""
        count = columns.shape[1]
        zeros, twos = np.zeros(count), np.full(count, 2.0)
        self._highs.addCols(count, zeros, zeros, twos, columns.nnz, *_arrays(columns))
        self._hold(sparse.hstack([self.matrix.tocsc(), columns], format="csc"))
        self.least, self.most = np.append(self.least, zeros), np.append(self.most, twos)

    def add_rows(self, rows: sparse.csr_array, low: np.ndarray, high: np.ndarray) -> None:
        """Append rows."""
        self._highs.addRows(len(low), low, high, rows.nnz, *_arrays(rows))
        self._hold(sparse.vstack([self.matrix.tocsr(), rows], format="csr"))
        self._primal &= not rows.nnz
        self.low, self.high = np.append(self.low, low), np.append(self.high, high)

    def keep_rows(self, keep: np.ndarray) -> None:
        """Delete the rows where `keep` is false."""
        gone = np.flatnonzero(~keep).astype(np.int32)
        self._highs.deleteRows(len(gone), gone)
        self._hold(self.matrix[keep])
        self.low, self.high = self.low[keep], self.high[keep]

    def limit_row(self, row: int, low: float, high: float) -> None:
        """Change the limits of one row."""
        self.low[row], self.high[row] = low, high
        self._highs.changeRowBounds(row, low, high)
        self._primal = False

    def maximize(self, costs: np.ndarray) -> Answer:
        """Solve from the last basis. If HiGHS fails, try once more from scratch."""
        highs, status = self._highs, highspy.HighsModelStatus
        scale = float(np.abs(costs).max(initial=0)) or 1.0
        highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs / -scale)
        patience = 1000 + 20 * len(self.low) + len(costs)  # pivots; more means that it is cycling
        for primal in (self._primal, False):
            self.clock.check()
            if math.isfinite(left := self.clock.left):
                highs.setOptionValue("time_limit", highs.getRunTime() + max(left, 0.0))
            strategy = _PRIMAL if primal else _DUAL
            self._set({"simplex_strategy": strategy, "simplex_iteration_limit": patience})
            highs.run()
            if highs.getModelStatus() == status.kOptimal:
                solution = highs.getSolution()
                self._primal = True  # the basis stays feasible while only costs and columns change
                point = np.maximum(solution.col_value[: len(costs)], self.least)
                point = np.minimum(point, self.most)
                return self._answer(costs, np.array(solution.row_dual) * -scale, point)
            if highs.getModelStatus() == status.kInfeasible and (ray := highs.getDualRay())[1]:
                proof = self._answer(0 * costs, -np.array(ray[2]) / np.abs(ray[2]).max(), None)
                if proof.bound < -tolerances.ROUNDING:
                    return proof._replace(bound=-math.inf)
            highs.clearSolver()
            self._set(_WARY)
            patience *= 5
        self.clock.check()
        return self._answer(costs, np.zeros(len(self.low)), None)

    def certificate(self, costs: np.ndarray, duals: np.ndarray) -> Certificate:
        """Put any multipliers through weak duality."""
        return Certificate.of(costs, self.entries, self.low, self.high, duals)

    def variant(
        self, low: np.ndarray, high: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> LinearProgram:
        """Return a program with this matrix and other limits, which starts from this basis."""
        program = LinearProgram(self.matrix, low, high, least, most, self.clock)
        program.start_from(self.basis)
        return program

    def _hold(self, matrix: sparse.csc_array | sparse.csr_array) -> None:
        self.matrix, self.entries = matrix, Entries.of(matrix)

    def _set(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)

    def _answer(self, costs: np.ndarray, duals: np.ndarray, point: np.ndarray | None) -> Answer:
        certificate = self.certificate(costs, duals)
        bound = certificate.over_box(self.least, self.most)
        return Answer(bound, point, certificate.duals, certificate.reduced, certificate)


def _arrays(
    matrix: sparse.csc_array | sparse.csr_array,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32), matrix.data
