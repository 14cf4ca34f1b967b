"""Choose the variable at which a search on the flows splits a box.

A product's error needs both of its ranges to be wide, and a mass is wide because earlier laws are.
One split of an early law narrows many later masses at once. So each mass's fault is passed back, in
proportion to the widths that make up its own. Whether early or late splits pay more differs from
query to query, so that is learned as the search goes. No bound rests on any of this.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.flows import Layer
from cfbounds.optimize.relaxation import Box

_KEPT = 0.3  # the share of its blame that a mass keeps, beside passing it on
_HOPE = 0.25  # the gain expected of an untried kind of split, which counts as one split


class Blame:
    """Scores splits. A *kind* is the laws of one block, or its masses."""

    def __init__(self, blocks: int) -> None:
        self._gains, self._splits = np.full(2 * blocks, _HOPE), np.ones(2 * blocks)

    def scores(self, layers: Sequence[Layer], faults: np.ndarray, box: Box) -> np.ndarray:
        """Score each unknown, given the errors of its own products."""
        width, middle = box.most - box.least, (box.most + box.least) / 2
        scores, (on_flows, weights) = faults.copy(), np.zeros((2, len(faults)))
        rates = (self._gains / self._splits) ** 2
        for layer in reversed(layers):
            passed = on_flows[layer.flows] * (layer.flows > 0)
            by_law = middle[layer.masses, None] * width[layer.laws]
            by_mass = width[layer.masses, None] * middle[layer.laws]
            share = by_law / np.maximum(by_law + by_mass, tolerances.UNDERFLOW)
            np.add.at(scores, layer.laws, passed * share)
            np.add.at(scores, layer.masses, (passed * (1 - share)).sum(axis=1))
            earlier = width[: layer.distinct[0]]
            rate = scores[layer.distinct] / np.maximum(layer.sums @ earlier, tolerances.NEGLIGIBLE)
            on_flows[: len(earlier)] += earlier * (layer.sums.T @ rate)
            weights[layer.laws] = rates[2 * layer.number]
            weights[layer.distinct] = _KEPT * rates[2 * layer.number + 1]
        return np.where(width > tolerances.SIMPLEX, scores * weights, 0.0)

    def learn(self, layers: Sequence[Layer], unknown: int, gain: float) -> None:
        """Record what a split gained, from 0 to 1."""
        for layer in layers:
            is_kind = [unknown in layer.laws, unknown in layer.distinct]
            self._gains[2 * layer.number : 2 * layer.number + 2] += np.multiply(is_kind, gain)
            self._splits[2 * layer.number : 2 * layer.number + 2] += is_kind
