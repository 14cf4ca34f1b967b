import numpy as np
import pytest

from cfbounds import LimitError, ModelError, limits
from cfbounds.knowledge.equations import make_system, system_from_matrix

THREE = {"X": 0, "Y": 0, "Z": 0}


def test_equations_are_expanded():
    system = make_system({"X": 2, "Y": "1 - 3*(X - 2)/4 + X*2"}, {"Y": 0.5}, [["Y", "X", 0.1]])
    assert system.coefficients.tolist() == [[0, 0], [1.25, 0]]
    assert system.mean.tolist() == [2, 2.5]
    assert system.covariance.tolist() == [[1, 0.1], [0.1, 0.5]]
    assert system.vocabulary.states == {"X": (), "Y": ()}


@pytest.mark.parametrize("seed", range(10))
def test_the_written_form_reads_back_exactly(seed):
    rng = np.random.default_rng(seed)
    names = ["P", "it's", "a,b", "not", "3", "true"]
    units = 10.0 ** rng.integers(-20, 20, 6)
    matrix = rng.choice([0, 0, 0.1, -1 / 3], (6, 6)) * units[:, None] / units
    factor = rng.normal(size=(6, 4)) * units[:, None]
    system = system_from_matrix(matrix, rng.choice([0, 1, -1, 1e22], 6), factor @ factor.T, names)
    assert make_system(system.equations(), system.variances(), system.covariances()) == system
    assert system != system.do({"P": 5})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "no variables"),
        ((["X"],), "must map"),
        (({1: 0},), "must be text"),
        (({"X": True},), "finite number"),
        (({"X": float("nan")},), "finite number"),
        (({"price": 0, "Y": "2*prise"},), "equation of Y.*Did you mean 'price'"),
        (({"X": 0, "Y": "X*X"},), "not linear"),
        (({"X": 0, "Y": "X > 0"},), "not linear"),
        (({"X": 0, "Y": "X/0"},), "Division by zero"),
        (({"X": 0, "Y": "1e300*1e300*X"},), "too large"),
        (({"X": 0, "Y": "X(Y=1)"},), "cannot call"),
        (({"X": "X"},), "no unique solution"),
        (({"X": "Y/49", "Y": "49*X", "Z": "Y"},), "among X, Y has"),
        ((THREE, {"W": 1}), "no equation"),
        ((THREE, {"X": -1}), "negative"),
        ((THREE, {"X": "1"}), "finite number"),
        ((THREE, [1, 1, 1]), "must map"),
        ((THREE, None, ["X", "Y", 0.3]), "list of entries"),
        ((THREE, None, [["X", "X", 0.3]]), "itself"),
        ((THREE, None, [["X", "Y", 0.3], ["Y", "X", 0.3]]), "twice"),
        ((THREE, {"X": 0}, [["X", "Y", 1e-20]]), "at most 0"),
        ((THREE, None, [["X", "Y", 0.9], ["X", "Z", 0.9], ["Y", "Z", -0.9]]), "semidefinite"),
    ],
)
def test_bad_equations(arguments, message):
    with pytest.raises(ModelError, match=message):
        make_system(*arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coefficients": [[0, 0]]}, "square"),
        ({"coefficients": [[0, 0], [0]]}, "regular array"),
        ({"coefficients": [[0, 0], [1j, 0]]}, "regular array"),
        ({"mean": [0, np.inf]}, "finite"),
        ({"mean": [0]}, "shape"),
        ({"covariance": np.eye(3)}, "shape"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"names": ["A", "A"]}, "twice"),
        ({"names": ["A"]}, "2 rows"),
        ({"names": "AB"}, "list"),
    ],
)
def test_bad_matrices(change, message):
    with pytest.raises(ModelError, match=message):
        system_from_matrix(**{"coefficients": np.zeros((2, 2))} | change)


def test_the_callers_arrays_stay_their_own():
    given = np.zeros((2, 2)), np.zeros(2), np.eye(2)
    system = system_from_matrix(*given)
    for array in given:
        array += 1
    assert system == make_system({"X0": 0, "X1": 0})


def test_too_many_variables():
    with pytest.raises(LimitError, match="variables"):
        make_system({f"X{i}": 0 for i in range(limits.LINEAR_VARIABLES + 1)})
