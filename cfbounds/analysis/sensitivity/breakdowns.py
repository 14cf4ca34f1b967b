"""The value of a parameter at which a conclusion about a query stops being proven."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cfbounds.analysis.results import Failure, Unfinished
from cfbounds.analysis.running import Reporter
from cfbounds.arguments import number
from cfbounds.bounding.result import Bounds, show_interval
from cfbounds.errors import QueryError
from cfbounds.language.layout import html_block, html_text

if TYPE_CHECKING:
    from cfbounds.analysis.sensitivity.sweeps import Sweep


@dataclass(frozen=True)
class Conclusion:
    """The query is strictly `above` one number, `below` another, or both."""

    above: float | None
    below: float | None
    precision: float  # of the parameter's value at which it fails

    def __post_init__(self) -> None:
        if self.above is None and self.below is None:
            raise QueryError("Give the conclusion to test: `above` a number, or `below` one.")
        for name in ("above", "below"):
            if getattr(self, name) is not None:
                number(getattr(self, name), f"`{name}`")
        if number(self.precision, "The precision") <= 0:
            raise QueryError(f"The precision must be positive, not {self.precision!r}.")

    def check(self, over: Mapping[str, object]) -> str:
        """Return the one parameter along which the conclusion can be followed."""
        if len(over) != 1:
            raise QueryError("A breakdown point is for one parameter.")
        return next(iter(over))

    def covers(self, low: float, high: float) -> bool:
        """Say whether the conclusion holds for every value in an interval."""
        return (self.above is None or low > self.above) and (
            self.below is None or high < self.below
        )

    def __str__(self) -> str:
        sides = (("above", self.above), ("below", self.below))
        return " and ".join(f"{side} {value:g}" for side, value in sides if value is not None)


@dataclass(frozen=True, repr=False)
class Breakdown:
    """Where a conclusion first fails along `sweep`, which holds every point that was solved.

    A value that no model fits neither proves the conclusion nor breaks it.
    """

    sweep: Sweep
    conclusion: Conclusion

    @property
    def parameter(self) -> str:
        """The parameter's name."""
        return next(iter(self.sweep.over))

    @cached_property
    def place(self) -> int | None:
        """The first point of `sweep` at which the conclusion is not proven."""
        for place, bounds in enumerate(self.sweep):
            if bounds.stopped != "infeasible" and not self._proves(bounds):
                return place
        return None

    @property
    def value(self) -> float | None:
        """The first value at which the conclusion is not proven, or None if there is none."""
        return None if self.place is None else self.sweep.over[self.parameter][self.place]

    @property
    def holds_until(self) -> float | None:
        """The last value before `value` at which it is proven, or None if there is none."""
        pairs = list(zip(self.sweep.over[self.parameter], self.sweep, strict=True))[: self.place]
        return next((value for value, bounds in pairs[::-1] if self._proves(bounds)), None)

    @property
    def bounds(self) -> Bounds | None:
        """The bounds at `value`."""
        return None if self.place is None else self.sweep[self.place]

    @property
    def refuted(self) -> bool:
        """Whether, to within the tolerance, a witness breaks the conclusion at `value`."""
        if self.bounds is None or math.isnan(self.bounds.attained[0]):
            return False
        (low, high), slack = self.bounds.attained, self.bounds.tolerance
        return not self.conclusion.covers(low - slack, high + slack)

    def as_dict(self) -> dict[str, Any]:
        """Return the figures as plain values."""
        found: dict[str, Any] = {"query": self.sweep.query, "parameter": self.parameter}
        found |= {"above": self.conclusion.above, "below": self.conclusion.below}
        return found | {
            "holds_until": self.holds_until,
            "value": self.value,
            "refuted": self.refuted,
        }

    @property
    def verdict(self) -> str:
        """The finding, in a sentence or two."""
        name, bounds, held = self.parameter, self.bounds, self.holds_until
        lines = []
        if held is not None:
            lines.append(f"It is proven to be {self.conclusion} as far as {name} = {held:.8g}.")
        elif bounds is not None:
            lines.append(f"It is not proven to be {self.conclusion} at any earlier value.")
        if bounds is None:
            ending = "No model fits at" if held is None else "That does not fail at"
            lines.append(f"{ending} any value that was tried.")
        elif isinstance(bounds, Failure):
            lines.append(
                f"At {name} = {self.value:.8g}: {bounds.stopped}. {' '.join(bounds.notes)}"
            )
        else:
            verdict = "fails" if self.refuted else "is neither proven nor refuted"
            interval = show_interval(bounds.lower, bounds.upper)
            lines.append(f"That {verdict} at {name} = {self.value:.8g}, with bounds {interval}.")
        return "\n".join(lines).rstrip()

    def __str__(self) -> str:
        return f"{self.sweep.title}\n{textwrap.indent(self.verdict, '  ')}"

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html_block(html_text("pre", str(self)))

    def _proves(self, bounds: Bounds) -> bool:
        return self.conclusion.covers(bounds.lower, bounds.upper)


def find_breakdown(
    sweep: Sweep,
    conclusion: Conclusion,
    solve: Callable[[Sequence[float]], Sweep],
    at_once: int,
    progress: Reporter | None,
) -> Breakdown:
    """Solve `at_once` values at a time before the first failure, until it is placed precisely."""
    found = Breakdown(sweep, conclusion)
    name = found.parameter
    while (place := found.place) and not isinstance(found.bounds, Failure):
        values = sweep.over[name]
        start, stop = values[place - 1 : place + 1]
        spans = abs(stop - start) / max(
            conclusion.precision, 16 * math.ulp(max(abs(start), abs(stop)))
        )
        if spans <= 1:
            break
        if progress:
            progress(len(sweep), len(sweep) + at_once * math.ceil(math.log(spans, at_once + 1)))
        try:
            more = solve(np.linspace(start, stop, at_once + 2)[1:-1].tolist())
        except KeyboardInterrupt:
            raise Unfinished(found) from None
        sweep = replace(
            sweep,
            rows=(*sweep.rows[:place], *more.rows, *sweep.rows[place:]),
            keys=(*sweep.keys[:place], *more.keys, *sweep.keys[place:]),
            over={name: (*values[:place], *more.over[name], *values[place:])},
        )
        found = Breakdown(sweep, conclusion)
    if progress:
        progress(len(sweep), len(sweep))
    return found
