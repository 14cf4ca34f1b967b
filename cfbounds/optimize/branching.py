"""Spatial branch and bound for bilinear programs.

The boxes that are still open cover every point whose value passes the floor, so the highest of
their bounds, or else the floor, bounds the program. A box is shrunk by interval arithmetic, by
reduced costs, and by optimising single variables over its relaxation (Ryoo and Sahinidis, 1996).
If its bound still passes the floor, it is split at the variable most at fault. A `Guide` may
narrow and blame in its own way.

Every bound and every narrowed range rests on a checked dual solution, so none depends on a
solver's tolerances. No choice depends on the time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cfbounds import tolerances
from cfbounds.clock import Clock
from cfbounds.optimize.bilinear import Bilinear
from cfbounds.optimize.highs import Answer
from cfbounds.optimize.mixtures import PricedProgram
from cfbounds.optimize.relaxation import Box, Relaxation, Separator

_NARROWED_AT_ROOT, _NARROWED = 30, 4  # variables in one round of narrowing
_PAYS = 0.8  # narrowing goes on while it leaves at most this share of the gap
_ROUNDS = 12  # of adding rows to one relaxation
_IDLE, _TRIES = 0.25, 3  # a split that gains less is tried again elsewhere, so many times in all
_MEAN = 0.1  # the weight of the halves' plain mean in a split's gain

Step = tuple[float, np.ndarray | None]


class Guide(Protocol):
    """What a caller knows of its program's structure, in the place of the general rules."""

    def start(self, box: Box, floor: float) -> None:
        """Shrink the first box to where the floor can be beaten, before any relaxation."""

    def narrow(
        self, relaxation: Relaxation, answer: Answer, faults: np.ndarray, floor: float
    ) -> None:
        """Shrink the relaxation's box to where the floor can be beaten."""

    def scores(self, faults: np.ndarray, box: Box) -> np.ndarray:
        """Score the variables to split, given the errors of their own products."""

    def learn(self, variable: int, gain: float) -> None:
        """Note what a split gained, from 0 to 1."""


class Region(NamedTuple):
    """Ranges of the variables, and a bound on the value within them."""

    bound: float
    least: np.ndarray
    most: np.ndarray


class _Node(NamedTuple):
    """A box with its bound and, once it is examined, its relaxed point and its faults."""

    bound: float
    box: Box
    point: np.ndarray | None = None
    faults: np.ndarray | None = None


class BranchAndBound:
    """Proves bounds on `costs @ v`. The caller finds feasible points and raises `floor`.

    Nothing at or below `floor` is searched, so what is proven is never below it.
    """

    def __init__(
        self,
        program: Bilinear,
        costs: np.ndarray,
        clock: Clock,
        separate: Separator | None = None,
        guide: Guide | None = None,
    ) -> None:
        self.program, self.costs, self.floor = program, costs, -math.inf
        self.is_exact = False  # whether the last hint meets every product
        self.is_narrowing = False  # whether its box is about to be narrowed and solved again
        self.work = 0  # entries in all the linear programs solved: a measure of time that repeats
        self._relaxation = Relaxation(program, costs, clock, separate)
        self._guide = guide
        # Together these cover all that passes the floor: the boxes that wait, those that cannot be
        # split, and those that are being worked on.
        self._waiting: list[_Node] = []
        self._stuck: list[_Node] = []
        self._in_hand: list[_Node] = []
        self._factors = np.unique(program.products[1:])
        # For each variable, the shares of the gap that splitting it has removed, and how often.
        self._gains, self._splits = np.full(len(costs), 0.2), np.ones(len(costs))

    def run(self, regions: Sequence[Region] = ()) -> Iterator[Step]:
        """Yield a proven bound after each relaxation, with the relaxed point as a hint.

        If some `regions` are known to cover all that passes the floor, they are the first split.
        """
        box = self._relaxation.root()
        if self._guide:
            self._guide.start(box, self.floor)
        for root in self._examine(_Node(math.inf, box), is_root=True):
            self._in_hand = _parts(root, regions) or [root]
            yield self._step(root)
        while waiting := [own for own in self._waiting + self._in_hand if own.bound > self.floor]:
            node = self._next(waiting)
            self._waiting, self._in_hand = waiting, [node]
            if node.faults is None:
                for found in self._examine(node):
                    self._in_hand = [found]
                    yield self._step(found)
            elif node.faults.max() < 10 * tolerances.ROUNDING:
                self._stuck.append(self._in_hand.pop())
            else:
                yield from self._split(node)
        self._waiting = self._in_hand = []
        yield self._bound(), None

    def regions(self) -> list[Region]:
        """Return the boxes that are still open."""
        nodes = self._waiting + self._stuck + self._in_hand
        found = (Region(own.bound, *own.box[:2]) for own in nodes if own.bound > self.floor)
        return [own for own in found if (own.least <= own.most).all()]

    def _bound(self) -> float:
        nodes = self._waiting + self._stuck + self._in_hand
        return max([self.floor, *(own.bound for own in nodes)])

    def _step(self, node: _Node) -> Step:
        assert node.faults is not None
        self.is_exact = node.faults.max() < 10 * tolerances.NEGLIGIBLE
        return self._bound(), node.point

    def _next(self, nodes: list[_Node]) -> _Node:
        """Take the newest of the nodes whose bound is nearly the highest.

        Where many points tie for the best, that dives to one instead of widening the search.
        """
        top = max(node.bound for node in nodes)
        near = top - 0.05 * (top - self.floor) if math.isfinite(top - self.floor) else -math.inf
        return nodes.pop(max(place for place, node in enumerate(nodes) if node.bound >= near))

    def _split(self, node: _Node) -> Iterator[Step]:
        """Replace the node in hand by two examined halves.

        An idle split would double all the work below it, so a few others are tried first.
        """
        assert node.faults is not None
        untried, splits = np.ones(len(self.costs), dtype=bool), []
        for _ in range(_TRIES if self._guide else 1):
            scores = self._guide.scores(node.faults, node.box) if self._guide else node.faults
            variable = int((scores * untried * self._gains / self._splits).argmax())
            halves = []
            for box in _halves(node.box, variable, node.point):
                for half in self._examine(_Node(node.bound, box)):
                    yield self._step(half)
                halves.append(half)
            gain = self._learn(variable, node.bound, [half.bound for half in halves])
            if min(half.bound for half in halves) <= self.floor:  # so the tree has not grown
                gain = 1.0
            splits.append((gain, halves))
            untried[variable] = False
            if gain >= _IDLE or not scores[untried].any():
                break
        self._in_hand = max(splits, key=lambda split: split[0])[1]

    def _learn(self, variable: int, before: float, after: Sequence[float]) -> float:
        """Record and return a split's gain, from the shares of the gap that its halves lost.

        It is mostly their geometric mean, since the bound falls only if both lose some.
        """
        if not 0 < (gap := before - self.floor) < math.inf:
            return 1.0
        first, second = (1 - max(bound - self.floor, 0) / gap for bound in after)
        gain = (1 - _MEAN) * math.sqrt(first * second) + _MEAN * (first + second) / 2
        self._gains[variable] += gain
        self._splits[variable] += 1
        if self._guide:
            self._guide.learn(variable, gain)
        return gain

    def _examine(self, node: _Node, is_root: bool = False) -> Iterator[_Node]:
        """Solve and narrow a box in turns, while that pays. Yield it after each solve."""
        bound, box = node.bound, node.box
        for attempt in itertools.count():
            answer = self._solve(box)
            before, bound = bound, min(bound, answer.bound)
            faults = self._faults(answer, box)
            if answer.point is not None:
                box = self._relaxation.box()
            pays = not attempt or bound - self.floor < _PAYS * (before - self.floor)
            self.is_narrowing = pays and answer.point is not None
            yield _Node(bound, box, answer.point, faults)
            if bound <= self.floor or not self.is_narrowing:
                return
            if self._guide:
                self._guide.narrow(self._relaxation, answer, faults, self.floor)
            else:
                self._narrow(answer, faults, is_root)

    def _solve(self, box: Box) -> Answer:
        """Solve a box's relaxation, adding rows while that pays."""
        relaxation = self._relaxation
        if not relaxation.enter(box):
            return Answer(-math.inf, None, np.zeros(0), np.zeros(0))
        gaps = []
        for rounds in itertools.count():
            answer = self._maximize(self.costs)
            gaps.append(answer.bound - max(self.floor, -1e3))
            if answer.point is None or gaps[-1] <= 0 or rounds == _ROUNDS:
                break
            if rounds >= 3 and 0.97 * gaps[-4] < gaps[-1] < 0.999 * gaps[0]:
                break
            if not relaxation.tighten(answer, drop=rounds == 0):
                break
        # Dropping rows leaves the point as it is, but the duals no longer match the rows.
        is_stale = len(answer.duals) != len(relaxation.lp.low)
        return self._maximize(self.costs) if is_stale else answer

    def _maximize(self, costs: np.ndarray) -> Answer:
        lp = self._relaxation.lp
        self.work += lp.matrix.nnz
        if isinstance(lp, PricedProgram):
            lp.floor = self.floor if costs is self.costs else -math.inf
        return lp.maximize(costs)

    def _faults(self, answer: Answer, box: Box) -> np.ndarray:
        """Score each variable by the errors of its products, weighted by what hangs on them."""
        (z, x, y), point, width = self.program.products, answer.point, box.most - box.least
        if point is None:  # the solver failed, so only the widths can tell
            errors = width[x] * width[y]
        else:
            weights = self._relaxation.weights(answer)
            weights = weights + 0.01 * (weights.max(initial=0) or 1.0)
            errors = np.abs(point[z] - point[x] * point[y]) * weights
        faults = np.bincount(x, errors, len(width)) + np.bincount(y, errors, len(width))
        return np.where(width > tolerances.SIMPLEX, faults, 0.0)

    def _narrow(self, answer: Answer, faults: np.ndarray, is_root: bool) -> None:
        """Shrink the ranges of the variables most at fault to where the floor can be beaten."""
        relaxation = self._relaxation
        least, most = relaxation.least, relaxation.most
        assert answer.point is not None
        if math.isfinite(self.floor):
            relaxation.narrow_by_costs(answer, self.floor)
            relaxation.require(self.floor)
        scores = faults.copy()
        if is_root and relaxation.is_whole:  # every factor's range serves the whole search
            scores[self._factors] += 0.01 * faults.max()
        worthy = np.count_nonzero(scores > 1e-3 * scores.max())
        chosen = np.argsort(-scores)[: min(_NARROWED_AT_ROOT if is_root else _NARROWED, worthy)]
        lowest, highest = answer.point.copy(), answer.point.copy()
        for sign, limit, seen in ((-1, least, lowest), (1, most, highest)):
            for variable in chosen:
                room = sign * (limit[variable] - seen[variable])
                if room <= 0.05 * (most[variable] - least[variable]):
                    continue  # some relaxed point is already about at this limit
                found = self._maximize(sign * 1.0 * (np.arange(len(least)) == variable))
                if found.point is None:
                    return
                proven = found.bound + 10 * tolerances.ROUNDING
                limit[variable] = sign * min(sign * limit[variable], proven)
                np.minimum(lowest, found.point, out=lowest)
                np.maximum(highest, found.point, out=highest)


def _parts(node: _Node, regions: Sequence[Region]) -> list[_Node]:
    """Return the part of a node that is in each region."""
    box, parts = node.box, []
    for bound, least, most in regions:
        part = box._replace(least=np.maximum(least, box.least), most=np.minimum(most, box.most))
        parts.append(_Node(min(bound, node.bound), part))
    return parts


def _halves(box: Box, variable: int, point: np.ndarray | None) -> Iterator[Box]:
    """Split a box between the relaxed point and the middle of one variable's range."""
    middle = (box.least[variable] + box.most[variable]) / 2
    for side in (0, 1):
        ends = box.least.copy(), box.most.copy()
        ends[side][variable] = middle if point is None else 0.6 * point[variable] + 0.4 * middle
        yield box._replace(least=ends[0], most=ends[1])
