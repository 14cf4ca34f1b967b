"""Programs with linear rows and products of two variables, bounded by spatial branch and bound.

Every bound and every narrowed range rests on a checked dual solution, so none depends on a
solver's tolerances.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cfbounds.bounding.solvers.highs import Answer, LinearProgram
from cfbounds.inference.clock import Clock


class Bilinear(NamedTuple):
    """`low <= matrix @ v <= high`, `least <= v <= most`, and `v[z] = v[x] * v[y]` for `products`."""

    matrix: sparse.csr_array
    low: np.ndarray
    high: np.ndarray
    least: np.ndarray
    most: np.ndarray
    products: np.ndarray  # three rows: z, x, y

    def product_rows(self, x_slope: np.ndarray, y_slope: np.ndarray) -> sparse.csr_array:
        """Return the rows `z - x_slope * x - y_slope * y`; the slopes may hold several sets."""
        count = len(x_slope)
        columns = np.resize(self.products.T, (count, 3)).ravel()
        entries = np.column_stack([np.ones(count), -x_slope, -y_slope]).ravel()
        rows = sparse.csr_array(
            (entries, columns, np.arange(count + 1) * 3), shape=(count, len(self.least))
        )
        rows.sum_duplicates()
        return rows

    def tangents(self, point: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Return rows and their values that state the products to first order at a point."""
        _, x, y = self.products
        return self.product_rows(point[y], point[x]), -point[x] * point[y]


class _Box(NamedTuple):
    priority: float
    number: int
    least: np.ndarray
    most: np.ndarray
    basis: Any


class BranchAndBound:
    """Proves bounds on `costs @ v`. The caller finds feasible points and raises `floor`.

    Nothing at or below `floor` is searched, so what is proven is `max(floor, bound)`.
    """

    def __init__(self, program: Bilinear, costs: np.ndarray, clock: Clock) -> None:
        self.program, self.costs, self.clock = program, costs, clock
        self.floor = -math.inf
        self._rows = sparse.vstack([program.matrix, sparse.csr_array(costs[None])], format="csr")
        self._lp: LinearProgram | None = None
        self._widths = np.maximum(program.most - program.least, 1e-12)

    def run(self) -> Iterator[tuple[float, np.ndarray | None]]:
        """Yield a proven bound after each relaxation, with the relaxed point as a hint."""
        numbers = itertools.count(1)
        boxes = [_Box(-math.inf, 0, self.program.least.copy(), self.program.most.copy(), None)]
        stuck = -math.inf  # the best bound of boxes that cannot be split
        while boxes and -boxes[0].priority > self.floor:
            priority, number, least, most, basis = heapq.heappop(boxes)
            others = max(stuck, -boxes[0].priority if boxes else -math.inf)
            bound, errors = -priority, None
            while True:
                answer = self._relax(least, most, basis)
                basis, before, bound = self._lp and self._lp.basis, bound, min(bound, answer.bound)
                yield max(bound, others, self.floor), answer.point
                if bound <= self.floor or answer.point is None:
                    break
                paid = errors is None or bound - self.floor < 0.7 * (before - self.floor)
                errors = self._errors(answer, least, most)
                if not paid:
                    break
                self._narrow(answer, errors, least, most, 6 if number else 40)
            if bound <= self.floor or (least > most).any():
                continue
            if answer.point is None or errors is None:
                errors = np.zeros(len(least))
                errors[self.program.products[1:]] = (most - least)[self.program.products[1:]]
            variable = int(errors.argmax())
            if errors[variable] < 1e-13:
                stuck = max(stuck, bound)
                continue
            middle = cut = (least[variable] + most[variable]) / 2
            if answer.point is not None:
                cut = 0.6 * answer.point[variable] + 0.4 * middle
            for side in (0, 1):
                ends = [least.copy(), most.copy()]
                ends[side][variable] = cut
                heapq.heappush(boxes, _Box(-bound, next(numbers), ends[0], ends[1], basis))
        yield max(stuck, self.floor), None

    def _relax(self, least: np.ndarray, most: np.ndarray, basis: Any) -> Answer:
        """Solve McCormick's relaxation over a box."""
        z, x, y = self.program.products
        corners = [a[x] * b[y] for a in (least, most) for b in (least, most)]
        least[z] = np.maximum(least[z], np.min(corners, axis=0) - 1e-15)
        most[z] = np.minimum(most[z], np.max(corners, axis=0) + 1e-15)
        if (least > most).any():
            return Answer(-math.inf, None, np.zeros(0), np.zeros(0))
        at_x = np.concatenate([least[x], most[x], least[x], most[x]])
        at_y = np.concatenate([least[y], most[y], most[y], least[y]])
        planes, above = -at_x * at_y, np.arange(4 * len(z)) < 2 * len(z)
        matrix = sparse.vstack([self._rows, self.program.product_rows(at_y, at_x)], format="csr")
        low = np.concatenate([self.program.low, [-np.inf], np.where(above, planes, -np.inf)])
        high = np.concatenate([self.program.high, [np.inf], np.where(above, np.inf, planes)])
        if self._lp is None:
            self._lp = LinearProgram(matrix.tocsc(), low, high, least, most, self.clock)
        else:
            self._lp.load(matrix.tocsc(), low, high, least, most, basis)
        return self._lp.maximize(self.costs)

    def _errors(self, answer: Answer, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Share the error of each product between its factors, by how wide each still is."""
        z, x, y = self.program.products
        assert answer.point is not None
        error = np.abs(answer.point[z] - answer.point[x] * answer.point[y])
        width = (most - least) / self._widths
        errors = np.bincount(x, error * width[x], len(least)) + np.bincount(
            y, error * width[y], len(least)
        )
        return np.where(
            most - least > 1e-10, errors / max(width[x].max(), width[y].max(), 1e-12), 0
        )

    def _narrow(
        self, answer: Answer, errors: np.ndarray, least: np.ndarray, most: np.ndarray, count: int
    ) -> None:
        """Shrink the ranges of the variables most at fault to where the floor can be beaten."""
        assert self._lp is not None and answer.point is not None
        if math.isfinite(self.floor):
            with np.errstate(divide="ignore"):
                reach = (answer.bound - self.floor + 1e-14) / np.abs(answer.reduced)
            np.maximum(least, np.where(answer.reduced > 0, most - reach, least), out=least)
            np.minimum(most, np.where(answer.reduced < 0, least + reach, most), out=most)
            self._lp.limit_row(len(self.program.low), self.floor, math.inf)
        lowest, highest = answer.point.copy(), answer.point.copy()
        for variable in np.argsort(-errors)[: min(count, np.count_nonzero(errors))]:
            for sign, limit, seen in ((1, most, highest), (-1, least, lowest)):
                if sign * (limit[variable] - seen[variable]) <= 0.02 * (most - least)[variable]:
                    continue
                costs = np.zeros(len(least))
                costs[variable] = sign
                found = self._lp.maximize(costs)
                if found.point is None:
                    return
                limit[variable] = sign * min(sign * limit[variable], found.bound + 1e-13)
                np.minimum(lowest, found.point, out=lowest)
                np.maximum(highest, found.point, out=highest)
