"""Lower the outer bound by what every good model must lose, with sweeps alone.

Let `b` be the outer message at a block, `U(s, z)` its best mean over the laws of the setting `s`,
and `m(s, z)` a model's own forward message. The outer bound exceeds the model's value by exactly

    sum over blocks of  regret,      regret = sum_{s, z} m(s, z) (U(s, z) - law[s] @ b(., s, z)).

No term is negative, so any lower limit on `m` gives a lower limit on a block's regret, once its
prior is optimised. And a model that beats the witness has little regret to spend, so its laws are
close to the best ones. That gives lower limits on the laws, and so on `m` further down. Each round
leaves less to spend, which tightens the next. Some best model is at a vertex of every prior, so
where those are listed, the ones that lose too much are ruled out altogether.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.blocks import Block, BlockPrior, best_and_loss
from cfbounds.bounding.methods.twosided.paired_block import PairedBlock
from cfbounds.bounding.methods.twosided.program_block import ProgramBlock
from cfbounds.bounding.methods.twosided.sweeps import Chain, Message, pass_freely

_MULTIPLIERS = np.array([1.0, 4.0, 30.0, 1000.0])  # in units of an entry's range over the gains'
_ENTRIES = 2**21  # in the transport problems of one block; a larger one keeps its plain limits
_PAYS = 0.9  # rounds go on while each leaves at most this share of the gap


def lowered_bounds(
    chain: Chain, payoffs: np.ndarray, priors: Sequence[BlockPrior], value: float
) -> Iterator[float]:
    """Yield ever lower proven bounds, given some `priors` that attain `value`."""
    if any(isinstance(block, ProgramBlock) for block in chain.blocks):
        return  # each of its transport problems would be a linear program
    outer, regrets = chain.outer(payoffs), np.zeros(len(chain.blocks))
    gap = outer.value - value

    def least_law(number: int, forward: Message) -> BlockPrior:
        block, backward, prior = chain.blocks[number], outer.messages[number], priors[number]
        gains = chain.gains(number, forward, backward)
        free = pass_freely(block, backward.factor)
        others = {*free.scope, *forward.factor.scope}.difference(block.given)
        best = forward.times(free, list(others), backward.log).values(block.given)
        best = np.broadcast_to(best, block.shape[: len(block.given)]).ravel()
        rounding = tolerances.NEGLIGIBLE * (np.abs(best).sum() + abs(value))
        if best.sum() - np.vdot(gains, prior.law) > regrets[number] + (1 - _PAYS) ** 3 * gap:
            most = block.most(prior, gains)
            regrets[number] = max(regrets[number], best.sum() - most - rounding)
        to_spend = outer.value - value - regrets.sum() + regrets[number] + rounding
        least = _least_entries(block, gains, best - to_spend)
        if isinstance(block, PairedBlock):
            least = np.maximum(least, block.least_at_vertices(gains, best, to_spend))
        return prior._replace(law=least)

    before = math.inf
    while 0 < gap <= _PAYS * before:
        chain.forward(least_law)
        before, gap = gap, outer.value - value - regrets.sum()
        yield value + max(gap, 0)


def _least_entries(block: Block, gains: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Return lower limits on each setting's law, given that it gains at least `needed`.

    For any `t >= 0`: `law[c] >= t * needed - max over laws of (t * gains @ law - law[c])`.
    """
    (settings, cells), (least, highest, *_) = gains.shape, block.setting_limits()
    if gains.size * cells * len(_MULTIPLIERS) > _ENTRIES:
        return least
    index = np.arange(settings)
    most, loss = best_and_loss(block, gains)
    spread = most + loss
    is_bound = spread > np.maximum(most - needed, tolerances.SOLVED * np.abs(most))
    if not is_bound.any():
        return least
    units = (highest - least) * (is_bound / np.where(is_bound, spread, 1))[:, None]
    multipliers = units[:, None] * _MULTIPLIERS[:, None]  # by (setting, multiplier, cell)
    charged = multipliers[..., None] * gains[:, None, None] - np.eye(cells)
    bounds = block.bound(charged.reshape(settings, -1, cells), index).reshape(settings, -1, cells)
    floors = multipliers * needed[:, None, None]
    rounding = tolerances.ROUNDING * np.abs(floors)
    return np.maximum(least, (floors - bounds - rounding).max(axis=1))
