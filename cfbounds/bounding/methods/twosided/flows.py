"""A chain as a bilinear program, whose optimum is the sharp bound.

At each block let `mass[setting, context]` be the forward message, and `flow` the part of it that
goes to each cell. Each mass is linear in the flows of the block before, and so is the value. In a
real model

    flow[setting, context, cell] = mass[setting, context] * law[setting, cell],

with all the laws of a block from one prior. Without those products, and with each context's flows
held only to the marginals, this is the linear program whose value is the outer sweep's. The
products say that every context must use one and the same law, which is all that the sweep left out.
Branch and bound enforces them through McCormick's planes.

A slot may be left out, as `stakes` describes: its mass then earns at least what any model would. So
the program is a relaxation whichever slots are kept.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import limits, tolerances
from cfbounds.bounding.methods.twosided.blocks import Block, BlockPrior, SettingLimits
from cfbounds.bounding.methods.twosided.builder import ProgramBuilder
from cfbounds.bounding.methods.twosided.law_unknowns import LawUnknowns
from cfbounds.bounding.methods.twosided.stakes import Slots, Stakes
from cfbounds.bounding.methods.twosided.sweeps import Message
from cfbounds.inference.factors import UNIT, Factor, Scope


class Layer(NamedTuple):
    """The unknowns of one block, by slot. Slots of one setting that share a mass count as one.

    The `distinct` masses are `sums @ v`, over the unknowns before them.
    """

    number: int
    block: Block
    facts: SettingLimits
    settings: np.ndarray  # in order
    masses: np.ndarray
    laws: np.ndarray  # by (slot, cell), as the flows are; 0 marks none
    flows: np.ndarray
    distinct: np.ndarray
    sums: sparse.csr_array
    slots: sparse.csr_array  # marks the slots of each distinct mass


class Flows:
    """`costs @ v + rounding` is at least the chain's value at each point that real priors make.

    Slots are left out while their stakes sum to at most `left_out`. Raises `LimitError` if the
    others need more than `products` products.
    """

    def __init__(self, stakes: Stakes, left_out: float, products: int) -> None:
        self.chain = chain = stakes.chain
        self._stakes, self._to_spend = stakes, left_out
        self._builder = builder = ProgramBuilder(products)
        self.laws = LawUnknowns(builder, stakes)
        self.layers: list[Layer] = []
        self._exits: list[tuple[Slots, np.ndarray]] = []  # with a mark on those that are left out

        # Each row of `mass` gives one entry of the forward message in terms of the unknowns.
        scope: Scope = ()
        mass = builder.rows(np.zeros(1, dtype=int))
        for step in reversed(chain.steps):
            chain.clock.check()
            kernel = step.kernel
            if kernel is None:
                block = chain.blocks[step.block]
                whole = tuple(dict.fromkeys(block.given + scope))
                mass = self._pass(stakes.slots(step.block, whole), mass[self._places(scope, whole)])
                scope, kernel = whole + block.own, UNIT
            if not mass.nnz:  # every context from here on is left out
                break
            both = tuple(dict.fromkeys(scope + kernel.scope + step.scope))
            entries = np.broadcast_to(kernel.aligned(both), self.chain.shape(both)).ravel()
            where = self._places(step.scope, both), self._places(scope, both)
            shape = math.prod(self.chain.shape(step.scope)), mass.shape[0]
            mass, scope = sparse.csr_array((entries, where), shape=shape) @ mass, step.scope
            limits.check(mass.nnz, 200 * builder.products, "entries in one search")
        else:
            payoffs = chain.raised(stakes.payoffs)
            builder.costs += Message(Factor(scope, payoffs), chain.log).values(scope) @ mass
        self.laws.limit_gains()
        self.program, self.costs = builder.program(), builder.costs[: builder.size]
        self.rounding = tolerances.NEGLIGIBLE * float(np.abs(self.costs).sum())

    def given_away(self, priors: Sequence[BlockPrior]) -> float:
        """Return about how much the slots that were left out add to the value of some laws."""
        return self._stakes.given_away(priors, self._exits)

    def _choose(self, slots: Slots, reach: np.ndarray) -> np.ndarray:
        """Say which slots to keep. A block may spend an even share of what is left to spend."""
        facts = self._stakes.facts[slots.block]
        blocks_left = len(self.chain.blocks) - len(self._exits)
        is_open = np.any(_differ(facts.least, facts.most)[slots.setting], axis=1) & (reach > 0)
        stake = self._stakes.of(slots, reach) * is_open
        order, is_kept = np.argsort(stake), np.empty(len(stake), dtype=bool)
        is_kept[order] = np.cumsum(stake[order]) > self._to_spend / blocks_left
        self._to_spend = max(self._to_spend - stake @ ~is_kept, 0)
        self._exits.append((slots, is_open & ~is_kept))
        return is_kept

    def _pass(self, slots: Slots, mass: sparse.csr_array) -> sparse.csr_array:
        """Split the mass of each slot among the block's cells."""
        builder, number, setting = self._builder, slots.block, slots.setting
        facts, (count, cells) = self._stakes.facts[number], slots.outer.shape
        reach = mass @ builder.most
        is_kept = self._choose(slots, reach)
        is_exit = ~is_kept & (reach > 0)
        builder.costs += (slots.rest * is_exit) @ mass
        floors = facts.least[setting] * is_exit[:, None]
        row, cell = np.nonzero(floors)
        layout = floors[row, cell], (row * cells + cell, row)
        passed = sparse.csr_array(layout, shape=(count * cells, count)) @ mass
        chosen = np.flatnonzero(is_kept)
        if not len(chosen):
            return passed

        # Masses and flows are in units of the most that can reach their context, so contexts
        # whose masses are in proportion share an unknown. A random projection finds those.
        scaled = sparse.csr_array(sparse.diags_array(1 / reach[chosen]) @ mass[chosen])
        marks = np.random.default_rng(0).random((builder.width, 2))
        hashes = np.round(scaled @ marks / (10 * tolerances.ROUNDING)) @ [1, 1j]
        _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
        pairs, pair = np.unique(setting[chosen] * len(first) + kind, return_inverse=True)
        flows, masses = self._flows(
            number, facts, pairs // len(first), scaled[first], pairs % len(first)
        )
        if not facts.is_exact:  # the marginals alone would allow more than the outer sweep does
            slopes = np.column_stack([slots.outer[chosen] * (flows[pair] > 0), -slots.most[chosen]])
            sizes = np.abs(slopes).max(axis=1, keepdims=True)
            unknowns = np.column_stack([flows, masses])[pair]
            rows = builder.rows(unknowns, slopes / np.where(sizes > 0, sizes, 1))
            builder.require(rows, -np.inf, tolerances.ROUNDING)
        row, cell = np.nonzero(flows[pair])
        where = chosen[row] * cells + cell, flows[pair[row], cell]
        return passed + sparse.csr_array((reach[chosen][row], where), shape=passed.shape)

    def _flows(
        self,
        number: int,
        facts: SettingLimits,
        setting: np.ndarray,
        sums: sparse.csr_array,
        kind: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the unknown flows and masses of some contexts.

        Context `c` is in `setting[c]`, and its mass is the row `kind[c]` of `sums`.
        """
        builder = self._builder
        settings, slot = np.unique(setting, return_inverse=True)
        possible = facts.most[setting] > 0
        limits.check(possible.sum(), builder.products, "products in one search")
        masses = builder.new(sums @ builder.least, np.ones(sums.shape[0]))
        builder.require(sums - builder.rows(masses), 0, 0)
        distinct, masses, laws = masses, masses[kind], self.laws.add(number, settings)[slot]
        flows = np.zeros(possible.shape, dtype=int)
        flows[possible] = builder.multiply(masses[np.nonzero(possible)[0]], laws[possible])
        slots = sparse.csr_array((np.ones(len(kind)), (kind, np.arange(len(kind)))))
        block, earlier = self.chain.blocks[number], sums[:, : distinct[0]]
        self.layers.append(
            Layer(number, block, facts, setting, masses, laws, flows, distinct, earlier, slots)
        )

        # What is linear in a law also holds of its flows, with the mass in the place of 1.
        unknowns = np.column_stack([flows, masses])
        for slopes, low, high in zip(
            facts.rows, facts.low[setting].T, facts.high[setting].T, strict=True
        ):
            entries = slopes * possible
            is_range = _differ(low, high) & (entries.sum(axis=1) > 1)
            for end, least, most, keep in (
                (high, 0, 0, ~_differ(low, high) & (high > 0)),
                (high, -np.inf, 0, is_range),
                (low, 0, np.inf, is_range & (low > 0)),
            ):
                rows = builder.rows(unknowns[keep], np.column_stack([entries, -end])[keep])
                builder.require(rows, least, most)
        return flows, masses

    def _places(self, scope: Scope, within: Scope) -> np.ndarray:
        """Return, for each entry of a table over `within`, its place in one over `scope`."""
        shape = self.chain.shape(scope)
        places = Factor(scope, np.arange(math.prod(shape)).reshape(shape))
        return np.broadcast_to(places.aligned(within), self.chain.shape(within)).ravel()


def _differ(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Say which ranges are wider than rounding."""
    return high - low > tolerances.ROUNDING * high
