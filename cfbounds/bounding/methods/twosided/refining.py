"""Close the two-sided method's gap by branch and bound, on as much of the problem as it needs.

The outer sweep is loose in few places: in most slots the witness already does as well as a free
choice would. So the search goes in *stages*. Each keeps the slots with the highest stakes, and
leaves the others to the outer sweep; any such choice gives a proven bound. A stage ends when what
it left out holds the bound up, and hands on three things:

- the ranges of the laws that could still beat the witness, which make the next stage smaller;
- its open boxes, which the next stage takes as its first split;
- *rivals*: laws that gained much from what was left out, whose slots are kept from then on.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from cfbounds import limits
from cfbounds.bounding.methods.twosided.blame import Blame
from cfbounds.bounding.methods.twosided.blocks import BlockPrior, SettingLimits
from cfbounds.bounding.methods.twosided.dominance import settle
from cfbounds.bounding.methods.twosided.flows import Flows
from cfbounds.bounding.methods.twosided.narrowed_block import narrowed_to
from cfbounds.bounding.methods.twosided.narrowing import Narrowing
from cfbounds.bounding.methods.twosided.program_block import ProgramBlock
from cfbounds.bounding.methods.twosided.stakes import Stakes
from cfbounds.bounding.methods.twosided.sweeps import Message
from cfbounds.errors import LimitError
from cfbounds.optimize.branching import BranchAndBound, Region

if TYPE_CHECKING:
    from cfbounds.bounding.methods.twosided.solver import Maximisation

_ENTRIES = 2**21  # in one forward message, each of which is a row of a sparse matrix
_FEWEST_PRODUCTS, _MOST_PRODUCTS = 600, 200_000
_PRODUCTS_A_SECOND = 600  # of the allowance; a larger stage gets nowhere in that time
_GROWTH = 8  # of that limit, once the smaller stages can do no more
_STAGES = 100
_LEFT_OUT = 0.1  # the share of the gap that a stage leaves to the outer sweep
_FEW, _AFTER_SPLITS = 4, 0.1  # past so many boxes a stage is dear to repeat, so the share shrinks
_FINER = 0.6  # of that share, after a stage that closed little
_SPENT = 2.5  # a stage ends at a gap of this many times what it adds to the witness
_RIVAL = 1 / 3  # the share of the gap that what is left out must add to a rival
_LOOK_EVERY = 4  # relaxed points between looks at one, plus the looks in a row that found nothing
_EFFORT, _EXACT_EFFORT = 8, 100  # of an ascent from a relaxed point, and from an exact one
_HEED = 0.001  # the weight that a rival gives to the settings left out


def refine(search: Maximisation) -> Iterator[None]:
    """Lower the bound of a maximisation, and raise its value, until they meet."""
    with suppress(LimitError):
        limits.check(search.chain.schedule.largest, _ENTRIES, "entries in one step of a search")
        yield from _Stages(search).run()


class _Stages:
    """No model beats, by more than `forgone`, both the witness and all those within `facts`."""

    def __init__(self, search: Maximisation) -> None:
        self.search, self.blame = search, Blame(len(search.chain.blocks))
        self.facts, self.forgone = settle(
            search.chain, search.payoffs, self.witness, search.value, search.slack / 200
        )
        self.regions: list[tuple[float, list[SettingLimits]]] = []  # each with its bound
        self.rivals: list[list[BlockPrior]] = []

    @property
    def witness(self) -> list[BlockPrior]:
        assert self.search.best is not None
        return self.search.best

    def run(self) -> Iterator[None]:
        """Run stages. After one that closes little, leave out less, or else allow a larger one."""
        search, share, is_polished = self.search, _LEFT_OUT, False
        affordable = _PRODUCTS_A_SECOND * search.chain.clock.allowance
        products = first = int(np.clip(affordable, _FEWEST_PRODUCTS, _MOST_PRODUCTS))
        for _ in range(_STAGES):
            wanted = share * search.gap * (_AFTER_SPLITS if len(self.regions) > _FEW else 1)
            left_out = wanted = max(wanted, search.slack / 2)
            stakes, flows = self._stakes(), None
            while flows is None and left_out <= 2 * search.gap:
                try:
                    flows = Flows(stakes, left_out, products)
                except LimitError:
                    left_out *= 2
                yield
            before, is_cramped = search.gap, left_out > wanted
            if is_cramped and not is_polished:  # the witness may be the cheaper side to improve
                is_polished = True
                yield from itertools.islice(search.ascend(self.witness, None, _EXACT_EFFORT), 1)
            if flows is not None and search.gap > search.slack:
                yield from self._stage(flows, left_out, is_cramped)
            if search.gap < 0.9 * before:
                share = _LEFT_OUT
            elif not is_cramped:
                share *= _FINER
            elif (products := 2 * products) > _GROWTH * first:
                return

    def _stakes(self) -> Stakes:
        chain = self.search.chain
        pairs = zip(chain.blocks, self.facts, strict=True)
        narrowed = chain.with_blocks([narrowed_to(*pair, chain.clock) for pair in pairs])
        return Stakes(narrowed, self.search.payoffs, [self.witness, *self.rivals])

    def _stage(self, flows: Flows, left_out: float, is_cramped: bool) -> Iterator[None]:
        """Branch and bound until what was left out matters, but not before the root is narrowed."""
        search, margin = self.search, flows.rounding + self.forgone
        is_swept = not any(isinstance(block, ProgramBlock) for block in search.chain.blocks)
        tree = BranchAndBound(
            flows.program,
            flows.costs,
            flows.chain.clock,
            lambda point, pull: flows.laws.cuts(point, pull, left_out / 50),
            Narrowing(flows, self.blame) if is_swept else None,
        )
        tree.floor = search.value + 0.99 * search.slack - margin
        regions = [Region(bound, *flows.laws.ranges(facts)) for bound, facts in self.regions]
        spent, due, failures, at_root = 0.0, 0, 0, True
        for step, (bound, hint) in enumerate(tree.run(regions if len(regions) > 1 else ())):
            search.bound = min(search.bound, bound + margin)
            yield
            was_at_root, at_root, rivals = at_root, at_root and tree.is_narrowing, []
            is_due = was_at_root != at_root or step >= due - tree.is_exact * failures
            if hint is not None and is_due:
                laws, before = flows.laws.at(hint, self.witness), search.value
                backward = search.chain.backward(search.payoffs, laws).messages
                if tree.is_exact or failures % 2 == 0:
                    effort = _EXACT_EFFORT if tree.is_exact else _EFFORT
                    list(search.ascend(self.witness, backward, effort))
                failures = 0 if search.value > before + search.slack else failures + 1
                due, spent = step + _LOOK_EVERY + failures, flows.given_away(self.witness)
                least = max(_RIVAL * search.gap, 2 * left_out * is_cramped)
                self.rivals += (rivals := self._rivals(flows, laws, backward, least))
            is_spent = search.slack / 4 < spent and bound - search.value < _SPENT * spent
            has_failed = was_at_root and hint is None  # the solver would fail on the halves too
            if not at_root and (rivals or is_spent or has_failed):
                break
            tree.floor = search.value + 0.99 * search.slack - margin
        self._hand_on(flows, tree.regions())

    def _rivals(
        self, flows: Flows, laws: list[BlockPrior], backward: dict[int, Message], least: float
    ) -> list[list[BlockPrior]]:
        """Return those of two rivals that the stage lifts past the witness by more than `least`.

        One is the relaxed point's laws. The other is real priors near it, which show what the kept
        settings force on those that are left out.
        """
        real = _heedless(flows, self.witness, backward)
        short = self.search.value - flows.chain.backward(self.search.payoffs, real).value
        pairs = (real, short), (laws, 0.0)
        return [own for own, less in pairs if flows.given_away(own) - less > least]

    def _hand_on(self, flows: Flows, regions: Sequence[Region]) -> None:
        """Keep what a stage's open boxes say of the laws."""
        if regions:
            _, least, most = zip(*regions, strict=True)
            self.facts = flows.laws.within(np.min(least, axis=0), np.max(most, axis=0))
            self.regions = [
                (top + flows.rounding, flows.laws.within(*box)) for top, *box in regions
            ]


def _heedless(
    flows: Flows, priors: Sequence[BlockPrior], backward: dict[int, Message]
) -> list[BlockPrior]:
    """Improve some priors for these messages, with little heed for the settings left out."""
    chain, improved = flows.chain, list(priors)
    heed = [np.full((len(prior.law), 1), _HEED) for prior in priors]
    for part in flows.laws.parts:
        heed[part.block][part.settings] = 1

    def choose(number: int, forward: Message) -> BlockPrior:
        gains = heed[number] * chain.gains(number, forward, backward[number])
        improved[number] = chain.blocks[number].improve(priors[number], gains, 1)[0]
        return improved[number]

    chain.forward(choose)
    return improved
