"""Turn a conic solver's multipliers, which are only nearly right, into cuts that are valid.

The solver's program is `limits - matrix @ x` in a product of cones. Any `z` in the dual of one
cone gives the linear inequality `z @ (limits - matrix @ x) >= 0` on that cone's rows. Each block
of multipliers is moved into its dual cone here, so a wrong one gives a weak cut, never a false one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

_MARGIN = 1e-14  # how far inside its cone a block is put, against rounding


def cuts(multipliers: np.ndarray, dims: Any) -> sparse.csr_array:
    """Return a row of weights on the program's rows for each cone that is not linear.

    `dims` is cvxpy's description of the cones, whose rows come in the order of the steps below.
    Cones of any other kind come last and give no cut.
    """
    given = np.nan_to_num(multipliers, nan=0.0, posinf=0.0, neginf=0.0)
    start = first = dims.zero + dims.nonneg
    blocks: list[np.ndarray] = []

    def take(count: int, size: int) -> np.ndarray:
        nonlocal start
        start += count * size
        block = given[start - count * size : start].reshape(count, size)
        return block / np.maximum(np.abs(block).max(axis=1, keepdims=True), 1e-300)

    blocks += [_second_order(take(1, size)[0]) for size in dims.soc]
    blocks += [_semidefinite(take(1, n * (n + 1) // 2)[0], n) for n in dims.psd]
    blocks += list(_exponential(take(dims.exp, 3)))
    blocks += list(_power(take(len(dims.p3d), 3), np.array(dims.p3d, dtype=float)))
    ends = np.cumsum([0, *map(len, blocks)])
    return sparse.csr_array(
        (np.concatenate([np.zeros(0), *blocks]), np.arange(first, start), ends),
        shape=(len(blocks), len(given)),
    )


def _second_order(block: np.ndarray) -> np.ndarray:
    """The dual cone is `z[0] >= |z[1:]|`."""
    return np.append(np.linalg.norm(block[1:]) * (1 + _MARGIN), block[1:])


def _semidefinite(block: np.ndarray, order: int) -> np.ndarray:
    """The block is a matrix's triangle, with the entries off the diagonal times the root of 2."""
    rows, columns = np.tril_indices(order)
    matrix = np.zeros((order, order))
    matrix[rows, columns] = np.where(rows == columns, block, block / np.sqrt(2))
    return block + (rows == columns) * (order * _MARGIN - np.linalg.eigvalsh(matrix)[0])


def _exponential(blocks: np.ndarray) -> np.ndarray:
    """The dual cone is `u < 0 < w` and `v >= u * (1 + log(w / -u))`."""
    u, w = np.minimum(blocks[:, 0], -1e-11), np.maximum(blocks[:, 2], 1e-11)
    v = u * (1 + np.log(w / -u))
    return np.column_stack([u, v + _MARGIN * (np.abs(v) - u), w])


def _power(blocks: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """The dual cone is `|w| <= (u / a)**a * (v / (1 - a))**(1 - a)`, for the power `a`."""
    u, v = np.maximum(blocks[:, :2], 0).T
    most = (u / powers) ** powers * (v / (1 - powers)) ** (1 - powers)
    return np.column_stack([u, v, np.sign(blocks[:, 2]) * most * (1 - _MARGIN)])
