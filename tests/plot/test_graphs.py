import io
import itertools
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from cfbounds import Error, LimitError, Model, load, plot

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")  # whatever was drawn must also render


def drawn(ax, kind):
    return [patch for patch in ax.patches if isinstance(patch, kind)]


def test_causes_are_above_effects_and_no_boxes_overlap(ax):
    model = load(EXAMPLES / "bakery.bif")
    assert plot.graph(model, ax=ax) is ax
    depth = {text.get_text(): text.get_position()[1] for text in ax.texts}
    edges = model.to_networkx().edges
    assert ax.yaxis_inverted() and all(depth[cause] < depth[effect] for cause, effect in edges)
    assert len(drawn(ax, FancyArrowPatch)) == len(edges)
    boxes = [patch.get_bbox() for patch in drawn(ax, FancyBboxPatch)]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_hidden_causes_are_dashed_and_labels_stay_text(ax):
    plot.graph(Model("U -> {A B}; A -> B; B <-> '$x_{1$'", latent="U"), ax=ax)
    assert {text.get_text() for text in ax.texts} == {"U", "A", "B", r"\$x_{1\$"}
    assert sum(arrow.get_linestyle() == "--" for arrow in drawn(ax, FancyArrowPatch)) == 4


def test_feedback(ax):
    plot.graph(load(EXAMPLES / "price_demand.toml"), ax=ax)
    assert len(drawn(ax, FancyArrowPatch)) == 4


def test_the_twin_network_marks_evidence_and_action(ax):
    plot.twin_network(Model("A -> B"), "P(B(A=1)=1 | A=0, B=0)", ax=ax)
    labels = {text.get_text() for text in ax.texts}
    assert labels == {"A\nseen: 0", "B\nseen: 0", "do(A=1)", "B\nunder A=1", "noise of B"}
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["evidence", "action", "asked about", "noise"]


def test_refusals(monkeypatch):
    with pytest.raises(Error, match="Expected a model"):
        plot.graph("A -> B")
    with pytest.raises(Error, match="one matplotlib Axes"):
        plot.graph(Model("A"), ax=Figure())
    with pytest.raises(LimitError, match="nodes in one picture"):
        plot.graph(Model(" -> ".join(f"X{i}" for i in range(600))))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(Error, match=r'pip install ".\[plot\]"'):
        plot.graph(Model("A"))
