import numpy as np
import pytest

from cfbounds import QueryError
from cfbounds.language.parser import parse
from cfbounds.language.resolve import Resolver
from cfbounds.language.tree import Variable
from cfbounds.language.values import tabulate
from cfbounds.language.vocabulary import Vocabulary

STATES = {"X": (0, 0.1, 2), "L": ("low", "mid", "high")}


def values(text):
    node = Resolver(text, Vocabulary(STATES)).value(parse(text))
    return tabulate(node, {Variable(name): np.arange(3) for name in STATES}, STATES).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - X * 2 - 1", [0, -0.2, -4]),
        ("X + 0.2 = 0.3", [0, 1, 0]),
        ("L > low", [0, 1, 1]),
        ("mid >= L", [1, 1, 0]),
        ("L not in {low, high}", [0, 1, 0]),
        ("X = 0 or X > 0 and not L = mid", [1, 0, 1]),
        ("1 / X if X > 0 else -1", [-1, 10, 0.5]),
    ],
)
def test_values(text, expected):
    assert values(text) == pytest.approx(expected)


def test_division_by_zero():
    with pytest.raises(QueryError, match="divides by zero"):
        values("1 / X")
