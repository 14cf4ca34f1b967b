"""Ranges of linear forms over many small independent polytopes, all in one linear program.

A call to the solver costs far more than the few pivots that one small piece needs. So each call
optimises one form of every piece, and the dual bound is summed piece by piece.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.clock import Clock
from cfbounds.optimize.highs import Answer, LinearProgram

_SOLVES = 3  # for each end of the ranges; the entries that are wanted less wait for another call
_NEAR = 0.05  # of a range; a limit that some point comes this near is not worth a solve


class Pieces(NamedTuple):
    """`low <= matrix @ x <= high`, where each row and each column belongs to one numbered piece.

    The variables `entries` of a larger program are `values @ x`, and each is within one piece.
    """

    matrix: sparse.csr_array
    low: np.ndarray
    high: np.ndarray
    of_row: np.ndarray
    of_column: np.ndarray
    entries: np.ndarray
    values: sparse.csr_array
    of_entry: np.ndarray

    def requiring(self, slopes: np.ndarray, needed: np.ndarray) -> Pieces:
        """Add that each piece's share of `slopes @ x` is at least what is `needed` of it."""
        numbers, sizes = np.arange(len(needed)), np.full(len(needed), tolerances.UNDERFLOW)
        np.maximum.at(sizes, self.of_column, np.abs(slopes))
        layout = slopes / sizes[self.of_column], (self.of_column, np.arange(len(slopes)))
        counts = np.bincount(self.of_column)
        with np.errstate(over="ignore"):
            least = np.clip(needed / sizes - tolerances.NEGLIGIBLE, -2 * counts, 2 * counts)
        return self._replace(
            matrix=sparse.vstack([self.matrix, sparse.csr_array(layout)], "csr"),
            low=np.append(self.low, least),
            high=np.append(self.high, np.full(len(needed), np.inf)),
            of_row=np.append(self.of_row, numbers),
        )


class PieceRanges:
    """Narrows the entries of some `pieces`. Each call starts from the last one's basis."""

    def __init__(self, pieces: Pieces, clock: Clock) -> None:
        self.pieces, self._clock = pieces, clock
        self._basis: Any = None

    def narrow(
        self,
        requirement: tuple[np.ndarray, np.ndarray],
        box: tuple[np.ndarray, np.ndarray],
        wanted: np.ndarray,
        ranges: tuple[np.ndarray, np.ndarray],
    ) -> bool:
        """Shrink the larger program's `ranges` in place; return False if some piece has no point.

        `x` is within the `box`, and meets a `requirement` as in `Pieces.requiring`. `wanted` scores
        the entries, and those with a score of 0 are left as they are.
        """
        pieces, (least, most) = self.pieces.requiring(*requirement), ranges
        program = LinearProgram(pieces.matrix, pieces.low, pieces.high, *box, self._clock)
        program.start_from(self._basis)
        near, order = _NEAR * (most - least)[pieces.entries], np.argsort(-wanted)
        ends = [(sign, end, (wanted > 0) & (near > 0)) for sign, end in ((-1, least), (1, most))]
        for sign, limit, is_open in ends:
            for _ in range(_SOLVES):
                if not len(waiting := order[is_open[order]]):
                    break
                chosen = waiting[np.unique(pieces.of_entry[waiting], return_index=True)[1]]
                is_open[chosen] = False
                marks = np.bincount(chosen, minlength=len(is_open))
                answer = program.maximize(sign * (marks @ pieces.values))
                if answer.point is None:
                    return answer.bound > -np.inf
                own, bounds = pieces.entries[chosen], _bounds(pieces, answer, *box)
                limit[own] = sign * np.minimum(sign * limit[own], bounds[pieces.of_entry[chosen]])
                self._basis, reached = program.basis, pieces.values @ answer.point
                for side, end, is_left in ends:
                    is_left &= side * (end[pieces.entries] - reached) > near
        return True


def _bounds(pieces: Pieces, answer: Answer, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Sum the terms of weak duality by piece."""
    assert answer.certificate is not None
    duals, _, reduced, error = answer.certificate
    limits = np.where(duals > 0, pieces.high, pieces.low)
    by_row = duals * np.where(duals != 0, limits, 0)
    terms = np.append(by_row, np.maximum(reduced * least, reduced * most) + error * most)
    terms += tolerances.ROUNDING * np.abs(terms)
    return np.bincount(np.append(pieces.of_row, pieces.of_column), terms) + tolerances.ROUNDING
