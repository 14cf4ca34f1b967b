"""Response functions listed in full, for the analyses that need every column of the program."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from cfbounds import limits
from cfbounds.bounding.conflicts import infeasible
from cfbounds.bounding.problem import Problem
from cfbounds.bounding.space.constraints import Misfit
from cfbounds.bounding.space.polynomials import Outcome, Polynomial
from cfbounds.errors import QueryError, listing
from cfbounds.inference.clock import Clock
from cfbounds.inference.laws import Laws
from cfbounds.language import tree
from cfbounds.language.printing import show

FUNCTIONS = 2**16


class Functions:
    """Every way to give states to some outcomes. `states[o, f]` is outcome `o` in function `f`."""

    def __init__(self, laws: Laws, outcomes: Iterable[Outcome]) -> None:
        self.laws = laws
        self.outcomes = sorted(outcomes, key=lambda o: (laws.graph.rank[o[0]], o[1]))
        self.sizes = [len(laws.states[name]) for name, _ in self.outcomes]
        self.count = math.prod(self.sizes)
        names = listing(dict.fromkeys(name for name, _ in self.outcomes))
        limits.check(self.count, FUNCTIONS, f"response functions of {names} to list")
        self.states = np.zeros((len(self.sizes), self.count), dtype=np.int32)
        left = np.arange(self.count)
        for place in reversed(range(len(self.sizes))):
            left, self.states[place] = np.divmod(left, self.sizes[place])
        self._states = dict(zip(self.outcomes, self.states, strict=True))

    def shows(self, monomial: tuple) -> np.ndarray:
        """Say which functions show a pattern, given as a monomial of degree 1 or 0."""
        found = np.ones(self.count, dtype=bool)
        for outcome, state in itertools.chain(*monomial):
            found &= self._states[outcome] == state
        return found

    @cached_property
    def variables(self) -> list[tree.Variable]:
        """Each outcome, as its variable with all the parents set."""
        states, found = self.laws.states, []
        for name, row in self.outcomes:
            parents = self.laws.graph.parents[name]
            places = np.unravel_index(row, [len(states[p]) for p in parents]) if parents else ()
            action = {p: states[p][place] for p, place in zip(parents, places, strict=True)}
            settings = (tree.Setting(p, tree.Constant(state)) for p, state in action.items())
            found.append(tree.Variable(name, tuple(settings)))
        return found

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Each function's outputs, as an event of the query language."""
        outputs = [
            [show(tree.Comparison("=", v, tree.Constant(s))) for s in self.laws.states[v.name]]
            for v in self.variables
        ]
        return tuple(map(", ".join, itertools.product(*outputs)))


def outcomes_of(polynomials: Iterable[Polynomial]) -> set[Outcome]:
    """Return the outcomes that some polynomials mention."""
    return {o for polynomial in polynomials for p in polynomial.unknowns() for o, _ in p}


def event_key(events: Iterable[tree.Expression]) -> frozenset[tree.Expression]:
    """Return what identifies a conjunction, whatever the order of its parts and their actions."""

    def ordered(node: tree.Expression) -> tree.Expression:
        if isinstance(node, tree.Variable):
            node = tree.Variable(node.name, tuple(sorted(node.action, key=lambda s: s.name)))
        return tree.map_children(node, ordered)

    return frozenset(ordered(part) for event in events for part in tree.conjuncts(event))


def require_linear(laws: Laws, polynomials: Sequence[Polynomial], what: str) -> None:
    """Raise `QueryError` if a polynomial multiplies probabilities; `what` names its source."""
    for monomial in (m for polynomial in polynomials for m in polynomial if len(m) > 1):
        districts = dict.fromkeys("+".join(laws.district(p[0][0][0])) for p in monomial)
        advice = ""
        if len(districts) > 1:
            advice = " Conditioning on the causes, or giving their mechanisms, may make it linear."
        raise QueryError(
            f"{what} is not linear: it multiplies probabilities of {' and '.join(districts)}."
            f"{advice} `bounds` has no such limit."
        )


def require_one_cause(laws: Laws, names: Iterable[str]) -> None:
    """Raise `QueryError` unless one hidden cause covers all that each district has of `names`."""
    names = set(names)
    for district in sorted({laws.district(name) for name in names}):
        own = names.intersection(district)
        if len(own) > 1 and not any(map(own.issubset, laws.graph.hidden.values())):
            raise QueryError(
                f"The problem is not linear: {listing(laws.graph.sorted(own))} are joined by "
                "several independent hidden causes. One latent variable over all of them makes it "
                "linear, and gives bounds that still hold but may be wider."
            )


def require_fit(problem: Problem, clock: Clock) -> None:
    """Raise `InfeasibleError` if no model fits. Counts are fitted as they are for `bounds`."""
    try:
        problem.attempt(lambda: problem.check(clock), clock)
    except Misfit as misfit:
        raise infeasible(problem.knowledge, misfit, clock) from None
