"""How the two witnesses differ, in the kinds of unit that a query depends on."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from cfbounds.analysis.tabular import Record, Table
from cfbounds.bounding.plan import Planner
from cfbounds.bounding.problem import Problem
from cfbounds.bounding.result import Bounds
from cfbounds.bounding.space.expansion import patterns
from cfbounds.bounding.space.polynomials import Pattern
from cfbounds.errors import LimitError
from cfbounds.inference.clock import Clock, Timeout
from cfbounds.inference.laws import District, Laws
from cfbounds.inference.point import point_value
from cfbounds.inference.scene import as_means
from cfbounds.knowledge.knowledge import Knowledge
from cfbounds.language import tree
from cfbounds.language.printing import quote, show

_TRIED = 100  # kinds of unit compared in each district
_SHOWN = 4
_ENTRIES = 2**16  # the largest factor whose kinds of unit are listed


@dataclass(frozen=True)
class Difference:
    """The share of units that do something, in the witness of each bound."""

    units: str  # what they do, in words
    lower: float
    upper: float
    query: str  # gives the share in any model

    def as_dict(self) -> Record:
        """Return the fields as plain values."""
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"{_percent(self.lower)} of units {self.units} at the lower bound, and "
            f"{_percent(self.upper)} at the upper."
        )


@dataclass(frozen=True, repr=False)
class Differences(Table[Difference]):
    """The largest differences in each free mechanism."""

    def shown(self) -> list[Record]:
        return [
            {"lower": _percent(row.lower), "upper": _percent(row.upper), "units that": row.units}
            for row in self
        ]


def find_differences(
    problem: Problem, query: tree.Expression, bounds: Bounds, clock: Clock
) -> Differences:
    """Compare the witnesses, for as many of the free mechanisms as there is time for."""
    knowledge, rows = problem.knowledge, []
    with suppress(Timeout, LimitError):
        witnesses = [Laws.of(witness.knowledge) for witness in bounds.witnesses]
        for kinds in _kinds(problem, query, clock).values() if witnesses else ():
            found = []
            for pattern in list(kinds)[:: math.ceil(len(kinds) / _TRIED)]:
                events = [_event(knowledge, *part) for part in pattern]
                term = tree.Term("P", tree.conjunction(tuple(events)))
                low, high = (point_value(laws, term, clock) for laws in witnesses)
                if abs(high - low) > 1e-6:
                    found.append(Difference(_words(knowledge, pattern), low, high, show(term)))
            rows += sorted(found, key=lambda row: -round(abs(row.upper - row.lower), 9))[:_SHOWN]
    return Differences(
        tuple(rows), "How the witnesses of the two bounds differ, in shares of units:"
    )


def _percent(share: float) -> str:
    return f"{round(100 * share, 4):.4g}%"


def _kinds(problem: Problem, query: tree.Expression, clock: Clock) -> dict[District, dict]:
    """Return the patterns that the query reads. A two-by-two mechanism gets all its functions."""
    space, knowledge = problem.stages(clock)[0].space, problem.knowledge
    found: dict[District, dict[Pattern, None]] = {}
    for network, _ in Planner(space, as_means(query, space.laws), clock).networks.values():
        for free in network.free:
            if math.prod(network.shape(free.scope)) <= _ENTRIES:
                for pattern in filter(None, patterns(network, free, free.scope)):
                    found.setdefault(free.district, {})[pattern] = None
    for kinds in found.values():
        for name in dict.fromkeys(name for pattern in kinds for (name, _), _ in pattern):
            if knowledge.shape((*knowledge.graph.parents[name], name)) == (2, 2):
                for first, second in ((0, 1), (1, 0), (0, 0), (1, 1)):
                    kinds[((name, 0), first), ((name, 1), second)] = None
    return found


def _setting(knowledge: Knowledge, name: str, row: int) -> dict[str, tree.State]:
    parents = knowledge.graph.parents[name]
    places = np.unravel_index(row, knowledge.shape(parents))
    return {p: knowledge.states[p][place] for p, place in zip(parents, places, strict=True)}


def _event(knowledge: Knowledge, outcome: tuple[str, int], state: int) -> tree.Expression:
    name, row = outcome
    return tree.equals(name, knowledge.states[name][state], _setting(knowledge, name, row))


def _words(knowledge: Knowledge, pattern: Pattern) -> str:
    """Say what the units of a pattern do, as a phrase that follows "units"."""
    phrases = []
    for name, parts in itertools.groupby(pattern, key=lambda part: part[0][0]):
        responses = [
            (_setting(knowledge, name, row), knowledge.states[name][state])
            for (_, row), state in parts
        ]
        phrases.append(_response(knowledge, name, responses))
    return "; and ".join(phrases)


def _response(
    knowledge: Knowledge, name: str, responses: list[tuple[dict[str, tree.State], tree.State]]
) -> str:
    parents, (first, result) = knowledge.graph.parents[name], responses[0]
    varying = [p for p in parents if any(setting[p] != first[p] for setting, _ in responses)]
    held = _equalities(first, [p for p in parents if p not in varying])
    if not varying:
        return f"have {quote(name)}={quote(result)}" + (held and f" if {held}")
    cases = " and ".join(
        f"{quote(name)}={quote(state)} if {_equalities(setting, varying)}"
        for setting, state in responses
    )
    phrase, cause = f"have {cases}", varying[0]
    inputs, outputs = [setting[cause] for setting, _ in responses], [s for _, s in responses]
    if len(varying) == 1 and len(inputs) == len(knowledge.states[cause]):
        if len(set(outputs)) == 1:
            phrase = f"have {quote(name)}={quote(result)} whatever {quote(cause)} is"
        elif len(inputs) == 2 and set(outputs) == set(inputs):
            manner = "same as" if outputs == inputs else "opposite of"
            phrase = f"do the {manner} {quote(cause)} ({cases})"
    return phrase + (held and f", when {held}")


def _equalities(setting: dict[str, tree.State], names: list[str]) -> str:
    return ", ".join(f"{quote(name)}={quote(setting[name])}" for name in names)
