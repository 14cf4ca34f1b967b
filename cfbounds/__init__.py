"""Exact counterfactuals, and proven bounds where the model leaves them open."""

from cfbounds.errors import (
    Error,
    InfeasibleError,
    LimitError,
    ModelError,
    NotIdentifiedError,
    QueryError,
)
from cfbounds.formats.datasets import read_data
from cfbounds.language import standard as queries
from cfbounds.linear_model import LinearModel
from cfbounds.loading import load
from cfbounds.model import Model

__all__ = [
    "Error",
    "InfeasibleError",
    "LimitError",
    "LinearModel",
    "Model",
    "ModelError",
    "NotIdentifiedError",
    "QueryError",
    "load",
    "queries",
    "read_data",
]
