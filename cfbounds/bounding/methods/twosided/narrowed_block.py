"""A block whose laws are known to lie in narrower ranges than its table allows.

A search proves such ranges for every model that could beat its witness. A law that is at least some
`floors` has only the rest of each marginal left to place:

    bound(gains) = gains @ floors + transport(gains, marginals - those of the floors).

An upper limit on a cell counts as a floor for the states outside the domains.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.blocks import Block, BlockPrior, JointLimits, SettingLimits
from cfbounds.clock import Clock
from cfbounds.optimize.transport import above, corners, has_corners, transport_bounds

_NARROWED = 0.1  # of its width, past which a setting's range is worth telling its neighbours


class Floored:
    """The laws of some `settings`, in order and maybe repeated, each within its `ranges`."""

    def __init__(
        self,
        block: Block,
        facts: SettingLimits,
        settings: np.ndarray,
        ranges: tuple[np.ndarray, np.ndarray],
        clock: Clock,
    ) -> None:
        self._block, self._facts, self._clock = block, facts, clock
        self._settings, self._floors = settings, ranges[0]
        if facts.pair is not None:
            *marginals, self._cells = facts.pair
            first, second = (own[settings] for own in marginals)
            self._shape = first.shape[1], second.shape[1]
            laid = self._all_floors(*ranges, first, second)
            self._rest, self._mass = above(laid, first, second)
            self._corners = corners(*self._rest) if has_corners(self._shape) else None

    def bound(self, gains: np.ndarray) -> np.ndarray:
        """Bound each mean gain. `gains` is by (setting, problem, cell)."""
        if self._facts.pair is None:
            return self._without_floors(gains)
        if self._corners is not None:
            free = self._corners.bound(self._padded(gains))
        else:
            free = transport_bounds(self._padded(gains), self._rest, self._clock)
        bounds = (gains @ self._floors[..., None])[..., 0] + self._mass[:, None] * free
        return bounds if self._facts.is_exact else np.minimum(bounds, self._without_floors(gains))

    def _all_floors(
        self, least: np.ndarray, most: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """Return floors by (setting, state, state), also for the states outside the domains.

        A cell holds at least what the other cells of its row, or of its column, cannot.
        """
        caps = np.minimum(first[:, :, None], second[:, None])
        caps.reshape(len(most), -1)[:, self._cells] = most
        floors = self._padded(least).reshape(caps.shape)
        is_outside = self._padded(np.ones(len(self._cells))).reshape(self._shape) == 0
        for axis, marginal in ((2, first), (1, second)):
            others = caps.sum(axis=axis, keepdims=True) - caps
            left = np.expand_dims(marginal, axis) - others - tolerances.ROUNDING
            floors = np.maximum(floors, left * is_outside)
        return floors

    def _padded(self, table: np.ndarray) -> np.ndarray:
        """Add cells of 0 for the states outside the domains."""
        if len(self._cells) == (size := self._shape[0] * self._shape[1]):
            return table
        padded = np.zeros((*table.shape[:-1], size))
        padded[..., self._cells] = table
        return padded

    def _without_floors(self, gains: np.ndarray) -> np.ndarray:
        """Ask the block, with the repeats of a setting as more of its problems."""
        settings, count = self._settings, len(self._facts.least)
        rank = np.arange(len(settings)) - np.searchsorted(settings, settings)
        laid = np.zeros((count, rank.max() + 1, *gains.shape[1:]))
        laid[settings, rank] = gains
        bounds = self._block.bound(laid.reshape(count, -1, gains.shape[2]), np.arange(count))
        return bounds.reshape(laid.shape[:3])[settings, rank]


def narrowed_to(block: Block, facts: SettingLimits, clock: Clock) -> Block:
    """Return a block whose bounds use these facts, which is the same one if they add nothing."""
    plain = block.setting_limits()
    widths, before = ((own.most - own.least).sum(axis=1) for own in (facts, plain))
    if not (widths < before - tolerances.NEGLIGIBLE).any():
        return block
    return NarrowedBlock(block, facts, np.flatnonzero(widths < _NARROWED * before), clock)


class NarrowedBlock:
    """See `Block`. Its bounds hold only for laws within `facts`; its priors need not be."""

    def __init__(
        self, block: Block, facts: SettingLimits, narrowest: np.ndarray, clock: Clock
    ) -> None:
        self._narrowest = narrowest
        self.district, self.given, self.own = block.district, block.given, block.own
        self.shape, self._block, self._facts, self._clock = block.shape, block, facts, clock

    def bound(self, gains: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Take the better of the bounds with and without the floors."""
        bounds = self._block.bound(gains, index)
        if self._facts.pair is None:
            return bounds
        rounding = tolerances.ROUNDING * np.abs(gains).sum(axis=2)
        return np.minimum(bounds, self._floored.bound(gains[index]) + rounding[index])

    def start(self) -> BlockPrior:
        """Return the block's own."""
        return self._block.start()

    def improve(
        self, prior: BlockPrior, gains: np.ndarray, effort: int
    ) -> tuple[BlockPrior, float]:
        """Return the block's own."""
        return self._block.improve(prior, gains, effort)

    def most(self, prior: BlockPrior, gains: np.ndarray) -> float:
        """Return the block's own."""
        return self._block.most(prior, gains)

    def setting_limits(self) -> SettingLimits:
        """Return the narrower limits."""
        return self._facts

    def joint_limits(self, settings: np.ndarray, gains: np.ndarray) -> list[JointLimits]:
        """Bring in the narrowest settings, since they limit those that are tied to them."""
        parts = self._block.joint_limits(np.union1d(settings, self._narrowest), gains)
        return [part for part in parts if np.isin(part.settings, settings).any()]

    @cached_property
    def _floored(self) -> Floored:
        facts = self._facts._replace(is_exact=True)  # `bound` asks the block itself
        return Floored(self._block, facts, np.arange(len(facts.least)), facts[:2], self._clock)
