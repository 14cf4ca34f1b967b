"""Many small optimal transport problems at once: the best joint law with given marginals.

    maximise  sum_c gains[c] law[c]  over laws on the cells c = (i, j, ...) with those marginals.

With two marginals and few states, the vertices of that polytope are listed. Otherwise the simplex
method runs on all the problems in step. Either way the bound allows for rounding, in proportion to
the mass that can meet each gain, so a huge gain on a rare state costs no digits.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cfbounds import tolerances
from cfbounds.clock import Clock

_BASES = 12_000
_LARGEST = 2**22  # entries in the matrix of one problem
_CHUNK = 2**19  # entries in one batch of work


class Couplings(NamedTuple):
    """For each problem, a proven upper bound, and the `weights` of a best law on its `cells`."""

    bounds: np.ndarray
    cells: np.ndarray
    weights: np.ndarray


class Corners(NamedTuple):
    """The vertices of some polytopes of laws, by (set, vertex, cell).

    Rounding has moved no cell of any vertex by more than `error`, which is by (set, cell).
    """

    laws: np.ndarray
    error: np.ndarray

    def bound(self, gains: np.ndarray, index: np.ndarray | None = None) -> np.ndarray:
        """Return the best vertex's gain by (set, problem).

        The gains of set `s` are `gains[index[s]]`, or `gains[s]`, by (problem, cell).
        """
        sets, vertices, _ = self.laws.shape
        bounds = np.empty((sets, gains.shape[1]))
        step = max(1, 8 * _CHUNK // (vertices * gains[0].size))
        for start in range(0, sets, step):
            part = slice(start, start + step)
            own = gains[part if index is None else index[part]].mT
            rounding = self.error[part, None] @ np.abs(own)
            bounds[part] = (self.laws[part] @ own).max(axis=1) + rounding[:, 0]
        return bounds


def transport_bounds(
    gains: np.ndarray, marginals: Sequence[np.ndarray], clock: Clock
) -> np.ndarray:
    """Bound the expected gain of each problem. `gains` has the axes (set, problem, cell).

    The problems of one set share their marginals, which have the axes (set, state).
    """
    sets, problems, cells = gains.shape
    shape = [marginal.shape[1] for marginal in marginals]
    if sum(size > 1 for size in shape) <= 1:
        return np.matmul(gains, max(marginals, key=lambda m: m.shape[1])[:, :, None])[..., 0]
    if has_corners(shape):
        return corners(*marginals).bound(gains)
    if cells * sum(shape) > _LARGEST:  # keep one marginal at a time, and let the rest be free
        laid = gains.reshape(sets, problems, *shape)
        axes = range(2, laid.ndim)
        tops = (laid.max(axis=tuple(other for other in axes if other != axis)) for axis in axes)
        return np.min(
            [(top * m[:, None]).sum(axis=2) for top, m in zip(tops, marginals, strict=True)], axis=0
        )
    bounds = gains.max(axis=2)
    which, problem = np.nonzero(bounds > gains.min(axis=2))
    step = max(1, _CHUNK // (cells + sum(shape) ** 2))
    for start in range(0, len(which), step):
        part = which[start : start + step], problem[start : start + step]
        bounds[part] = transport(gains[part], [m[part[0]] for m in marginals], clock).bounds
    return bounds.reshape(sets, problems)


def above(floors: np.ndarray, *marginals: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return what some floors, by (set, state, state), leave free of two marginals.

    That is each marginal's rest as a distribution, and the mass of that rest.
    """
    rest = [np.maximum(own - floors.sum(axis=2 - axis), 0) for axis, own in enumerate(marginals)]
    totals = [own.sum(axis=1, keepdims=True) for own in rest]
    shares = [
        np.divide(own, total, out=whole.copy(), where=total > 0)
        for own, total, whole in zip(rest, totals, marginals, strict=True)
    ]
    return shares, totals[0][:, 0]


def transport(gains: np.ndarray, marginals: Sequence[np.ndarray], clock: Clock) -> Couplings:
    """Solve each problem by the revised simplex method, all in step. `gains` is (problem, cell).

    With the gains made positive, marginals may be upper limits, so the empty law is a start.
    The bound comes from the duals, so it holds even for a problem that did not finish.
    """
    if has_corners([marginal.shape[1] for marginal in marginals]):
        listed = corners(*marginals)
        values = np.matmul(listed.laws, gains[:, :, None])[..., 0]
        best = listed.laws[np.arange(len(values)), values.argmax(axis=1)]
        every = np.broadcast_to(np.arange(best.shape[1]), best.shape)
        return Couplings(listed.bound(gains[:, None])[:, 0], every, best)
    supply = np.concatenate(marginals, axis=1)
    count, rows = supply.shape
    touched, columns = _incidence(tuple(marginal.shape[1] for marginal in marginals))
    cells = len(touched)
    usable = (supply == 0) @ columns[:, :cells] == 0
    least = np.where(usable, gains, np.inf).min(axis=1)
    span = np.where(usable, gains, -np.inf).max(axis=1) - least
    costs = np.zeros((count, cells + rows))
    scaled = (gains - least[:, None]) / np.where(span > 0, span, 1)[:, None]
    costs[:, :cells] = np.where(usable, 1 + scaled, -np.inf)

    final_duals, final_weights = np.empty((2, count, rows))
    final_cells = np.empty((count, rows), dtype=np.intp)
    live = np.arange(count)
    basis = np.tile(np.arange(cells, cells + rows), (count, 1))
    inverse = np.tile(np.eye(rows), (count, 1, 1))
    weights, duals = supply.copy(), np.zeros((count, rows))
    for pivots_left in range(20 * rows + 50, -1, -1):
        clock.check()
        reduced = costs - duals @ columns
        entering = reduced.argmax(axis=1)
        each = np.arange(len(live))
        gain = reduced[each, entering]
        done = (gain <= tolerances.ROUNDING) | (pivots_left == 0)
        if 4 * done.sum() >= len(live):
            found = live[done]
            final_duals[found] = duals[done]
            real = basis[done] < cells
            final_cells[found] = np.where(real, basis[done], 0)
            final_weights[found] = np.where(real, np.maximum(weights[done], 0), 0)
            if done.all():
                break
            state = live, costs, basis, inverse, weights, duals, entering, gain
            live, costs, basis, inverse, weights, duals, entering, gain = (a[~done] for a in state)
            each = np.arange(len(live))
        direction = np.matmul(inverse, columns.T[entering][:, :, None])[..., 0]
        pivots = direction > tolerances.WARY_SIMPLEX
        room = np.where(pivots, weights / np.where(pivots, direction, 1), np.inf)
        leaving = room.argmin(axis=1)
        amount = room[each, leaving]
        row = inverse[each, leaving] / direction[each, leaving][:, None]
        inverse -= direction[:, :, None] * row[:, None, :]
        weights -= direction * amount[:, None]
        duals += gain[:, None] * row
        inverse[each, leaving], weights[each, leaving], basis[each, leaving] = row, amount, entering
    bounds = _dual_bounds(gains, marginals, final_duals * span[:, None], least - span, span)
    return Couplings(np.minimum(bounds, least + span), final_cells, final_weights)


def _dual_bounds(
    gains: np.ndarray,
    marginals: Sequence[np.ndarray],
    duals: np.ndarray,
    constant: np.ndarray,
    span: np.ndarray,
) -> np.ndarray:
    """Bound each problem by any potentials `u`, one for each entry of the marginals `m`:

        constant + u @ m + sum_c max(gains[c] - constant - sum of u over c, 0) * (least m over c).

    This is weak duality, with each cell limited by its least marginal. The potential of each
    marginal's likeliest state is first moved into the constant, and noise is set to 0, so that a
    gain on a rare state is charged to that state alone.
    """
    shape = tuple(marginal.shape[1] for marginal in marginals)
    touched, columns = _incidence(shape)
    supply, each = np.concatenate(marginals, axis=1), np.arange(len(gains))[:, None]
    likeliest = np.column_stack([m.argmax(axis=1) for m in marginals]) + touched[0]
    moved = duals[each, likeliest]
    constant, duals = constant + moved.sum(axis=1), duals - np.repeat(moved, shape, axis=1)
    noise = tolerances.ROUNDING * span
    constant = np.where(np.abs(constant) > noise, constant, 0)
    duals = np.where(np.abs(duals) > noise[:, None], duals, 0)
    excess = gains - constant[:, None] - duals @ columns[:, : len(touched)]
    capacity = supply[:, touched].min(axis=2)
    terms = constant[:, None], duals * supply, np.maximum(excess, 0) * capacity
    sizes = sum(np.abs(term).sum(axis=1) for term in (*terms, gains * capacity))
    return np.hstack(terms).sum(axis=1) + tolerances.SUM_ROUNDING * sizes


def vertices(marginals: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """List the possible cells, and every extreme law on them; None if there are too many to try."""
    supports = [np.flatnonzero(marginal) for marginal in marginals]
    shape = tuple(map(len, supports))
    cells = math.prod(shape)
    if marginals[marginals > 0].min() < tolerances.SOLVED:  # the solves below would lose it
        return None
    if cells > 32 or math.comb(cells, sum(shape) - len(shape) + 1) > _BASES:
        return None
    kept, bases, inverses = _bases(shape)
    weights = inverses @ marginals[marginals > 0][kept]
    feasible = weights.min(axis=1) > -tolerances.ROUNDING
    laws = np.zeros((feasible.sum(), cells))
    np.put_along_axis(laws, bases[feasible], np.maximum(weights[feasible], 0), axis=1)
    return np.array(list(itertools.product(*supports))), laws


@cache
def _bases(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return independent marginal entries, and every basis of cells for them with its inverse."""
    cells = math.prod(shape)
    kept = np.setdiff1d(np.arange(sum(shape)), np.cumsum(shape)[:-1])
    bases = np.array(list(itertools.combinations(range(cells), len(kept))))
    matrices = _incidence(shape)[1][kept][:, bases].transpose(1, 0, 2)
    regular = np.abs(np.linalg.det(matrices)) > 0.5
    return kept, bases[regular], np.linalg.inv(matrices[regular])


@cache
def _incidence(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the marginal entries that each cell adds to, and the matrix of cells and slacks."""
    cells, rows = math.prod(shape), sum(shape)
    touched = np.indices(shape).reshape(len(shape), -1).T + np.cumsum((0, *shape[:-1]))
    columns = np.hstack([np.zeros((rows, cells)), np.eye(rows)])
    columns[touched, np.arange(cells)[:, None]] = 1
    return touched, columns


def has_corners(shape: Sequence[int]) -> bool:
    """Say whether `corners` can list the vertices for marginals of these sizes."""
    return len(shape) == 2 and min(shape) > 1 and sum(shape) <= 6


def corners(first: np.ndarray, second: np.ndarray) -> Corners:
    """List every vertex of small transport polytopes. The marginals are by (set, state).

    With six states or fewer in all, each vertex lays both marginals along one line in some order,
    and a cell's mass is the overlap of two segments. The distance between two points of the line
    is measured from the nearer end, so that rare states there keep their digits.
    """
    sets, shape = len(first), (first.shape[1], second.shape[1])
    marginals = np.concatenate([first, second], axis=1)
    sums = (marginals @ _segments(*shape)).reshape(sets, 2, 2, 2, -1)
    sizes = sums[:, 0] + sums[:, 1]
    distances = sums[:, 0] - sums[:, 1]
    overlap = np.where(sizes[:, 0] <= sizes[:, 1], distances[:, 0], distances[:, 1])
    error = tolerances.SUM_ROUNDING * sizes.min(axis=1)
    capacity = np.minimum(first[:, :, None], second[:, None, :]).reshape(sets, 1, -1)
    every = np.stack([overlap, overlap - error, overlap + error]).min(axis=2)
    laws, low, high = np.minimum(
        np.maximum(every, 0).reshape(3, sets, -1, math.prod(shape)), capacity
    )
    return Corners(laws, (high - low).max(axis=1))


@cache
def _segments(first: int, second: int) -> np.ndarray:
    """Mark the marginal entries that sum to the ends of the segments, for each pair of orders.

    The axes are (entry, plus or minus, measured from the front or the back, which segment's end
    less the other's start, vertex and cell), with all but the first flattened.
    """
    found = []
    for ranks in itertools.product(*(itertools.permutations(range(n)) for n in (first, second))):
        if ranks[0][0] > ranks[0][-1]:  # the reverse of both orders gives the same vertex
            continue
        rank, side = np.concatenate(ranks), np.repeat([0, 1], [first, second])
        for cell in itertools.product(range(first), range(first, first + second)):
            before = [(side == side[entry]) & (rank < rank[entry]) for entry in cell]
            after = [(side == side[entry]) & (rank > rank[entry]) for entry in cell]
            own = [np.arange(len(rank)) == entry for entry in cell]
            plus = [
                [before[0] | own[0], before[1] | own[1]],
                [after[1] | own[1], after[0] | own[0]],
            ]
            found.append([plus, [before[::-1], after]])
    return np.array(found, dtype=float).transpose(4, 1, 2, 3, 0).reshape(first + second, -1)
