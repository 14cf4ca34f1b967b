"""The discrete model that users hold. It only delegates."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from cfbounds import formats
from cfbounds.formats.datasets import read_data
from cfbounds.formats.graphs import read_drawing
from cfbounds.inference.laws import Laws
from cfbounds.inference.point import point_value
from cfbounds.knowledge.data import Data
from cfbounds.knowledge.graph import Drawing
from cfbounds.knowledge.knowledge import Knowledge, assemble
from cfbounds.language.resolve import read_query

if TYPE_CHECKING:
    from cfbounds.bounding.plan import Plan
    from cfbounds.bounding.problem import Problem
    from cfbounds.bounding.result import Bounds
    from cfbounds.bounding.solving import Watcher


class Model:
    """A discrete causal model, known in full or in part. Models are immutable.

    `graph` is text such as "Z -> X -> Y; X <-> Y" or a networkx graph. The other arguments say
    what is known, and whatever they leave out stays free:

    - `states`: each variable's states; otherwise they come from the rest, or are 0 and 1.
    - `latent`: variables of the graph that are hidden causes.
    - `mechanisms`: an expression, a Python function of the parents, or a dict from those to
      their probabilities.
    - `tables`: P(variable | parents), as an array or as a dict of rows.
    - `data`: one table or a list; each is a frame, a path, or the result of `read_data`.
    - `assume`: statements in the query language.

    >>> party = Model("A -> B", tables={"B": [[0.9, 0.1], [0.1, 0.9]]})
    >>> party.bounds("P(B(A=1)=1 | A=0, B=0)")
    <Bounds P(B(A=1)=1 | A=0, B=0) in [0.888888, 1], sharp>
    """

    knowledge: Knowledge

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
        drawing = Drawing() if graph is None else read_drawing(graph)
        sources = data if isinstance(data, list | tuple) else [data]
        self.__dict__["knowledge"] = assemble(
            replace(drawing, latent=(*drawing.latent, *_several(latent))),
            states=states,
            mechanisms=mechanisms,
            tables=tables,
            data=[table if isinstance(table, Data) else read_data(table) for table in sources],
            assume=_several(assume),
        )

    @classmethod
    def of(cls, knowledge: Knowledge) -> Model:
        """Wrap knowledge that is already checked."""
        model = cls.__new__(cls)
        model.__dict__["knowledge"] = knowledge
        return model

    @cached_property
    def problem(self) -> Problem:
        """The compiled form that all this model's queries share."""
        from cfbounds.bounding.problem import Problem

        return Problem(self.knowledge)

    def assume(self, *statements: str) -> Model:
        """Return a new model that also meets these statements."""
        return self.of(self.knowledge.assume(statements))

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

    def sweep(self, *args: Any, **kwargs: Any) -> Any:
        """Bound a query at each value of the parameters of a statement."""
        from cfbounds.analysis.sweeps import sweep

        return sweep(self, *args, **kwargs)

    def breakdown(self, *args: Any, **kwargs: Any) -> Any:
        """Find the value of a statement's parameter at which a conclusion fails."""
        from cfbounds.analysis.sweeps import breakdown

        return breakdown(self, *args, **kwargs)

    def sweep_tables(self, *args: Any, **kwargs: Any) -> Any:
        """Bound a query while the entries of some tables move by up to given amounts."""
        from cfbounds.analysis.sweeps import sweep_tables

        return sweep_tables(self, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Any:
        """Say why the bounds are as wide as they are, and what would narrow them."""
        from cfbounds.analysis.explanations import explain

        return explain(self, *args, **kwargs)

    def batch(self, *args: Any, **kwargs: Any) -> Any:
        """Bound many queries, in order. One that fails does not stop the rest."""
        from cfbounds.analysis.batches import batch

        return batch(self, *args, **kwargs)

    def survey(self, *args: Any, **kwargs: Any) -> Any:
        """Tabulate the bounds on necessity and sufficiency for causes and their effects."""
        from cfbounds.analysis.surveys import survey

        return survey(self, *args, **kwargs)

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        """Give the bounds of a linear problem as formulas in the input probabilities."""
        from cfbounds.analysis.formulas import formula

        return formula(self, *args, **kwargs)

    def convex(self, *args: Any, **kwargs: Any) -> Any:
        """Hand out the linear program of a query as cvxpy objects."""
        from cfbounds.analysis.convex import convex

        return convex(self, *args, **kwargs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as TOML, which loads back equal, or as BIF."""
        formats.write(self.knowledge, path)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("Models are immutable.")

    __delattr__ = __setattr__

    def __getstate__(self) -> dict[str, Any]:
        return {"knowledge": self.knowledge}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.knowledge == other.knowledge

    def __hash__(self) -> int:
        return hash(frozenset(self.knowledge.states))


def _several(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
