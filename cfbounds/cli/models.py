"""The model that a command's arguments describe."""

from __future__ import annotations

import os
from argparse import Namespace

from cfbounds import LinearModel, Model, ModelError, load, read_data

_GRAPH_MARKS = ("->", "<-", "{", ";")


def any_model(given: Namespace) -> Model | LinearModel:
    """Open the file or read the graph, and add the data and the assumptions."""
    if any("source" not in table for table in given.tables):
        raise ModelError("--count, --probability, --given and --do describe a table: add --data.")
    data = [read_data(**table) for table in given.tables]
    if any(mark in given.model for mark in _GRAPH_MARKS) and not os.path.exists(given.model):
        return Model(given.model, latent=given.latent, data=data, assume=given.assume)
    if given.latent:
        raise ModelError("--latent is for a graph given as text. In a file, use the key `latent`.")
    model = load(given.model)
    if not data and not given.assume:
        return model
    if isinstance(model, LinearModel):
        raise ModelError(
            "A linear-Gaussian model is fully specified: it takes no --data or --assume."
        )
    return Model.of(model.knowledge.with_data(data).assume(given.assume))


def discrete_model(given: Namespace) -> Model:
    """Return the model, refusing a linear one, which leaves nothing open."""
    model = any_model(given)
    if isinstance(model, LinearModel):
        raise ModelError(
            f"A linear-Gaussian model fixes every query, so `{given.command}` does not "
            "apply. Use `evaluate`."
        )
    return model
