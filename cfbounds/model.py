"""The discrete model that users hold. It only delegates."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from cfbounds import formats
from cfbounds.formats import parts
from cfbounds.formats.graphs import to_networkx
from cfbounds.immutable import Immutable
from cfbounds.inference.laws import Laws
from cfbounds.inference.point import point_value
from cfbounds.knowledge.knowledge import Knowledge, assemble
from cfbounds.knowledge.tables import chancy_rows
from cfbounds.language.resolve import read_query

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from cfbounds.analysis import batches, surveys
    from cfbounds.analysis.convex import program
    from cfbounds.analysis.formulas import formula as formulas
    from cfbounds.analysis.inspection.sampling import Seed
    from cfbounds.analysis.inspection.steps import Evidence, Posterior
    from cfbounds.analysis.sensitivity import explanations, sweeps
    from cfbounds.bounding.plan import Plan
    from cfbounds.bounding.problem import Problem
    from cfbounds.bounding.result import Bounds
    from cfbounds.bounding.solving import Watcher
    from cfbounds.inference.distribution import Distribution
    from cfbounds.language.tree import State


class _Analysis:
    """A method that is the function of its name in a module of `analysis`, loaded on first use."""

    def __init__(self, module: str) -> None:
        self.module = f"cfbounds.analysis.{module}"

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Model | None, owner: type | None = None) -> Any:
        return getattr(import_module(self.module), self.name).__get__(model, owner)


class Model(Immutable):
    """A discrete causal model, known in full or in part. Models are immutable.

    `graph` is text such as "Z -> X -> Y; X <-> Y" or a networkx graph. The other arguments say
    what is known, and whatever they leave out stays free:

    - `states`: each variable's states; otherwise they come from the rest, or are 0 and 1.
    - `latent`: variables of the graph that are hidden causes.
    - `mechanisms`: an expression, a Python function of the parents, a dict from those to their
      probabilities, or a `NoisyOr`.
    - `tables`: P(variable | parents), as an array or as a dict of rows.
    - `data`: one table or a list; each is a frame, a path, or the result of `read_data`.
    - `assume`: statements in the query language.

    >>> party = Model("A -> B", tables={"B": [[0.9, 0.1], [0.1, 0.9]]})
    >>> party.bounds("P(B(A=1)=1 | A=0, B=0)")
    <Bounds P(B(A=1)=1 | A=0, B=0) in [0.888888, 1], sharp>
    """

    knowledge: Knowledge
    _holds = "knowledge"

    def __init__(
        self,
        graph: object = None,
        *,
        states: Mapping[str, Iterable[object]] | None = None,
        latent: str | Iterable[str] = (),
        mechanisms: Mapping[str, object] | None = None,
        tables: Mapping[str, object] | None = None,
        data: object = (),
        assume: str | Iterable[str] = (),
    ) -> None:
        knowledge = assemble(
            parts.drawing(graph, latent),
            states=states,
            mechanisms=mechanisms,
            tables=tables,
            data=parts.tables(data),
            assume=parts.statements(assume),
        )
        self._hold(knowledge)

    @classmethod
    def from_pgmpy(cls, network: Any) -> Model:
        """Read a pgmpy `DiscreteBayesianNetwork`."""
        from cfbounds.formats.libraries import from_pgmpy

        return cls.of(from_pgmpy(network))

    @classmethod
    def from_pyagrum(cls, network: Any) -> Model:
        """Read a pyAgrum `BayesNet`."""
        from cfbounds.formats.libraries import from_pyagrum

        return cls.of(from_pyagrum(network))

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that a query may name. Hidden causes are not among them."""
        return tuple(self.knowledge.states)

    @property
    def states(self) -> Mapping[str, tuple[State, ...]]:
        """Each variable's states, in order."""
        return MappingProxyType(self.knowledge.states)

    @property
    def parents(self) -> Mapping[str, tuple[str, ...]]:
        """Each variable's parents, in the order of its table's axes."""
        return MappingProxyType(self.knowledge.graph.parents)

    @cached_property
    def problem(self) -> Problem:
        """The compiled form that all this model's queries share."""
        from cfbounds.bounding.problem import Problem

        return Problem(self.knowledge)

    def assume(self, *statements: str | Iterable[str]) -> Model:
        """Return a new model that also meets these statements, or lists of them."""
        return self.of(self.knowledge.assume(parts.statements(*statements)))

    def with_data(self, *data: object) -> Model:
        """Return a new model that also fits these data: frames, paths or results of `read_data`."""
        return self.of(self.knowledge.with_data(parts.tables(*data)))

    def specify(self, choice: str | Mapping[str, str]) -> Model:
        """Return the model in which tables become mechanisms, by a named choice.

        "order-preserving" reads every row of a table at one shared quantile, and "independent"
        draws each row afresh. One name applies to every variable without a mechanism; a dict
        applies to its keys.
        """
        from cfbounds.analysis.inspection.networks import specify

        return self.of(specify(self, choice))

    def evaluate(self, query: str, *, time_limit: float = 10.0) -> float:
        """Return a query's value, or raise `NotIdentifiedError` if the model leaves it open.

        `time_limit` is for showing that a partly specified model fixes the value.
        """
        parsed = read_query(query, self.knowledge.vocabulary)
        if self.knowledge.is_specified:
            return point_value(Laws.of(self.knowledge), parsed)
        from cfbounds.bounding.answers import find_value, start_clock

        return find_value(self.problem, parsed, start_clock(time_limit))

    def bounds(
        self,
        query: str,
        *,
        time_limit: float = 10.0,
        tolerance: float = 1e-6,
        confidence: float | None = None,
        progress: Watcher | None = None,
    ) -> Bounds:
        """Return proven bounds on a query over all the models that fit, with two witnesses.

        The search ends when the witnesses are within `tolerance` of the bounds, or after
        `time_limit` seconds. `progress` is called with the proven and the attained interval as
        they improve, and can stop the search by returning True.
        """
        from cfbounds.bounding.answers import find_bounds, start_clock

        clock = start_clock(time_limit, tolerance)
        parsed = read_query(query, self.knowledge.vocabulary)
        return find_bounds(self.problem, parsed, clock, tolerance, self.of, confidence, progress)

    def plan(self, query: str) -> Plan:
        """Say how `bounds` would solve a query: what is free, how large, and by which method."""
        from cfbounds.bounding.answers import find_plan

        return find_plan(self.problem, read_query(query, self.knowledge.vocabulary))

    # These methods are the functions of `analysis` themselves, with their own signatures.
    if TYPE_CHECKING:
        sweep = sweeps.sweep
        breakdown = sweeps.breakdown
        sweep_tables = sweeps.sweep_tables
        explain = explanations.explain
        batch = batches.batch
        survey = surveys.survey
        formula = formulas.formula
        convex = program.convex
    else:
        sweep = _Analysis("sensitivity.sweeps")
        breakdown = _Analysis("sensitivity.sweeps")
        sweep_tables = _Analysis("sensitivity.sweeps")
        explain = _Analysis("sensitivity.explanations")
        batch = _Analysis("batches")
        survey = _Analysis("surveys")
        formula = _Analysis("formulas.formula")
        convex = _Analysis("convex.program")

    def abduct(
        self, evidence: Evidence, *, variables: str | Iterable[str] | None = None
    ) -> Posterior:
        """Return the joint posterior of the response functions that the evidence reads.

        Evidence is a dict of states, or events as text. `variables` picks whose functions to keep.
        """
        from cfbounds.analysis.inspection.steps import abduct

        return abduct(self, evidence, variables)

    def with_noise(self, noise: Posterior) -> Model:
        """Return the model of the units that showed some evidence, from its `abduct`."""
        from cfbounds.analysis.inspection.steps import with_noise

        return self.of(with_noise(self, noise))

    def do(self, action: Mapping[str, State]) -> Model:
        """Return the model in which the action's variables are constants."""
        from cfbounds.analysis.inspection.steps import do

        return self.of(do(self, action))

    def predict(
        self, action: Mapping[str, State] | None = None, evidence: Evidence = None
    ) -> Distribution:
        """Return the joint law of all the variables under an action, given the evidence."""
        from cfbounds.analysis.inspection.steps import predict

        return predict(self, action, evidence)

    def joint(self, *variables: str, evidence: Evidence = None) -> Distribution:
        """Return the joint law of variables from any worlds, such as "Y" and "Y(X=1)"."""
        from cfbounds.analysis.inspection.steps import joint

        return joint(self, variables, evidence)

    def twin_network(self, query: str, *, merged: bool = True) -> nx.DiGraph:
        """Return the worlds of a query as one graph, with evidence, actions and noise marked.

        Merged, it has only what the query can see, and one node for copies that cannot differ.
        """
        from cfbounds.analysis.inspection.twins import twin_network

        knowledge = self.knowledge
        noiseless = {name for name, m in knowledge.mechanisms.items() if not chancy_rows(m.table)}
        parsed = read_query(query, knowledge.vocabulary)
        return twin_network(knowledge.graph, noiseless, parsed, merged)

    def sample(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """Draw `n` units, one a row. The model must fix every conditional table."""
        from cfbounds.analysis.inspection.sampling import generator, sample

        rng = generator(n, len(self.states), seed)
        return sample(self.to_network().knowledge, int(n), rng)

    def to_network(self) -> Model:
        """Return the Bayesian network: the graph and every conditional table, and nothing else."""
        from cfbounds.analysis.inspection.networks import to_network

        return self.of(to_network(self))

    def to_networkx(self) -> nx.DiGraph:
        """Return the graph. Hidden causes are the nodes whose `latent` is true."""
        return to_networkx(self.knowledge.graph)

    def to_pgmpy(self) -> Any:
        """Return the Bayesian network as a pgmpy `DiscreteBayesianNetwork`."""
        from cfbounds.formats.libraries import to_pgmpy

        return to_pgmpy(self.to_network().knowledge)

    def to_pyagrum(self) -> Any:
        """Return the Bayesian network as a pyAgrum `BayesNet`."""
        from cfbounds.formats.libraries import to_pyagrum

        return to_pyagrum(self.to_network().knowledge)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as TOML, which loads back equal, or its Bayesian network as BIF."""
        formats.write((self.to_network() if formats.is_network(path) else self).knowledge, path)

    def __repr__(self) -> str:
        from cfbounds.formats.summary import headline

        return f"<Model of {headline(self.knowledge)}>"

    def __str__(self) -> str:
        from cfbounds.formats.summary import as_text

        return as_text(self.knowledge)

    def _repr_html_(self) -> str:
        from cfbounds.formats.summary import as_html

        return as_html(self.knowledge)
