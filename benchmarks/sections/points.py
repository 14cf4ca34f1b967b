"""Point values beside pyAgrum, and how their time grows."""

import copy
from collections.abc import Iterator

from benchmarks.child import Work
from benchmarks.ladders import Ladder
from benchmarks.markdown import NOTHING, duration, ratio, table
from benchmarks.measuring import measure
from benchmarks.settings import Settings

ENGINES = ("LazyPropagation", "VariableElimination")
_CAP = 30


def building(ladder: Ladder) -> Work:
    """Return the work of building the model."""
    return lambda: len(ladder.model().variables)


def inference(ladder: Ladder) -> Work:
    """Return the work of answering the query, from its text, on a model that is already built."""
    model, query = ladder.model(), ladder.query
    return lambda: copy.copy(model).evaluate(query)


def report(settings: Settings) -> Iterator[str]:
    """Yield the section."""
    yield "## Point values"
    yield (
        "Each binary variable depends on the two before it, and has four response functions. The "
        "query asks about the last, under an action on the fourth, given five observations. "
        "Building is timed apart, and is not in the ratio. The time of cfbounds includes parsing "
        "the query and making its twin network. That of pyAgrum is inference alone, on one thread, "
        f"on a twin network built for it, by the faster of {' and '.join(ENGINES)}."
    )
    rows = []
    for length in (20,) if settings.quick else (20, 100, 1000):
        ladder = Ladder.draw(length, settings.rng(f"ladder {length}"))
        ours = measure(inference, ladder, cap=_CAP)
        tried = [measure("benchmarks.peers.twin:inference", ladder, e, cap=_CAP) for e in ENGINES]
        peer = min((m for m in tried if not m.failure), key=lambda m: m.seconds, default=tried[0])
        apart = NOTHING if ours.failure or peer.failure else f"{abs(ours.answer - peer.answer):.0e}"
        jobs = building, "benchmarks.peers.twin:building"
        built = [measure(job, ladder, cap=_CAP).cells[0] for job in jobs]
        faster = ratio(peer.seconds, ours.seconds)
        rows.append((f"{length:,}", *ours.cells, *peer.cells, faster, apart, *built))
    header = "Variables", "cfbounds", "Memory", "pyAgrum", "Memory", "Ratio", "Answers differ by"
    yield table((*header, "Building the model", "Building the twin"), rows)

    rows = []
    for length in (100, 1000) if settings.quick else (1000, 10_000):
        ours = measure(inference, Ladder.draw(length, settings.rng(f"ladder {length}")), cap=_CAP)
        rows.append((f"{length:,}", *ours.cells, duration(1000 * ours.seconds / length)))
    yield table(("Variables", "cfbounds", "Memory", "For each 1,000 variables"), rows)
