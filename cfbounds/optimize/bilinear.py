"""Programs with linear rows and products of two variables, and interval arithmetic on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.optimize.mixtures import Mixture

_PASSES = 8  # of interval arithmetic; they end sooner once no range loses a tenth of its width


def product_ranges(
    products: np.ndarray, least: np.ndarray, most: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the most that each product can be over a box, rounded outwards."""
    _, x, y = products
    corners = np.array([a[x] * b[y] for a in (least, most) for b in (least, most)])
    return _outwards(corners.min(axis=0), corners.max(axis=0))


def _outwards(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rounding = tolerances.SUM_ROUNDING
    return low - rounding * np.abs(low), high + rounding * np.abs(high)


class Vertices(NamedTuple):
    """The variables `entries` are `table @ v[shares]`, and some best point has a share of 1."""

    shares: np.ndarray
    entries: np.ndarray
    table: np.ndarray


class Bilinear(NamedTuple):
    """`low <= matrix @ v <= high`, `least <= v <= most`, and each `v[z] = v[x] * v[y]`.

    `least` and `most` are finite. A product comes after the products that are its factors.
    """

    matrix: sparse.csr_array
    low: np.ndarray
    high: np.ndarray
    least: np.ndarray
    most: np.ndarray
    products: np.ndarray  # three rows: z, x, y
    vertices: tuple[Vertices, ...] = ()
    mixtures: tuple[Mixture, ...] = ()

    def with_rows(self, rows: sparse.csr_array, low: np.ndarray, high: np.ndarray) -> Bilinear:
        """Return the program with more linear rows."""
        matrix = sparse.vstack([self.matrix, rows], format="csr")
        return self._replace(
            matrix=matrix, low=np.append(self.low, low), high=np.append(self.high, high)
        )

    def eased(self, room: float) -> Bilinear:
        """Return the program with every row loosened by `room`."""
        return self._replace(low=self.low - room, high=self.high + room)

    def scaled(self) -> tuple[Bilinear, np.ndarray]:
        """Return the program in units that bring each variable and each row to about 1.

        Also return the units: a point `v` of the result is the point `units * v` here. A solver's
        absolute tolerances are then relative ones. Units are powers of 2, so nothing is rounded.
        """
        units = _power_of_two(np.maximum(np.abs(self.least), np.abs(self.most)))
        for z, x, y in self.products.T.tolist():
            units[z] = units[x] * units[y]
        matrix, rows = self.matrix.copy(), self._row_of_entry()
        matrix.data *= units[matrix.indices]
        largest = np.zeros(len(self.low))
        np.maximum.at(largest, rows, np.abs(matrix.data))
        row_units = _power_of_two(largest)
        matrix.data /= row_units[rows]
        limits = self.low / row_units, self.high / row_units, self.least / units, self.most / units
        return Bilinear(matrix, *limits, self.products), units

    def planes(
        self, which: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return `z - b * x - a * y` as rows, and `-a * b`: products to first order at `(a, b)`."""
        entries = np.column_stack([np.ones(len(which)), -b, -a]).ravel()
        layout = entries, self.products.T[which].ravel(), np.arange(len(which) + 1) * 3
        rows = sparse.csr_array(layout, shape=(len(which), len(self.least)))
        rows.sum_duplicates()  # a square has one variable twice
        return rows, -a * b

    def propagate(self, least: np.ndarray, most: np.ndarray) -> bool:
        """Shrink a box in place by interval arithmetic; return False if nothing is left of it.

        Each step leaves a little room, since a program's own numbers may have been rounded.
        """
        rows = self._row_of_entry()
        for _ in range(_PASSES):
            before = most - least
            if not all(_keep_vertices(vertices, least, most) for vertices in self.vertices):
                return False
            self._propagate_products(least, most)
            self._propagate_rows(rows, least, most)
            if (least > most).any():
                return False
            if (most - least > 0.9 * before - tolerances.SOLVED).all():
                break
        return True

    def _row_of_entry(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.low)), np.diff(self.matrix.indptr))

    def _propagate_products(self, least: np.ndarray, most: np.ndarray) -> None:
        """Limit each product by its factors, and each factor by `z / y` where `y` is positive."""
        z, x, y = self.products
        lowest, highest = product_ranges(self.products, least, most)
        least[z] = np.maximum(least[z], lowest - tolerances.SUM_ROUNDING)
        most[z] = np.minimum(most[z], highest + tolerances.SUM_ROUNDING)
        z, x, y = np.concatenate([z, z]), np.concatenate([x, y]), np.concatenate([y, x])
        divides = np.minimum(least[y], most[y]) > tolerances.SHARP
        z, x, y = z[divides], x[divides], y[divides]
        low, high = least[z] - tolerances.NEGLIGIBLE, most[z] + tolerances.NEGLIGIBLE
        lowest, highest = _outwards(
            np.minimum(low / least[y], low / most[y]), np.maximum(high / least[y], high / most[y])
        )
        np.maximum.at(least, x, lowest)
        np.minimum.at(most, x, highest)

    def _propagate_rows(self, rows: np.ndarray, least: np.ndarray, most: np.ndarray) -> None:
        """Limit each term of a row by the row's limits, less the range of its other terms."""
        columns, slopes, count = self.matrix.indices, self.matrix.data, len(self.low)
        ends = slopes * least[columns], slopes * most[columns]
        lows, highs = np.minimum(*ends), np.maximum(*ends)
        sizes = np.bincount(rows, np.maximum(-lows, highs), count)
        rounding = tolerances.NEGLIGIBLE + tolerances.ROUNDING * sizes
        above = (self.high + rounding - np.bincount(rows, lows, count))[rows] + lows
        below = (self.low - rounding - np.bincount(rows, highs, count))[rows] + highs
        usable = np.abs(slopes) > tolerances.SHARP
        ends = above[usable] / slopes[usable], below[usable] / slopes[usable]
        rising = slopes[usable] > 0
        np.minimum.at(most, columns[usable], np.where(rising, *ends))
        np.maximum.at(least, columns[usable], np.where(~rising, *ends))


def _keep_vertices(vertices: Vertices, least: np.ndarray, most: np.ndarray) -> bool:
    """Shrink a box to the vertices that lie in it; return False if there are none."""
    shares, entries, table = vertices
    low, high = least[entries, None], most[entries, None]
    inside = (low - tolerances.NEGLIGIBLE <= table) & (table <= high + tolerances.NEGLIGIBLE)
    alive = inside.all(axis=0) & (most[shares] > 1 - tolerances.SOLVED)
    if alive.any():
        most[shares], least[shares] = alive, 0
        least[entries], most[entries] = table[:, alive].min(axis=1), table[:, alive].max(axis=1)
    return bool(alive.any())


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """Return the nearest power of 2 to each size, and 1 for a size that is only rounding."""
    return np.exp2(np.round(np.log2(np.where(sizes > tolerances.SIMPLEX, sizes, 1.0))))
