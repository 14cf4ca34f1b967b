"""Branch and bound on the flows, against the best of all the vertices and against witnesses.

A search that has found the best model cannot show a wrong cut. So here it is told to beat a value
just under one that is attained, and is not allowed to find anything better.
"""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

from cfbounds import Model
from cfbounds.bounding.methods.two_sided import solver_of
from cfbounds.bounding.methods.twosided import dominance, narrowing, table_limits
from cfbounds.bounding.methods.twosided.dominance import settle
from cfbounds.bounding.methods.twosided.narrowed_block import narrowed_to
from cfbounds.bounding.methods.twosided.refining import refine
from cfbounds.bounding.methods.twosided.regrets import lowered_bounds
from cfbounds.bounding.methods.twosided.solver import Maximisation
from cfbounds.clock import Clock
from tests.bounding.checks import for_seeds, question_of
from tests.bounding.small_networks import QUERIES, random_network

# Limits that make small tables take the descriptions which large ones get.
DESCRIPTIONS = {
    "as it comes": {},
    "generated columns": {"_DESCRIBED": -(10**6), "_LISTED": 0},
    "a core": {"_DESCRIBED": -(10**6), "_PRICED": 0, "_CORE": 40},
}


def searches(model, query):
    """Yield a search for each end, after its first ascents."""
    solver = solver_of(question_of(model, query))[0]
    solver.chain.clock = Clock(60)
    for payoffs in (solver.quantities[0], -solver.quantities[0]):
        search = Maximisation(solver, payoffs, 1e-7)
        list(itertools.islice(search.run(), 6))
        yield search


def blind_bounds(search, short, steps, witness):
    """Return the bounds of a search that stays `short` of the present value."""
    search.bound = search.chain.outer(search.payoffs).value
    search.value, search.best = search.value - short, witness
    search.ascend = lambda *_: ()
    return [search.bound for _ in itertools.islice(refine(search), steps)]


def chain_network(rng):
    """Return X -> A -> Y with ternary A, whose priors have few enough vertices to try them all."""
    tables = {"A": rng.dirichlet([1, 1, 1], 2), "Y": rng.dirichlet([1, 1], 3)}
    return Model("X -> A -> Y", tables={"X": [0.5, 0.5], **tables}), QUERIES[rng.integers(2)]


def best_vertices(search):
    """Return the highest value, and its priors, over every combination of the vertices."""
    choices = []
    for block, prior in zip(search.chain.blocks, search.best, strict=True):
        ((_, laws),) = table_limits.extreme_laws(getattr(block, "table", block))
        choices.append([prior._replace(law=law) for law in laws])
    every = itertools.product(*choices)
    valued = ((search.chain.backward(search.payoffs, own).value, own) for own in every)
    return max(valued, key=lambda pair: pair[0])


@pytest.mark.parametrize("description", DESCRIPTIONS)
@for_seeds(12)
def test_stages_never_pass_below_a_value_that_is_attained(description, rng):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in DESCRIPTIONS[description].items():
            patch.setattr(table_limits, name, value)
            patch.setattr(table_limits, "vertices", lambda _: None)
        for search in searches(*random_network(rng)):
            attained, short = search.value, 10.0 ** rng.integers(-6, -1)
            witness = search.best if rng.random() < 0.5 else search.solver.start
            assert min(blind_bounds(search, short, 16, witness), default=np.inf) >= attained - 1e-10


@for_seeds(6)
def test_every_bound_holds_of_the_best_of_all_vertices(rng):
    model, query = chain_network(rng)
    found = model.bounds(query, time_limit=60)
    for search, end in zip(searches(model, query), (found.upper, -found.lower), strict=True):
        best, start = best_vertices(search)[0], search.solver.start
        assert best == pytest.approx(end, abs=1e-6)
        assert min(lowered_bounds(search.chain, search.payoffs, start, best - 1e-3)) >= best - 1e-12
        search.value = best
        assert best - 1e-10 <= min(blind_bounds(search, 1e-5, 60, start)) <= best + 1e-4


def test_settling_keeps_a_best_model_and_often_leaves_one_vertex():
    settled = 0
    for seed in range(12):
        for search in searches(*chain_network(np.random.default_rng(seed))):
            best, priors = best_vertices(search)
            chain, payoffs = search.chain, search.payoffs
            for witness in (priors, search.solver.start):
                facts, forgone = settle(chain, payoffs, witness, best - 1e-3, 1e-8)
                pairs = zip(chain.blocks, facts, strict=True)
                narrowed = chain.with_blocks([narrowed_to(*pair, Clock()) for pair in pairs])
                assert forgone <= 1e-8
                assert narrowed.outer(payoffs).value + forgone >= best - 1e-12
                settled += all(np.allclose(own.least, own.most) for own in facts)
    assert settled >= 20


def test_masses_that_are_dear_to_narrow_keep_their_ranges(monkeypatch):
    """Each of the 1,600 masses at Y would take six transport problems of 40 by 40."""
    rng, batches = np.random.default_rng(0), []
    tables = {"A": rng.dirichlet(np.ones(40), 2), "Y": rng.dirichlet([1, 1], 40)}
    model = Model("X -> A -> Y", tables={"X": [0.5, 0.5], **tables})
    most = narrowing._Sweep.most

    def counted(sweep, slopes, layers):
        batches.append(slopes.shape[1] * (layers > 0))
        assert sum(batches) < 1000
        return most(sweep, slopes, layers)

    monkeypatch.setattr(narrowing._Sweep, "most", counted)
    search = next(searches(model, QUERIES[0]))
    for _ in refine(search):
        if batches:
            break
    assert batches


@for_seeds(20)
def test_a_narrowed_block_bounds_every_law_within_its_ranges(rng):
    """The last block has one cell, so there its upper limits are all used."""
    search = next(searches(chain_network(rng)[0], QUERIES[0]))
    for block, prior in zip(search.chain.blocks, search.best, strict=True):
        plain = block.setting_limits()
        least, most = (end + rng.random(end.shape) * (prior.law - end) for end in plain[:2])
        gains = rng.standard_normal((len(least), 1, least.shape[1]))
        narrowed = narrowed_to(block, plain._replace(least=least, most=most), Clock())
        for setting, bound in enumerate(narrowed.bound(gains, np.arange(len(least)))[:, 0]):
            exact = -linprog(
                -gains[setting, 0],
                np.vstack([plain.rows, -plain.rows]),
                np.append(plain.high[setting], -plain.low[setting]),
                bounds=np.column_stack([least[setting], most[setting] + 1e-15]),
            ).fun
            assert bound >= exact - 1e-9
            assert least.shape[1] > 1 or bound <= exact + 1e-9


def contradicting_findings(seed):
    """Return a chain whose findings contradict each other, so that its masses are below 1e-400."""
    links, rng = [f"L{number}" for number in range(120)], np.random.default_rng(seed)
    sticky, telling = [[1 - 1e-4, 1e-4], [2e-4, 1 - 2e-4]], [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]]
    graph = [" -> ".join(["X", *links, "Y"]), "X -> A -> Y", *(f"{n} -> S{n}" for n in links)]
    tables = {"X": [0.5, 0.5], "A": rng.dirichlet([1] * 5, 2), "Y": rng.dirichlet([1] * 4, (2, 5))}
    tables |= dict.fromkeys(links, sticky) | {f"S{name}": telling for name in links}
    seen = ", ".join(f"S{name}={number % 2}" for number, name in enumerate(links))
    return Model("; ".join(graph), tables=tables), f"P(Y(X=1)=1 | X=0, Y=0, {seen})"


def test_masses_that_underflow_do_not_pass_for_a_proof():
    """The first witness has 0.99265, and a later one has more."""
    model, query = contradicting_findings(1)
    found = model.bounds(query, time_limit=60)
    assert found.upper >= found.witnesses[1].evaluate(query) > 0.99999
    for search in searches(*contradicting_findings(0)):
        attained = search.value
        assert min(blind_bounds(search, 0.01, 4, search.best), default=np.inf) >= attained - 1e-10


@for_seeds(15)
def test_no_best_vertex_is_narrowed_away(rng):
    """Nothing is settled beforehand, so the search itself must choose among the vertices."""
    shapes = {"A": (2,), "B": (2,), "Y": (2, 2)}
    tables = {name: rng.dirichlet([1, 1], shape) for name, shape in shapes.items()}
    model = Model("X -> {A B} -> Y", tables={"X": [0.5, 0.5], **tables})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dominance, "_ENTRIES", 0)
        for search in searches(model, QUERIES[1]):
            attained = search.value
            assert min(blind_bounds(search, 1e-6, 20, search.best)) >= attained - 1e-10
