import csv
import io

import pytest

from cfbounds import Model, ModelError

MODEL = Model(
    "'<b>' -> '=1+1'",
    states={"<b>": ["$x_1", "a,b"], "=1+1": ["@no", "-yes"]},
    tables={"<b>": [0.5, 0.5], "=1+1": [[0.9, 0.1], [0.1, 0.9]]},
)


def test_labels_stay_text():
    found = MODEL.survey()
    page = found._repr_html_()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert "mathjax_ignore" in page
    row = next(csv.DictReader(io.StringIO(found.to_csv())))
    assert (row["effect"], row["outcome"], row["treated"]) == ("'=1+1", "'-yes", "a,b")
    assert found.to_pandas().effect[0] == "=1+1"
    assert "'<b>'='a,b' vs '$x_1'" in str(found)
    assert "<b>" not in MODEL.explain(found[0].query)._repr_html_()


def test_numbers_are_exact_in_csv_and_rounded_outwards_in_text(tmp_path):
    found = Model("A -> B", tables={"B": [[0.9, 0.1], [0.1, 0.9]]}).batch(
        ["0 - P(B(A=1)=1 | A=0, B=0)", "P("]
    )
    text = found.to_csv(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text() == text
    first, second = csv.DictReader(io.StringIO(text))
    assert (float(first["upper"]), second["upper"]) == (found[0].upper, "")
    assert "[-1, -0.888888]" in str(found)
    with pytest.raises(ModelError, match="Cannot write"):
        found.to_csv(tmp_path / "absent" / "table.csv")


def test_a_parameter_may_have_the_name_of_a_column():
    [row] = Model("A").sweep("P(A=1)", "P(A=1) <= lower", {"lower": [0.25]}).records()
    assert (row["lower (parameter)"], row["lower"]) == (0.25, pytest.approx(0))
