"""Sweeps along a schedule: a backward message from the payoff, and a forward one from the roots.

A schedule writes the query's sums as one line of steps. Each step multiplies by a known kernel, or
by the law of a block, and sums some nodes out. With `b` the backward message, a block gives

    under a real prior:  b(setting, context) <- sum_c law[setting, c] b(c, setting, context)
    in the outer sweep:  b(setting, context) <- the maximum of that sum over the setting's laws.

Kernels and laws are not negative, so every step is monotone in `b`. By induction the outer
message is at least the message of every model, and its last value is an upper bound. It is loose
only in that each setting and context picks a law of its own. See docs/networks.md.

The forward message is the product of the remaining steps. The value is linear in each block's law,
with the product of the two messages as its coefficients: the block's gains.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from cfbounds import tolerances
from cfbounds.bounding.compile.feasible_set import FeasibleSet
from cfbounds.bounding.methods.twosided.blocks import Block, BlockPrior
from cfbounds.bounding.methods.twosided.paired_block import PairedBlock, is_paired
from cfbounds.bounding.methods.twosided.program_block import ProgramBlock
from cfbounds.bounding.methods.twosided.restricted_block import RestrictedBlock
from cfbounds.bounding.methods.twosided.schedule import Schedule, other_schedules
from cfbounds.bounding.methods.twosided.table_block import TableBlock, is_one_table
from cfbounds.clock import Clock
from cfbounds.inference.elimination import eliminate
from cfbounds.inference.factors import UNIT, Factor, Scope, product
from cfbounds.inference.network import FreeFactor, Network

_SCALE = 1e6  # a table is rescaled once its largest entry is this far from 1
_LARGEST_LOG = 700  # whose exponential is still finite
_JOINED = 4  # known factors; more than these could underflow in a plain product


class Message(NamedTuple):
    """`factor` times `exp(log)`, which keeps long sweeps from underflowing."""

    factor: Factor
    log: float

    @classmethod
    def of(cls, factor: Factor, log: float) -> Message:
        """Move any extreme scale from the table into the logarithm."""
        largest = float(np.abs(factor.table).max())
        if largest == 0 or 1 / _SCALE < largest < _SCALE:
            return cls(factor, log)
        scaled = Factor(factor.scope, np.asarray(factor.table / largest))
        return cls(scaled, log + math.log(largest))

    def times(self, other: Factor, drop: Sequence[int] = (), log: float = 0.0) -> Message:
        """Multiply by `other * exp(log)` and sum out `drop`."""
        return Message.of(product(self.factor, other, drop), self.log + log)

    def values(self, scope: Scope = ()) -> np.ndarray:
        """Return the true numbers, to broadcast over `scope`."""
        return self.factor.aligned(scope) * math.exp(min(self.log, _LARGEST_LOG))


class Backward(NamedTuple):
    """A backward sweep: its last message, and the one that reached each numbered block."""

    total: Message
    messages: dict[int, Message]

    @property
    def value(self) -> float:
        """The last message, as a number."""
        return float(self.total.values())


class Step(NamedTuple):
    """Multiply by a known `kernel`, or pass the numbered `block`; `scope` is what comes in."""

    scope: Scope
    drop: Scope
    kernel: Factor | None = None
    block: int = -1


def make_block(
    feasible: FeasibleSet, network: Network, free: FreeFactor, own: Scope, clock: Clock
) -> Block:
    """Return the quickest kind of block that describes a free factor exactly."""
    if feasible.component(free.district) is not None or not is_one_table(network, free, own):
        return ProgramBlock(feasible, network, free, own, clock)
    if free.district[0] in feasible.forbidden:
        return RestrictedBlock(feasible, network, free, clock)
    block = TableBlock(feasible, network, free, clock)
    return PairedBlock(block) if is_paired(block) else block


def law_factor(block: Block, prior: BlockPrior) -> Factor:
    """Return a block's law as a factor."""
    return Factor(block.given + block.own, prior.law.reshape(block.shape))


def pass_freely(block: Block, message: Factor) -> Factor:
    """Pass a block as if it could choose anew in every setting and context: an upper bound."""
    seen = tuple([node for node in block.given if node in message.scope])
    context = tuple([node for node in message.scope if node not in block.given + block.own])
    sizes = dict(zip(message.scope, message.table.shape, strict=True))
    sizes.update(zip(block.given + block.own, block.shape, strict=True))
    shapes = [[sizes[node] for node in part] for part in (seen, context, block.own)]
    gains = np.empty([size for shape in shapes for size in shape])
    gains[...] = message.aligned(seen + context + block.own)
    settings = block.shape[: len(block.given)]
    index = np.zeros(settings, dtype=np.intp)
    if seen:
        index += Factor(seen, np.arange(math.prod(shapes[0])).reshape(shapes[0])).aligned(
            block.given
        )
    bounds = block.bound(gains.reshape([math.prod(shape) for shape in shapes]), index.ravel())
    return Factor(block.given + context, bounds.reshape((*settings, *shapes[1])))


class Chain:
    """A network as one line of steps. Blocks are numbered as the network's free factors are.

    A sweep takes one payoff for each state of the `selector`. Its value is the sum of the payoffs
    times the selector's sums, times `exp(log)`.
    """

    def __init__(
        self,
        feasible: FeasibleSet,
        network: Network,
        selector: int,
        schedule: Schedule,
        clock: Clock,
        blocks: Sequence[Block] = (),
    ) -> None:
        self.feasible, self.network, self.schedule = feasible, network, schedule
        self.selector, self.clock, self.log = selector, clock, 0.0
        self.sizes = {node: len(domain) for node, domain in network.domains.items()}
        self.steps: list[Step] = []
        made = dict(enumerate(blocks))
        factors = dict(enumerate(network.known))
        count = len(factors)
        scope: Scope = (selector,)
        for move in schedule.moves:
            clock.check()
            parts = [factors.pop(index) for index in move.factors]
            if not move.carries:
                factors[count], count = self._joined(parts, move.nodes), count + 1
                continue
            if parts or move.free is None:
                drop, kernel = move.nodes if move.free is None else (), self._joined(parts, ())
                self.steps.append(Step(scope, drop, kernel))
                scope = tuple([n for n in dict.fromkeys(scope + kernel.scope) if n not in drop])
            if move.free is not None:
                if move.free not in made:
                    free = network.free[move.free]
                    made[move.free] = make_block(feasible, network, free, move.nodes, clock)
                block = made[move.free]
                self.steps.append(Step(scope, block.own, block=move.free))
                scope = tuple([n for n in dict.fromkeys(block.given + scope) if n not in block.own])
        self.steps.append(Step((), (), self._joined(list(factors.values()), ())))
        self.blocks = [made[number] for number in range(len(made))]
        self._kernels_log = self.log

    def others(self) -> Iterator[Chain]:
        """Yield the same network on other schedules, each of which relaxes it in another way."""
        if any(isinstance(block, ProgramBlock) for block in self.blocks):
            return  # each sweep is too dear
        network, selector, clock = self.network, self.selector, self.clock
        for schedule in other_schedules(network, selector, self.schedule, clock):
            passes = (move for move in schedule.moves if move.free is not None)
            if any(move.nodes != self.blocks[move.free or 0].own for move in passes):
                continue  # where variables feed each other, a block may be passed without its nodes
            chain = Chain(self.feasible, network, selector, schedule, clock, self.blocks)
            chain.log += self.log - self._kernels_log
            yield chain

    def with_blocks(self, blocks: Sequence[Block]) -> Chain:
        """Return the same steps with other blocks for the same nodes."""
        chain = copy.copy(self)
        chain.blocks = list(blocks)
        return chain

    def shape(self, scope: Scope) -> list[int]:
        """Return the shape of a table over some nodes."""
        return [self.sizes[node] for node in scope]

    def outer(self, payoffs: np.ndarray) -> Backward:
        """Return the outer sweep, whose value is a proven bound."""
        return self.backward(self.raised(payoffs), [None] * len(self.blocks))

    def raised(self, payoffs: np.ndarray) -> np.ndarray:
        """Raise each payoff by more than rounding can take from it in one sweep.

        The value is a sum of products, each of one payoff and of factors that are not negative.
        Rounding changes each product by a share that grows with the steps and with the size of the
        logarithms. So it acts as a small change of each payoff, however rare the evidence.
        """
        operations = len(self.sizes) + len(self.steps) + abs(self.log) + abs(self._kernels_log)
        return payoffs + tolerances.SUM_ROUNDING * operations * np.abs(payoffs)

    def backward(self, payoffs: np.ndarray, priors: Sequence[BlockPrior | None]) -> Backward:
        """Sweep from the payoffs to the roots. A block whose prior is None is passed freely."""
        last = Message.of(Factor((self.selector,), payoffs), self.log)
        return self._back(last, self.steps, priors)

    def outer_before(self, number: int, message: Message) -> Message:
        """Take a message that has passed a block through the rest of the outer sweep.

        Nodes that are not the network's stay in it, so it can hold a batch of messages.
        """
        place = [step.block for step in self.steps].index(number)
        return self._back(message, self.steps[place + 1 :], [None] * len(self.blocks)).total

    def _back(
        self, message: Message, steps: Sequence[Step], priors: Sequence[BlockPrior | None]
    ) -> Backward:
        messages = {}
        for step in steps:
            self.clock.check()
            if step.kernel is not None:
                message = message.times(step.kernel, step.drop)
                continue
            messages[step.block] = message
            block, prior = self.blocks[step.block], priors[step.block]
            if prior is None:
                message = Message.of(pass_freely(block, message.factor), message.log)
            else:
                message = message.times(law_factor(block, prior), step.drop)
        return Backward(message, messages)

    def forward(self, choose: Callable[[int, Message], BlockPrior]) -> np.ndarray:
        """Return the selector's sums. `choose` gets each block's number and the message at it."""
        message = Message(UNIT, 0.0)
        for step in reversed(self.steps):
            self.clock.check()
            factor = step.kernel
            if factor is None:
                factor = law_factor(self.blocks[step.block], choose(step.block, message))
            drop = [n for n in {*message.factor.scope, *factor.scope} if n not in step.scope]
            message = message.times(factor, drop)
        return Message(message.factor, message.log + self.log).values((self.selector,))

    def gains(self, number: int, forward: Message, backward: Message) -> np.ndarray:
        """Return what each entry of a block's law adds to the value, by (setting, cell)."""
        block = self.blocks[number]
        scope = block.given + block.own
        drop = [n for n in {*forward.factor.scope, *backward.factor.scope} if n not in scope]
        gains = np.empty(block.shape)
        gains[...] = forward.times(backward.factor, drop, backward.log).values(scope)
        return gains.reshape(math.prod(block.shape[: len(block.given)]), -1)

    def normalize(self) -> None:
        """Set `log` so that the sums together are at most 1, where only their ratios matter."""
        most = self.outer(np.ones(self.sizes[self.selector])).total
        if most.factor.table > 0:
            self.log -= most.log + math.log(most.factor.table)

    def keeps_precision(self, priors: Sequence[BlockPrior]) -> bool:
        """Say whether a sweep agrees with exact elimination, which cannot underflow."""
        laws = [law_factor(*pair) for pair in zip(self.blocks, priors, strict=True)]
        logs = eliminate([*self.network.known, *laws], (self.selector,), self.clock)
        exact = np.exp(logs + self.log - self._kernels_log)
        swept = self.forward(lambda number, _: priors[number])
        return np.allclose(swept, exact, rtol=tolerances.SOLVED, atol=0)

    def _joined(self, parts: list[Factor], drop: Scope) -> Factor:
        """Multiply known factors and sum out `drop`. Their scale goes into `log`."""
        if len(parts) <= _JOINED:
            *small, large = sorted(parts, key=lambda part: part.table.size) or [UNIT]
            if small or drop:
                joined = Message.of(reduce(product, small, UNIT), 0.0).times(large, drop)
            else:
                joined = Message.of(large, 0.0)
        else:
            keep = tuple({n: None for part in parts for n in part.scope if n not in drop})
            logs = eliminate(parts, keep, self.clock)
            largest = float(logs.max()) if logs.max() > -np.inf else 0.0
            joined = Message(Factor(keep, np.asarray(np.exp(logs - largest))), largest)
        self.log += joined.log
        return joined.factor
