"""Exact counterfactuals, and proven bounds where the model leaves them open."""

from cfbounds.errors import (
    Error,
    InfeasibleError,
    LimitError,
    ModelError,
    NotIdentifiedError,
    QueryError,
)
from cfbounds.model import Model

__all__ = [
    "Error",
    "InfeasibleError",
    "LimitError",
    "Model",
    "ModelError",
    "NotIdentifiedError",
    "QueryError",
]
