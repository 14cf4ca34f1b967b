from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cfbounds import InfeasibleError, LimitError, Model, ModelError, QueryError, load, read_data
from tests import enumerator
from tests.generators import random_world

EXAMPLES = Path(__file__).parents[2] / "examples"
ANN_BOB = load(EXAMPLES / "ann_bob.toml")
WOULD_GO = "P(B(A=1)=1 | A=0, B=0)"


@pytest.mark.parametrize(("choice", "value"), [("order-preserving", 8 / 9), ("independent", 0.9)])
def test_named_choices_on_statements(choice, value):
    assert ANN_BOB.specify({"B": choice}).evaluate(WOULD_GO) == pytest.approx(value)
    whole = ANN_BOB.assume("P(A=1) = 0.3").specify(choice)
    assert whole.knowledge.is_specified
    assert whole.evaluate(WOULD_GO) == pytest.approx(value)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("choice", ["order-preserving", "independent"])
def test_a_choice_keeps_the_network_and_saves(tmp_path, seed, choice):
    world = random_world(np.random.default_rng(seed), labelled=0.3)
    network = Model(**world.as_network())
    model = network.specify(choice)
    for name, table in model.to_network().knowledge.tables.items():
        np.testing.assert_allclose(table, network.knowledge.tables[name], atol=1e-12)
    model.save(tmp_path / "model.toml")
    assert load(tmp_path / "model.toml") == model


def test_a_choice_on_counts_lies_inside_the_bounds():
    frame = pd.DataFrame({"A": [0] * 3 + [1] * 3, "B": [0, 1, 2] * 2, "n": [5, 3, 2, 1, 3, 6]})
    model, query = Model("A -> B", data=read_data(frame, count="n")), "P(B(A=1) < B(A=0))"
    assert model.specify("order-preserving").evaluate(query) == 0
    value = model.specify("independent").evaluate(query)
    assert value == pytest.approx(0.3 * 0.1 + 0.2 * 0.4)
    assert value < model.bounds(query).upper


def test_a_choice_must_meet_the_assumptions():
    model = ANN_BOB.assume("P(A=1) = 0.3", "B(A=1) >= B(A=0)")
    assert model.specify("order-preserving").evaluate(WOULD_GO) == pytest.approx(8 / 9)
    with pytest.raises(InfeasibleError, match=r"B\(A=1\) >= B\(A=0\)"):
        model.specify("independent")


@pytest.mark.parametrize(
    ("model", "choice", "message"),
    [
        (ANN_BOB, "independent", "probabilities of A. To choose for some"),
        (ANN_BOB, "order preserving", "Did you mean 'order-preserving'"),
        (ANN_BOB, ["independent"], "A choice is one of"),
        (ANN_BOB, {"b": "independent"}, "Did you mean 'B'"),
        (Model(mechanisms={"A": 1}), {"A": "independent"}, "has a mechanism"),
        (Model("A <-> B"), "independent", "shares a hidden cause"),
        (Model("A -> B", tables={"B": {0: [1, 0]}}), {"B": "independent"}, "B given A=1"),
        (
            Model("A -> B", data={"A": [0, 0, 1], "B": ["red", "green", "blue"]}),
            "order-preserving",
            "no order to preserve",
        ),
    ],
)
def test_choices_that_cannot_be_made(model, choice, message):
    with pytest.raises(ModelError, match=message):
        model.specify(choice)


@pytest.mark.parametrize("seed", range(4))
def test_samples_follow_the_model(seed):
    world = random_world(np.random.default_rng(seed), states=(2, 3, 5), max_parents=1, variables=3)
    model, names = Model(**world.as_specified()), list(world.parents)
    frame = model.sample(20_000, seed=seed)
    shares, law = frame.value_counts(names, normalize=True), enumerator.law(world, names)
    assert set(shares.index) <= set(law)
    assert {cell: shares.get(cell, 0) for cell in law} == pytest.approx(law, abs=0.015)
    assert frame.equals(model.sample(20_000, seed=seed))


def test_a_sample_keeps_labels_in_order():
    network = load(EXAMPLES / "bakery.bif")
    again = Model(network.to_networkx(), data=network.sample(50, seed=0))
    assert again.states == network.states
    assert network.sample(0).shape == (0, len(network.variables))


def test_samples_that_are_refused():
    with pytest.raises(ModelError, match="probabilities of A"):
        ANN_BOB.sample(5)
    with pytest.raises(ModelError, match="share a hidden cause"):
        load(EXAMPLES / "vitamin_a.toml").sample(5)
    with pytest.raises(QueryError, match="whole number"):
        ANN_BOB.sample(2.5)
    with pytest.raises(LimitError, match="values in one sample"):
        ANN_BOB.sample(10**12)


def test_bif_from_data_and_statements(tmp_path):
    model = ANN_BOB.with_data({"A": [0, 1, 1, 1]})
    model.save(tmp_path / "model.bif")
    assert load(tmp_path / "model.bif") == model.to_network()
    assert load(tmp_path / "model.bif").evaluate("P(B=1)") == pytest.approx(0.7)
    with pytest.raises(InfeasibleError):
        model.assume("P(B=1) = 0.01").to_network()
