from pathlib import Path

import numpy as np

from cfbounds import Model, load

EXAMPLES = Path(__file__).parents[2] / "examples"


def lines(model):
    return [" ".join(line.split()) for line in str(model).splitlines()]


def test_what_is_known_and_what_is_free():
    model = Model(
        "A -> B -> C -> D -> E; E <-> F",
        tables={"A": [0.5, 0.5], "B": [[0.9, 0.1], [0.2, 0.8]], "C": {0: [0.5, 0.5]}},
        mechanisms={"D": "not C"},
        data={"E": [0, 1, None], "F": [1, 1, 0]},
        assume="B(A=1) >= B(A=0)",
    )
    assert set(lines(model)) >= {
        "A - 0, 1 table, assumptions nothing",
        "B A 0, 1 table, assumptions coupling of rows",
        "C B 0, 1 part of table rest of mechanism",
        "D C 0, 1 mechanism nothing",
        "E D 0, 1 data mechanism, with hidden causes",
        "E <-> F",
        "D 1 the opposite of C",
        "P(E, F): 3 units, with empty cells, from the data",
        "B(A=1) >= B(A=0)",
    }
    assert repr(Model("A -> B; A <-> B")) == "<Model of 2 variables, 1 hidden cause>"


def test_a_witness_shows_joint_response_functions():
    trial = load(EXAMPLES / "vitamin_a.toml")
    shown = lines(trial.bounds("E[survived(treated=1) - survived(treated=0)]").witnesses[0])
    assert shown[0] == "Model of 4 variables, fully specified"
    assert any(line.endswith("treated: the same as assigned") for line in shown)
    assert "survived: always 1" in shown


def test_long_mechanisms_are_cut_short():
    rows = np.random.default_rng(0).dirichlet(np.ones(3), size=(20, 20))
    network = Model("{A B} -> C", states={"A": range(20), "B": range(20)}, tables={"C": rows})
    shown = lines(network.specify({"C": "order-preserving"}))
    assert len(shown) < 20 and max(map(len, shown)) < 110
    assert shown[-1].endswith("(793 more)")


def test_html_escapes_and_is_bounded():
    page = Model("'<i>' -> B", states={"B": ["<script>", "x"]})._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<i>" not in page
    assert "101 more rows" in Model(" -> ".join(f"X{i}" for i in range(300)))._repr_html_()
