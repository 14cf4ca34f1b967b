from pathlib import Path

from cfbounds import Model, load

EXAMPLES = Path(__file__).parents[2] / "examples"


def having(twin, **marks):
    return {node for node, own in twin.nodes(data=True) if marks.items() <= own.items()}


def test_merged_copies_and_shared_noise():
    twin = Model("W -> X -> Y -> Z; W -> Y").twin_network("P(Y(X=0)=0 | X=1, Y=1)")
    assert set(twin.edges) == {
        ("W", "X"),
        ("W", "Y"),
        ("X", "Y"),
        ("W", "Y(X=0)"),
        ("X(X=0)", "Y(X=0)"),
        ("noise of Y", "Y"),
        ("noise of Y", "Y(X=0)"),
    }
    assert twin.nodes["Y"]["evidence"] == ("Y=1",)
    assert having(twin, kind="action", setting="X=0") == {"X(X=0)"}
    assert having(twin, asked=True) == {"Y(X=0)"}
    assert having(twin, shared=True) == {"noise of Y"}


def test_the_full_network_has_every_variable_in_every_world():
    twin = load(EXAMPLES / "firing_squad.toml").twin_network("P(dead(first=0))", merged=False)
    assert len(having(twin, world="")) == len(having(twin, world="first=0")) == 5
    assert having(twin, kind="noise") == {"noise of order"}
    assert not list(twin.predecessors("first(first=0)"))


def test_nested_actions_and_hidden_causes():
    model = Model("X -> M -> Y; X -> Y; M <-> Y")
    twin = model.twin_network("E[Y(M(X=0), X=1) - Y(X=1, M(X=0))]")
    assert having(twin, asked=True) == {"Y(X=1, M(X=0))"}
    assert list(twin.predecessors("M(M(X=0))")) == ["M(X=0)"]
    assert set(twin.successors("U_M_Y")) == {"M(X=0)", "Y(X=1, M(X=0))"}


def test_a_setting_that_another_blocks_is_dropped():
    twin = Model("A -> B -> C").twin_network("E[C(A=0, B=1) - C(B=1)]")
    assert set(twin) == {"C(B=1)", "B(B=1)"}


def test_feedback_in_a_linear_model():
    twin = load(EXAMPLES / "price_demand.toml").twin_network("E[demand(price=7) | price=4]")
    assert twin.has_edge("price", "demand") and twin.has_edge("demand", "price")
    assert set(twin.predecessors("demand(price=7)")) == {
        "income",
        "price(price=7)",
        "noise of demand",
    }
