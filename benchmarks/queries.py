"""Fresh counterfactual queries on a Bayesian network, drawn from a seed."""

import numpy as np

import cfbounds
from cfbounds.language import tree
from cfbounds.language.printing import show


def draw_query(model: cfbounds.Model, rng: np.random.Generator, worlds: int = 2) -> str:
    """Draw a unit, and ask if an effect would have differed had one of its causes differed.

    The evidence is the cause, the effect and up to three other variables. With three worlds, the
    effect is also asked about under an action on a second cause.
    """
    knowledge = model.knowledge
    graph, states = knowledge.graph, knowledge.states
    unit: dict[str, int] = {}
    for name in graph.order:
        row = knowledge.tables[name][tuple(unit[parent] for parent in graph.parents[name])]
        unit[name] = int(rng.choice(len(row), p=row))

    def other(name: str) -> tree.State:
        return states[name][rng.choice([s for s in range(len(states[name])) if s != unit[name]])]

    effects = [name for name in graph.order if graph.parents[name]]
    effect = effects[rng.integers(len(effects))]
    above = graph.sorted(graph.ancestors([effect]) - {effect})
    causes = [above[place] for place in rng.integers(len(above), size=worlds - 1)]
    seen = [graph.order[place] for place in rng.integers(len(unit), size=rng.integers(4))]
    asked = tuple(tree.equals(effect, other(effect), {cause: other(cause)}) for cause in causes)
    names = dict.fromkeys([*causes, effect, *seen])
    given = tuple(tree.equals(name, states[name][unit[name]]) for name in names)
    return show(tree.Term("P", tree.conjunction(asked), given))
