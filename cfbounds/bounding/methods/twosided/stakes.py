"""What a search gives away by leaving a slot to the outer sweep.

A *slot* is a setting of a block with one context. Every law there is at least the setting's
`floors`, so that part of a slot's mass can be passed on without any product. If the slot is left
out, the rest of its mass earns at once what the outer sweep would give it:

    rest = (the outer message after the block) - floors @ (the outer message before it).

No model earns more. The slot's *stake* estimates by how much that overstates the models that
matter. It only guides the choice of slots, and no bound rests on it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cfbounds import limits
from cfbounds.bounding.methods.twosided.blocks import BlockPrior
from cfbounds.bounding.methods.twosided.sweeps import Chain, Message, pass_freely
from cfbounds.inference.factors import Factor, Scope

_LOG = 300  # of a message's scale; a search has plain numbers, which must not underflow
_UNREACHED = 1e-4  # the share of its reach that a slot counts with, if a reference avoids it


class _Reference(NamedTuple):
    """Some priors, with the messages that reach each block under them."""

    priors: Sequence[BlockPrior]
    forward: dict[int, Message]
    backward: dict[int, Message]

    @classmethod
    def of(cls, chain: Chain, payoffs: np.ndarray, priors: Sequence[BlockPrior]) -> _Reference:
        forward: dict[int, Message] = {}

        def record(number: int, message: Message) -> BlockPrior:
            forward[number] = message
            return priors[number]

        chain.forward(record)
        return cls(priors, forward, chain.backward(payoffs, priors).messages)


class Slots(NamedTuple):
    """One block's slots, in the order of a table over `scope`. Values are for a unit of mass."""

    block: int
    scope: Scope
    setting: np.ndarray
    outer: np.ndarray  # the outer message, by (slot, cell)
    most: np.ndarray  # its best mean
    rest: np.ndarray


class Stakes:
    """The slots of a chain, with their stakes for some `references`; the first is the witness."""

    def __init__(
        self, chain: Chain, payoffs: np.ndarray, references: Sequence[Sequence[BlockPrior]]
    ) -> None:
        self.chain, self.payoffs, self.witness = chain, payoffs, references[0]
        self.facts = [block.setting_limits() for block in chain.blocks]
        self._outer, self._worst = (chain.outer(sign * payoffs).messages for sign in (1, -1))
        logs = [abs(own.log) for own in (*self._outer.values(), *self._worst.values())]
        limits.check(int(max(logs, default=0)), _LOG, "factors of e in the scale of a search")
        self._references = [_Reference.of(chain, payoffs, priors) for priors in references]
        self._slots: dict[int, Slots] = {}
        self._rates: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def slots(self, number: int, scope: Scope) -> Slots:
        """Return the slots of a block, given its parents and then the nodes of its context."""
        if number not in self._slots:
            floors, own = self.facts[number].least, self.chain.blocks[number].own
            most = self._freely(number, self._outer[number], scope)
            outer = self._flat(self._outer[number], scope + own).reshape(len(most), -1)
            setting = np.arange(len(most)) // (len(most) // len(floors))
            rest = most - (floors[setting] * outer).sum(axis=1)
            self._slots[number] = Slots(number, scope, setting, outer, most, rest)
        return self._slots[number]

    def of(self, slots: Slots, reach: np.ndarray) -> np.ndarray:
        """Return each slot's stake, given the most mass that can reach it."""
        number, scope = slots.block, slots.scope
        if number not in self._rates:
            worst, floors = self._worst[number], self.facts[number].least
            loss = self._freely(number, worst, scope) - self._earned(number, worst, scope, floors)
            shortfalls = [self._shortfall(own, slots) for own in self._references]
            self._rates[number] = np.max(shortfalls, axis=0), slots.rest + loss
        shortfall, spread = self._rates[number]
        at_most = np.maximum(spread, 0) * reach  # a rival may since have been ruled out
        return np.minimum(shortfall, at_most) + _UNREACHED * at_most

    def gains(self, number: int) -> np.ndarray:
        """Return a block's gains at the witness."""
        _, forward, backward = self._references[0]
        return self.chain.gains(number, forward[number], backward[number])

    def given_away(
        self, priors: Sequence[BlockPrior], exits: Sequence[tuple[Slots, np.ndarray]]
    ) -> float:
        """Return about how much it adds to the value of some laws if the marked slots exit."""
        reference = _Reference.of(self.chain, self.payoffs, priors)
        return sum(float(self._shortfall(reference, slots) @ is_exit) for slots, is_exit in exits)

    def _shortfall(self, reference: _Reference, slots: Slots) -> np.ndarray:
        """Return by how much some priors fall short of each slot's `rest`, times their mass."""
        (priors, forward, backward), number = reference, slots.block
        above_floors = priors[number].law - self.facts[number].least
        earned = self._earned(number, backward[number], slots.scope, above_floors)
        return np.maximum(slots.rest - earned, 0) * self._flat(forward[number], slots.scope)

    def _freely(self, number: int, backward: Message, scope: Scope) -> np.ndarray:
        """Return the message after a block is passed freely, by slot."""
        passed = pass_freely(self.chain.blocks[number], backward.factor)
        return self._flat(Message(passed, backward.log), scope)

    def _earned(self, number: int, backward: Message, scope: Scope, law: np.ndarray) -> np.ndarray:
        """Return what a block's law earns of a message, by slot."""
        block = self.chain.blocks[number]
        factor = Factor(block.given + block.own, law.reshape(block.shape))
        return self._flat(backward.times(factor, block.own), scope)

    def _flat(self, message: Message, scope: Scope) -> np.ndarray:
        return np.broadcast_to(message.values(scope), self.chain.shape(scope)).ravel()
