"""Bounding problems drawn from a seed, in a form that cfbounds and every peer can read."""

import math
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

import cfbounds
from benchmarks.queries import Event, draw_events

Names = tuple[str, ...]

HIDDEN = "U"
# autobounds finds a variable in a parameter's name by substring, so names are single letters.
LETTERS = [letter for letter in string.ascii_uppercase if letter not in "EP" + HIDDEN]


@dataclass(frozen=True)
class Problem:
    """A graph with at most one hidden cause, its observed law, and a query.

    The query is the weighted sum of the probabilities of the conjunctions in `terms`, each given
    the `evidence`, which is about the actual world.
    """

    parents: Mapping[str, Names]  # causes before their effects
    sizes: Mapping[str, int]
    confounded: Names  # the children of the hidden cause
    factors: Mapping[Names, np.ndarray]  # by district, with the axes of `scope(district)`
    terms: tuple[tuple[float, tuple[Event, ...]], ...]
    evidence: tuple[Event, ...] = ()

    def scope(self, district: Names) -> Names:
        """Return a district's outside parents, and then its members."""
        return _scope(self.parents, district)

    @property
    def edges(self) -> list[str]:
        """The edges, with those of the hidden cause."""
        seen = [f"{parent} -> {name}" for name, above in self.parents.items() for parent in above]
        return seen + [f"{HIDDEN} -> {name}" for name in self.confounded]

    @property
    def joint(self) -> np.ndarray:
        """The observed law, with an axis for each variable."""
        return _product([(self.scope(d), f) for d, f in self.factors.items()], self.parents)

    @property
    def evidence_probability(self) -> float:
        """The probability of the evidence."""
        seen = {event.name: event.state for event in self.evidence}
        return float(self.joint[tuple(seen.get(name, slice(None)) for name in self.parents)].sum())

    @property
    def query(self) -> str:
        """The query, in the language of cfbounds."""
        given = " | " + ", ".join(map(written, self.evidence)) if self.evidence else ""
        return " + ".join(
            ("" if weight == 1 else f"{weight}*") + f"P({', '.join(map(written, events))}{given})"
            for weight, events in self.terms
        )

    def columns(self) -> dict[str, list]:
        """Return the observed law as a table, with the probabilities in the column "p"."""
        joint = self.joint
        cells = np.indices(joint.shape).reshape(joint.ndim, -1).tolist()
        return dict(zip(self.parents, cells, strict=True)) | {"p": joint.ravel().tolist()}


def written(event: Event) -> str:
    """Write an event, as both cfbounds and autobounds read it."""
    action = ",".join(f"{name}={state}" for name, state in event.action)
    return f"{event.name}({action})={event.state}" if action else f"{event.name}={event.state}"


def instrument(states: int, rng: np.random.Generator, levels: int | None = None) -> Problem:
    """The average effect of X on Y, with an instrument that has `levels` states or as many."""
    parents = {"Z": (), "X": ("Z",), "Y": ("X",)}
    sizes = {"Z": levels or states, "X": states, "Y": states}
    terms = tuple(
        (sign * y, (Event("Y", y, (("X", x),)),))
        for x, sign in ((1, 1), (0, -1))
        for y in range(1, states)
    )
    return Problem(parents, sizes, ("X", "Y"), _draw(parents, sizes, ("X", "Y"), rng), terms)


def chain(length: int, rng: np.random.Generator) -> Problem:
    """The probability that the first of a chain of binary variables is necessary for the last."""
    names = LETTERS[:length]
    parents = {name: tuple(names[:place][-1:]) for place, name in enumerate(names)}
    sizes = dict.fromkeys(names, 2)
    terms = ((1, (Event(names[-1], 0, ((names[0], 0),)),)),)
    evidence = Event(names[0], 1), Event(names[-1], 1)
    return Problem(parents, sizes, (), _draw(parents, sizes, (), rng), terms, evidence)


def confounded_chain(links: int, rng: np.random.Generator) -> Problem:
    """P(Y(X=1)=1), where X and the links on to Y share a hidden cause, and S affects each link."""
    confounded = ("X", *LETTERS[:links])
    parents: dict[str, Names] = {"X": (), "S": ("X",)}
    parents |= {name: (confounded[place], "S") for place, name in enumerate(confounded[1:])}
    parents["Y"] = confounded[-1:]
    sizes = dict.fromkeys(parents, 2)
    terms = ((1, (Event("Y", 1, (("X", 1),)),)),)
    return Problem(parents, sizes, confounded, _draw(parents, sizes, confounded, rng), terms)


def on_network(model: cfbounds.Model, rng: np.random.Generator) -> Problem:
    """A fresh query on a small network, cut down to the ancestors of what the query names."""
    asked, given = draw_events(model, rng)
    graph, tables = model.knowledge.graph, model.knowledge.tables
    kept = graph.sorted(graph.ancestors(event.name for event in given))
    letter = {name: LETTERS[place] for place, name in enumerate(kept)}

    def renamed(event: Event) -> Event:
        action = tuple((letter[name], state) for name, state in event.action)
        return Event(letter[event.name], event.state, action)

    return Problem(
        {letter[name]: tuple(letter[parent] for parent in graph.parents[name]) for name in kept},
        {letter[name]: len(model.states[name]) for name in kept},
        (),
        {(letter[name],): np.array(tables[name]) for name in kept},
        ((1, tuple(map(renamed, asked))),),
        tuple(map(renamed, given)),
    )


def _draw(
    parents: Mapping[str, Names],
    sizes: Mapping[str, int],
    confounded: Names,
    rng: np.random.Generator,
) -> dict[Names, np.ndarray]:
    """Draw the factors of a model with an explicit hidden cause, so that some model fits them."""
    sizes = {**sizes, HIDDEN: 4}

    def table(*names: str) -> tuple[Names, np.ndarray]:
        *rows, own = (sizes[name] for name in names)
        return names, rng.dirichlet(np.ones(own), math.prod(rows)).reshape(*rows, own)

    factors = {(n,): table(*parents[n], n)[1] for n in parents if n not in confounded}
    if confounded:
        tables = [table(HIDDEN), *(table(HIDDEN, *parents[name], name) for name in confounded)]
        factors[confounded] = _product(tables, _scope(parents, confounded))
    return factors


def _scope(parents: Mapping[str, Names], district: Names) -> Names:
    outside = (parent for name in district for parent in parents[name] if parent not in district)
    return (*dict.fromkeys(outside), *district)


def _product(tables: list[tuple[Names, np.ndarray]], kept: Iterable[str]) -> np.ndarray:
    axes = ",".join("".join(names) for names, _ in tables)
    return np.einsum(f"{axes}->{''.join(kept)}", *(table for _, table in tables))
