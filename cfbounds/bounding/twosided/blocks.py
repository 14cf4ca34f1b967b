"""What the two-sided method needs of one free factor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from cfbounds.bounding.space.priors import Prior
from cfbounds.inference.factors import Scope
from cfbounds.inference.laws import District


class Choice(NamedTuple):
    """A real prior for one block, with the `law` that it gives, as settings by cells."""

    law: np.ndarray
    prior: Callable[[], Prior | None]
    state: Any = None  # the block's own record of the prior


class Block(Protocol):
    """The law of the nodes `own` for each setting of the nodes `given`.

    A cell is one combination of states of `own`. A setting's cells need not sum to 1, since
    states outside a node's domain have no cell.
    """

    district: District
    given: Scope
    own: Scope
    shape: tuple[int, ...]  # of `given` and `own`

    def bound(self, gains: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Bound the expected gain in each setting and context, as if each had a prior of its own.

        The gains of setting `s` are `gains[index[s]]`, as contexts by cells.
        """
        ...

    def start(self) -> Choice:
        """Return any prior that fits."""
        ...

    def improve(self, choice: Choice, gains: np.ndarray, effort: int) -> tuple[Choice, float]:
        """Return a prior at least as good for gains by setting and cell, and a bound on the best."""
        ...
