"""The many-world network of a query: one node for each distinct copy of a variable.

Two copies with the same parents are one node. A node with only one possible state, by evidence or
by a zero in its table, acts on its children as that state, which lets more copies merge.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cfbounds import limits
from cfbounds.inference.laws import Laws
from cfbounds.language import tree

# A source is where a value comes from: a node's number, or `~position` for a fixed state.
Source = int


@dataclass(slots=True)
class Node:
    """One copy of a variable. `domain` holds the positions of the states that it can take."""

    variable: str
    parents: tuple[Source, ...]
    domain: tuple[int, ...]
    action: tuple[tree.Setting, ...]  # of the first world that needed it


class Worlds:
    """Creates nodes as they are asked for, so only ancestors of the query ever exist."""

    def __init__(self, laws: Laws) -> None:
        self.laws = laws
        self.nodes: list[Node] = []
        self._by_parents: dict[tuple[str, tuple[Source, ...]], int] = {}
        self._worlds: dict[frozenset, dict[str, Source]] = {}

    def find(self, variable: tree.Variable) -> Source:
        """Return the source of a variable in its world, creating it and its ancestors."""
        action = {setting.name: self._held(setting) for setting in variable.action}
        world = self._worlds.setdefault(frozenset(action.items()), action)
        if len(self._worlds) > limits.WORLDS:
            limits.check(len(self._worlds), limits.WORLDS, "worlds in one query")
        parents_of = self.laws.graph.parents
        stack = [variable.name]
        while stack:
            name = stack[-1]
            if name in world:
                stack.pop()
            elif missing := [parent for parent in parents_of[name] if parent not in world]:
                stack += missing
            else:
                parents = tuple([self.settled(world[parent]) for parent in parents_of[name]])
                world[stack.pop()] = self._node(name, parents, variable.action)
        return world[variable.name]

    def settled(self, source: Source) -> Source:
        """Replace a node that has one possible state by that state."""
        if source >= 0 and len(domain := self.nodes[source].domain) == 1:
            return ~domain[0]
        return source

    def ancestors(self, roots: Iterable[Source]) -> list[int]:
        """Return the root nodes and all that can influence them, parents first."""
        found = {root for root in roots if root >= 0}
        stack = list(found)
        while stack:
            for parent in self.nodes[stack.pop()].parents:
                if parent not in found and self.settled(parent) >= 0:
                    found.add(parent)
                    stack.append(parent)
        return sorted(found)

    def _held(self, setting: tree.Setting) -> Source:
        if isinstance(setting.value, tree.Constant):
            return ~self.laws.states[setting.name].index(setting.value.value)
        assert isinstance(setting.value, tree.Variable)
        return self.find(setting.value)

    def _node(
        self, name: str, parents: tuple[Source, ...], action: tuple[tree.Setting, ...]
    ) -> int:
        number = self._by_parents.setdefault((name, parents), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(Node(name, parents, self._domain(name, parents), action))
        return number

    def _domain(self, name: str, parents: tuple[Source, ...]) -> tuple[int, ...]:
        support = self.laws.support(name)
        if support is None:
            return tuple(range(len(self.laws.states[name])))
        for axis, parent in enumerate(parents):
            rows = self.nodes[parent].domain if parent >= 0 else (~parent,)
            if len(rows) < support.shape[axis]:
                support = support.take(rows, axis=axis)
        return tuple(np.flatnonzero(support.reshape(-1, support.shape[-1]).any(axis=0)).tolist())
