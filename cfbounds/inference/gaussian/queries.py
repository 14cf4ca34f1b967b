"""Values of queries, joint laws and samples."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cfbounds.errors import QueryError, suggestion
from cfbounds.inference.gaussian.forms import (
    Equalities,
    finite,
    in_noise,
    standardise,
)
from cfbounds.inference.gaussian.plane import Plane
from cfbounds.knowledge.linear import LinearSystem
from cfbounds.knowledge.tables import frozen
from cfbounds.language import tree
from cfbounds.language.printing import show
from cfbounds.language.tree import Expression, Variable
from cfbounds.language.values import fold

_EVENTS = (tree.Comparison, tree.Membership, tree.Logic)


@dataclass(frozen=True, eq=False)
class Normal:
    """A joint normal law. Its covariance may be singular."""

    names: tuple[str, ...]
    mean: np.ndarray
    covariance: np.ndarray

    def __getitem__(self, name: str) -> tuple[float, float]:
        """Return the mean and the variance of one part."""
        if name not in self.names:
            raise QueryError(f"This law has no part {name!r}.{suggestion(name, self.names)}")
        place = self.names.index(name)
        return float(self.mean[place]), float(self.covariance[place, place])

    def __str__(self) -> str:
        width = max(map(len, self.names))
        rows = zip(self.names, self.mean, self.covariance.diagonal(), strict=True)
        lines = [f"{name:{width}} {mean:12.6g} {variance:12.6g}" for name, mean, variance in rows]
        return "\n".join([f"{'':{width}} {'mean':>12} {'variance':>12}", *lines])


def evaluate(system: LinearSystem, query: Expression) -> float:
    """Return the value of a resolved query."""
    with np.errstate(all="ignore"):
        values: dict = {term: _term(system, term) for term in tree.terms(query)}
    result = fold(query, lambda part: part.value if type(part) is tree.Constant else values[part])
    return float(finite(result))


def predict(
    system: LinearSystem,
    names: Sequence[str],
    targets: Sequence[Expression],
    evidence: Sequence[Expression],
) -> Normal:
    """Return the joint law of linear expressions, from any worlds, given equalities."""
    with np.errstate(all="ignore"):
        return _law(system, names, in_noise(system, targets), evidence)


def abduct(system: LinearSystem, evidence: Sequence[Expression]) -> Normal:
    """Return the joint law of the noise given equalities."""
    size = len(system.names)
    with np.errstate(all="ignore"):
        return _law(system, system.names, np.eye(size, size + 1), evidence)


def sample(system: LinearSystem, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw units, one a row."""
    with np.errstate(all="ignore"):
        forms, _ = standardise(system, in_noise(system, [Variable(n) for n in system.names]))
    return rng.standard_normal((count, forms.shape[1] - 1)) @ forms[:, :-1].T + forms[:, -1]


def _law(
    system: LinearSystem, names: Sequence[str], rows: np.ndarray, evidence: Sequence[Expression]
) -> Normal:
    for event in itertools.filterfalse(_is_equality, evidence):
        raise QueryError(
            f"Given {show(event)}, the law is not normal: only equalities keep it so. "
            "A query with E, Var or P can take a range as evidence."
        )
    forms, _ = Equalities(system, evidence).condition(rows)
    covariance = finite(forms[:, :-1] @ forms[:, :-1].T)
    return Normal(tuple(names), frozen(forms[:, -1].copy()), frozen(covariance))


def _term(system: LinearSystem, term: tree.Term) -> float:
    given = [part for event in term.given for part in tree.conjuncts(event)]
    evidence = Equalities(system, list(filter(_is_equality, given)))
    ranges = list(itertools.filterfalse(_is_equality, given))
    plane = Plane(evidence)
    plane.place(ranges, 1, "the ranges in the evidence must all be about one linear combination")
    if term.kind == "P" or isinstance(term.body, _EVENTS):
        plane.place([term.body], 2, "a probability can be about two linear combinations at most")
        chance = plane.probability(term.body, ranges)
        return chance * (1 - chance) if term.kind == "Var" else chance
    (form,), _ = evidence.condition(in_noise(system, [term.body]))
    loadings, mean, variance = form[:-1], form[-1], 0.0
    if ranges:
        points, weights = plane.nodes(ranges)
        for axis in plane.axes:
            along, centre = loadings @ axis, weights @ points
            loadings, mean = loadings - along * axis, mean + along * centre
            variance = along**2 * (weights @ (points - centre) ** 2)
    return float(finite(mean if term.kind == "E" else variance + loadings @ loadings))


def _is_equality(event: Expression) -> bool:
    return isinstance(event, tree.Comparison) and event.operator == "="
