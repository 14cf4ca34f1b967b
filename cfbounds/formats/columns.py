"""The shape that data take between their source and `Data`: columns of coded cells."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cfbounds.knowledge.data import MISSING


@dataclass(frozen=True)
class Column:
    """Row `r` holds `labels[codes[r]]`, or nothing if its code is `MISSING`."""

    name: str
    labels: Sequence
    codes: np.ndarray
    ordered: bool = False

    def relabel(self, labels: Sequence) -> "Column":
        """Replace each label by the one in its place. A label of None empties its cells."""
        kept = [label for label in labels if label is not None]
        if len(kept) == len(labels):
            return Column(self.name, kept, self.codes, self.ordered)
        empty = np.array([label is None for label in labels], dtype=bool)
        places = np.append(np.where(empty, MISSING, np.cumsum(~empty) - 1), MISSING)
        return Column(self.name, kept, places.astype(np.int32)[self.codes], self.ordered)


@dataclass(frozen=True)
class Sheet:
    """Columns of one length."""

    columns: list[Column]
    lines: np.ndarray | None = None  # each row's line, if the rows come from a file

    def place(self, row: int) -> str:
        """Name a row for a message."""
        return f"Row {row + 1}" if self.lines is None else f"Line {self.lines[row]}"


class Coder:
    """Numbers the distinct cells of a column as they arrive."""

    def __init__(self) -> None:
        self.places: dict[object, int] = defaultdict(itertools.count().__next__)
        self.pieces = [np.empty(0, np.int32)]

    def add(self, cells: Collection[object]) -> None:
        """Append cells."""
        self.pieces.append(np.fromiter(map(self.places.__getitem__, cells), np.int32, len(cells)))

    def column(self, name: str) -> Column:
        """Return all the cells so far."""
        return Column(name, list(self.places), np.concatenate(self.pieces))
