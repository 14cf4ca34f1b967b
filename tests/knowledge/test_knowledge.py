import numpy as np
import pytest

from cfbounds import ModelError
from cfbounds.formats.graphs import read_drawing
from cfbounds.knowledge.data import distinct_rows
from cfbounds.knowledge.knowledge import assemble
from cfbounds.knowledge.mechanisms import Responses, order_preserving


def know(graph="", **parts):
    return assemble(read_drawing(graph), **parts)


@pytest.mark.parametrize(
    "mechanism",
    [
        "A and not B",
        {"A > B": 1},
        lambda B, A: A and not B,
        Responses(["A", "B"], [[0, 0, 1, 0]], [1]),
        Responses(["B", "A"], np.array([[0, 1, 0, 0]]), [1]),
    ],
)
def test_ways_to_write_one_mechanism(mechanism):
    outputs = know("{A C B} -> Y", mechanisms={"Y": mechanism}).mechanisms["Y"].outputs
    assert outputs.tolist() == [[[[0, 0], [0, 0]], [[1, 0], [1, 0]]]]


def test_states_come_from_the_mechanism():
    causes = [f"A{index}" for index in range(8)]
    knowledge = know(";".join(causes), mechanisms={"Sum": "+".join(causes), "One": 1})
    assert (knowledge.states["Sum"], knowledge.states["One"]) == (tuple(range(9)), (0, 1))
    assert np.array_equal(knowledge.mechanisms["Sum"].outputs[0], np.indices([2] * 8).sum(axis=0))


def test_a_prior_implies_its_table():
    knowledge = know(mechanisms={"A": {0: 0.4, 1: 0.6}, "B": {"0": 0.07, "A": 0.9, "not A": 0.03}})
    assert knowledge.is_specified
    np.testing.assert_allclose(knowledge.mechanisms["B"].table, [[0.97, 0.03], [0.1, 0.9]])


def test_the_order_preserving_mechanism_has_the_table_and_no_impossible_output():
    table = np.array([[0.3, 0, 0.7], [1e-15, 0.5, 0.5 - 1e-15], [0, 0, 1]])
    mechanism = order_preserving(table)
    np.testing.assert_allclose(mechanism.table, table, rtol=1e-3)
    assert (np.diff(mechanism.outputs, axis=0) >= 0).all()


def test_what_a_table_leaves_out_stays_unknown():
    knowledge = know("A -> B", tables={"B": {1: {"lo": 0.2, "hi": 0.8}}, "A": {1: 0.3}})
    assert knowledge.states["B"] == ("lo", "hi")
    np.testing.assert_equal(knowledge.tables["B"], [[np.nan, np.nan], [0.2, 0.8]])
    np.testing.assert_equal(knowledge.tables["A"], [np.nan, 0.3])


@pytest.mark.parametrize("entry", [0.333, 1 / 3])
def test_rounding_is_rescaled_in_a_frozen_copy(entry):
    given = np.full(3, entry)
    table = know("A", tables={"A": given}).tables["A"]
    np.testing.assert_allclose(table, 1 / 3)
    assert (given[0], given.flags.writeable, table.flags.writeable) == (entry, True, False)


def test_assume_returns_new_knowledge():
    before = know("A -> B")
    after = before.assume(["B(A=1) >= B(A=0)"])
    assert before == know("A -> B") != after == know("A -> B", assume="B(A=1) >= B(A=0)")


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"states": {"B": [1, "1.0"]}}, "twice"),
        ({"states": {"B": []}}, "no states"),
        ({"states": {"B": "ab"}}, "must be a list"),
        ({"states": {"B": ["", "a"]}}, "empty text"),
        ({"states": {"B": [0, np.nan]}}, "finite"),
        ({"states": {"Bb": [0, 1]}, "mechanisms": {"A": 1}}, "'Bb' is not in the graph"),
        ({"states": [0, 1]}, "must be a dict"),
        ({"tables": {"B": [[0.5, 0.5], [0.5, 0.4]]}}, "B given A=1 sum to 0.9"),
        ({"tables": {"A": [1.5, -0.5]}}, "negative"),
        ({"tables": {"B": [0.5, 0.5]}}, "shape"),
        ({"tables": {"B": {(0, 0): [0.5, 0.5]}}}, "one state for each of A"),
        ({"mechanisms": {"A": {0: 0.5, 1: 0.3}}}, "sum to 0.8"),
        ({"mechanisms": {"A": {}}}, "sum to 0"),
        ({"mechanisms": {"A": "B"}}, "cycle"),
        ({"mechanisms": {"B": "Aa"}}, "Unknown variable Aa"),
        ({"mechanisms": {"B": "len(str(1))"}}, "mechanism of B"),
        ({"mechanisms": {"B": lambda A: 1 / A}}, "failed on {'A': 0}"),
        ({"mechanisms": {"B": max}}, "named parameters"),
        ({"mechanisms": {"B": "A + 1"}, "states": {"B": [0, 1]}}, "no state 2"),
        ({"mechanisms": {"B": Responses(["A"], [[0, 1], [0]], [0.5, 0.5])}}, "needs 2 outputs"),
        ({"mechanisms": {"B": Responses(["A"], [[0, 1]], [0.5, 0.5])}}, "one weight"),
        ({"mechanisms": {"B": Responses(["A", "A"], [[0, 1, 0, 1]], [1])}}, "twice"),
    ],
)
def test_refusals(parts, words):
    with pytest.raises(ModelError, match=words):
        know("A -> B", **parts)


@pytest.mark.parametrize("columns", [1, 3, 8, 80])
def test_distinct_rows_agree_with_numpy(columns):
    rng = np.random.default_rng(columns)
    codes = rng.integers(-1, 3, (40, columns), dtype=np.int32)[rng.integers(40, size=200)]
    rows, group = distinct_rows(codes)
    assert np.array_equal(rows, np.unique(codes, axis=0))
    assert np.array_equal(rows[group], codes)
