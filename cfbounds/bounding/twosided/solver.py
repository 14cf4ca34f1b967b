"""The two-sided method."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from cfbounds.bounding.solvers.progress import Progress
from cfbounds.bounding.space.priors import Priors
from cfbounds.bounding.twosided.blocks import Choice
from cfbounds.bounding.twosided.sweeps import Chain


class TwoSided:
    def __init__(self, chain: Chain, quantities: np.ndarray, constants: np.ndarray) -> None:
        self.chain, self.quantities, self.constants = chain, quantities, constants
        self._start: list[Choice] | None = None

    def start(self):
        if self._start is None:
            self._start = [block.start() for block in self.chain.blocks]
        return self._start

    def maximize(self, weights: np.ndarray, slack: float) -> Iterator[Progress]:
        chain, offset = self.chain, float(weights @ self.constants)
        payoffs = weights @ self.quantities
        bound, worths = chain.backward(payoffs, [None] * len(chain.blocks))
        bound = float(bound.values())
        yield Progress(bound + offset)
        choices = list(self.start())
        best = -math.inf
        for sweep in range(30):

            def choose(number, mass):
                nonlocal bound
                gains = chain.gains(number, mass, worths[number])
                choices[number], most = chain.blocks[number].improve(
                    choices[number], gains, 3 + sweep * 3
                )
                if sweep == 0 and number == len(choices) - 1:
                    bound = min(bound, most)
                return choices[number]

            sums = chain.forward(choose)
            value = float(payoffs @ sums)
            yield Progress(
                bound + offset,
                self.quantities @ sums + self.constants,
                partial(self._priors, list(choices)),
            )
            if bound - value <= slack or value < best + 1e-9:
                return
            best = value
            _, worths = chain.backward(payoffs, choices)

    def _priors(self, choices: list[Choice]) -> Priors:
        pairs = zip(self.chain.blocks, choices, strict=True)
        return {block.district: prior for block, c in pairs if (prior := c.prior()) is not None}
