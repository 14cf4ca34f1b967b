"""A table of data: distinct rows, each with a count or a probability."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cfbounds.errors import ModelError, listing, suggestion
from cfbounds.knowledge.states import locator, make_states, states_seen
from cfbounds.knowledge.tables import ROUNDING, frozen
from cfbounds.language.tree import State
from cfbounds.language.vocabulary import as_number

MISSING = -1
_ABSENT = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
# Placeholders, failed formulas and guesses.
_STRAY = re.compile(r"[-?.* ]*|#.*[!?]|[-+]?inf(inity)?|(about|approx\.?|~) ?[\d.]+|[\d.]+ ?\?")


class Absent(str):
    """A cell such as R's `NA`: an unknown value, unless its variable has a state of that name."""


def mark_absent(cell: object) -> object:
    """Mark a cell of a file if it is one of the usual words for an unknown value."""
    return Absent(cell) if isinstance(cell, str) and cell in _ABSENT else cell


@dataclass(frozen=True, eq=False)
class Data:
    """Row `r` has the value `labels[c][codes[r, c]]` in column `c`, or a `MISSING` code."""

    columns: tuple[str, ...]
    labels: tuple[tuple[State, ...], ...]
    codes: np.ndarray
    weights: np.ndarray
    exact: bool = False  # the weights are probabilities, not counts
    given: tuple[str, ...] = ()  # the table is conditional on these columns
    do: tuple[str, ...] = ()  # these columns were set by experiment
    source: str = "the data"  # names the table in messages
    ordered: frozenset[str] = frozenset()  # columns whose labels are in a meaningful order

    def __eq__(self, other: object) -> bool:
        fields = ("columns", "labels", "exact", "given", "do")
        return (
            isinstance(other, Data)
            and all(getattr(self, name) == getattr(other, name) for name in fields)
            and np.array_equal(self.codes, other.codes)
            and np.array_equal(self.weights, other.weights)
        )

    def bind(self, states: Mapping[str, tuple[State, ...]]) -> Data:
        """Keep the columns that are variables, code them by their states, and merge equal rows.

        Rows of weight 0 are dropped, and probabilities are rescaled within each setting of the
        `given` and `do` columns. A setting whose weights are all 0 is thus one that is not shown.
        """
        fixed = (*self.given, *self.do)
        for name in fixed:
            if name not in states:
                raise ModelError(
                    f"In {self.source}: {name} is not in the graph.{suggestion(name, states)}"
                )
        columns = tuple(name for name in self.columns if name in states)
        if not set(columns).difference(fixed):
            raise ModelError(
                f"In {self.source}: No column measures a variable of the graph. The header names "
                f"{listing(map(repr, self.columns))}, and the graph has {listing(states)}. In a "
                "file, the header is the first line: remove any title above it."
            )
        if not (present := self.weights > 0).any():
            raise ModelError(f"In {self.source}: Every row has the weight 0.")
        try:
            codes = np.stack([self._recode(name, states[name])[present] for name in columns], 1)
        except ModelError as error:
            raise ModelError(f"In {self.source}: {error}") from None
        rows, group = distinct_rows(codes)
        weights = np.bincount(group, self.weights[present], len(rows))
        labels = tuple(states[name] for name in columns)
        bound = replace(self, columns=columns, labels=labels, codes=frozen(rows), weights=weights)
        for name in fixed:
            if (rows[:, columns.index(name)] == MISSING).any():
                role = "given" if name in self.given else "do"
                raise ModelError(
                    f"In {self.source}: {name} is under `{role}`, so it cannot have empty cells. "
                    f"Fill them in, or put those rows in a table without {name}."
                )
        return replace(bound, weights=frozen(bound._rescaled() if self.exact else weights))

    def _recode(self, name: str, states: tuple[State, ...]) -> np.ndarray:
        index = self.columns.index(name)
        labels, codes = self.labels[index], self.codes[:, index]
        if labels == states and set(map(type, labels)) <= {int, str}:
            return codes
        locate = locator(name, states)
        lookup = np.full(len(labels) + 1, MISSING, dtype=np.int32)
        for code in np.bincount(codes + 1)[1:].nonzero()[0].tolist():
            if not isinstance(labels[code], Absent) or labels[code] in states:
                lookup[code] = locate(labels[code])
        return lookup[codes]

    def _rescaled(self) -> np.ndarray:
        fixed = [self.columns.index(name) for name in (*self.given, *self.do)]
        settings, group = distinct_rows(self.codes[:, fixed])
        totals = np.bincount(group, self.weights)
        for wrong in np.flatnonzero(np.abs(totals - 1) > ROUNDING + 1e-12):
            pairs = zip(fixed, settings[wrong], strict=True)
            where = ", ".join(f"{self.columns[c]}={self.labels[c][s]}" for c, s in pairs)
            advice = " If the table is conditional, say on what with `given`."
            raise ModelError(
                f"In {self.source}: The probabilities{where and ' for ' + where} sum to "
                f"{totals[wrong]:.6g}.{advice if totals[wrong] > 1.9 else ''}"
            )
        # Sums that are right but for the last bits are left alone, so saving changes nothing.
        slack = 1e-14 + np.bincount(group) * np.finfo(float).eps
        return self.weights / np.where(np.abs(totals - 1) > slack, totals, 1)[group]


def labels_shown(name: str, tables: Sequence[Data]) -> list[State]:
    """Return the distinct values that a variable has in the tables, which all have its column."""
    labels = (label for table in tables for label in table.labels[table.columns.index(name)])
    return list(dict.fromkeys(label for label in labels if not isinstance(label, Absent)))


def states_shown(name: str, tables: Sequence[Data]) -> tuple[State, ...]:
    """Take a variable's states from its columns, refusing what is more likely a flaw in them."""
    labels = labels_shown(name, tables)
    if len(labels) > 1 and all(name in table.ordered for table in tables):
        return make_states(name, labels)
    units = sum(np.inf if table.exact else table.weights.sum() for table in tables)
    fault = _continuous(labels, units) or _misspelt(labels)
    if not fault and len(states := states_seen(name, labels)) > 1:
        return states
    fault = fault or f"shows only {labels[0]!r}. Either add the other rows"
    raise ModelError(
        f"In {listing(table.source for table in tables)}: The column {name} {fault}, or list all "
        f"the states of {name} in `states`."
    )


def _continuous(labels: list[State], units: float) -> str:
    numbers = {as_number(label) if isinstance(label, State) else None for label in labels[:1000]}
    size = len(labels)
    # Values that mostly occur once are measurements or identifiers, and not states.
    if any(isinstance(number, float) for number in numbers):
        too_many = size > 20 or size > max(5, units / 2)
    else:
        too_many = size > 1000 or size > max(20, units / 2)
    if not too_many:
        return ""
    return (
        f"has {size:,} different values ({listing(labels[:3])}, ...), so it looks continuous. "
        "Either cut it into a few bins"
    )


def _misspelt(labels: list[State]) -> str:
    words = [label for label in labels if isinstance(label, str) and as_number(label) is None]
    spellings: dict[str, str] = {}
    for word in words:
        folded = " ".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".\0")
        if (other := spellings.setdefault(folded, word)) != word:
            return (
                f"has both {other!a} and {word!a}, which differ only in case, spacing or form. "
                "Either spell them alike"
            )
        if folded in ("total", "totals", "grand total"):
            return f"has the value {word!r}. Either remove the row of totals"
        is_stray = word in _ABSENT or _STRAY.fullmatch(folded) or as_number(folded) is not None
        if is_stray and len(words) < len(labels):
            return f"has {word!r} among numbers. Either write plain numbers and empty cells"
    return ""


def distinct_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of an array of codes, sorted, and each row's place among them."""
    key = np.zeros(len(codes), dtype=np.int64)
    span = 1
    for column in codes.T:
        size = int(column.max(initial=0)) + 2
        if span * size >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], len(codes)
        key, span = key * size + column + 1, span * size
    if span > 4 * len(codes) + 100:
        _, first, group = np.unique(key, return_index=True, return_inverse=True)
        return codes[first], group
    example = np.full(span, -1)  # so few keys are possible that a lookup is cheaper than a sort
    example[key] = np.arange(len(key))
    occurs = example >= 0
    return codes[example[occurs]], (occurs.cumsum() - 1)[key]
