"""Tables over numbered nodes, and their products."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

Scope = tuple[int, ...]

_MATMUL_FROM = 2048  # entries; below this, arranging the operands costs more than BLAS saves


class Factor(NamedTuple):
    """A table with one axis for each node of `scope`."""

    scope: Scope
    table: np.ndarray

    def aligned(self, scope: Sequence[int]) -> np.ndarray:
        """Return a view that broadcasts over `scope`, which must contain this factor's."""
        axes = [self.scope.index(node) for node in scope if node in self.scope]
        index = tuple(slice(None) if node in self.scope else None for node in scope)
        return self.table.transpose(axes)[(*index, ...)]


UNIT = Factor((), np.ones(()))


def sizes_of(factors: Iterable[Factor]) -> dict[int, int]:
    """Return the number of states of every node that the factors mention."""
    return {n: size for scope, table in factors for n, size in zip(scope, table.shape, strict=True)}


def product_of(factors: Sequence[Factor], drop: Collection[int]) -> Factor:
    """Multiply a few small factors in one call, and sum out the nodes in `drop`."""
    label: dict[int, int] = {}
    operands: list = []
    for scope, table in factors:
        operands += table, [label.setdefault(node, len(label)) for node in scope]
    kept = tuple([node for node in label if node not in drop])
    return Factor(kept, np.asarray(np.einsum(*operands, [label[node] for node in kept])))


def product(a: Factor, b: Factor, drop: Collection[int] = ()) -> Factor:
    """Multiply two factors and sum out the nodes in `drop`."""
    if a.table.size + b.table.size < _MATMUL_FROM and a.table.size * b.table.size < 2**16:
        return product_of((a, b), drop)
    a = sum_out(a, [node for node in drop if node not in b.scope])
    b = sum_out(b, [node for node in drop if node not in a.scope])
    size = sizes_of((a, b))
    both = [node for node in a.scope if node in b.scope]
    inner = [node for node in both if node in drop]
    batch = [node for node in both if node not in drop]
    left = [node for node in a.scope if node not in both]
    right = [node for node in b.scope if node not in both]

    def matrices(factor: Factor, *groups: list[int]) -> np.ndarray:
        shape = [math.prod(size[node] for node in group) for group in groups]
        return factor.aligned([node for group in groups for node in group]).reshape(shape)

    multiply = np.matmul if inner else np.multiply
    table = multiply(matrices(a, batch, left, inner), matrices(b, batch, inner, right))
    scope = (*batch, *left, *right)
    return Factor(scope, table.reshape([size[node] for node in scope]))


def sum_out(factor: Factor, drop: Collection[int], add: np.ufunc = np.add) -> Factor:
    """Reduce a factor over those nodes of `drop` that it has."""
    axes = tuple(axis for axis, node in enumerate(factor.scope) if node in drop)
    if not axes:
        return factor
    scope = tuple(node for node in factor.scope if node not in drop)
    return Factor(scope, np.asarray(add.reduce(factor.table, axis=axes)))


def log_product(a: Factor, b: Factor) -> Factor:
    """Multiply two factors that hold logarithms."""
    scope = tuple(dict.fromkeys(a.scope + b.scope))
    return Factor(scope, np.asarray(a.aligned(scope) + b.aligned(scope)))
