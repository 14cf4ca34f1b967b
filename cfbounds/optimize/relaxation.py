"""McCormick's linear relaxation of a bilinear program, over one box at a time.

For a corner `(a, b)` of the box of `x` and `y`, the product `(x - a) * (y - b)` has one sign all
over the box. With `z = x * y` that is the linear row

    z - b * x - a * y  >=  -a * b     at the corners (least, least) and (most, most),
    z - b * x - a * y  <=  -a * b     at the other two.

The four planes are the convex hull of the product (McCormick, 1976). Their error is at most a
quarter of the product of the two widths, so it vanishes as a box shrinks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.clock import Clock
from cfbounds.optimize.bilinear import Bilinear
from cfbounds.optimize.highs import Answer, LinearProgram
from cfbounds.optimize.mixtures import Mixtures, PricedProgram

_FEW_PRODUCTS = 150  # up to here, loading every plane is quicker than finding those that bind


class Cut(NamedTuple):
    """`slopes @ v[columns] <= most` at every point that the caller cares about."""

    columns: np.ndarray
    slopes: np.ndarray
    most: float


# Given a relaxed point, and how the products pull on each variable there, yields cuts.
Separator = Callable[[np.ndarray, np.ndarray], Iterable[Cut]]


class Box(NamedTuple):
    """Ranges of the variables, with the extra rows and the basis that were last of use in them.

    An extra row is McCormick's plane `4 * product + corner`, or the cut `~number`.
    """

    least: np.ndarray
    most: np.ndarray
    rows: np.ndarray
    basis: Any = None


class Lagrangian(NamedTuple):
    """In the box, the objective is at most `constant + slopes @ v`.

    Each mixture takes `prices.max() - prices @ q` off that, for its own `prices` and shares `q`.
    """

    constant: float
    slopes: np.ndarray
    prices: list[np.ndarray]


class Relaxation:
    """The linear relaxation over one box.

    Its rows are the program's, the objective, the mixtures' and then the box's extra rows. In a
    large program, or with a `separate` that gives cuts, planes and cuts are rows only while they
    are needed.
    """

    def __init__(
        self, program: Bilinear, costs: np.ndarray, clock: Clock, separate: Separator | None = None
    ) -> None:
        self.program, self.costs, self.clock = program, costs, clock
        self.is_whole = separate is None and program.products.shape[1] <= _FEW_PRODUCTS
        self._separate = separate
        self._cuts: list[Cut] = []
        self._unit = float(np.abs(costs).max()) or 1.0
        objective = sparse.csr_array(costs[None] / self._unit)
        self._base = program.with_rows(objective, np.array([-np.inf]), np.array([np.inf]))
        self._lp: LinearProgram | None = None
        self._mixtures = None
        if program.mixtures:
            self._mixtures = own = Mixtures(program.mixtures, len(costs), len(self._base.low))
            self._base = self._base.with_rows(own.links, own.low, own.high)

    @property
    def lp(self) -> LinearProgram:
        """The program of the box that was entered last."""
        assert self._lp is not None
        return self._lp

    def root(self) -> Box:
        """Return the box of the whole program."""
        planes = np.arange(4 * self.program.products.shape[1] if self.is_whole else 0)
        return Box(self.program.least.copy(), self.program.most.copy(), planes)

    def enter(self, box: Box) -> bool:
        """Load a box, after shrinking it in place, and say whether it may hold any point."""
        self.least, self.most, self.rows = least, most, _ = box[:3]
        if not self.program.propagate(least, most):
            return False
        base, (rows, low, high) = self._base, self._extra(box.rows)
        layout = (
            np.concatenate([base.matrix.data, rows.data]),
            np.concatenate([base.matrix.indices, rows.indices]),
            np.concatenate([base.matrix.indptr, rows.indptr[1:] + base.matrix.nnz]),
        )
        low, high = np.concatenate([base.low, low]), np.concatenate([base.high, high])
        matrix = sparse.csr_array(layout, shape=(len(low), len(least)))
        if self._lp is not None:
            self._lp.load(matrix, low, high, least, most, box.basis)
            return True
        if self._mixtures is None:
            self._lp = LinearProgram(matrix, low, high, least, most, self.clock)
        else:
            self._lp = PricedProgram(matrix, low, high, least, most, self.clock, self._mixtures)
        if not self.is_whole:
            self._lp.price_by_devex()
        return True

    def lagrangian(self, answer: Answer, is_kept: np.ndarray) -> Lagrangian:
        """Charge for every row at an answer's multipliers, but for some rows of the program."""
        duals = answer.duals.copy()
        duals[np.flatnonzero(is_kept)] = 0
        duals, worth, reduced, error = self.lp.certificate(self.costs, duals)
        prices = self._mixtures.prices(duals) if self._mixtures else []
        rounding = error @ np.maximum(-self.least, self.most)
        return Lagrangian(worth + rounding + sum(own.max() for own in prices), reduced, prices)

    def box(self) -> Box:
        """Return the present box."""
        return Box(self.least, self.most, self.rows, self.lp.basis)

    def narrow_by_costs(self, answer: Answer, floor: float) -> None:
        """Shrink the box: moving a variable off its best limit loses its reduced cost."""
        least, most = self.least, self.most
        with np.errstate(divide="ignore", over="ignore"):
            reach = (answer.bound - floor + tolerances.ROUNDING) / np.abs(answer.reduced)
        np.maximum(least, np.where(answer.reduced > 0, most - reach, least), out=least)
        np.minimum(most, np.where(answer.reduced < 0, least + reach, most), out=most)

    def require(self, floor: float) -> None:
        """Leave out the points whose value is below `floor`."""
        self.lp.limit_row(len(self.program.low), floor / self._unit, math.inf)

    def tighten(self, answer: Answer, drop: bool) -> bool:
        """Add the planes and cuts that an answer breaks; say if there were any.

        With `drop`, the extra rows that it does not touch are removed.
        """
        if self.is_whole:
            return False
        point, base = answer.point, len(self._base.low)
        assert point is not None
        fresh = self._broken_planes(point)
        if self._separate is not None and (planes := self.rows >= 0).any():
            pull = -(answer.duals[base:] * planes) @ self.lp.matrix[base:]
            found = list(self._separate(point, pull))
            fresh = np.append(fresh, ~np.arange(len(self._cuts), len(self._cuts) + len(found)))
            self._cuts += found
        if drop:
            reached = (self.lp.matrix @ point)[base:]
            room = np.minimum(reached - self.lp.low[base:], self.lp.high[base:] - reached)
            binding = room < tolerances.FIT
            self.lp.keep_rows(np.append(np.ones(base, dtype=bool), binding))
            self.rows = self.rows[binding]
        if len(fresh):
            self.lp.add_rows(*self._extra(fresh))
            self.rows = np.append(self.rows, fresh)
        return len(fresh) > 0

    def weights(self, answer: Answer) -> np.ndarray:
        """Return how much the bound hangs on the planes of each product."""
        planes = self.rows >= 0
        duals = np.abs(answer.duals[len(self._base.low) :])
        return np.bincount(self.rows[planes] // 4, duals[planes], self.program.products.shape[1])

    def _broken_planes(self, point: np.ndarray) -> np.ndarray:
        """Return, for each product, the plane not yet loaded that a point breaks most, if any."""
        planes = np.arange(4 * self.program.products.shape[1])
        z, x, y = self.program.products[:, planes // 4]
        a, b = self._corners(planes)
        excess = b * point[x] + a * point[y] - a * b - point[z]
        excess[planes % 4 >= 2] *= -1
        excess[self.rows[self.rows >= 0]] = 0
        worst = excess.reshape(-1, 4).argmax(axis=1) + planes[::4]
        return worst[excess[worst] > tolerances.SOLVED]

    def _corners(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each plane touches its product. Corners 0 and 1 give the lower planes."""
        _, x, y = self.program.products[:, planes // 4]
        a = np.where(planes % 2 == 0, self.least[x], self.most[x])
        return a, np.where(planes % 4 % 3 == 0, self.least[y], self.most[y])

    def _planes(self, planes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Return some planes as rows with their limits, loosened by the rounding of `a * b`."""
        a, b = self._corners(planes)
        rows, values = self.program.planes(planes // 4, a, b)
        rounding, is_lower = tolerances.SUM_ROUNDING * (a * a + b * b), planes % 4 < 2
        low = np.where(is_lower, values - rounding, -np.inf)
        return rows, low, np.where(is_lower, np.inf, values + rounding)

    def _extra(self, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Return extra rows with their limits, in the order given."""
        matrix, low, high = self._planes(rows[rows >= 0])
        cuts = [self._cuts[~row] for row in rows[rows < 0]]
        if not cuts:
            return matrix, low, high
        units = [np.abs(cut.slopes).max() for cut in cuts]
        layout = (
            np.concatenate([cut.slopes / unit for cut, unit in zip(cuts, units, strict=True)]),
            np.concatenate([cut.columns for cut in cuts]),
            np.cumsum([0, *(len(cut.columns) for cut in cuts)]),
        )
        cut_rows = sparse.csr_array(layout, shape=(len(cuts), matrix.shape[1]))
        matrix = sparse.vstack([matrix, cut_rows], "csr")
        low = np.append(low, np.full(len(cuts), -np.inf))
        most = np.array([cut.most for cut in cuts]) / units
        high = np.append(high, most + 10 * tolerances.ROUNDING)
        order = np.argsort(np.argsort(rows < 0, kind="stable"))
        return matrix[order], low[order], high[order]
