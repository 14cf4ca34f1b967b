import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from cfbounds import LimitError, QueryError
from cfbounds.linear_model import LinearModel

PAIR = LinearModel({"X": 0, "Y": "X"})
MEDIATED = LinearModel({"X": 0, "M": "2*X + 1", "Y": "3*M - X"})
COPY = LinearModel({"X": 0, "Y": "0.1*X", "Z": "Y"}, variance={"Y": 0})


@pytest.mark.parametrize(
    ("model", "query", "expected"),
    [
        (PAIR, "E[Y(X=0) | Y=2]", 1),  # conditioning on X=0 after abduction would give 2
        (PAIR, "Var[Y(X=0) | Y=2]", 0.5),
        (PAIR, "E[X | X + Y = 5]", 2),
        (PAIR, "E[Y | Y(X=0)=3]", 3),
        (PAIR, "E[Y(X=1) | Y(X=0)=3, Y(X=2)=5]", 4),
        (PAIR, "E[Y | do(X=2)]", 2),
        (PAIR, "(Var[X + Y] - Var[X] - Var[Y]) / 2", 1),
        (PAIR, "P(Y(X=0) > 1 | Y=2)", 0.5),
        (PAIR, "P(-1 < X <= 2)", stats.norm.cdf(2) - stats.norm.cdf(-1)),
        (PAIR, "P(X < -1 or not 2*X < 2)", 2 * stats.norm.sf(1)),
        (PAIR, "P(X > 30)", stats.norm.sf(30)),
        (PAIR, "E[X > 1]", stats.norm.sf(1)),
        (PAIR, "Var[X > 0]", 0.25),
        (PAIR, "P(X = 0) + P(X in {1, 2})", 0),
        (PAIR, "P(X != 0)", 1),
        (PAIR, "P(X > 0, Y > 0)", 3 / 8),
        (PAIR, "P(Y > 0 | X > 0)", 3 / 4),
        (PAIR, "P(X > 0, X + (Y - X)/1e6 < 0)", math.atan(1e-6) / (2 * math.pi)),
        (PAIR, "P(X > 41 | X > 40)", math.exp(stats.norm.logsf(41) - stats.norm.logsf(40))),
        (PAIR, "E[Y | X > 0]", math.sqrt(2 / math.pi)),
        (PAIR, "Var[Y | X > 0]", 2 - 2 / math.pi),
        (PAIR, "E[X | X < -50]", stats.truncnorm.mean(-np.inf, -50)),
        (PAIR, "Var[X | 1 < X < 1.0001]", 1e-8 / 12),
        (PAIR, "E[Y | X=1, X > 0]", 1),
        (MEDIATED, "E[Y(X=1, M(X=0)) - Y(X=0)]", -1),
        (MEDIATED, "E[Y(X=0, M(X=1)) - Y(X=0)]", 6),
        (MEDIATED, "Var[Y(X=1, M(X=0))]", 10),
        (MEDIATED, "E[Y(M=X) | X=2]", 4),
        (MEDIATED, "Var[Y(X=1) - Y(X=0)]", 0),
        (MEDIATED, "P(Y(X=1) > Y(X=0))", 1),
        (MEDIATED, "E[Y | do(X=1), M=0]", -1),
        (COPY, "E[Z | X=3, Y=0.3]", 0.3),
        (COPY, "P(Y = 0.3 | X=3)", 1),
        (COPY, "P(Y(X=3) > 0.3)", 0),
        (COPY, "E[X | Y=1]", 10),
    ],
)
def test_short_calculations(model, query, expected):
    assert model.evaluate(query) == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("model", "query", "message"),
    [
        (COPY, "E[Z | X=3, Y=0.300001]", "impossible"),
        (PAIR, "E[Y | X=1, X=2]", "impossible"),
        (PAIR, "E[Y | Y(X=1) - Y(X=0) = 2]", "impossible"),
        (PAIR, "E[Y | X=1, X < 0]", "impossible"),
        (PAIR, "P(Y > 0 | X >= 0.1, 3*X <= 0.3)", "impossible"),
        (PAIR, "E[Y | X=1 or X=2]", "probability is 0"),
        (PAIR, "E[Y | X > 1e6]", "too small"),
        (PAIR, "E[X*Y]", "not linear"),
        (PAIR, "E[1/X]", "not linear"),
        (PAIR, "E[X if Y > 0 else 0]", "not linear"),
        (PAIR, "E[X/0]", "Division by zero"),
        (PAIR, "E[Y] / E[X]", "Division by zero"),
        (PAIR, "Var[1e200*X]", "overflow"),
        (PAIR, "E[Y | X > 0, Y > 0]", "one linear combination"),
        (PAIR, "E[Y | X + Y = 0, X + 1.00000000001*Y = 0]", "rounding"),
        (MEDIATED, "P(X > 0, M > 0, Y > 0)", "two linear combinations"),
    ],
)
def test_refusals(model, query, message):
    with pytest.raises(QueryError, match=message):
        model.evaluate(query)


def test_an_action_can_leave_a_loop_without_a_solution():
    model = LinearModel({"A": "B + C", "B": "A", "C": "A"})
    assert model.evaluate("E[B(A=1)]") == 1
    with pytest.raises(QueryError, match=r"With C held fixed.*no unique solution"):
        model.evaluate("E[A(C=1)]")


def test_too_many_worlds():
    with pytest.raises(LimitError, match="worlds"):
        PAIR.evaluate("E[" + " + ".join(f"Y(X={i})" for i in range(1001)) + "]")


def test_a_tiny_noise_beside_a_huge_one_is_kept():
    model = LinearModel({"X": 0, "Y": "X", "Z": "Y"}, variance={"X": 1e20, "Y": 1e-20, "Z": 1e-20})
    assert model.evaluate("E[Y(X=0) | X=1, Z=3]") == pytest.approx(1)
    assert model.evaluate("Var[Y | X=1, Z=3]") == pytest.approx(0.5e-20, rel=1e-9, abs=0)


def test_agrees_with_simulation():
    rng = np.random.default_rng(0)
    matrix = np.array([[0, 0, 0], [0.8, 0, 0.3], [-0.5, 0.6, 0]])
    mean, covariance = [0.5, 0, -1], [[1, 0, 0.4], [0, 2, -0.5], [0.4, -0.5, 1]]
    model = LinearModel.from_matrix(matrix, mean=mean, covariance=covariance, names=list("XMY"))
    noise = rng.multivariate_normal(mean, covariance, 400_000).T

    def run(action):
        values = np.zeros_like(noise)
        for _ in range(15):
            values = matrix @ values + noise
            for row, held in action.items():
                values[row] = held
        return values

    x, m, y = run({})
    treated, nested = run({0: 1})[2], run({0: 1, 1: run({0: 0})[1]})[2]
    near = np.abs(y + 1) < 0.05
    simulated = {
        "E[Y(X=1) | Y=-1]": treated[near].mean(),
        "Var[Y(X=1, M(X=0)) | Y=-1]": nested[near].var(),
        "P(Y(X=1) > -1.1 | Y=-1, M > 0)": (treated[near & (m > 0)] > -1.1).mean(),
        "E[Y(X=1, M(X=0)) - Y | X > 1 or X < -1]": (nested - y)[np.abs(x) > 1].mean(),
        "P(Y(X=1) > 0 or M < 0)": ((treated > 0) | (m < 0)).mean(),
    }
    for query, expected in simulated.items():
        assert model.evaluate(query) == pytest.approx(expected, abs=0.015), query


def eliminate(rows, pivots):
    """Gauss-Jordan on fractions, in place, skipping the pivots that are 0."""
    for pivot in pivots:
        if rows[pivot, pivot]:
            rows[pivot] /= rows[pivot, pivot]
            for other in set(range(len(rows))) - {pivot}:
                rows[other] -= rows[other, pivot] * rows[pivot]
    return rows


def exact_inverse(matrix):
    identity = np.eye(len(matrix), dtype=int).astype(object) * Fraction(1)
    return eliminate(np.hstack([identity - matrix, identity]), range(len(matrix)))[:, len(matrix) :]


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_exact_arithmetic_in_any_units(seed):
    """Feedback, singular noise and redundant evidence, with units from 1e-12 to 1e12."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(3, 8))

    def tenths(shape, share):
        whole = rng.integers(-9, 10, shape) * (rng.random(shape) < share)
        return whole.astype(object) * Fraction(1, 10)

    matrix = np.tril(tenths((size, size), 0.6), -1) + np.triu(tenths((size, size), 0.15) / 7, 1)
    factor, mean = tenths((size, int(rng.integers(1, size + 2))), 0.4), tenths(size, 0.5)
    held, seen = rng.integers(size), rng.permutation(size)[: rng.integers(1, size + 1)]
    cut = matrix.copy()
    cut[held] *= 0
    actual, changed = exact_inverse(matrix)[seen], exact_inverse(cut)
    observed = actual @ (mean + factor @ tenths(factor.shape[1], 1))
    shift = changed[:, held] * 2
    changed[:, held] *= 0
    loadings = np.vstack([actual, changed]) @ factor
    centre = np.concatenate([actual @ mean - observed, changed @ mean + shift])
    swept = eliminate(np.column_stack([loadings @ loadings.T, centre]), range(len(seen)))
    expected = swept[len(seen) :, len(seen) :].astype(float)

    units = 10.0 ** rng.integers(-12, 13, size)
    model = LinearModel.from_matrix(
        matrix.astype(float) * units[:, None] / units,
        mean=mean.astype(float) * units,
        covariance=(factor @ factor.T).astype(float) * np.outer(units, units),
    )
    action = {f"X{held}": 2 * units[held]}
    evidence = {f"X{i}": float(x) * units[i] for i, x in zip(seen, observed, strict=True)}
    stepwise = model.with_noise(model.abduct(evidence)).do(action).predict()
    for law in (model.predict(action, evidence), stepwise):
        assert law.mean / units == pytest.approx(expected[:, -1], abs=1e-8)
        assert law.covariance / np.outer(units, units) == pytest.approx(expected[:, :-1], abs=1e-8)


def test_a_thousand_variables_all_observed():
    model = LinearModel({"X0": 0} | {f"X{i}": f"X{i - 1}" for i in range(1, 1000)})
    evidence = ", ".join(f"X{i}={i}" for i in reversed(range(1000)))
    assert model.evaluate(f"E[X999(X500=0) | {evidence}]") == pytest.approx(499)
    assert model.evaluate(f"Var[X999(X500=0) | {evidence}]") == 0
