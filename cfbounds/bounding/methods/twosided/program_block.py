"""A district with any linear constraints: every question about it is a linear program."""

from __future__ import annotations

import math
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.bounding.compile.expansion import patterns, probability
from cfbounds.bounding.compile.feasible_set import FeasibleSet
from cfbounds.bounding.compile.polynomials import Polynomial
from cfbounds.bounding.compile.priors import Prior
from cfbounds.bounding.methods.twosided.blocks import BlockPrior, JointLimits, SettingLimits
from cfbounds.bounding.methods.twosided.table_block import TableBlock, is_one_table
from cfbounds.bounding.programs.program import ResponseProgram
from cfbounds.clock import Clock, Timeout
from cfbounds.inference.factors import Scope
from cfbounds.inference.network import FreeFactor, Network
from cfbounds.optimize.cells import Cells
from cfbounds.optimize.progress import Progress, finish

_PROGRAMS = 300  # the most linear programs for one bound; past that a cheaper bound is used


class ProgramBlock:
    """See `Block`. Nodes of the district that other blocks still need are among `given`.

    Constraints that involve another district, or are not linear, are left out. That keeps the
    bounds valid, but `is_whole` is then false and the priors need not fit.
    """

    def __init__(
        self, feasible: FeasibleSet, network: Network, free: FreeFactor, own: Scope, clock: Clock
    ) -> None:
        self.district, self.own = free.district, own
        self.given = tuple(node for node in free.scope if node not in own)
        self.shape = network.shape(self.given + own)
        self._cells = math.prod(network.shape(own))
        entries = [
            probability(feasible.known_factors, p)
            for p in patterns(network, free, self.given + own)
        ]
        distinct = {entry: place for place, entry in enumerate(dict.fromkeys(entries))}
        self.form = np.array([distinct[entry] for entry in entries]).reshape(-1, self._cells)
        component = feasible.component(free.district)
        every = component.constraints if component else []
        kept = [
            constraint
            for constraint in every
            if constraint.polynomial.degree == 1
            and not constraint.strict
            and all(feasible.district(p) == free.district for p in constraint.polynomial.unknowns())
        ]
        self.is_whole = len(kept) == len(every)
        objectives = [Polynomial.total([entry]) for entry in distinct]
        self.program = ResponseProgram(feasible, objectives, clock, kept, alone=True)
        never = {p for c in kept if c.high == 0 <= min(c.polynomial.values()) for p in c.polynomial}
        self._never = np.array([m in never or not weight for m, weight in distinct])[self.form]
        simple = is_one_table(network, free, own)
        self._table = TableBlock(feasible, network, free, clock) if simple else None

    def bound(self, gains: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Solve one program for each setting and context, or relax them all if they are many."""
        if self._table is None or not self._table.is_known:
            bounds = self._fill(gains[index])
        else:
            bounds = np.full((len(index), gains.shape[1]), np.inf)
        if self._table is not None:
            # No mass is in a forbidden cell, so it may as well cost more than anything can gain.
            toll = len(self.shape) * self._cells * 2 * np.abs(gains).max()
            charged = gains[index] - toll * self._never[:, None, :]
            bounds = np.minimum(bounds, self._table.bound(charged, np.arange(len(index))))
        if bounds.size <= _PROGRAMS:
            for setting, context in np.ndindex(bounds.shape):
                if (cells := gains[index[setting], context]).any():
                    bound = self._best(self.form[setting], cells).bound
                    bounds[setting, context] = min(bounds[setting, context], bound)
        return bounds

    def start(self) -> BlockPrior:
        """Return the first prior that the program finds."""
        found = self._best(self.form, np.zeros(self.form.shape))
        if found.values is None:
            raise Timeout
        return self._block_prior(found)

    def improve(
        self, prior: BlockPrior, gains: np.ndarray, effort: int
    ) -> tuple[BlockPrior, float]:
        """Solve the district's program."""
        found = self._best(self.form, gains)
        return (prior if found.values is None else self._block_prior(found)), found.bound

    def most(self, prior: BlockPrior, gains: np.ndarray) -> float:
        """Solve the district's program."""
        return self._best(self.form, gains).bound

    def setting_limits(self) -> SettingLimits:
        """Limit each entry, and the marginals where a table gives them."""
        least, most = self.ranges
        if self._table is not None:
            table = self._table.setting_limits()
            least, most = np.maximum(least, table.least), np.minimum(most, table.most)
            return table._replace(least=np.minimum(least, most), most=most, is_exact=False)
        ones = np.ones((len(least), 1))
        return SettingLimits(least, most, np.ones((1, self._cells)), 0 * ones, ones, False)

    def joint_limits(self, settings: np.ndarray, gains: np.ndarray) -> list[JointLimits]:
        """Describe the whole program, exactly if its columns can be listed."""
        program = self.program
        forms, wanted = program.forms, self.form[settings].ravel()
        cells = Cells(forms.joint, forms.matrix, forms.forbidden, relaxed=not program.listed)
        whole = JointLimits.of(settings, forms, cells, program.listed)
        # An entry that is a constant is that multiple of the first set of columns, which sums to 1.
        first = sparse.csr_array(cells.structure)[[0]]
        constants = sparse.csr_array(program.constants[wanted, None]) @ first
        return [whole._replace(values=sparse.csr_array(whole.values)[wanted] + constants)]

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each entry of the law, solved for if they are few."""
        count = len(self.program.objectives)
        if count > 2 * _PROGRAMS:
            return np.zeros(self.form.shape), 1.0 * ~self._never
        ends = [
            [s * self._best(np.array(form), np.array(s)).bound for form in range(count)]
            for s in (-1.0, 1.0)
        ]
        low, high = np.clip(ends, 0, 1)[:, self.form]
        return low, np.maximum(low, high)

    def _fill(self, gains: np.ndarray) -> np.ndarray:
        """Give the cells their least mass, then what is left of 1 to the best cells first."""
        low, high = (limit[:, None, :] for limit in self.ranges)
        order = np.argsort(-gains, axis=2)
        room = np.take_along_axis(np.broadcast_to(high - low, gains.shape), order, axis=2)
        left = 1 - low.sum(axis=2, keepdims=True) - (np.cumsum(room, axis=2) - room)
        best = np.maximum(np.take_along_axis(gains, order, axis=2), 0)
        return (gains * low).sum(axis=2) + (best * np.clip(left, 0, room)).sum(axis=2)

    def _best(self, forms: np.ndarray, gains: np.ndarray) -> Progress:
        weights = np.bincount(forms.ravel(), gains.ravel(), len(self.program.objectives))
        return finish(self.program.maximize(weights, tolerances.NEGLIGIBLE * np.abs(weights).max()))

    def _block_prior(self, found: Progress) -> BlockPrior:
        assert found.values is not None
        return BlockPrior(np.maximum(found.values[self.form], 0), partial(self._prior, found))

    def _prior(self, found: Progress) -> Prior | None:
        return found.point().get(self.district)
