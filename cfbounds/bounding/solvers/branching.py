"""Spatial branch and bound for bilinear programs.

Every bound and every narrowed range rests on a checked dual solution, so none depends on a
solver's tolerances.
"""

from __future__ import annotations

import heapq
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cfbounds.bounding.solvers.bilinear import Bilinear
from cfbounds.bounding.solvers.highs import Answer, LinearProgram
from cfbounds.inference.clock import Clock

P = lambda n, d: float(os.environ.get(n, d))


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


class Relaxation:
    """The linear relaxation over one box. Planes and cuts are rows only while they are needed."""

    def __init__(self, program: Bilinear, costs: np.ndarray, clock: Clock) -> None:
        self.program, self.costs, self.clock = program, costs, clock
        self.cuts: list[Cut] = []
        self._unit = float(np.abs(costs).max()) or 1.0
        self._base = sparse.vstack(
            [program.matrix, sparse.csr_array(costs[None] / self._unit)], "csr"
        )
        self._lp: LinearProgram | None = None

    def enter(self, box: Box) -> bool:
        """Load a box, and say whether it holds any point."""
        self.least, self.most, self.rows = least, most, _ = box[:3]
        if not self.program.propagate(least, most):
            return False
        rows, low, high = self._extra(box.rows)
        matrix = sparse.vstack([self._base, rows], "csr")
        low = np.concatenate([self.program.low, [-np.inf], low])
        high = np.concatenate([self.program.high, [np.inf], high])
        if self._lp is None:
            self._lp = LinearProgram(matrix, low, high, least, most, self.clock)
        else:
            self._lp.load(matrix, low, high, least, most, box.basis)
        return True

    @property
    def lp(self) -> LinearProgram:
        """The program of the box that was entered last."""
        assert self._lp is not None
        return self._lp

    def box(self) -> Box:
        """Return the present box."""
        return Box(self.least, self.most, self.rows, self.lp.basis)

    def require(self, floor: float) -> None:
        """Leave out the points whose value is below `floor`."""
        self.lp.limit_row(len(self.program.low), floor / self._unit, math.inf)

    def tighten(self, answer: Answer, separate: Separator | None, drop: bool) -> bool:
        """Add the planes, or failing that the cuts, that an answer breaks; say if there were any."""
        point, base = answer.point, self._base.shape[0]
        assert point is not None
        z, x, y = self.program.products
        every = np.arange(4 * len(z))
        at_x, at_y = self._corners(every)
        z, x, y = z[every // 4], x[every // 4], y[every // 4]
        excess = (at_y * point[x] + at_x * point[y] - at_x * at_y - point[z]) * np.where(
            every % 4 < 2, 1, -1
        )
        excess[self.rows[self.rows >= 0]] = 0
        worst = excess.reshape(-1, 4).argmax(axis=1) + every[::4]
        fresh = worst[excess[worst] > 1e-9]
        if separate is not None and (planes := self.rows >= 0).any():
            pull = -(answer.duals[base:] * planes) @ self.lp.matrix[base:]
            found = list(separate(point, pull))
            fresh = np.append(fresh, ~np.arange(len(self.cuts), len(self.cuts) + len(found)))
            self.cuts += found
        if drop:
            reached = (self.lp.matrix @ point)[base:]
            keep = np.minimum(reached - self.lp.low[base:], self.lp.high[base:] - reached) < 1e-7
            self.lp.keep_rows(np.append(np.ones(base, dtype=bool), keep))
            self.rows = self.rows[keep]
        if len(fresh):
            self.lp.add_rows(*self._extra(fresh))
            self.rows = np.append(self.rows, fresh)
        return len(fresh) > 0

    def weights(self, answer: Answer) -> np.ndarray:
        """Return how much the bound hangs on the planes of each product."""
        planes = self.rows >= 0
        duals = np.abs(answer.duals[self._base.shape[0] :])
        return np.bincount(self.rows[planes] // 4, duals[planes], self.program.products.shape[1])

    def _corners(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each plane touches its product. Corners 0 and 1 give the lower planes."""
        _, x, y = self.program.products[:, planes // 4]
        at_x = np.where(planes % 2 == 0, self.least[x], self.most[x])
        return at_x, np.where(planes % 4 % 3 == 0, self.least[y], self.most[y])

    def _extra(self, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        planes, cuts = rows[rows >= 0], [self.cuts[~row] for row in rows[rows < 0]]
        matrix, values = self.program.planes(planes // 4, *self._corners(planes))
        low, high = (
            np.where(planes % 4 < 2, values, -np.inf),
            np.where(planes % 4 < 2, np.inf, values),
        )
        if not cuts:
            return matrix, low, high
        units = [np.abs(cut.slopes).max() for cut in cuts]
        layout = (
            np.concatenate([cut.slopes / unit for cut, unit in zip(cuts, units, strict=True)]),
            np.concatenate([cut.columns for cut in cuts]),
            np.cumsum([0, *(len(cut.columns) for cut in cuts)]),
        )
        matrix = sparse.vstack(
            [matrix, sparse.csr_array(layout, shape=(len(cuts), matrix.shape[1]))], "csr"
        )
        low = np.append(low, np.full(len(cuts), -np.inf))
        high = np.append(high, np.array([cut.most for cut in cuts]) / units + 1e-13)
        order = np.argsort(np.argsort(rows < 0, kind="stable"))
        return matrix[order], low[order], high[order]


class BranchAndBound:
    """Proves bounds on `costs @ v`. The caller finds feasible points and raises `floor`.

    Nothing at or below `floor` is searched, so what is proven is never below it.
    """

    def __init__(
        self, program: Bilinear, costs: np.ndarray, clock: Clock, separate: Separator | None = None
    ) -> None:
        self.program, self.costs, self.floor = program, costs, -math.inf
        self._relaxation, self._separate = Relaxation(program, costs, clock), separate
        self.is_exact = False  # whether the last hint meets every product

    def run(self) -> Iterator[tuple[float, np.ndarray | None]]:
        """Yield a proven bound after each relaxation, with the relaxed point as a hint."""
        numbers, program, relaxation = itertools.count(1), self.program, self._relaxation
        boxes = [(-math.inf, 0, Box(program.least.copy(), program.most.copy(), np.zeros(0, int)))]
        stuck = -math.inf  # the best bound of boxes that cannot be split
        z, x, y = program.products
        while boxes and -boxes[0][0] > self.floor:
            priority, number, box = heapq.heappop(boxes)
            others = max(stuck, -boxes[0][0] if boxes else -math.inf)
            bound, narrowed = -priority, False
            while True:
                before = bound
                answer = self._solve(box)
                bound = min(bound, answer.bound)
                if answer.point is not None:
                    errors = self._errors(answer)
                    self.is_exact = errors.max() < 1e-11
                yield max(bound, others, self.floor), answer.point
                if bound <= self.floor or answer.point is None:
                    break
                box = relaxation.box()
                if narrowed and bound - self.floor > P("PAID", 0.85) * (before - self.floor):
                    break
                self._narrow(answer, errors, int(P("NN", 6) if number else P("NR", 30)))
                narrowed = True
                box = (
                    box._replace(basis=box.basis)
                    if len(relaxation.rows) == len(box.rows)
                    else relaxation.box()
                )
            if bound <= self.floor:
                continue
            least, most = box[:2]
            if answer.point is None:
                errors = np.zeros(len(least))
                errors[program.products[1:]] = (most - least)[program.products[1:]]
            variable = int(errors.argmax())
            if errors[variable] < 1e-13:
                stuck = max(stuck, bound)
                continue
            middle = cut = (least[variable] + most[variable]) / 2
            if answer.point is not None:
                cut = P("W", 0.6) * answer.point[variable] + (1 - P("W", 0.6)) * middle
            for side in (0, 1):
                ends = [least.copy(), most.copy()]
                ends[side][variable] = cut
                heapq.heappush(
                    boxes, (-bound, next(numbers), Box(ends[0], ends[1], box.rows, box.basis))
                )
        yield max(stuck, self.floor), None

    def _solve(self, box: Box) -> Answer:
        """Solve a box's relaxation, adding rows while that pays."""
        relaxation = self._relaxation
        if not relaxation.enter(box):
            return Answer(-math.inf, None, np.zeros(0), np.zeros(0))
        gaps = []
        for round in range(100):
            answer = relaxation.lp.maximize(self.costs)
            gaps.append(answer.bound - max(self.floor, -1e3))
            if answer.point is None or gaps[-1] <= 0:
                break
            stalled = (
                round >= P("ST", 3)
                and gaps[-1] > 0.97 * gaps[-1 - int(P("ST", 3))]
                and gaps[-1] < 0.999 * gaps[0]
            ) or round >= P("MR", 12)
            if stalled or not relaxation.tighten(answer, self._separate, round == 0):
                break
        return (
            answer
            if len(answer.duals) == len(relaxation.lp.low)
            else relaxation.lp.maximize(self.costs)
        )

    def _errors(self, answer: Answer) -> np.ndarray:
        """Score each variable by the errors of its products, weighted by what hangs on them."""
        z, x, y = self.program.products
        point, relaxation = answer.point, self._relaxation
        assert point is not None
        weights = relaxation.weights(answer)
        weights = weights + P("B", 0.01) * (weights.max() or 1.0)
        error = np.abs(point[z] - point[x] * point[y]) * weights
        width = relaxation.most - relaxation.least
        errors = np.bincount(x, error, len(point)) + P("Y", 1) * np.bincount(y, error, len(point))
        if P("WD", 0):
            errors *= (width / np.maximum(self.program.most - self.program.least, 1e-12)) ** P(
                "WD", 0
            )
        return np.where(width > 1e-10, errors, 0)

    def _narrow(self, answer: Answer, errors: np.ndarray, count: int) -> None:
        """Shrink the ranges of the variables most at fault to where the floor can be beaten."""
        relaxation = self._relaxation
        least, most = relaxation.least, relaxation.most
        assert answer.point is not None
        if math.isfinite(self.floor):
            with np.errstate(divide="ignore"):
                reach = (answer.bound - self.floor + 1e-14) / np.abs(answer.reduced)
            np.maximum(least, np.where(answer.reduced > 0, most - reach, least), out=least)
            np.minimum(most, np.where(answer.reduced < 0, least + reach, most), out=most)
            relaxation.require(self.floor)
        lowest, highest = answer.point.copy(), answer.point.copy()
        chosen = np.argsort(-errors)[: min(count, np.count_nonzero(errors > 1e-3 * errors.max()))]
        for sign, limit, seen in ((-1, least, lowest), (1, most, highest)):
            for variable in chosen:
                if (
                    sign * (limit[variable] - seen[variable])
                    <= P("SK", 0.05) * (most - least)[variable]
                ):
                    continue
                costs = np.zeros(len(least))
                costs[variable] = sign
                found = relaxation.lp.maximize(costs)
                if found.point is None:
                    return
                limit[variable] = sign * min(sign * limit[variable], found.bound + 1e-13)
                np.minimum(lowest, found.point, out=lowest)
                np.maximum(highest, found.point, out=highest)
                if P("TI", 0):
                    relaxation.tighten(found, None, False)
