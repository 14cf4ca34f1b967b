"""Probabilities of inequalities, and ranges as evidence, by quadrature along one axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cfbounds.errors import QueryError
from cfbounds.inference.gaussian.forms import (
    TIE,
    Equalities,
    deviation,
    difference,
    in_noise,
)
from cfbounds.language import tree
from cfbounds.language.printing import show
from cfbounds.language.tree import Expression
from cfbounds.language.values import OPERATORS

_FARTHEST = 1000  # standard deviations out to which a range of evidence may lie


class Plane:
    """Events about at most two linear combinations, as cuts along two standard normal axes."""

    def __init__(self, evidence: Equalities) -> None:
        self.evidence = evidence
        self.axes: list[np.ndarray] = []
        self.cuts: list[set[float]] = [set(), set()]
        self.lines: dict[Expression, tuple[int, float, float]] = {}  # axis, slope and offset

    def place(self, events: Sequence[Expression], most: int, complaint: str) -> None:
        """Find the axis of each comparison, opening up to `most` axes in all."""
        tests = list(dict.fromkeys(test for event in events for test in _comparisons(event)))
        if not tests:
            return
        rows = in_noise(self.evidence.system, [difference(test) for test in tests])
        for test, form, sizes in zip(tests, *self.evidence.condition(rows), strict=True):
            if not (length := deviation(form)):
                self.lines[test] = (0, 0.0, form[-1] * (abs(form[-1]) > TIE * sizes[-1]))
            elif test.operator in ("=", "!="):  # the sides differ with probability 1
                self.lines[test] = (0, 0.0, 1.0)
            else:
                unit = form[:-1] / length
                apart = [np.linalg.norm(unit - (unit @ axis) * axis) > TIE for axis in self.axes]
                number = [*apart, False].index(False)
                if number == most:
                    raise QueryError(f"{show(test)} is one comparison too many: {complaint}.")
                if all(apart):
                    self.axes.append(unit)
                slope = math.copysign(1, unit @ self.axes[number])
                self.lines[test] = (number, slope, form[-1] / length)
                self.cuts[number].add(-slope * form[-1] / length)

    def holds(self, event: Expression, point: tuple[Any, Any]) -> Any:
        """Say whether an event is true at a point, or at arrays of points."""
        match event:
            case tree.Constant(value):
                return bool(value)
            case tree.Logic("not", (operand,)):
                return np.logical_not(self.holds(operand, point))
            case tree.Comparison(sign):
                axis, slope, offset = self.lines[event]
                return OPERATORS[sign](slope * point[axis] + offset, 0)
        parts = tree.children(event) if isinstance(event, tree.Logic) else _comparisons(event)
        truths = np.broadcast_arrays(*(self.holds(part, point) for part in parts))
        return (np.all if getattr(event, "operator", "or") == "and" else np.any)(truths, axis=0)

    def cells(self, axis: int) -> Iterator[tuple[float, float, float]]:
        """Yield the intervals between an axis's cuts, each with a point inside it."""
        for low, high in itertools.pairwise([-math.inf, *sorted(self.cuts[axis]), math.inf]):
            start = max(low, min(high, 0) - 1 - min(abs(high), 1e300))
            stop = min(high, start + 1 + abs(start))
            if stop - start > TIE * abs(start):
                yield low, high, (start + stop) / 2

    def nodes(
        self, given: Sequence[Expression], breaks: Sequence[float] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return quadrature nodes and weights for the law of the first axis given some events.

        No panel spans a cut, a break, or a change in the density by more than a small factor.
        """
        cells = [c for c in self.cells(0) if all(self.holds(e, (c[2], 0.0)) for e in given)]
        nearest = min((max(low, -high, 0) for low, high, _ in cells), default=math.inf)
        if nearest > _FARTHEST:
            raise QueryError(
                f"The evidence {', '.join(map(show, given))} is impossible: its probability is 0"
                + (", or too small to work with." if cells else ".")
            )
        steps = np.sqrt(nearest**2 + np.arange(0, 1500, 4))
        grid = np.unique(np.concatenate([-steps, steps, breaks]))
        edges = [
            np.unique(grid.clip(low, high).clip(-steps[-1], steps[-1])) for low, high, _ in cells
        ]
        starts = np.concatenate([part[:-1] for part in edges])[:, None]
        widths = np.concatenate([np.diff(part) for part in edges])[:, None]
        roots, shares = np.polynomial.legendre.leggauss(12)
        points = (starts + widths * (roots + 1) / 2).ravel()
        weights = (widths * shares).ravel() * np.exp((nearest - points) * (nearest + points) / 2)
        return points, weights / weights.sum()

    def probability(self, event: Expression, given: Sequence[Expression]) -> float:
        """Return the probability of an event, given events that lie along the first axis."""
        if len(self.axes) < 2:
            possible = [c for c in self.cells(0) if all(self.holds(e, (c[2], 0)) for e in given)]
            masses = np.array([_mass(low, high) for low, high, _ in possible])
            if masses.sum() > 1e-3:  # anything rarer is safer by quadrature
                truths = [bool(self.holds(event, (inside, 0.0))) for *_, inside in possible]
                return float(masses[truths].sum() / masses.sum())
        tilt, spread = 0.0, 1.0
        if len(self.axes) == 2:
            tilt = float(self.axes[0] @ self.axes[1])
            spread = float(np.linalg.norm(self.axes[1] - tilt * self.axes[0]))
        turns = [cut + spread * step / 2 for cut in self.cuts[1] for step in range(-20, 21)]
        points, weights = self.nodes(given, [turn / tilt for turn in turns] if tilt else [])
        chances = sum(
            self.holds(event, (points, inside))
            * np.vectorize(_mass)((low - tilt * points) / spread, (high - tilt * points) / spread)
            for low, high, inside in self.cells(1)
        )
        return min(1.0, float(weights @ chances))


def _comparisons(event: Expression) -> list[tree.Comparison]:
    if isinstance(event, tree.Comparison):
        return [event]
    if isinstance(event, tree.Membership):
        return [tree.Comparison("=", event.left, option) for option in event.options]
    return [test for child in tree.children(event) for test in _comparisons(child)]


def _mass(low: float, high: float) -> float:
    """Return the standard normal probability of an interval, accurately in either tail."""
    if high < -low:
        low, high = -high, -low
    return (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2
