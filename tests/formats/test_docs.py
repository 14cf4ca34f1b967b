import re
from pathlib import Path

import pytest

from cfbounds import formats

PAGE = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("text", re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
def test_each_example_loads_and_saves(tmp_path, text):
    (tmp_path / "example.toml").write_text(text)
    knowledge = formats.read(tmp_path / "example.toml")
    formats.write(knowledge, tmp_path / "saved.toml")
    assert formats.read(tmp_path / "saved.toml") == knowledge
