"""The textbook program: a prior over every response function of each district.

The query is summed over the states of the twin network. As a careful user would, this keeps only
the ancestors of the query, merges the copies that no action can make differ, and substitutes the
table where an unconfounded variable is read at one setting of its parents. What is left goes to
HiGHS through cvxpy if it is linear, and to SCIP if not.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import cvxpy as cp
import numpy as np
import pyscipopt
from scipy import sparse

from benchmarks.child import Work
from benchmarks.peers.scip import both_ends
from benchmarks.problems import Names, Problem
from benchmarks.queries import Event

Output = tuple[str, tuple[int, ...], int]  # a variable, its parents' states, and its own
Share = tuple[Names, frozenset[Output]]  # the prior of a district's functions with these outputs
Polynomial = dict[tuple[Share, ...], float]
Copy = tuple[str, tuple[tuple[str, int], ...]]  # a variable, and the actions that reach it


class Functions:
    """Every combination of response functions in one district."""

    def __init__(self, problem: Problem, district: Names) -> None:
        self.problem, self.district = problem, district
        sizes = problem.sizes
        slots = [
            (name, setting)
            for name in district
            for setting in np.ndindex(*(sizes[parent] for parent in problem.parents[name]))
        ]
        self.shape = [sizes[name] for name, _ in slots]
        self.axes = {slot: axis for axis, slot in enumerate(slots)}
        self.count = math.prod(self.shape)
        if self.count > 2**40:  # NumPy cannot even describe such an array
            raise MemoryError
        self.numbers = np.arange(self.count).reshape(self.shape)

    def giving(self, outputs: Iterable[Output]) -> np.ndarray:
        """Return the numbers of the functions that have all these outputs."""
        fixed = {self.axes[name, setting]: state for name, setting, state in outputs}
        index = tuple(fixed.get(axis, slice(None)) for axis in range(len(self.shape)))
        return self.numbers[index].ravel()

    def constraints(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the functions behind each cell of the district's factor, and the cells."""
        factor, scope = self.problem.factors[self.district], self.problem.scope(self.district)
        parents, rows = self.problem.parents, []
        for cell in np.ndindex(factor.shape):
            at = dict(zip(scope, cell, strict=True))
            outputs = ((n, tuple(at[p] for p in parents[n]), at[n]) for n in self.district)
            rows.append(self.giving(outputs))
        return rows, factor.ravel()


def prepare(problem: Problem) -> Work:
    """Return the work of building and solving the program."""
    evidence = problem.evidence_probability

    def work() -> tuple[float, float]:
        query: Polynomial = defaultdict(float)
        for weight, events in problem.terms:
            for shares, value in _expand(problem, events + problem.evidence).items():
                query[shares] += weight * value / evidence
        districts = sorted({district for shares in query for district, _ in shares})
        functions = {district: Functions(problem, district) for district in districts}
        solve = _linear if max(map(len, query), default=0) <= 1 else _polynomial
        return solve(query, functions)

    return work


def _expand(problem: Problem, events: tuple[Event, ...]) -> Polynomial:
    """Return the probability of a conjunction."""
    inputs: dict[Copy, list[Copy]] = {}
    held: dict[Copy, int] = {}

    def copy_of(name: str, action: Mapping[str, int]) -> Copy:
        if name in action:
            held[copy := (name, ((name, action[name]),))] = action[name]
            return copy
        above = [copy_of(parent, action) for parent in problem.parents[name]]
        copy = name, tuple(sorted({setting for _, reaching in above for setting in reaching}))
        inputs[copy] = above
        return copy

    for event in events:
        if held.setdefault(copy_of(event.name, dict(event.action)), event.state) != event.state:
            return {}
    free = [copy for copy in inputs if copy not in held]
    found: Polynomial = defaultdict(float)
    for states in itertools.product(*(range(problem.sizes[name]) for name, _ in free)):
        at = held | dict(zip(free, states, strict=True))
        outputs = {(c[0], tuple(at[p] for p in above), at[c]) for c, above in inputs.items()}
        if len({output[:2] for output in outputs}) < len(outputs):
            continue  # a function has one output at each setting
        shares, value = [], 1.0
        for district, factor in problem.factors.items():
            own = frozenset(output for output in outputs if output[0] in district)
            if len(own) == len(district) == 1:
                [(_, setting, state)] = own
                value *= factor[(*setting, state)]
            elif own:
                shares.append((district, own))
        if value:
            found[tuple(shares)] += value
    return found


def _linear(query: Polynomial, functions: Mapping[Names, Functions]) -> tuple[float, float]:
    if not functions:
        return query[()], query[()]
    costs = {district: np.zeros(listed.count) for district, listed in functions.items()}
    for shares, value in query.items():
        for district, outputs in shares:
            costs[district][functions[district].giving(outputs)] += value
    objective, constraints = query[()], []
    for district, listed in functions.items():
        rows, cells = listed.constraints()
        starts = np.cumsum([0, *map(len, rows)])
        entries = np.ones(starts[-1]), np.concatenate(rows), starts
        prior = cp.Variable(listed.count, nonneg=True)
        constraints.append(sparse.csr_array(entries, (len(rows), listed.count)) @ prior == cells)
        objective += costs[district] @ prior
    ends = []
    for sense in (cp.Minimize, cp.Maximize):
        program = cp.Problem(sense(objective), constraints)
        ends.append(float(program.solve(cp.HIGHS)))
        if program.status != cp.OPTIMAL:
            raise RuntimeError(f"HiGHS says {program.status}")
    return ends[0], ends[1]


def _polynomial(query: Polynomial, functions: Mapping[Names, Functions]) -> tuple[float, float]:
    model = pyscipopt.Model()
    priors = {d: [model.addVar(ub=1) for _ in range(f.count)] for d, f in functions.items()}

    def total(district: Names, numbers: np.ndarray) -> pyscipopt.Expr:
        return pyscipopt.quicksum(priors[district][number] for number in numbers)

    for district, listed in functions.items():
        for numbers, cell in zip(*listed.constraints(), strict=True):
            model.addCons(total(district, numbers) == cell)
    named = {share: model.addVar(ub=1) for share in dict.fromkeys(itertools.chain(*query))}
    for (district, outputs), variable in named.items():
        model.addCons(variable == total(district, functions[district].giving(outputs)))
    objective = model.addVar(lb=None)
    products = (value * math.prod(named[s] for s in shares) for shares, value in query.items())
    model.addCons(objective == pyscipopt.quicksum(products))
    return both_ends(model, objective)
