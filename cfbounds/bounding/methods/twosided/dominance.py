"""Settle the last mechanisms, where one prior is best whatever the earlier ones do.

The value is linear in each prior, so some best model has every prior at a vertex. Once all later
blocks are settled, the backward message at a block is exact. Take a model with one group of that
block's rows at the vertex `v`, and the same model with them at the witness's vertex `w`. For any
share `t` from 0 to 1, one outer sweep through the earlier blocks bounds

    excess = value(v) - (1 - t) * value(w) - t * floor.

If that bound is about 0, no model with `v` beats both the floor and itself with `w`. So the search
need not consider `v`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.blocks import BlockPrior, SettingLimits
from cfbounds.bounding.methods.twosided.paired_block import PairedBlock
from cfbounds.bounding.methods.twosided.sweeps import Chain, Message, pass_freely
from cfbounds.bounding.methods.twosided.table_block import TableBlock
from cfbounds.bounding.methods.twosided.table_limits import extreme_laws
from cfbounds.inference.factors import Factor

_ENTRIES = 2**22  # in one batch of sweeps
_SHARES = (0.5, 1.0, 0.1, 0.0)  # tried in turn, on the vertices that are left
_BATCH = -1  # the node whose states number the sweeps of a batch


class Settled(NamedTuple):
    """No model beats, by more than `forgone`, both the floor and all those within the `facts`."""

    facts: list[SettingLimits]
    forgone: float


def settle(
    chain: Chain, payoffs: np.ndarray, witness: Sequence[BlockPrior], floor: float, spare: float
) -> Settled:
    """Drop dominated vertices from the last block up, for as long as that leaves just one.

    At most `spare` is forgone.
    """
    facts, forgone = [block.setting_limits() for block in chain.blocks], 0.0
    priors = list(witness)
    for number in (step.block for step in chain.steps if step.kernel is None):
        block = chain.blocks[number]
        table = block.table if isinstance(block, PairedBlock) else block
        groups = extreme_laws(table) if isinstance(table, TableBlock) else None
        if not groups or sum(len(laws) for _, laws in groups) * chain.schedule.largest > _ENTRIES:
            break
        allowed = (spare - forgone) / (2 * len(groups))
        excesses = _Comparison(chain, payoffs, priors, number, groups).excesses(floor, allowed)
        least, most = np.empty((2, *priors[number].law.shape))
        for (settings, laws), excess in zip(groups, excesses, strict=True):
            is_kept = excess > allowed
            forgone += excess[~is_kept].max(initial=0)
            least[settings], most[settings] = laws[is_kept].min(axis=0), laws[is_kept].max(axis=0)
        facts[number] = facts[number]._replace(
            least=np.maximum(facts[number].least, least - tolerances.SUM_ROUNDING),
            most=np.minimum(facts[number].most, most + tolerances.SUM_ROUNDING),
        )
        if (least < most).any():
            break
        priors[number] = priors[number]._replace(law=least)
    return Settled(facts, forgone)


class _Comparison:
    """All the vertices of a block's groups, each beside its group's nearest to `priors`."""

    def __init__(
        self,
        chain: Chain,
        payoffs: np.ndarray,
        priors: Sequence[BlockPrior],
        number: int,
        groups: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> None:
        self._chain, self._number, law = chain, number, priors[number].law
        self._starts = np.cumsum([0, *(len(laws) for _, laws in groups)])
        # By (vertex, setting, cell), with 0 in the settings of other groups.
        self._own, self._nearest = np.zeros((2, self._starts[-1], *law.shape))
        self._is_other = np.ones(self._own.shape[:2])
        for start, (settings, laws) in zip(self._starts, groups, strict=False):
            where = slice(start, start + len(laws)), settings
            self._own[where], self._is_other[where] = laws, 0
            self._nearest[where] = laws[np.abs(laws - law[settings]).sum(axis=(1, 2)).argmin()]
        self._exact = chain.backward(payoffs, priors).messages[number]
        # What rounding is relative to. A vertex's entries are known only to an absolute error.
        room = 2 * tolerances.SUM_ROUNDING / tolerances.NEGLIGIBLE
        raised = [prior._replace(law=prior.law + room) for prior in priors]
        self._size = chain.backward(np.abs(payoffs), raised).messages[number]

    def excesses(self, floor: float, allowed: float) -> list[np.ndarray]:
        """Bound each vertex's excess, by group. That of the nearest vertex is given as inf."""
        excess, is_left = np.full(len(self._own), np.inf), (self._own != self._nearest).any((1, 2))
        for share in _SHARES:
            if len(left := np.flatnonzero(is_left & (excess > allowed))):
                excess[left] = np.minimum(excess[left], self._swept(left, share) - share * floor)
        return np.split(excess, self._starts[1:-1])

    def _swept(self, vertices: np.ndarray, share: float) -> np.ndarray:
        """Bound `value(v) - (1 - share) * value(w)`. The other groups are passed freely."""
        block, exact = self._chain.blocks[self._number], self._exact
        scope, shape = (_BATCH, *block.given, *block.own), (len(vertices), *block.shape)
        change = (self._own[vertices] - (1 - share) * self._nearest[vertices]).reshape(shape)
        others = self._is_other[vertices].reshape(shape[: 1 + len(block.given)])
        free = Message(pass_freely(block, exact.factor), exact.log)
        terms = (
            exact.times(Factor(scope, change), block.own),
            free.times(Factor(scope[: others.ndim], share * others)),
            self._size.times(Factor(scope, np.full(shape, tolerances.NEGLIGIBLE)), block.own),
        )
        within, log = terms[0].factor.scope, max(term.log for term in terms)
        tables = (term._replace(log=term.log - log).values(within) for term in terms)
        total = Message(Factor(within, reduce(np.add, tables)), log)
        return self._chain.outer_before(self._number, total).values((_BATCH,))
