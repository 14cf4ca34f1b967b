"""Exact variable elimination, without underflow and in bounded memory."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cfbounds import limits
from cfbounds.inference.clock import Clock
from cfbounds.inference.factors import Factor, Scope, log_product, product, sizes_of, sum_out
from cfbounds.inference.ordering import Order, find_order

_SMALLEST = 1e-140  # the product of two entries above this cannot underflow
_STEPS_A_SECOND = 2e8  # past this, the time is better spent on a method that can finish
_UNIT = Factor((), np.ones(()))


class Underflow(Exception):
    """A table spans more orders of magnitude than floating point can multiply safely."""


def eliminate(
    factors: Sequence[Factor], keep: Scope = (), clock: Clock | None = None
) -> np.ndarray:
    """Sum the product of non-negative factors over all nodes but `keep`, and return its logarithm.

    The result has an axis for each node of `keep`, of length 1 where no factor mentions the node.
    A problem too wide for one table is solved once for each state of a few nodes.
    """
    clock = clock or Clock()
    sizes = sizes_of(factors)
    order = find_order((factor.scope for factor in factors), sizes, keep, clock)
    affordable = max(clock.left, 0.1) * _STEPS_A_SECOND
    limits.check(
        order.total, int(min(limits.ELIMINATION_STEPS, affordable)), "steps in exact inference"
    )
    if order.largest <= limits.TABLE_ENTRIES:
        try:
            return _run(factors, order, keep, clock, logs=False)
        except Underflow:
            return _run(factors, order, keep, clock, logs=True)
    load: Counter[int] = Counter()
    for node, around in order.steps:
        entries = math.prod(sizes[n] for n in (node, *around))
        load.update({n: entries for n in (node, *around) if n not in keep})
    [(cut, _)] = load.most_common(1)
    total = np.full((), -np.inf)
    for state in range(sizes[cut]):
        total = np.logaddexp(total, eliminate([_fix(f, cut, state) for f in factors], keep, clock))
    return total


def rescaled(factor: Factor) -> tuple[Factor, float]:
    """Scale a non-negative factor to a largest entry near 1; also return the log of the divisor."""
    table = factor.table
    least = np.minimum.reduce(table, axis=None)
    if least > 1e-30 and table.flat[0] < 1e30:
        return factor, 0.0
    largest = float(np.maximum.reduce(table, axis=None))
    if largest == 0:
        return factor, 0.0
    if least == 0:
        least = np.minimum.reduce(table, axis=None, where=table > 0, initial=largest)
    if least < _SMALLEST * largest:
        raise Underflow
    if 1e-5 < largest < 1e5:
        return factor, 0.0
    return Factor(factor.scope, np.asarray(table / largest)), math.log(largest)


def _fix(factor: Factor, node: int, state: int) -> Factor:
    if node not in factor.scope:
        return factor
    table = np.asarray(factor.table.take(state, axis=factor.scope.index(node)))
    return Factor(tuple(n for n in factor.scope if n != node), table)


def _run(
    factors: Sequence[Factor], order: Order, keep: Scope, clock: Clock, logs: bool
) -> np.ndarray:
    place = {node: index for index, (node, _) in enumerate(order.steps)}
    last = len(place)
    buckets: list[list[Factor]] = [[] for _ in range(last + 1)]
    multiply = log_product if logs else product
    scale = 0.0

    def checked(factor: Factor) -> Factor:
        nonlocal scale
        if not logs:
            factor, shift = rescaled(factor)
            scale += shift
        return factor

    def put(factor: Factor) -> None:
        buckets[min([place.get(node, last) for node in factor.scope], default=last)].append(factor)

    with np.errstate(divide="ignore"):
        for factor in factors:
            put(Factor(factor.scope, np.asarray(np.log(factor.table))) if logs else checked(factor))
        for index, (node, _) in enumerate(order.steps):
            clock.check()
            *small, large = sorted(buckets[index], key=lambda factor: factor.table.size)
            buckets[index] = []
            if not small:
                put(sum_out(large, (node,), np.logaddexp if logs else np.add))
                continue
            joined = small[0]
            for factor in small[1:]:
                joined = checked(multiply(joined, factor))
            put(checked(multiply(large, joined, (node,))))
        result = Factor((), np.zeros(())) if logs else _UNIT
        for factor in buckets[last]:
            result = checked(multiply(result, factor))
        table = result.aligned(keep)
        return np.asarray(table if logs else np.log(table) + scale)
