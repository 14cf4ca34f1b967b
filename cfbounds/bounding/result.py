"""What `bounds` returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfbounds.bounding.plan import Plan
from cfbounds.language.layout import html_block, html_text

if TYPE_CHECKING:
    from cfbounds.model import Model


@dataclass(frozen=True)
class Bounds:
    """Every model that fits the knowledge gives the query a value from `lower` to `upper`.

    That is proven, however the search stopped. `attained` holds the values of the two
    `witnesses`, and NaN for a witness that was not found.
    """

    query: str
    lower: float
    upper: float
    attained: tuple[float, float]
    tolerance: float
    plan: Plan
    seconds: float
    stopped: str  # "finished", "time limit" or "interrupted"
    notes: tuple[str, ...] = ()
    confidence: float | None = None
    confidence_interval: tuple[float, float] | None = None
    _witnesses: Callable[[], tuple] = field(default=tuple, repr=False, compare=False)

    @cached_property
    def witnesses(self) -> tuple[Model, Model] | tuple[()]:
        """Fully specified models that fit the knowledge and take the `attained` values.

        They are built on first use. The tuple is empty if none was found.
        """
        return self._witnesses()

    @property
    def gap(self) -> float:
        """The most by which a proven end could be wider than the sharp one."""
        gaps = (self.attained[0] - self.lower, self.upper - self.attained[1])
        return math.inf if any(map(math.isnan, gaps)) else max(*gaps, 0.0)

    @property
    def sharp(self) -> bool:
        """Whether witnesses reach both proven ends, to within the tolerance."""
        return self.gap <= self.tolerance

    @property
    def width(self) -> float:
        """`upper - lower`."""
        return self.upper - self.lower

    def as_dict(self) -> dict[str, Any]:
        """Return the figures as plain values."""
        found = {"query": self.query, "lower": self.lower, "upper": self.upper}
        found |= {"attained": self.attained, "gap": self.gap, "sharp": self.sharp}
        found |= {"method": self.plan.method, "stopped": self.stopped, "notes": self.notes}
        if self.confidence_interval is not None:
            found |= {
                "confidence": self.confidence,
                "confidence_interval": self.confidence_interval,
            }
        return found

    def details(self) -> dict[str, str]:
        """Return the lines that describe the result, by heading."""
        lines = {
            "bounds": show_interval(self.lower, self.upper)
            + ("  sharp" if self.sharp else "  proven")
        }
        if math.isnan(self.attained[0]):
            lines["attained"] = "no witness found"
        elif not self.sharp:
            lines["attained"] = (
                f"[{self.attained[0]:.6g}, {self.attained[1]:.6g}]  gap {self.gap:.2g}"
            )
        if self.confidence is not None and self.confidence_interval is not None:
            lines[f"{100 * self.confidence:g}% interval"] = show_interval(*self.confidence_interval)
        ending = "" if self.stopped == "finished" else f", stopped: {self.stopped}"
        if not ending and not self.sharp and math.isfinite(self.width):
            ending = (
                ", a longer time limit may help" if self.plan.exact else ", cannot close the gap"
            )
        lines["method"] = f"{self.plan.method}, {self.seconds:.2g} s{ending}"
        return lines | ({"note": " ".join(self.notes)} if self.notes else {})

    def __str__(self) -> str:
        lines = self.details()
        width = max(map(len, lines))
        return "\n".join([self.query, *(f"  {key:{width}}  {text}" for key, text in lines.items())])

    def __repr__(self) -> str:
        state = "sharp" if self.sharp else f"gap {self.gap:.2g}"
        return f"<Bounds {self.query} in {show_interval(self.lower, self.upper)}, {state}>"

    def _repr_html_(self) -> str:
        lines = self.details().items()
        rows = "".join(
            f"<tr>{html_text('th', key)}{html_text('td', text)}</tr>" for key, text in lines
        )
        return html_block(html_text("code", self.query), f"<table>{rows}</table>")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "witnesses": self.witnesses, "_witnesses": tuple}


def show_interval(low: float, high: float) -> str:
    """Write an interval to six digits, rounding outwards so that it is never too narrow."""

    if high - low < 1e-10 * abs(high):  # one value, which is rounded to the nearest
        return f"[{low:.6g}, {low:.6g}]"

    def outwards(value: float, way: Callable[[float], int], nudge: float) -> str:
        if not math.isfinite(value) or abs(value) < 1e-13:
            return f"{0 if abs(value) < 1 else value:g}"
        unit = 10.0 ** (math.floor(math.log10(abs(value))) - 5)
        return f"{way(value / unit + nudge) * unit:.6g}"

    return f"[{outwards(low, math.floor, 1e-5)}, {outwards(high, math.ceil, -1e-5)}]"
