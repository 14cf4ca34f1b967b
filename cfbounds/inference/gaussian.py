"""Exact counterfactuals in linear-Gaussian systems.

In every world a variable is an affine function of the one noise, which is an affine function
of independent standard normals z. So each expression is a *form*: a row that holds its loadings on
z, then its mean. Evidence says that some forms are 0, and conditioning on it projects them out of
the others. Actions replace equations and are never conditioned on.

Whether a loading is zero is judged against the terms that were summed to get it, and never against
another loading, so that no answer depends on the units of the variables.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cfbounds import limits
from cfbounds.errors import QueryError, suggestion
from cfbounds.knowledge.linear import LinearSystem, cancel, combination
from cfbounds.knowledge.tables import frozen
from cfbounds.language import tree
from cfbounds.language.printing import show
from cfbounds.language.tree import Expression, Variable
from cfbounds.language.values import OPERATORS, fold

_TIE = 1e-12  # two numbers this close, beside the terms behind them, are equal
_UNCLEAR = 1e-10  # evidence that adds only this much cannot be told from rounding
_FARTHEST = 1000  # standard deviations out to which a range of evidence may lie
_BATCH = 32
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
    return float(_finite(result))


def predict(
    system: LinearSystem,
    names: Sequence[str],
    targets: Sequence[Expression],
    evidence: Sequence[Expression],
) -> Normal:
    """Return the joint law of linear expressions, from any worlds, given equalities."""
    with np.errstate(all="ignore"):
        return _law(system, names, _in_noise(system, targets), evidence)


def abduct(system: LinearSystem, evidence: Sequence[Expression]) -> Normal:
    """Return the joint law of the noise given equalities."""
    size = len(system.names)
    with np.errstate(all="ignore"):
        return _law(system, system.names, np.eye(size, size + 1), evidence)


def sample(system: LinearSystem, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw units, one a row."""
    with np.errstate(all="ignore"):
        forms, _ = _standardise(system, _in_noise(system, [Variable(n) for n in system.names]))
    return rng.standard_normal((count, forms.shape[1] - 1)) @ forms[:, :-1].T + forms[:, -1]


def _law(
    system: LinearSystem, names: Sequence[str], rows: np.ndarray, evidence: Sequence[Expression]
) -> Normal:
    for event in itertools.filterfalse(_is_equality, evidence):
        raise QueryError(
            f"Given {show(event)}, the law is not normal: only equalities keep it so. "
            "A query with E, Var or P can take a range as evidence."
        )
    forms, _ = _Evidence(system, evidence).condition(rows)
    covariance = _finite(forms[:, :-1] @ forms[:, :-1].T)
    return Normal(tuple(names), frozen(forms[:, -1].copy()), frozen(covariance))


def _in_noise(system: LinearSystem, expressions: Sequence[Expression]) -> np.ndarray:
    """Write each linear expression as a row: its weight on each noise, then a constant."""
    sums = [combination(expression) for expression in expressions]
    wanted: dict[frozenset[str], dict[str, None]] = {}  # by the variables that an action holds
    worlds = set()
    stack = [variable for parts in sums for variable in parts if variable]
    while stack:
        variable = stack.pop()
        worlds.add(frozenset(variable.action))
        wanted.setdefault(frozenset(s.name for s in variable.action), {})[variable.name] = None
        stack += [s.value for s in variable.action if isinstance(s.value, Variable)]
    limits.check(len(worlds), limits.WORLDS, "worlds in one query")
    size = len(system.names)
    entries = size * max(len(sums), sum(map(len, wanted.values())))
    limits.check(entries, limits.TABLE_ENTRIES, "loadings in one query")
    effects = {}
    for held, names in wanted.items():
        cut = system.do(dict.fromkeys(sorted(held), 0.0)) if held else system
        effects[held] = dict(zip(names, _total_effects(cut, list(names)), strict=True))

    def total(weighted: list[np.ndarray]) -> np.ndarray:
        return cancel(np.sum(weighted, axis=0), np.abs(weighted).sum(axis=0))

    def row(node: Expression | None) -> np.ndarray:
        if not isinstance(node, Variable):
            return np.append(np.zeros(size), float(getattr(node, "value", 1)))
        effect = effects[frozenset(s.name for s in node.action)][node.name]
        own = np.append(effect, 0)
        own[[system.index[s.name] for s in node.action]] = 0
        return total([own, *(effect[system.index[s.name]] * row(s.value) for s in node.action)])

    rows = [total([weight * row(key) for key, weight in parts.items()]) for parts in sums]
    return np.reshape(rows, (len(sums), size + 1))


def _total_effects(system: LinearSystem, names: list[str]) -> np.ndarray:
    """Return some rows of the inverse of I - B, solving for effects before their causes."""
    size = len(system.names)
    effects = np.zeros((size, len(names)))
    effects[[system.index[name] for name in names], range(len(names))] = 1
    sizes = effects.copy()
    for block, inverse in reversed(system.blocks):
        weights = system.coefficients[:, block].T
        weights[:, block] = 0
        children: Any = np.flatnonzero(weights.any(axis=0))
        if 8 * len(children) > size:  # a slice copies nothing
            children = slice(children[0], children[-1] + 1)
        weights = weights[:, children]
        effects[block] = cancel(
            inverse.T @ (effects[block] + weights @ effects[children]),
            np.abs(inverse.T) @ (sizes[block] + np.abs(weights) @ sizes[children]),
        )
        sizes[block] = np.abs(effects[block])
    return effects.T


def _standardise(system: LinearSystem, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn rows over the noise into forms. Also give the size of the terms behind each entry."""
    change = np.column_stack([system.noise_factor, system.mean])
    forms, sizes = rows[:, :-1] @ change, np.abs(rows[:, :-1]) @ np.abs(change)
    forms[:, -1] += rows[:, -1]
    sizes[:, -1] += np.abs(rows[:, -1])
    return cancel(forms, _finite(sizes)), sizes


class _Evidence:
    """Equalities, kept as forms that are known to be 0 and whose loadings are orthonormal."""

    def __init__(self, system: LinearSystem, events: Sequence[Expression]) -> None:
        self.system, self.rank = system, 0
        rows = _in_noise(system, [_difference(event) for event in events])
        forms, sizes = _standardise(system, rows)
        self.basis, self.sizes = np.zeros_like(forms), np.zeros_like(forms)
        for start in range(0, len(events), _BATCH):
            batch, first = slice(start, start + _BATCH), self.rank
            projected = self.project(forms[batch], sizes[batch])
            for event, form, size in zip(events[batch], *projected, strict=True):
                left, behind = self.project(form, size, first)
                # Heavy cancellation magnifies what rounding left along the earlier batches.
                if first and _length(left) < 0.01 * _length(form):
                    left, behind = self.project(left, behind)
                self.add(event, left, behind)

    def add(self, event: Expression, form: np.ndarray, sizes: np.ndarray) -> None:
        if not (length := _length(form)):
            if abs(form[-1]) > _TIE * sizes[-1]:
                raise QueryError(
                    f"The evidence is impossible: given the model and the evidence before it, the "
                    f"two sides of {show(event)} always differ by {abs(form[-1]):.6g}."
                )
            return
        if not (np.abs(form) > _UNCLEAR * sizes)[:-1].any():
            raise QueryError(
                f"The evidence {show(event)} so nearly follows from the model and the evidence "
                "before it that rounding would decide the answer. Leave it out."
            )
        self.basis[self.rank] = form / length
        self.sizes[self.rank] = np.abs(form) / length
        self.rank += 1

    def project(
        self, forms: np.ndarray, sizes: np.ndarray, first: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Condition forms on the basis from row `first` on, by Gram-Schmidt done twice."""
        basis, known = self.basis[first : self.rank], self.sizes[first : self.rank]
        sizes = sizes + np.abs(forms[..., :-1]) @ known[:, :-1].T @ known
        for _ in range(2):
            forms = cancel(forms - forms[..., :-1] @ basis[:, :-1].T @ basis, sizes)
        return forms, sizes

    def condition(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the forms of rows over the noise, given the evidence, and their terms' sizes."""
        forms, sizes = self.project(*_standardise(self.system, rows))
        return _finite(forms), sizes


class _Plane:
    """Events about at most two linear combinations, as cuts along two standard normal axes."""

    def __init__(self, evidence: _Evidence) -> None:
        self.evidence = evidence
        self.axes: list[np.ndarray] = []
        self.cuts: list[set[float]] = [set(), set()]
        self.lines: dict[Expression, tuple[int, float, float]] = {}  # axis, slope and offset

    def place(self, events: Sequence[Expression], most: int, complaint: str) -> None:
        """Find the axis of each comparison, opening up to `most` axes in all."""
        tests = list(dict.fromkeys(test for event in events for test in _comparisons(event)))
        if not tests:
            return
        rows = _in_noise(self.evidence.system, [_difference(test) for test in tests])
        for test, form, sizes in zip(tests, *self.evidence.condition(rows), strict=True):
            if not (length := _length(form)):
                self.lines[test] = (0, 0.0, form[-1] * (abs(form[-1]) > _TIE * sizes[-1]))
            elif test.operator in ("=", "!="):  # the sides differ with probability 1
                self.lines[test] = (0, 0.0, 1.0)
            else:
                unit = form[:-1] / length
                apart = [np.linalg.norm(unit - (unit @ axis) * axis) > _TIE for axis in self.axes]
                number = [*apart, False].index(False)
                if number == most:
                    raise QueryError(f"{show(test)} is one comparison too many: {complaint}.")
                if all(apart):
                    self.axes.append(unit)
                slope = math.copysign(1, unit @ self.axes[number])
                self.lines[test] = (number, slope, form[-1] / length)
                self.cuts[number].add(-slope * form[-1] / length)

    def holds(self, event: Expression, point: tuple[Any, Any]) -> Any:
        """Say whether an event is true at a point, or at arrays of points."""
        match event:
            case tree.Constant(value):
                return bool(value)
            case tree.Logic("not", (operand,)):
                return np.logical_not(self.holds(operand, point))
            case tree.Comparison(sign):
                axis, slope, offset = self.lines[event]
                return OPERATORS[sign](slope * point[axis] + offset, 0)
        parts = tree.children(event) if isinstance(event, tree.Logic) else _comparisons(event)
        truths = np.broadcast_arrays(*(self.holds(part, point) for part in parts))
        return (np.all if getattr(event, "operator", "or") == "and" else np.any)(truths, axis=0)

    def cells(self, axis: int) -> Iterator[tuple[float, float, float]]:
        """Yield the intervals between an axis's cuts, each with a point inside it."""
        for low, high in itertools.pairwise([-math.inf, *sorted(self.cuts[axis]), math.inf]):
            start = max(low, min(high, 0) - 1 - min(abs(high), 1e300))
            stop = min(high, start + 1 + abs(start))
            if stop - start > _TIE * abs(start):
                yield low, high, (start + stop) / 2

    def nodes(
        self, given: Sequence[Expression], breaks: Sequence[float] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return quadrature nodes and weights for the law of the first axis given some events.

        No panel spans a cut, a break, or a change in the density by more than a small factor.
        """
        cells = [c for c in self.cells(0) if all(self.holds(e, (c[2], 0.0)) for e in given)]
        nearest = min((max(low, -high, 0) for low, high, _ in cells), default=math.inf)
        if nearest > _FARTHEST:
            raise QueryError(
                f"The evidence {', '.join(map(show, given))} is impossible: its probability is 0"
                + (", or too small to work with." if cells else ".")
            )
        steps = np.sqrt(nearest**2 + np.arange(0, 1500, 4))
        grid = np.unique(np.concatenate([-steps, steps, breaks]))
        edges = [
            np.unique(grid.clip(low, high).clip(-steps[-1], steps[-1])) for low, high, _ in cells
        ]
        starts = np.concatenate([part[:-1] for part in edges])[:, None]
        widths = np.concatenate([np.diff(part) for part in edges])[:, None]
        roots, shares = np.polynomial.legendre.leggauss(12)
        points = (starts + widths * (roots + 1) / 2).ravel()
        weights = (widths * shares).ravel() * np.exp((nearest - points) * (nearest + points) / 2)
        return points, weights / weights.sum()

    def probability(self, event: Expression, given: Sequence[Expression]) -> float:
        """Return the probability of an event, given events that lie along the first axis."""
        if len(self.axes) < 2:
            possible = [c for c in self.cells(0) if all(self.holds(e, (c[2], 0)) for e in given)]
            masses = np.array([_mass(low, high) for low, high, _ in possible])
            if masses.sum() > 1e-3:  # anything rarer is safer by quadrature
                truths = [bool(self.holds(event, (inside, 0.0))) for *_, inside in possible]
                return float(masses[truths].sum() / masses.sum())
        tilt, spread = 0.0, 1.0
        if len(self.axes) == 2:
            tilt = float(self.axes[0] @ self.axes[1])
            spread = float(np.linalg.norm(self.axes[1] - tilt * self.axes[0]))
        turns = [cut + spread * step / 2 for cut in self.cuts[1] for step in range(-20, 21)]
        points, weights = self.nodes(given, [turn / tilt for turn in turns] if tilt else [])
        chances = sum(
            self.holds(event, (points, inside))
            * np.vectorize(_mass)((low - tilt * points) / spread, (high - tilt * points) / spread)
            for low, high, inside in self.cells(1)
        )
        return min(1.0, float(weights @ chances))


def _term(system: LinearSystem, term: tree.Term) -> float:
    given = [part for event in term.given for part in tree.conjuncts(event)]
    evidence = _Evidence(system, list(filter(_is_equality, given)))
    ranges = list(itertools.filterfalse(_is_equality, given))
    plane = _Plane(evidence)
    plane.place(ranges, 1, "the ranges in the evidence must all be about one linear combination")
    if term.kind == "P" or isinstance(term.body, _EVENTS):
        plane.place([term.body], 2, "a probability can be about two linear combinations at most")
        chance = plane.probability(term.body, ranges)
        return chance * (1 - chance) if term.kind == "Var" else chance
    (form,), _ = evidence.condition(_in_noise(system, [term.body]))
    loadings, mean, variance = form[:-1], form[-1], 0.0
    if ranges:
        points, weights = plane.nodes(ranges)
        for axis in plane.axes:
            along, centre = loadings @ axis, weights @ points
            loadings, mean = loadings - along * axis, mean + along * centre
            variance = along**2 * (weights @ (points - centre) ** 2)
    return float(_finite(mean if term.kind == "E" else variance + loadings @ loadings))


def _is_equality(event: Expression) -> bool:
    return isinstance(event, tree.Comparison) and event.operator == "="


def _comparisons(event: Expression) -> list[tree.Comparison]:
    if isinstance(event, tree.Comparison):
        return [event]
    if isinstance(event, tree.Membership):
        return [tree.Comparison("=", event.left, option) for option in event.options]
    return [test for child in tree.children(event) for test in _comparisons(child)]


def _difference(comparison: Expression) -> Expression:
    return tree.Arithmetic(tuple(tree.children(comparison)), ("-",))


def _length(form: np.ndarray) -> float:
    """Return a form's standard deviation, without squaring anything very large or small."""
    top = np.abs(form[:-1]).max(initial=0)
    return float(top and top * np.linalg.norm(form[:-1] / top))


def _mass(low: float, high: float) -> float:
    """Return the standard normal probability of an interval, accurately in either tail."""
    if high < -low:
        low, high = -high, -low
    return (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))) / 2


def _finite(values: Any) -> Any:
    if not np.isfinite(values).all():
        raise QueryError("The numbers in this query overflow. Rescale the model's variables.")
    return values
