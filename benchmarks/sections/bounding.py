"""Bounds beside autobounds and the textbook program."""

import math
from collections.abc import Iterator

import cfbounds
from benchmarks import problems
from benchmarks.child import Work
from benchmarks.markdown import NOTHING, ratio, table
from benchmarks.measuring import Measure, measure
from benchmarks.problems import HIDDEN, Problem
from benchmarks.settings import Settings, network_name

PEERS = ("autobounds", "textbook")
_SMALL_NETWORKS = 4
_MOST_CELLS = 10**6  # in the joint law of a small network


def prepare(problem: Problem) -> Work:
    """Return the work of building the model from plain values, and bounding the query."""
    graph, query = "; ".join([*problem.parents, *problem.edges]), problem.query
    columns = problem.columns() if problem.confounded else None

    def work() -> tuple[float, float, float]:
        if columns:
            data = cfbounds.read_data(columns, probability="p")
            model = cfbounds.Model(graph, latent=HIDDEN, data=data)
        else:
            model = cfbounds.Model(graph, tables={n: t for (n,), t in problem.factors.items()})
        found = model.bounds(query)
        return found.lower, found.upper, found.gap

    return work


def report(settings: Settings) -> Iterator[str]:
    """Yield the section."""
    yield "## Bounds beside the peers"
    yield (
        "Each time runs from building the model to both bounds, without imports, and each solver "
        "stops at a gap of 1e-6. The ratio is the peer's time over that of cfbounds. autobounds is "
        "the older copy inside causalboundingengine, with its program solved by SCIP. The textbook "
        "program lists every response function of the districts that the query leaves free, and "
        "goes to HiGHS through cvxpy if it is linear, or else to SCIP. Both peers are handed each "
        "district's factor and the probability of the evidence, which keeps their constraints "
        "linear. On a network, all three get only the ancestors of the query, and a query is drawn "
        "again if the tables fix its value."
    )
    ours_rows: list[tuple] = []
    peer_rows: dict[str, list[tuple]] = {peer: [] for peer in PEERS}
    for name, problem in _problems(settings):
        ours = measure(prepare, problem, cap=30)
        found = [NOTHING] * 2
        if not ours.failure:
            found = "[{:.6f}, {:.6f}]".format(*ours.answer), f"{ours.answer[2]:.0e}"
        ours_rows.append((name, *ours.cells, *found))
        for peer, rows in peer_rows.items():
            theirs = measure(f"benchmarks.peers.{peer}:prepare", problem, cap=settings.cap)
            rows.append((name, ours.cells[0], *theirs.cells, *compare(ours, theirs, settings.cap)))
    yield table(("Problem", "cfbounds", "Memory", "Bounds", "Gap"), ours_rows)
    for peer, rows in peer_rows.items():
        yield table(("Problem", "cfbounds", peer, "Memory", "Ratio", "Bounds differ by"), rows)


def compare(ours: Measure, theirs: Measure, cap: float) -> tuple[str, str]:
    """Return the ratio of the times, and the greater distance between matching bounds."""
    if ours.failure or theirs.failure:
        beyond = theirs.timed_out and not ours.failure
        return f"over {ratio(cap, ours.seconds)}" if beyond else NOTHING, NOTHING
    apart = max(abs(ours.answer[end] - theirs.answer[end]) for end in (0, 1))
    return ratio(theirs.seconds, ours.seconds), f"{apart:.0e}"


def _problems(settings: Settings) -> Iterator[tuple[str, Problem]]:
    quick = settings.quick
    for states in (2,) if quick else (2, 3, 4, 6):
        name = f"instrument, {states} states each"
        yield name, problems.instrument(states, settings.rng(name))
    for length in (4,) if quick else (4, 5):
        name = f"binary chain of {length}"
        yield name, problems.chain(length, settings.rng(name))
    links = 2 if quick else 5
    name = f"confounded chain, {links} links"
    yield name, problems.confounded_chain(links, settings.rng(name))
    smallest = sorted(settings.networks, key=lambda path: path.stat().st_size)
    for path in smallest[: 1 if quick else _SMALL_NETWORKS]:
        model, rng = cfbounds.load(path), settings.rng(f"peers on {path.name}")
        if math.prod(map(len, model.states.values())) > _MOST_CELLS:
            continue
        drawn = (problems.on_network(model, rng) for _ in range(20))
        if problem := next((p for p in drawn if _is_open(p)), None):
            yield f"{network_name(path)}, {len(problem.parents)} variables", problem


def _is_open(problem: Problem) -> bool:
    lower, upper, _ = prepare(problem)()
    return upper - lower > 1e-6
