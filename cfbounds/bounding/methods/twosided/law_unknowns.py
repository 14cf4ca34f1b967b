"""The unknowns that stand for the blocks' laws in a search, and how to read them back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.blocks import BlockPrior, JointLimits, SettingLimits
from cfbounds.bounding.methods.twosided.builder import ProgramBuilder
from cfbounds.bounding.methods.twosided.stakes import Stakes
from cfbounds.optimize.bilinear import Vertices
from cfbounds.optimize.mixtures import Mixture
from cfbounds.optimize.relaxation import Cut


class Part(NamedTuple):
    """Settings of one block, with the unknown of each entry of their laws; 0 marks none."""

    block: int
    settings: np.ndarray
    unknowns: np.ndarray
    is_exact: bool  # whether the program's rows allow only laws of a real prior


class LawUnknowns:
    """Adds laws to a program, in `parts` that are free of each other, and reads them back."""

    def __init__(self, builder: ProgramBuilder, stakes: Stakes) -> None:
        self._builder, self._stakes = builder, stakes
        self._blocks, self._facts = stakes.chain.blocks, stakes.facts
        self.parts: list[Part] = []

    def add(self, number: int, settings: np.ndarray) -> np.ndarray:
        """Return an unknown for each possible entry of some settings' laws, all from one prior."""
        facts = self._facts[number]
        laws = np.zeros(facts.most.shape, dtype=int)
        for joint in self._blocks[number].joint_limits(settings, self._stakes.gains(number)):
            describe = self._as_mixture if joint.is_long else self._as_rows
            ranges = facts.least[joint.settings].ravel(), facts.most[joint.settings].ravel()
            laws[joint.settings] = describe(joint, *ranges).reshape(len(joint.settings), -1)
            self.parts.append(Part(number, joint.settings, laws[joint.settings], joint.is_exact))
        return laws[settings]

    def at(self, point: np.ndarray, priors: Sequence[BlockPrior]) -> list[BlockPrior]:
        """Return the laws at a relaxed point, with those of `priors` where it has none."""
        pairs = zip(priors, self._facts, strict=True)
        laws = [np.clip(prior.law, facts.least, facts.most) for prior, facts in pairs]
        for block, settings, unknowns, _ in self.parts:
            laws[block][settings] = point[unknowns] * (unknowns > 0)
        return [prior._replace(law=law) for prior, law in zip(priors, laws, strict=True)]

    def within(self, least: np.ndarray, most: np.ndarray) -> list[SettingLimits]:
        """Return each block's facts, with its laws limited to a box of the unknowns."""
        found = [own._replace(least=own.least.copy(), most=own.most.copy()) for own in self._facts]
        for block, settings, unknowns, _ in self.parts:
            # A vertex is written to 15 digits, so it is given that much room.
            own, room = found[block], tolerances.SUM_ROUNDING
            low, high = least[unknowns] * (unknowns > 0) - room, most[unknowns] + room
            own.least[settings] = np.maximum(own.least[settings], low)
            own.most[settings] = np.minimum(own.most[settings], high)
        return found

    def ranges(self, facts: Sequence[SettingLimits]) -> tuple[np.ndarray, np.ndarray]:
        """Return the box of the unknowns whose laws are within some facts."""
        builder = self._builder
        least, most = builder.least[: builder.size].copy(), builder.most[: builder.size].copy()
        for block, settings, unknowns, _ in self.parts:
            own = unknowns > 0
            np.maximum.at(least, unknowns[own], facts[block].least[settings][own])
            np.minimum.at(most, unknowns[own], facts[block].most[settings][own])
        return least, most

    def cuts(self, point: np.ndarray, pull: np.ndarray, margin: float) -> Iterator[Cut]:
        """Yield limits of real priors that a point breaks by a `margin`, where it is pulled."""
        for part in self.parts:
            if part.is_exact:
                continue
            unknowns = part.unknowns
            columns, first = np.unique(unknowns, return_index=True)
            slopes = np.zeros(unknowns.shape)
            slopes.flat[first] = pull[columns] * (columns > 0)
            if np.abs(slopes).max() < tolerances.SOLVED:
                continue
            cut = self._cut(part, slopes)
            if cut.slopes @ point[cut.columns] > cut.most + margin:
                yield cut

    def limit_gains(self) -> None:
        """For each part that is not exact, add the row that limits the witness's gains.

        Without it, nothing would pull such a part's laws against the limits of real priors.
        """
        for part in (part for part in self.parts if not part.is_exact):
            slopes = self._stakes.gains(part.block)[part.settings] * (part.unknowns > 0)
            if slopes.any():
                columns, slopes, most = self._cut(part, slopes / np.abs(slopes).max())
                rows = self._builder.rows(columns[None], slopes[None])
                self._builder.require(rows, -np.inf, most + 10 * tolerances.ROUNDING)

    def _cut(self, part: Part, slopes: np.ndarray) -> Cut:
        """Return the most that a real prior can make of some slopes on a part's entries."""
        prior = self._stakes.witness[part.block]
        gains = np.zeros(prior.law.shape)
        gains[part.settings] = slopes
        most = self._blocks[part.block].most(prior, gains)
        return Cut(part.unknowns[slopes != 0], slopes[slopes != 0], most)

    def _as_mixture(self, joint: JointLimits, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Add the entries alone. The search brings in their columns as it needs them."""
        unknowns, is_possible = np.zeros(len(most), dtype=int), most > 0
        unknowns[is_possible] = entries = self._builder.new(least[is_possible], most[is_possible])
        values, rows = sparse.csr_array(joint.values)[is_possible], sparse.csr_array(joint.rows)
        self._builder.mixtures.append(Mixture(entries, values, rows, joint.low, joint.high))
        return unknowns

    def _as_rows(self, joint: JointLimits, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Add the columns, their limits, and the entries that are sums of them."""
        builder, values = self._builder, sparse.csr_array(joint.values)
        columns = builder.new(np.zeros(values.shape[1]), np.ones(values.shape[1]))
        builder.require(joint.rows @ builder.rows(columns), joint.low, joint.high)
        # An entry that is one column needs no unknown of its own.
        alone = (np.diff(values.indptr) == 1) & (values.sum(axis=1) == 1) & (most > 0)
        alone &= not joint.by_vertices
        summed = np.flatnonzero(~alone & (most > 0))
        unknowns = np.zeros(len(most), dtype=int)
        unknowns[alone] = same = columns[values.indices[values.indptr[:-1][alone]]]
        builder.least[same], builder.most[same] = least[alone], most[alone]
        unknowns[summed] = builder.new(least[summed], most[summed])
        sums = values[summed] @ builder.rows(columns)
        builder.require(sums - builder.rows(unknowns[summed]), 0, 0)
        if joint.by_vertices:
            builder.vertices.append(Vertices(columns, unknowns[summed], values[summed].toarray()))
        return unknowns
