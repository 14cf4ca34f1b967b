"""A variable with a known table, whose response functions must avoid some pairs of states."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cfbounds import tolerances
from cfbounds.bounding.compile.feasible_set import FeasibleSet
from cfbounds.bounding.methods.twosided.blocks import SettingLimits
from cfbounds.bounding.methods.twosided.restrictions import cell_floors, compatible_states
from cfbounds.bounding.methods.twosided.table_block import TableBlock
from cfbounds.clock import Clock
from cfbounds.errors import LimitError
from cfbounds.inference.network import FreeFactor, Network
from cfbounds.optimize.transport import Corners, above, corners, has_corners, transport_bounds

_CHUNK = 2**18


class RestrictedBlock(TableBlock):
    """See `TableBlock`. Each setting's transport problem is restricted in two ways.

    Every real law is 0 on the cells that `compatible_states` rules out, so any toll on those leaves
    its gain as it is. And it is at least `cell_floors`, so only the rest of each marginal is free:

        bound(gains) = gains @ floors + transport(gains - tolls, marginals - those of the floors).
    """

    def __init__(
        self, feasible: FeasibleSet, network: Network, free: FreeFactor, clock: Clock
    ) -> None:
        forbidden = feasible.forbidden[free.district[0]]
        super().__init__(feasible, network, free, clock, forbidden)
        self._allowed = compatible_states(self.low, forbidden.rows, forbidden.states, clock)
        picks = np.meshgrid(*self.domains, indexing="ij")
        ends = [(read[:, None], pick.ravel()) for read, pick in zip(self.read, picks, strict=True)]
        self._is_possible = np.logical_and.reduce(
            [self._allowed[(*first, *second)] for first in ends for second in ends]
        )

    def bound(self, gains: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Solve the restricted transport problem of each setting and context."""
        if self.corners is not None:
            return super().bound(gains, index)
        if len(self.read) != 2:
            tolled, refund = self._tolled(gains[index], self._is_possible, slice(None))
            return super().bound(tolled, np.arange(len(index))) + refund
        allowed, floors, rest, left = self._pairs
        contexts, cells = gains.shape[1], floors.shape[1]
        bounds = np.empty((len(index), contexts))
        step = max(1, _CHUNK // (contexts * cells))
        for part in (slice(start, start + step) for start in range(0, len(index), step)):
            padded = np.zeros((len(index[part]), contexts, cells))
            padded[:, :, self._cells] = gains[index[part]]
            tolled, refund = self._tolled(padded, allowed[part], part)
            free = transport_bounds(tolled, [marginal[part] for marginal in rest], self.clock)
            bounds[part] = (
                (padded @ floors[part, :, None])[..., 0] + left[part, None] * free + refund
            )
        return bounds

    @cached_property
    def corners(self) -> Corners | None:
        """The extreme laws that avoid the forbidden cells, which is a face of the polytope."""
        if len(self.read) != 2 or not has_corners([self.rows.classes] * 2):
            return None
        allowed, floors, rest, left = self._pairs
        laws, error = corners(*rest)
        breach = (laws @ (1.0 * ~allowed[:, :, None]))[..., 0] * left[:, None]
        is_kept = breach <= breach.min(axis=1, keepdims=True) + tolerances.ROUNDING
        chosen = np.where(is_kept, np.arange(laws.shape[1]), breach.argmin(axis=1)[:, None])
        laws = laws[np.arange(len(laws))[:, None], chosen] * left[:, None, None] + floors[:, None]
        return Corners(laws[..., self._cells], (error * allowed)[:, self._cells])

    def setting_limits(self) -> SettingLimits:
        """Add the forbidden cells and the floors to the marginals' own limits."""
        if self._forced.max() > tolerances.ROUNDING:
            raise LimitError("the table meets its assumptions only to within its rounding")
        found = super().setting_limits()
        least, most = found.least, found.most * self._is_possible
        if len(self.read) == 2:
            least = np.maximum(least, self._pairs[1][:, self._cells])
        return found._replace(least=np.minimum(least, most), most=most, is_exact=False)

    @cached_property
    def _cells(self) -> np.ndarray:
        """The block's cells among all pairs of states."""
        first, second = self.domains
        return np.add.outer(np.multiply(first, self.rows.classes), second).ravel()

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], np.ndarray]:
        """By setting: the allowed pairs of states, their floors, the free marginals, their mass.

        The floors are lowered a little, so that rounding cannot take too much from a marginal.
        """
        first, second = self.read
        floors = cell_floors(self.low, self._allowed)[first, :, second] * (1 - tolerances.ROUNDING)
        return (
            self._allowed[first, :, second].reshape(len(first), -1),
            floors.reshape(len(first), -1),
            *above(floors, self.low[first], self.low[second]),
        )

    def _tolled(
        self, gains: np.ndarray, allowed: np.ndarray, settings: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """Charge the forbidden cells more than a cycle through all the states can gain.

        Rounded tables may force a trace of mass onto those cells, so its toll is returned too.
        """
        toll = 2 * len(self.read) * self.rows.classes * np.abs(gains).max(axis=2)
        return gains - toll[..., None] * ~allowed[:, None], toll * self._forced[settings, None]

    @cached_property
    def _forced(self) -> np.ndarray:
        """By setting, the mass that the first prior has on forbidden pairs."""
        return self.rows.breaches(self.rows.start())[self.rows.group[self.read[0]]]
