"""One end of a ratio's range, from a maximiser of weighted sums of its top and bottom.

This is Dinkelbach's method: the ratio is at most `t` exactly when `top - t * bottom` is never
positive. Unlike the change of variables of Charnes and Cooper it keeps every unknown bounded, so
the proofs of the solvers carry over, and it serves the nonlinear ones too.
"""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from cfbounds.bounding.solvers.progress import Maximiser

_ROUNDING = 1e-14  # an excess this small, relative to the bottom's largest value, is rounding
_UNSEEN = 1e-9  # so is a bottom this small, and its ratio means nothing


class End(NamedTuple):
    """A proven upper bound and, if one was found, a value that `point` attains."""

    bound: float
    value: float | None = None
    point: Callable[[], Any] = dict


class ZeroBottom(Exception):
    """Proven: the bottom is 0 in every model."""


def maximize_top(solver: Maximiser, sign: int, tolerance: float) -> Iterator[End]:
    """Maximise `sign * top`."""
    for bound, values, point in solver.maximize(np.array([sign, 0.0]), 0.9 * tolerance):
        yield End(bound, None if values is None else sign * float(values[0]), point)


def maximize_ratio(
    solver: Maximiser, sign: int, tolerance: float, known: tuple[float, float], positive: bool
) -> Iterator[End]:
    """Maximise `sign * top / bottom`, which lies in `known`, over the models where it is defined.

    `positive` says that the bottom is never negative.
    """
    low, high = known  # the greatest value is somewhere between
    attained, most = -math.inf, 0.0

    def run(
        top: float, bottom: float, slack: float, enough: Callable[[float], bool]
    ) -> Generator[End, None, float]:
        """Maximise a weighted sum until its bound is `enough`, noting each ratio on the way."""
        nonlocal attained, most
        proven = math.inf
        for bound, values, point in solver.maximize(np.array([top, bottom]), slack):
            proven, ratio = min(proven, bound), None
            if values is not None:
                most = max(most, abs(float(values[1])))
                if abs(values[1]) > max(_UNSEEN * most, 1e-13):
                    ratio = sign * float(values[0] / values[1])
                    attained = max(attained, ratio)
            yield End(high, ratio, point)
            if enough(proven):
                break
        return proven

    def patient(rounds: int) -> Callable[[float], bool]:
        left = iter(range(rounds, -1, -1))
        return lambda _: next(left, 0) == 0

    largest = yield from run(0, 1, 1e-9, lambda bound: most > 0.5 * bound > 0)
    least = -(yield from run(0, -1, 1e-9, lambda bound, wait=patient(40): wait(bound)))  # type: ignore[misc]
    side = 1
    if max(largest, -least) <= 1e-13 or (positive and largest <= 1e-13):
        raise ZeroBottom
    if not positive and least < -1e-13:
        if largest > 1e-13:  # the bottom changes sign, so the ratio can be unbounded
            return
        side, least, largest = -1, -largest, -least
    least = least if least > _UNSEEN * largest else 0.0

    failed = low  # the highest trial that could be neither proven nor beaten
    while high - max(attained, failed) > tolerance:
        before = attained
        if attained > failed:
            trial = attained + 0.9 * tolerance
        elif math.isfinite(failed) and math.isfinite(high):
            trial = (failed + high) / 2
        else:
            return
        noise = _ROUNDING * largest * (1 + abs(trial))
        slack = max(0.05 * tolerance * least, noise)
        excess = yield from run(
            side * sign,
            -side * trial,
            slack,
            lambda bound, t=trial, n=noise: (
                bound <= n or attained > t + (high - t if math.isfinite(high) else 1) * 0.2
            ),  # type: ignore[misc]
        )
        if excess <= noise:
            high = min(high, trial)
        elif least:
            high = min(high, trial + excess / least)
        yield End(high)
        if excess > noise and attained <= before + 1e-3 * tolerance:
            failed = trial
