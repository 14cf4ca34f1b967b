"""The parts of a model as Python callers pass them: one or several, and sometimes by mistake."""

import os
from dataclasses import replace
from pathlib import Path

from cfbounds import formats
from cfbounds.arguments import several
from cfbounds.errors import ModelError, QueryError
from cfbounds.formats.datasets import read_data
from cfbounds.formats.files import suffix
from cfbounds.formats.graphs import read_drawing
from cfbounds.knowledge.data import Data
from cfbounds.knowledge.graph import Drawing


def drawing(graph: object, latent: object) -> Drawing:
    """Read a graph, and add the names of its latent variables."""
    is_name = isinstance(graph, str) and not set(graph) & set("<>;\n")
    if isinstance(graph, os.PathLike) or (is_name and suffix(Path(str(graph))) in formats.READERS):
        raise ModelError(f"{str(graph)!r:.200} is a file, not a graph. Open it with cfbounds.load.")
    found = Drawing() if graph is None else read_drawing(graph)
    names = several(latent)
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"`latent` must be a name or a list of names, not {latent!r:.40}.")
    return replace(found, latent=tuple(dict.fromkeys((*found.latent, *names))))


def statements(*given: object) -> list[str]:
    """Collect statements, and lists of them."""
    texts = [text for part in given for text in several(part)]
    for text in texts:
        if not isinstance(text, str):
            raise QueryError(f"An assumption is text such as 'X(Z=1) >= X(Z=0)', not {text!r:.40}.")
    return texts


def tables(*given: object) -> list[Data]:
    """Read tables of data, and lists of them."""
    lists = (
        part if isinstance(part, list | tuple) else [part] for part in given if part is not None
    )
    sources = [source for part in lists for source in part]
    return [source if isinstance(source, Data) else read_data(source) for source in sources]
