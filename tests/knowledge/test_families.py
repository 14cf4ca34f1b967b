import pickle
from itertools import product

import numpy as np
import pytest

from cfbounds import LimitError, Model, ModelError, NoisyOr, load
from cfbounds.knowledge.mechanisms import Mechanism

COIN = {0: 0.5, 1: 0.5}


def listed_table(mechanism):
    return Mechanism(mechanism.weights, mechanism.outputs, mechanism.size).table


@pytest.mark.parametrize(("a", "b", "leak"), [*product([0, 0.8], [0.6, 1], [0, 0.1, 1])])
def test_noisy_or_equals_its_explicit_noise(a, b, leak):
    causes = {"A": COIN, "B": COIN}
    model = Model(mechanisms=causes | {"Y": NoisyOr({"A": a, "B": b}, leak)})
    noise = {name: {0: 1 - p, 1: p} for name, p in zip("UVL", (a, b, leak), strict=True)}
    explicit = Model(mechanisms=causes | noise | {"Y": "A and U or B and V or L"})
    for query in ("P(Y(A=0)=0 | A=1, Y=1)", "P(Y(A=0, B=1) != Y(A=1, B=0))", "P(Y=1)"):
        assert model.evaluate(query) == pytest.approx(explicit.evaluate(query))
    gate = model.knowledge.mechanisms["Y"]
    np.testing.assert_allclose(listed_table(gate), gate.table, atol=1e-15)


def test_noisy_or_on_labels_saves_and_pickles(tmp_path):
    model = Model(
        "other -> Y",
        states={"a b": ["<5", "5", ">5"], "Y": ["yes", "no"]},
        mechanisms={"Y": NoisyOr({"a b": 0.5}, 0.2, {"a b": ">5", "Y": "yes"})},
    )
    assert model.evaluate("P(Y('a b'='>5')=yes)") == pytest.approx(0.6)
    assert model.evaluate("P(Y('a b'='5')=yes)") == pytest.approx(0.2)
    assert "noisy-OR: Y=yes by 'a b'='>5' (0.5); leak 0.2" in str(model)
    model.save(tmp_path / "model.toml")
    assert load(tmp_path / "model.toml") == model == pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (NoisyOr([0.5]), "dict from each parent"),
        (NoisyOr({"a": 0.5}), "Did you mean 'A'"),
        (NoisyOr({"A": 1.5}), "from 0 to 1 for A"),
        (NoisyOr({"A": 0.5}, leak=float("nan")), "for the leak"),
        (NoisyOr({"L": 0.5}), "which state of L is active"),
        (NoisyOr({"L": 0.5}, active={"L": "maybe"}), "no state 'maybe'"),
        (NoisyOr({"A": 0.5}, active={"L": "yes"}), "does not use 'L'"),
    ],
)
def test_bad_noisy_or(gate, message):
    with pytest.raises(ModelError, match=message):
        Model("A; L", states={"L": ["yes", "no"]}, mechanisms={"Y": gate})


def test_independent_rows_skip_impossible_outputs():
    table = np.array([[0.2, 0.8, 0], [0, 0, 1], [0.1, 0.3, 0.6]])
    model = Model("A -> B", tables={"A": [0.2, 0.3, 0.5], "B": table}).specify("independent")
    mechanism = model.knowledge.mechanisms["B"]
    assert len(mechanism.weights) == 6
    np.testing.assert_allclose(listed_table(mechanism), table)
    assert model.evaluate("P(B(A=0)=1, B(A=2)=2)") == pytest.approx(0.48)


def test_a_family_too_large_to_list_is_still_a_model(tmp_path):
    tables = {"A": np.full(2000, 1 / 2000), "B": np.tile([0.25, 0.75], (2000, 1))}
    model = Model("A -> B", tables=tables).specify("independent")
    assert model.evaluate("P(B(A=7)=1)") == pytest.approx(0.75)
    assert model.bounds("P(B(A=7)=1)").sharp
    assert len(model.sample(3)) == 3 and "independently" in str(model)
    model.save(tmp_path / "model.toml")
    assert load(tmp_path / "model.toml") == model
    with pytest.raises(LimitError, match="response functions in the mechanism of B"):
        model.abduct({"B": 1})
