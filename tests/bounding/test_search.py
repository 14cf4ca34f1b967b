"""The search for sharp bounds, on networks where the outer sweep alone is too wide."""

import itertools

import numpy as np
import pytest

from cfbounds import Model
from cfbounds.bounding.methods.two_sided import solver_of
from cfbounds.bounding.methods.twosided.regrets import lowered_bounds
from cfbounds.bounding.methods.twosided.solver import Maximisation
from tests.bounding.checks import assert_witnesses_are_real, for_seeds, question_of
from tests.bounding.small_networks import GRAPHS, QUERIES, random_network


@for_seeds(20)
def test_a_short_search_gives_real_witnesses(rng):
    model, query = random_network(rng)
    if (found := model.bounds(query, time_limit=0.25)).witnesses:
        assert_witnesses_are_real(model, found)


def test_regrets_lower_the_bound_but_never_below_a_witness():
    """The value to beat is set under one that is attained, so a wrong limit would show."""
    lowered = 0
    for seed in range(25):
        model, query = random_network(np.random.default_rng(seed))
        if model.knowledge.assumptions:
            continue
        solver = solver_of(question_of(model, query))[0]
        for payoffs in (solver.quantities[0], -solver.quantities[0]):
            search = Maximisation(solver, payoffs, 1e-9)
            list(itertools.islice(search.run(), 4))
            bounds = list(lowered_bounds(solver.chain, payoffs, search.best, search.value - 1e-4))
            assert min(bounds) >= search.value - 1e-12
            lowered += min(bounds) < solver.chain.outer(payoffs).value - 1e-6
    assert lowered >= 3


def test_variables_that_feed_each_other_keep_their_bounds_on_every_schedule():
    rng = np.random.default_rng(0)
    tables = {"Z": [0.3, 0.7], "W": rng.dirichlet([1, 1], 2), "Y": rng.dirichlet([1, 1], 2)}
    model, query = Model("Z -> W -> Y", tables=tables), "E[Y(Z = 1 - Y)]"
    solver = solver_of(question_of(model, query))[0]
    for payoffs in (solver.quantities[0], -solver.quantities[0]):
        value = solver.chain.backward(payoffs, solver.start).value
        for chain in solver.chain.others():
            assert chain.backward(payoffs, solver.start).value == pytest.approx(value)
    assert model.bounds(query, time_limit=60).sharp


def test_a_diamond_closes_below_the_outer_sweep():
    rng = np.random.default_rng(3)
    shapes = {"A": (2,), "B": (2,), "Y": (2, 2)}
    tables = {name: rng.dirichlet([1, 1], shape) for name, shape in shapes.items()}
    uppers = []
    found = Model(GRAPHS[0], tables=tables).bounds(
        QUERIES[0], time_limit=60, progress=lambda proven, _: uppers.append(proven[1])
    )
    assert found.sharp
    assert found.upper < max(upper for upper in uppers if upper < 1) - 1e-3
    assert found.upper == pytest.approx(found.attained[1], abs=1e-6)


def test_a_mechanism_never_sees_its_own_effects_through_a_known_one():
    rng = np.random.default_rng(0)
    graph = "X -> A -> Copy -> B -> Y; Copy -> Y"
    shapes = {"A": (2,), "B": (2,), "Y": (2, 2)}
    tables = {name: rng.dirichlet([1, 1], shape) for name, shape in shapes.items()}
    model = Model(graph, tables=tables, mechanisms={"Copy": "A"})
    chain = solver_of(question_of(model, QUERIES[0]))[0].chain
    passed = [chain.blocks[step.block].district for step in chain.steps if step.kernel is None]
    assert passed == [("Y",), ("B",), ("A",)]
