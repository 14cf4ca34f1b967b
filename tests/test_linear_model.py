import pickle

import numpy as np
import pytest

from cfbounds import LimitError, ModelError, QueryError, formats
from cfbounds.linear_model import LinearModel

JOE = LinearModel({"X": 0, "H": "0.5*X", "Y": "0.7*X + 0.4*H"})


def test_the_three_steps():
    noise = JOE.abduct({"X": 0.5, "H": 1, "Y": 1.5})
    assert noise.mean == pytest.approx([0.5, 0.75, 0.75])
    assert not noise.covariance.any()
    assert JOE.with_noise(noise).do({"H": 2}).predict()["Y"] == pytest.approx((1.9, 0))


def test_evidence_makes_the_noises_dependent():
    noise = LinearModel({"X": 0, "Y": "X"}).abduct("Y = 2")
    assert noise.covariance == pytest.approx(np.array([[0.5, -0.5], [-0.5, 0.5]]))
    assert str(noise).split() == ["mean", "variance", "X", "1", "0.5", "Y", "1", "0.5"]


def test_a_joint_law_across_worlds():
    law = JOE.joint("Y(H=2)", "Y(H=2) - Y", evidence="X=0")
    assert law.mean == pytest.approx([0.8, 0.8])
    assert law.covariance == pytest.approx(np.diag([1, 0.16]))


def test_samples_follow_the_law_and_the_seed():
    model = LinearModel({"A": "1 + 0.5*B", "B": "-A"}, covariance=[("A", "B", 0.5)])
    frame, law = model.sample(100_000, seed=1), model.predict()
    assert list(frame) == ["A", "B"]
    assert frame.mean().to_numpy() == pytest.approx(law.mean, abs=0.02)
    assert frame.cov().to_numpy() == pytest.approx(law.covariance, abs=0.02)
    assert model.sample(3, seed=2).equals(model.sample(3, seed=2))


def test_a_model_without_noise():
    model = LinearModel({"X": 2, "Y": "3*X"}, variance={"X": 0, "Y": 0})
    assert model.sample(1).to_numpy().tolist() == [[2, 6]]
    assert model.evaluate("P(Y(X=1) < Y | Y=6, X > 0)") == 1


def test_a_saved_model_loads_back_equal(tmp_path):
    model = LinearModel(
        {"<5": 1 / 3, "a,b": "'<5'/7"}, variance={"<5": 2}, covariance=[("<5", "a,b", 0.1)]
    )
    model.save(tmp_path / "model.toml")
    assert formats.read(tmp_path / "model.toml") == model.system


def test_models_are_immutable_values():
    assert pickle.loads(pickle.dumps(JOE)) == JOE != JOE.do({"H": 2})
    with pytest.raises(AttributeError):
        JOE.system = None
    with pytest.raises(ValueError, match="read-only"):
        JOE.system.mean[0] = 1


def test_display():
    model = LinearModel({"<b>": 0, "Y": "2*'<b>' - 1"}, variance={"Y": 0})
    assert str(model).splitlines()[1:] == ["  '<b>' = noise(variance 1)", "  Y = 2*'<b>' - 1"]
    assert "<b>" not in model._repr_html_()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: JOE.do({"h": 1}), QueryError, "Did you mean 'H'"),
        (lambda: JOE.do({"H": "1"}), QueryError, "finite number"),
        (lambda: JOE.predict("H=1"), QueryError, "must map"),
        (lambda: JOE.predict()["y"], QueryError, "Did you mean 'Y'"),
        (lambda: JOE.abduct("X > 0"), QueryError, "not normal"),
        (lambda: JOE.joint(), QueryError, "at least one"),
        (lambda: JOE.with_noise(JOE.joint("Y")), ModelError, "this model's variables"),
        (lambda: JOE.sample(-1), QueryError, "whole number"),
        (lambda: JOE.sample(1, seed="a"), QueryError, "seed"),
        (lambda: JOE.sample(10**12), LimitError, "sample"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
