"""A bilinear program under construction."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from cfbounds import limits
from cfbounds.optimize.bilinear import Bilinear, Vertices
from cfbounds.optimize.mixtures import Mixture


class ProgramBuilder:
    """Unknowns from 0 to 1, of which number 0 is the constant 1. Raises `LimitError` when full.

    It has room for `products` products, and every matrix here is `width` wide.
    """

    def __init__(self, products: int) -> None:
        self.products, self.width = products, 5 * products
        self.least, self.most, self.costs = (
            np.zeros(self.width),
            np.ones(self.width),
            np.zeros(self.width),
        )
        self.least[0], self.size = 1, 1
        self.vertices: list[Vertices] = []
        self.mixtures: list[Mixture] = []
        self._rows = [(sparse.csr_array((0, self.width)), np.zeros(0), np.zeros(0))]
        self._products = np.zeros((3, 0), dtype=int)

    def new(self, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Add unknowns with these ranges, and return their numbers."""
        unknowns = self.size + np.arange(len(least))
        self.size += len(least)
        limits.check(self.size, self.width, "unknowns in one search")
        self.least[unknowns], self.most[unknowns] = np.minimum(least, most), most
        return unknowns

    def multiply(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Add the products of pairs of unknowns, and return their numbers."""
        limits.check(self._products.shape[1] + len(first), self.products, "products in one search")
        unknowns = self.new(*(end[first] * end[second] for end in (self.least, self.most)))
        self._products = np.hstack([self._products, [unknowns, first, second]])
        return unknowns

    def rows(self, unknowns: np.ndarray, slopes: np.ndarray | float = 1.0) -> sparse.csr_array:
        """Return one row for each unknown or, given a table of unknowns, for each of its rows."""
        width = unknowns.shape[1] if unknowns.ndim > 1 else 1
        layout = (
            (slopes + 0.0 * unknowns).ravel(),
            unknowns.flatten(),
            np.arange(len(unknowns) + 1) * width,
        )
        found = sparse.csr_array(layout, shape=(len(unknowns), self.width))
        found.sum_duplicates()
        found.eliminate_zeros()
        return found

    def require(
        self, rows: sparse.sparray, low: np.ndarray | float, high: np.ndarray | float
    ) -> None:
        """Add limits on some rows."""
        zeros = np.zeros(rows.shape[0])
        self._rows.append((sparse.csr_array(rows), zeros + low, zeros + high))

    def program(self) -> Bilinear:
        """Return all that was added."""
        matrices, lows, highs = zip(*self._rows, strict=True)
        ranges = self.least[: self.size], self.most[: self.size]
        matrix = sparse.vstack(matrices, "csr")[:, : self.size]
        return Bilinear(
            matrix,
            np.concatenate(lows),
            np.concatenate(highs),
            *ranges,
            self._products,
            tuple(self.vertices),
            tuple(self.mixtures),
        )
