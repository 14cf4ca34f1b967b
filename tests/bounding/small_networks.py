"""Random networks on which the outer sweep alone is often too wide."""

import numpy as np

from cfbounds import Model

GRAPHS = (
    "X -> {A B} -> Y",
    "X -> A -> B -> Y; A -> Y",
    "X -> A -> Y; B -> {A Y}",
    "X -> A -> B -> Y",
)
QUERIES = (
    "P(Y(X=1)=1 | X=0, Y=0)",
    "P(Y(X=1) > Y(X=0))",
    "P(Y(X=1)=1, Y(A=0)=0 | X=0, Y=0)",
    "2*P(Y(X=1)=1, Y(X=0)=0) - P(Y(X=1) = Y(X=0), A(X=1)=1)",
)


def random_network(rng):
    """Return a model and a query. One model in four assumes something of a mechanism."""
    graph = GRAPHS[rng.integers(len(GRAPHS))]
    sizes = {"X": 2, **dict(zip("ABY", rng.choice([2, 2, 3], 3).tolist(), strict=True))}
    tables = {
        name: rng.dirichlet(np.ones(sizes[name]), [sizes[parent] for parent in parents])
        for name, parents in Model(graph).parents.items()
    }
    assume = ()
    if (draw := rng.random()) < 0.125:
        assume = "P(A(X=1) < A(X=0)) <= 0.95"
    elif draw < 0.25 and tables["A"].ndim == 2:
        below = np.sort(tables["A"].cumsum(axis=1), axis=0)[::-1]
        tables["A"], assume = np.diff(below, axis=1, prepend=0), "A(X=1) >= A(X=0)"
    return Model(graph, tables=tables, assume=assume), QUERIES[rng.integers(len(QUERIES))]
