import numpy as np
import pytest

from cfbounds import Model
from cfbounds.knowledge.wording import function_names

STATES = {"A": (0, 1), "B": ("low", "a,b", "high"), "C": (0, 1), "Y": ("no", "<5", "yes")}


def test_simple_functions():
    outputs = np.array([[[0, 0], [0, 0]], [[0, 0], [1, 1]], [[1, 0], [1, 0]], [[0, 1], [1, 1]]])
    assert function_names(outputs, "Y", "AC", STATES | {"Y": (0, 1)}) == [
        "always 0",
        "the same as A",
        "the opposite of C",
        "1 if C=1 or A=1 else 0",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_a_name_reads_back_as_its_function(seed):
    outputs = np.random.default_rng(seed).integers(3, size=(1, 2, 3, 2))
    [name] = function_names(outputs, "Y", "ABC", STATES)
    model = Model("{A B C} -> Y", states=STATES, mechanisms={"Y": name})
    assert (model.knowledge.mechanisms["Y"].outputs == outputs).all()
    [short] = function_names(outputs, "Y", "ABC", STATES, width=40)
    assert len(short) <= 41 and name.startswith(short.removesuffix(" ..."))
