"""Names and states that mean something to HTML, a spreadsheet, LaTeX or matplotlib stay text."""

import csv
import io
import json
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure

from cfbounds import LinearModel, Model, plot
from cfbounds.cli import main

MODEL = Model(
    "'<b>' -> '=1+1'",
    states={"<b>": ["$x_1", "a,b"], "=1+1": ["$^", "'"]},
    tables={"<b>": [0.5, 0.5], "=1+1": [[0.9, 0.1], [0.1, 0.9]]},
)
SPECIFIED = MODEL.specify("order-preserving")
LINEAR = LinearModel({"<b>": 0, "$x_1$": "2*'<b>'"})
QUERY = "P('=1+1'('<b>'='a,b')='''' | '<b>'='$x_1', '=1+1'='$^')"
STATEMENT = "P('=1+1'('<b>'='a,b') < '=1+1'('<b>'='$x_1')) <= t"


def sweep():
    return MODEL.sweep(QUERY, STATEMENT, {"t": [0, 0.1]})


@pytest.mark.parametrize(
    "result",
    [
        lambda: MODEL,
        lambda: SPECIFIED,
        lambda: LINEAR,
        lambda: MODEL.bounds(QUERY),
        lambda: MODEL.batch([QUERY, "P('<b>'='<b>x')"]),
        lambda: MODEL.batch(["P('<b>'='<b>x')"])[0],
        lambda: MODEL.explain(QUERY),
        lambda: sweep().breakdown(above=0.95),
        lambda: SPECIFIED.abduct({"=1+1": "'"}),
        SPECIFIED.predict,
        MODEL.survey,
        sweep,
    ],
)
def test_html_shows_labels_and_keeps_mathjax_out(result):
    page = ElementTree.fromstring(f"<page>{result()._repr_html_()}</page>")
    blocks = [block for block in page if "mathjax_ignore" in block.get("class", "")]
    shown = "".join(text for block in blocks for text in block.itertext())
    assert "<b>" in shown
    assert shown.count("$") == "".join(page.itertext()).count("$")


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plot.graph(LINEAR, ax=ax),
        lambda ax: plot.twin_network(MODEL, QUERY, ax=ax),
        lambda ax: plot.intervals(MODEL.bounds(QUERY), MODEL.survey(), ax=ax),
        lambda ax: plot.explanation(MODEL.explain(QUERY), ax=ax),
        lambda ax: plot.sweep(sweep(), ax=ax),
    ],
)
def test_pictures_show_labels_as_written(draw):
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(Figure().subplots()).figure.savefig(picture, format="svg")
    shown = "".join(ElementTree.fromstring(picture.getvalue()).itertext())
    assert "<b>" in shown and "$x_1" in shown and "\\" not in shown


@pytest.fixture
def printed(tmp_path, capsys):
    MODEL.save(tmp_path / "model.toml")

    def run(command, *arguments):
        main([command, str(tmp_path / "model.toml"), *arguments])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("command", ["bounds", "evaluate", "explain", "formula"])
def test_json_gives_the_query_back(printed, command):
    assert json.loads(printed(command, QUERY, "--json"))["query"] == QUERY


@pytest.mark.parametrize(
    "arguments",
    [
        ["bounds", QUERY, "-1 * P('<b>'='a,b')"],
        ["evaluate", "+ P('<b>'='a,b')"],
        ["explain", QUERY],
        ["survey"],
    ],
)
def test_no_cell_of_a_csv_is_a_formula(printed, arguments):
    header, *rows = csv.reader(io.StringIO(printed(*arguments, "--csv")))
    texts = [cell for row in rows for cell in row if not cell.lstrip("-")[:1].isdigit()]
    assert {len(row) for row in rows} == {len(header)}
    assert any("<b>" in text for text in texts)
    assert not [text for text in texts if text.startswith(("=", "+", "-", "@"))]


def test_latex_sets_labels_as_text(printed):
    query = (
        r"P(\text{=1+1}({<}\text{b}{>}=\text{a,b})=\text{'} \mid "
        r"{<}\text{b}{>}=\$\text{x}\_\text{1}, \text{=1+1}=\${\wedge})"
    )
    assert query in printed("formula", QUERY, "--latex")
