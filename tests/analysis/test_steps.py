from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from cfbounds import LimitError, Model, ModelError, NotIdentifiedError, QueryError, load
from tests import enumerator
from tests.generators import random_world

EXAMPLES = Path(__file__).parents[2] / "examples"
PARTY = load(EXAMPLES / "party.toml")


def cases(law, names):
    frame = law.to_pandas()
    totals = defaultdict(float)
    for key, p in zip(frame[list(names)].itertuples(index=False), law.probabilities, strict=True):
        totals[tuple(key)] += p
    return dict(totals)


def test_the_posterior_is_joint_and_named_by_outputs():
    noise = PARTY.abduct({"B": 0})
    assert noise.names == ("A", "B")
    before = {
        (("0", "the same as A")): 0.36,
        (("1", "always 0")): 0.042,
        (("0", "always 0")): 0.028,
        (("1", "the opposite of A")): 0.018,
    }
    assert cases(noise, "AB") == pytest.approx({case: p / 0.448 for case, p in before.items()})
    assert noise.to_pandas()["prior"].tolist() == pytest.approx(list(before.values()))
    assert noise["B"]["always 0"] == pytest.approx(0.07 / 0.448)
    assert "0  the same as A      0.36   0.803571" in str(noise)
    assert repr(noise) == "<Posterior of A, B: 4 cases>"


@pytest.mark.parametrize("seed", range(25))
def test_the_steps_agree_with_the_enumerator(seed):
    rng = np.random.default_rng(seed)
    world = random_world(rng, hidden=seed % 2, labelled=0.3)
    model, names = Model(**world.as_specified()), list(world.parents)
    actual = enumerator.solve(world, max(world.units, key=lambda unit: unit[0])[1], {})
    evidence = {name: actual[name] for name in map(str, rng.choice(names, 2))}
    cause = names[rng.integers(len(names))]
    action = {cause: world.states[cause][0]}
    expected = defaultdict(float)
    for weight, unit in world.units:
        if weight and evidence.items() <= enumerator.solve(world, unit, {}).items():
            expected[tuple(enumerator.solve(world, unit, action).values())] += weight
    expected = {case: p / sum(expected.values()) for case, p in expected.items()}

    stepwise = model.with_noise(model.abduct(evidence)).do(action).predict()
    assert cases(stepwise, names) == pytest.approx(expected)
    assert cases(model.predict(action, evidence), names) == pytest.approx(expected)


def test_evidence_may_span_worlds():
    noise = PARTY.abduct("B(A=0) < B(A=1)")
    assert cases(noise, noise.names) == {("the same as A",): 1.0}
    assert PARTY.abduct("S(C(A=1), B=1) = 1").names == ("C", "S")
    assert PARTY.with_noise(PARTY.abduct(None)) == PARTY


def test_joint_spans_worlds_and_merged_copies():
    law = PARTY.joint("S", "S(B=1)", "A", "A(B=1)", evidence="B=0")
    assert law["S(B=1)"][1] == pytest.approx(PARTY.evaluate("P(S(B=1)=1 | B=0)"))
    assert set(cases(law, ["A", "A(B=1)"])) == {(0, 0), (1, 1)}


def test_a_part_of_the_posterior_cannot_stand_for_the_whole():
    part = PARTY.abduct({"B": 0}, variables=["B", "C"])
    assert part["B"] == pytest.approx(PARTY.abduct({"B": 0})["B"])
    assert part["C"]["always 1"] == pytest.approx(0.1)
    with pytest.raises(ModelError, match="leaves out the noise of A"):
        PARTY.with_noise(part)
    with pytest.raises(ModelError, match="this model's `abduct`"):
        PARTY.do({"C": 1}).with_noise(PARTY.abduct({"B": 0}))


def test_do_keeps_what_is_known_of_other_mechanisms():
    model = load(EXAMPLES / "ann_bob.toml").do({"A": 1})
    assert model.evaluate("P(B=1)") == pytest.approx(0.9)
    assert model.bounds("P(B(A=0)=0 | B=1)").lower == pytest.approx(8 / 9, abs=1e-6)
    cut = Model("Z -> X -> Y; X <-> Y").do({"X": 1})
    assert list(cut.to_networkx().edges) == [("X", "Y")]


@pytest.mark.parametrize(
    "model",
    [
        load(EXAMPLES / "vitamin_a.toml"),
        Model("A -> B", assume="B(A=1) >= B(A=0)"),
        Model("A -> B", assume="P(B=1 | A=1) >= 0.5"),
        Model("A -> B; A <-> B", tables={"B": [[0.9, 0.1], [0.1, 0.9]]}),
    ],
)
def test_do_never_drops_knowledge_silently(model):
    with pytest.raises(ModelError, match="more than its tables can hold"):
        model.do({model.variables[0]: 1})


def test_a_network_answers_only_what_it_fixes():
    network = PARTY.to_network()
    assert network.predict({"B": 1})["S"][1] == pytest.approx(PARTY.evaluate("P(S(B=1)=1)"))
    with pytest.raises(NotIdentifiedError, match="response functions of B"):
        network.abduct({"B": 0})
    with pytest.raises(NotIdentifiedError, match="leaves free about S"):
        network.predict({"B": 1}, {"B": 0, "S": 0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PARTY.do("B=1"), "must map names to states"),
        (lambda: PARTY.do({"b": 1}), "Did you mean 'B'"),
        (lambda: PARTY.do({"B": 2}), "no state 2"),
        (lambda: PARTY.abduct(["B=0"]), "must map names"),
        (lambda: PARTY.abduct("B=0, B=1"), "impossible"),
        (lambda: PARTY.abduct("B(A=0)=1, B(A=1)=1"), "impossible"),
        (lambda: PARTY.abduct("B=0", variables="Q"), "Unknown variable"),
        (lambda: PARTY.joint("B + 1"), "Expected one variable"),
        (lambda: PARTY.joint(), "at least one"),
        (lambda: PARTY.predict()["Q"], "no part"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(QueryError, match=message):
        call()


def test_a_huge_distribution_is_refused():
    coins = {f"X{i}": {0: 0.5, 1: 0.5} for i in range(80)}
    with pytest.raises(LimitError, match="joint"):
        Model(mechanisms=coins).predict()


def test_display_escapes_and_cuts_short():
    model = Model(tables={"<b>": np.full(30, 1 / 30), "probability": [1, 0]})
    law = model.predict()
    assert "&lt;b&gt;" in law._repr_html_() and "<b>" not in law._repr_html_()
    assert str(law).endswith("and 10 more, with probability 0.333333")
    assert list(law.to_pandas()) == ["<b>", "probability", "probability_"]
