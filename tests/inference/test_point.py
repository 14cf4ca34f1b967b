from dataclasses import replace

import numpy as np
import pytest

from cfbounds import LimitError, Model, QueryError, limits
from cfbounds.inference.elimination import eliminate
from cfbounds.inference.factors import Factor
from cfbounds.knowledge.mechanisms import Mechanism
from tests.bounding.checks import for_seeds
from tests.enumerator import value
from tests.generators import random_query, random_world


@for_seeds(150)
def test_values_equal_the_enumerator(rng):
    world = random_world(rng, hidden=int(rng.integers(2)), labelled=0.2)
    query, model = random_query(rng, world), Model(**world.as_specified())
    if (expected := value(world, query)) is None:
        with pytest.raises(QueryError):
            model.evaluate(query)
    else:
        assert model.evaluate(query) == pytest.approx(expected, abs=1e-10)


@for_seeds(30)
def test_independent_rows_equal_their_listed_functions(rng):
    world = random_world(rng, variables=3, states=(2,))
    model = Model(**world.as_network()).specify("independent")
    plain = {
        v: Mechanism(m.weights, m.outputs, m.size) for v, m in model.knowledge.mechanisms.items()
    }
    listed = replace(model.knowledge, mechanisms=plain)
    query = random_query(rng, world, conditional=0, arithmetic=0)
    assert model.evaluate(query) == pytest.approx(Model.of(listed).evaluate(query), abs=1e-10)


def random_factors(rng, nodes=9):
    sizes = rng.integers(2, 4, nodes)
    scopes = [
        tuple(rng.choice(nodes, rng.integers(1, 6), replace=False).tolist()) for _ in range(9)
    ]
    return [
        Factor(s, rng.random(sizes[list(s)]) * (rng.random(sizes[list(s)]) > 0.1)) for s in scopes
    ]


@pytest.mark.parametrize("entries", [limits.TABLE_ENTRIES, 200])
@for_seeds(15)
def test_elimination_equals_one_sum_also_when_memory_is_short(entries, rng):
    factors = random_factors(rng)
    keep = factors[0].scope[:1]
    expected = np.einsum(*(part for f in factors for part in (f.table, f.scope)), keep)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "TABLE_ENTRIES", entries)
        assert np.exp(eliminate(factors, keep)) == pytest.approx(expected)


def test_evidence_far_below_the_smallest_float_can_still_be_overturned():
    sensors = {f"S{i}": {"A": 0.999, "not A": 0.001} for i in range(601)}
    model = Model(mechanisms={"A": {0: 0.5, 1: 0.5}, **sensors})
    evidence = ", ".join(f"S{i}={int(i >= 300)}" for i in range(601))
    assert model.evaluate(f"P(A=1 | {evidence})") == pytest.approx(0.999)


def test_a_chain_of_thousands_needs_no_recursion():
    links = {f"V{i}": {f"V{i - 1}": 0.9999, "0": 0.0001} for i in range(1, 3000)}
    model = Model(mechanisms={"V0": {0: 0.5, 1: 0.5}, **links})
    assert model.evaluate("P(V2999(V0=1)=1 | V0=0)") == pytest.approx(0.9999**2999)


def test_an_event_over_many_variables_is_never_tabulated_whole():
    model = Model(mechanisms={f"V{i}": {0: 0.99, 1: 0.01} for i in range(60)})
    any_one = " or ".join(f"V{i}=1" for i in range(60))
    assert model.evaluate(f"P(not ({any_one}))") == pytest.approx(0.99**60)
    assert model.evaluate(f"P(V0=1 | {any_one})") == pytest.approx(0.01 / (1 - 0.99**60))


def test_variance():
    model = Model(mechanisms={"A": {0: 0.75, 1: 0.25}, "B": "2*A + 1"})
    assert model.evaluate("Var[B]") == pytest.approx(4 * 0.75 * 0.25)


def test_too_many_worlds_are_refused():
    model = Model(states={"A": range(2000)}, mechanisms={"A": 0, "B": "A > 5"})
    worlds = ", ".join(f"B(A={state})=1" for state in range(limits.WORLDS + 6))
    with pytest.raises(LimitError, match="worlds"):
        model.evaluate(f"P({worlds})")
