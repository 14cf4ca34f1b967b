"""The commonest block, made quick: two copies whose rows pair up, with two or three classes.

Each row is then read together with at most one other, so the pairs' couplings are free of each
other, and each is a transport polytope with few vertices. A best prior picks one vertex a pair.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from cfbounds.bounding.compile.priors import Prior
from cfbounds.bounding.methods.twosided.blocks import BlockPrior, JointLimits, SettingLimits
from cfbounds.bounding.methods.twosided.couplings import Coupling
from cfbounds.bounding.methods.twosided.table_block import TableBlock
from cfbounds.optimize.transport import Corners, corners, has_corners

_SETTINGS = 2**12


def is_paired(table: TableBlock) -> bool:
    """Say whether a table's block is of this kind."""
    rows = table.rows
    is_small = table.read.shape[0] == rows.low.shape[1] == 2 and table.read.shape[1] <= _SETTINGS
    return is_small and table.is_known and has_corners([rows.classes] * 2)


class PairedBlock:
    """See `Block`. A prior's record is the number of each pair's vertex."""

    def __init__(self, table: TableBlock) -> None:
        self.district, self.given, self.own = table.district, table.given, table.own
        self.shape, self.table = table.shape, table
        rows, size = table.rows, table.rows.classes
        self._pair = rows.group[table.read[0]]  # of each setting
        self._vertices, error = corners(rows.low[:, 0], rows.low[:, 1])

        # A setting reads its pair in order, in reverse, or one row twice. Each of its cells is
        # then a sum of cells of the pair, which `views` marks by (setting, pair's cell, own cell).
        shown = np.array(np.divmod(np.arange(size * size), size))[rows.place[table.read]]
        first, second = (
            classes[..., None] == own for classes, own in zip(shown, table.classes, strict=True)
        )
        views = (first[..., None] & second[:, :, None]).reshape(len(self._pair), size * size, -1)
        errors = (error[self._pair, None] @ views)[:, 0]
        self._corners = Corners(self._vertices[self._pair] @ views, errors)

    def bound(self, gains: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Pick the best vertex in each setting and context."""
        return self._corners.bound(gains, index)

    def start(self) -> BlockPrior:
        """Take the first vertex, which reads both rows at one shared uniform."""
        return self._prior(np.zeros(len(self._vertices), dtype=np.intp))

    def improve(
        self, prior: BlockPrior, gains: np.ndarray, effort: int
    ) -> tuple[BlockPrior, float]:
        """Give each pair its best vertex; one without gains keeps the vertex that it has."""
        laws, error = self._corners
        totals = np.zeros(self._vertices.shape[:2])
        np.add.at(totals, self._pair, (laws @ gains[:, :, None])[..., 0])
        best = totals.max(axis=1)
        is_kept = totals[np.arange(len(totals)), prior.record] == best
        if not is_kept.all():
            prior = self._prior(np.where(is_kept, prior.record, totals.argmax(axis=1)))
        return prior, float(best.sum() + np.vdot(np.abs(gains), error))

    def least_at_vertices(self, gains: np.ndarray, best: np.ndarray, spare: float) -> np.ndarray:
        """Return lower limits on the laws, if each pair is at a vertex and loses at most `spare`.

        A pair's loss is by how much its settings' gains fall short of their `best`.
        """
        laws, error = self._corners
        losses = np.zeros(self._vertices.shape[:2])
        earned = (laws @ gains[:, :, None])[..., 0] + (np.abs(gains) * error).sum(axis=1)[:, None]
        np.add.at(losses, self._pair, np.maximum(best[:, None] - earned, 0))
        is_allowed = losses <= np.maximum(losses.min(axis=1, keepdims=True), spare)
        return np.where(is_allowed[self._pair, :, None], laws, 1).min(axis=1) - error

    def most(self, prior: BlockPrior, gains: np.ndarray) -> float:
        """Sum the pairs' best vertices."""
        return self.improve(prior, gains, 0)[1]

    def setting_limits(self) -> SettingLimits:
        """Return those of the table."""
        return self.table.setting_limits()

    def joint_limits(self, settings: np.ndarray, gains: np.ndarray) -> list[JointLimits]:
        """Return those of the table."""
        return self.table.joint_limits(settings, gains)

    def _prior(self, chosen: np.ndarray) -> BlockPrior:
        law = self._corners.laws[np.arange(len(self._pair)), chosen[self._pair]]
        return BlockPrior(law, partial(self._build, chosen), chosen)

    def _build(self, chosen: np.ndarray) -> Prior:
        weights, size = self._vertices[np.arange(len(chosen)), chosen], self.table.rows.classes
        classes = np.empty((*weights.shape, 2), dtype=np.intp)
        classes[..., 0], classes[..., 1] = np.divmod(np.arange(size * size), size)
        return self.table.build(Coupling(weights, classes))
