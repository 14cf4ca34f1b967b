"""What the two-sided method needs of one free factor, which it calls a block.

A *setting* is one combination of states of the block's parents, in all the worlds. A *cell* is
one combination of states of its own copies. A *context* is one combination of states of the other
nodes that a message depends on when it reaches the block. A *law* gives the probability of each
cell in each setting, and *gains* say what each of those probabilities adds to the query.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from cfbounds.bounding.compile.priors import Prior
from cfbounds.inference.factors import Scope
from cfbounds.inference.known_factors import District
from cfbounds.optimize.cells import Cells
from cfbounds.optimize.polytope import Forms


class BlockPrior(NamedTuple):
    """A real prior for one block, with the `law` that it gives, as settings by cells."""

    law: np.ndarray
    build: Callable[[], Prior | None]
    record: Any = None  # the block's own form of the prior, from which it goes on improving


class SettingLimits(NamedTuple):
    """Linear facts about the law of each setting alone: `low <= rows @ law <= high`."""

    least: np.ndarray  # settings by cells
    most: np.ndarray
    rows: np.ndarray  # rows by cells
    low: np.ndarray  # settings by rows
    high: np.ndarray
    is_exact: bool  # whether they imply the block's `bound`
    # For two copies of known rows: their marginals by (setting, state), and each cell's place
    # among the pairs of those states.
    pair: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None


class JointLimits(NamedTuple):
    """The laws of some settings together, as `values @ x` for `x >= 0` within `rows`."""

    settings: np.ndarray
    values: sparse.sparray
    rows: sparse.sparray
    low: np.ndarray
    high: np.ndarray
    is_exact: bool  # whether every such point comes from a real prior
    by_vertices: bool = False  # whether the columns are the vertices, and the one row is their sum
    is_long: bool = False  # whether the columns are many, and the first row is their sum

    @classmethod
    def of(cls, settings: np.ndarray, forms: Forms, cells: Cells, is_exact: bool) -> JointLimits:
        """Describe settings whose entries are the forms after the limited ones."""
        values, limited = sparse.csr_array(cells.values), len(forms.low)
        rows = sparse.vstack([values[:limited], cells.structure])
        low, high = np.append(forms.low, cells.totals), np.append(forms.high, cells.totals)
        return cls(settings, values[limited:], rows, low, high, is_exact)


class Block(Protocol):
    """The law of the nodes `own` for each setting of the nodes `given`.

    A setting's cells need not sum to 1, since states outside a node's domain have no cell.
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

    def start(self) -> BlockPrior:
        """Return any prior that fits."""
        ...

    def improve(
        self, prior: BlockPrior, gains: np.ndarray, effort: int
    ) -> tuple[BlockPrior, float]:
        """Return a prior at least as good for these gains, and a bound on the best."""
        ...

    def most(self, prior: BlockPrior, gains: np.ndarray) -> float:
        """Bound the gains of every prior. `prior` is a good one to start from."""
        ...

    def setting_limits(self) -> SettingLimits:
        """Return what limits each setting's law."""
        ...

    def joint_limits(self, settings: np.ndarray, gains: np.ndarray) -> list[JointLimits]:
        """Return what ties the laws of these settings together, in independent parts.

        Parts may hold further settings. One that cannot be exact is closest for these `gains`.
        """
        ...


def best_and_loss(block: Block, gains: np.ndarray) -> np.ndarray:
    """Bound what each setting alone can gain, and what it can lose, as two rows."""
    return block.bound(np.stack([gains, -gains], axis=1), np.arange(len(gains))).T
