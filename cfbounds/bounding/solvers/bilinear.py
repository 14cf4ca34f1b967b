"""Programs with linear rows and products of two variables."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class Bilinear(NamedTuple):
    """`low <= matrix @ v <= high`, `least <= v <= most`, and `v[z] = v[x] * v[y]` for `products`."""

    matrix: sparse.csr_array
    low: np.ndarray
    high: np.ndarray
    least: np.ndarray
    most: np.ndarray
    products: np.ndarray  # three rows: z, x, y

    def planes(
        self, which: np.ndarray, at_x: np.ndarray, at_y: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return rows and their values that state some products to first order, each at a point."""
        count = len(which)
        entries = np.column_stack([np.ones(count), -at_y, -at_x]).ravel()
        layout = entries, self.products.T[which].ravel(), np.arange(count + 1) * 3
        rows = sparse.csr_array(layout, shape=(count, len(self.least)))
        rows.sum_duplicates()
        return rows, -at_x * at_y

    def tangents(self, point: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the planes of all the products at one point."""
        _, x, y = self.products
        return self.planes(np.arange(len(x)), point[x], point[y])
