"""pyAgrum's exact inference, on a twin network that is built here.

Its own `counterfactual()` is not used: it keeps each noise's posterior apart, which is wrong
when the evidence is partial.
"""

import numpy as np
import pyagrum as gum

from benchmarks.child import Work
from benchmarks.ladders import RULES, Ladder


def build(ladder: Ladder) -> gum.BayesNet:
    """Return both worlds with their shared noise. The variables before the action are merged."""
    network = gum.BayesNet()
    rules = np.array([[[rule(a, b) for rule in RULES.values()] for b in (0, 1)] for a in (0, 1)])
    outputs = np.eye(2)[rules].ravel().tolist()

    def add(name: str, size: int, parents: list[str], table: list[float]) -> None:
        network.add(gum.RangeVariable(name, "", 0, size - 1))
        for parent in reversed(parents):  # the first arc is the axis that changes fastest
            network.addArc(parent, name)
        network.cpt(name).fillWith(table)

    def twin(place: int) -> str:
        return f"{'W' if place >= ladder.CAUSE else 'V'}{place}"

    for place, prior in enumerate(ladder.priors):
        if place < 2:
            add(f"V{place}", 2, [], prior)
            continue
        add(f"N{place}", len(RULES), [], prior)
        add(f"V{place}", 2, [f"V{place - 2}", f"V{place - 1}", f"N{place}"], outputs)
        if place == ladder.CAUSE:
            add(twin(place), 2, [], [1, 0])
        elif place > ladder.CAUSE:
            add(twin(place), 2, [twin(place - 2), twin(place - 1), f"N{place}"], outputs)
    return network


def building(ladder: Ladder) -> Work:
    """Return the work of building the twin network."""
    return lambda: build(ladder).size()


def inference(ladder: Ladder, engine: str) -> Work:
    """Return the work of answering the query on a network that is already built."""
    network, target = build(ladder), f"W{len(ladder.priors) - 1}"

    def work() -> float:
        solver = getattr(gum, engine)(network)
        solver.setNumberOfThreads(1)
        solver.setEvidence(ladder.evidence)
        solver.addTarget(target)
        solver.makeInference()
        return solver.posterior(target)[1]

    return work
