"""What a table says of the laws of a variable's copies, as linear constraints."""

from __future__ import annotations

import math
from bisect import bisect
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from cfbounds import tolerances
from cfbounds.bounding.methods.twosided.blocks import JointLimits, SettingLimits, best_and_loss
from cfbounds.bounding.methods.twosided.couplings import linked
from cfbounds.optimize.cells import Cells
from cfbounds.optimize.joint import Joint
from cfbounds.optimize.polytope import Forms, can_list
from cfbounds.optimize.transport import vertices

if TYPE_CHECKING:
    from cfbounds.bounding.methods.twosided.table_block import TableBlock

_DESCRIBED = 600  # columns that a junction tree may have, beyond two for each feature
_LISTED = 600  # functions that may all be columns of a search; more are generated as needed
_PRICED = 2**19  # functions times the settings that read them, for those to be generated
_CORE = 1000  # columns of the junction tree for the settings that matter most
_GROUPS = 200  # whose vertices are listed for a whole block


def setting_limits(block: TableBlock) -> SettingLimits:
    """State each copy's marginal, and the Frechet bounds that follow from them."""
    low, high = (limit[block.read] for limit in (block.low, block.high))
    least, most = np.zeros((2, block.read.shape[1], math.prod(map(len, block.domains))))
    for case in block.cases:
        picks = np.indices(case.cells.shape).reshape(len(case.states), -1)
        entries = [
            (rows[:, None], np.array(s, int)[p])
            for rows, s, p in zip(case.rows.T, case.states, picks, strict=True)
        ]
        where = case.settings[:, None], case.cells.ravel()
        most[where] = np.min([block.high[entry] for entry in entries], axis=0)
        first, *others = (block.low[entry] for entry in entries)
        floor = first - sum(1 - other + tolerances.SUM_ROUNDING for other in others)
        least[where] = np.clip(floor, 0, most[where])
    # The mass that a copy has outside its domain is missing from the other copies' marginals.
    missing = np.array(
        [
            np.delete(high[copy], domain, axis=1).sum(axis=1)
            for copy, domain in enumerate(block.domains)
        ]
    )
    if not block.is_known:
        inside = [low[copy][:, domain].sum(axis=1) for copy, domain in enumerate(block.domains)]
        missing = np.clip(1 - np.array(inside), 0, missing)
    states = np.indices([len(domain) for domain in block.domains]).reshape(len(block.domains), -1)
    rows, lows, highs = (
        [np.ones(least.shape[1])],
        [1 - missing.sum(axis=0)],
        [np.ones(len(least))],
    )
    for copy, domain in enumerate(block.domains):
        for place, state in enumerate(domain):
            rows.append(1.0 * (states[copy] == place))
            lows.append(low[copy][:, state] - (missing.sum(axis=0) - missing[copy]))
            highs.append(high[copy][:, state])
    pair = None
    if block.is_known and len(block.domains) == 2:
        first, second = block.pair
        pair = first, second, states[0] * second.shape[1] + states[1]
    ends = np.transpose(lows), np.transpose(highs)
    return SettingLimits(least, most, np.array(rows), *ends, pair is not None, pair)


def joint_limits(block: TableBlock, settings: np.ndarray, gains: np.ndarray) -> list[JointLimits]:
    """Describe each set of rows that the settings tie together."""
    if block.rows.forbidden is None:
        parts = linked(len(block.low), block.read[:, settings])[block.read[0, settings]]
    else:
        parts = block.rows.group[block.read[0, settings]]
    return [_tied_rows(block, settings[parts == part], gains) for part in np.unique(parts)]


def extreme_laws(block: TableBlock) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """Return each group's settings, and its vertices by (vertex, setting, cell), if few."""
    if not block.rows.is_small or len(block.rows.low) > _GROUPS:
        return None
    found, groups = [], block.rows.group[block.read[0]]
    for group in np.unique(groups):
        settings = np.flatnonzero(groups == group)
        if (values := _vertices(block, *_forms(block, settings))) is None:
            return None
        found.append((settings, values.T.reshape(values.shape[1], len(settings), -1)))
    return found


def _forms(block: TableBlock, settings: np.ndarray) -> tuple[int, list[int], Forms]:
    """Return some settings' group, the places of their rows, and the forms of their entries."""
    rows, cells = block.rows, math.prod(map(len, block.domains))
    group = rows.group[block.read[0, settings[0]]]
    offsets: dict[tuple[int, ...], int] = {}
    size, entries, features = 0, [], []
    for case in block.cases:
        classes = np.broadcast_arrays(*block.classes_of(case))
        chosen = np.isin(case.settings, settings)
        for setting, read in zip(case.settings[chosen], rows.place[case.rows[chosen]], strict=True):
            order, shape = np.argsort(read), [rows.classes] * len(read)
            if (scope := tuple(read[order].tolist())) not in offsets:
                offsets[scope], size = size, size + math.prod(shape)
            feature = np.ravel_multi_index([classes[axis] for axis in order], shape)
            entries.append(np.searchsorted(settings, setting) * cells + case.cells.ravel())
            features.append(offsets[scope] + feature.ravel())
    where = np.concatenate(entries), np.concatenate(features)
    wanted = sparse.csr_array((np.ones(len(where[0])), where), shape=(len(settings) * cells, size))
    return group, *rows.forms(group, list(offsets), wanted)


def _vertices(block: TableBlock, group: int, places: list[int], forms: Forms) -> np.ndarray | None:
    """Return the forms' entries by (entry, vertex), or None if the vertices cannot be listed."""
    rows = block.rows
    # Some best prior is a vertex of its group's polytope, but need not be one for fewer rows.
    is_whole = len(places) == np.count_nonzero(rows.group == group)
    is_plain = is_whole and not rows.is_loose[group] and rows.forbidden is None
    if not is_plain or (found := vertices(rows.low[group, places])) is None:
        return None
    functions, laws = found
    shown = forms.matrix[len(forms.low) :].toarray()[:, forms.joint.features(functions)]
    return np.unique(np.round(shown.sum(axis=2) @ laws.T, 15), axis=1)


def _tied_rows(block: TableBlock, settings: np.ndarray, gains: np.ndarray) -> JointLimits:
    """Describe the laws of some settings in the first of these ways that is small enough.

    By the vertices of their polytope; by a junction tree of the rows, or by all their response
    functions, which are exact too; or by a junction tree for the settings that matter most, which
    is not.
    """
    rows, (group, places, forms) = block.rows, _forms(block, settings)
    if (corners := _vertices(block, group, places, forms)) is not None:
        total, one = sparse.csr_array(np.ones((1, corners.shape[1]))), np.ones(1)
        return JointLimits(settings, sparse.csr_array(corners), total, one, one, True, True)
    exact = can_list(forms.joint, _DESCRIBED + 2 * int(forms.joint.offsets[-1]))
    listing = None if exact else rows.listing(group, places, _PRICED // len(settings))
    if listing is not None:
        own = forms.joint.features(listing.functions)
        layout = np.ones(own.size), own.ravel(), np.arange(len(own) + 1) * own.shape[1]
        shown = sparse.csc_array(layout, shape=(forms.matrix.shape[1], len(own)))
        values = forms.matrix[len(forms.low) :] @ shown
        limits = listing.matrix, listing.low, listing.high
        return JointLimits(settings, values, *limits, True, is_long=len(own) > _LISTED)
    core = None
    if not exact:
        spread = best_and_loss(block, gains).sum(axis=0)
        read = np.searchsorted(places, rows.place[block.read[:, settings]])
        core = _core(forms.joint, read.T[np.argsort(-spread[settings])])
    columns = Cells(forms.joint, forms.matrix, forms.forbidden, relaxed=not exact, core=core)
    return JointLimits.of(settings, forms, columns, exact)


def _core(joint: Joint, reads: np.ndarray) -> Joint:
    """Return the joint of the longest run of `reads`, from the first, that is small enough."""
    singles = [(row,) for row in range(len(joint.sizes))]
    scopes = list(dict.fromkeys(tuple(sorted(set(read))) for read in reads.tolist()))

    def first(count: int) -> Joint:
        return Joint(joint.sizes, [*singles, *scopes[:count]], lump=False)

    return first(bisect(range(1, len(scopes)), False, key=lambda n: not can_list(first(n), _CORE)))
