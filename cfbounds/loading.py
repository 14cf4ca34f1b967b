"""Open a file as the kind of model that it holds."""

import os
from typing import Any

from cfbounds import formats
from cfbounds.knowledge.knowledge import Knowledge
from cfbounds.linear_model import LinearModel
from cfbounds.model import Model


def load(path: str | os.PathLike[str]) -> Any:
    """Read a `Model`, or a `LinearModel`, in the format that the file's suffix names."""
    found = formats.read(path)
    return Model.of(found) if isinstance(found, Knowledge) else LinearModel.of(found)
