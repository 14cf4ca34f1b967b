"""Figures and tables as Markdown."""

import math
from collections.abc import Iterable, Sequence

NOTHING = "-"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out rows under a header."""

    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def figure(value: float) -> str:
    """Write a positive number to two digits, or to the unit if it has more."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def duration(seconds: float) -> str:
    """Write a time in milliseconds or seconds."""
    if math.isnan(seconds):
        return NOTHING
    return f"{figure(1000 * seconds)} ms" if seconds < 0.9995 else f"{figure(seconds)} s"


def megabytes(size: float) -> str:
    """Write a number of bytes."""
    return f"{size / 1e6:,.0f} MB"


def share(count: int, total: int) -> str:
    """Write a percentage."""
    return f"{100 * count / total:.0f}%" if total else NOTHING


def ratio(above: float, below: float) -> str:
    """Write how many times one time is another. NaN stands for a time that was not measured."""
    return NOTHING if math.isnan(above / below) else figure(above / below)
