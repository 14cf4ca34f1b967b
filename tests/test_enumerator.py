"""The oracle against known answers, and the generators against the oracle."""

import numpy as np
import pytest

from tests.enumerator import holds, sharp_bounds, value
from tests.generators import World, random_query, random_true_statement, random_world


def test_ann_and_bob():
    ann = [(0.5, {(): 0}), (0.5, {(): 1})]
    outputs = {(0, 0): 0.09, (0, 1): 0.81, (1, 0): 0.01, (1, 1): 0.09}
    bob = [(weight, {(0,): off, (1,): on}) for (off, on), weight in outputs.items()]
    world = World({"A": (0, 1), "B": (0, 1)}, {"A": (), "B": ("A",)}, {}, {}, {"A": ann, "B": bob})
    assert value(world, "P(B(A=1)=1 | A=0, B=0)") == pytest.approx(0.9)
    assert sharp_bounds(world, "P(B(A=1)=1 | A=0, B=0)") == pytest.approx((8 / 9, 1))
    assert sharp_bounds(world, "1 - 2*P(B(A=1)=1 | A=0, B=0)") == pytest.approx((-1, -7 / 9))
    assert value(world, "P(B=1 | A=0, A=1)") is None
    assert sharp_bounds(world, "P(B=1 | A=0, A=1)") is None
    assert sharp_bounds(world, "P(B=1) * P(A=1)") is None
    assert not holds(world, "B(A=1) >= B(A=0)")


def test_a_confounded_pair_has_manskis_bounds():
    world = random_world(np.random.default_rng(2), 2, (2,), hidden=1, sparse=0)
    assert world.parents["B"] == ("A",)
    seen, unseen = value(world, "P(A=1, B=1)"), value(world, "P(A=0)")
    assert sharp_bounds(world, "P(B(A=1)=1)") == pytest.approx((seen, seen + unseen))


def test_the_truth_lies_inside_the_bounds():
    rng, checked = np.random.default_rng(0), 0
    for hidden in [0, 1] * 20:
        world = random_world(rng, 3, (2,), hidden=hidden, labelled=0.2)
        assert holds(world, random_true_statement(rng, world))
        query = random_query(rng, world)
        truth, ends = value(world, query), sharp_bounds(world, query)
        if truth is not None and ends is not None:
            assert ends[0] - 1e-7 <= truth <= ends[1] + 1e-7, query
            checked += 1
    assert checked >= 25
