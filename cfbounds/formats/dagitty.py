"""A dagitty file: a graph of which nothing else is known."""

from pathlib import Path

from cfbounds.formats.files import read_text
from cfbounds.formats.graphs import read_drawing
from cfbounds.knowledge.knowledge import Knowledge, assemble


def read(path: Path) -> Knowledge:
    """Read a graph file. Every variable has the states 0 and 1."""
    return assemble(read_drawing(read_text(path)))
