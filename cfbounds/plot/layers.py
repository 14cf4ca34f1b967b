"""A layered layout: causes above effects, few crossings, and long edges routed between nodes."""

from __future__ import annotations

from bisect import bisect, insort
from collections.abc import Hashable, Mapping
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import networkx as nx

_SWEEPS = 12
_STARTS = 8
_GAP = 0.22  # inches between nodes
_LANE = 0.16  # inches beside an edge that passes through a layer

Point = tuple[float, int]  # inches from the left, and the layer from the top
Links = dict[Hashable, list[Hashable]]


class Layout(NamedTuple):
    """Where each node is, and the points that each edge passes from its tail to its head."""

    places: dict[str, Point]
    routes: dict[tuple[str, str], list[Point]]


def lay_out(graph: nx.DiGraph, widths: Mapping[str, float]) -> Layout:
    """Place a graph whose nodes have the given widths, in inches. Feedback edges point upwards."""
    if not graph:
        return Layout({}, {})
    depth = _depths(graph)
    level: dict[Hashable, int] = dict(depth.items())
    chains = {}
    for tail, head in graph.edges:
        step = 1 if depth[head] > depth[tail] else -1
        bends = {(tail, head, d): d for d in range(depth[tail] + step, depth[head], step)}
        level.update(bends.items())
        chains[tail, head] = [tail, *bends, head]
    above: Links = {node: [] for node in level}
    below: Links = {node: [] for node in level}
    for chain in chains.values():
        for pair in pairwise(chain):
            upper, lower = sorted(pair, key=level.__getitem__)
            above[lower].append(upper)
            below[upper].append(lower)
    layers: list[list[Hashable]] = [[] for _ in range(max(level.values()) + 1)]
    for node, d in level.items():
        layers[d].append(node)
    room = {node: widths[node] + _GAP if isinstance(node, str) else _LANE for node in level}
    x = _spread(_untangle(layers, above, below), above, below, room)
    left = min(x[node] - room[node] / 2 for node in x)
    points = {node: (x[node] - left, level[node]) for node in level}
    routes = {edge: [points[node] for node in chain] for edge, chain in chains.items()}
    return Layout({node: points[node] for node in graph}, routes)


def _depths(graph: nx.DiGraph) -> dict[str, int]:
    """Choose the layers that make the edges shortest in all. The program's vertices are whole."""
    import networkx as nx
    from scipy.optimize import linprog

    if not graph.number_of_edges():
        return dict.fromkeys(graph, 0)
    # A depth-first search finishes the tail of an edge last, unless the edge closes a loop.
    rank = {node: place for place, node in enumerate(nx.dfs_postorder_nodes(graph))}
    drops = np.zeros((graph.number_of_edges(), len(graph)))
    for row, edge in zip(drops, graph.edges, strict=True):
        row[sorted(rank[node] for node in edge)] = 1, -1
    depths = linprog(drops.sum(axis=0) + 1e-4, -drops, -np.ones(len(drops))).x
    assert depths is not None  # the ranks themselves are a solution
    return {node: round(depths[rank[node]]) for node in graph}


def _untangle(layers: list[list[Hashable]], above: Links, below: Links) -> list[list[Hashable]]:
    """Sort each layer by its neighbours' mean place, down and up, and keep the best order seen."""
    rng = np.random.default_rng(0)
    best, fewest = layers, _crossings(layers, below)
    for start in range(_STARTS if len(above) < 500 else 1):
        trial = [[row[i] for i in rng.permutation(len(row))] if start else row for row in layers]
        for sweep in range(_SWEEPS):
            if not fewest:
                return best
            links, way = (below, -1) if sweep % 2 else (above, 1)
            trial = list(trial)
            for fixed, moving in pairwise(range(len(trial))[::way]):
                place = {node: i / len(trial[fixed]) for i, node in enumerate(trial[fixed])}
                row = trial[moving]
                pull = {
                    node: fmean([place[n] for n in links[node]] or [i / len(row)])
                    for i, node in enumerate(row)
                }
                trial[moving] = sorted(row, key=pull.__getitem__)
            if (count := _crossings(trial, below)) < fewest:
                best, fewest = trial, count
    return best


def _crossings(layers: list[list[Hashable]], below: Links) -> int:
    total = 0
    for upper, lower in pairwise(layers):
        place = {node: i for i, node in enumerate(lower)}
        ends: list[int] = []
        for end in (end for node in upper for end in sorted(place[n] for n in below[node])):
            total += len(ends) - bisect(ends, end)
            insort(ends, end)
    return total


def _spread(
    layers: list[list[Hashable]], above: Links, below: Links, room: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """Move each node towards its neighbours, as near as its layer's order and room allow."""
    from scipy.optimize import isotonic_regression

    packed = []
    x: dict[Hashable, float] = {}
    for row in layers:
        sizes = np.array([room[node] for node in row])
        packed.append(sizes.cumsum() - sizes / 2 - sizes.sum() / 2)
        x.update(zip(row, packed[-1].tolist(), strict=True))
    for sweep in range(2 * _SWEEPS):
        for row, offsets in list(zip(layers, packed, strict=True))[:: -1 if sweep % 2 else 1]:
            wanted = [fmean([x[n] for n in above[node] + below[node]] or [x[node]]) for node in row]
            shifts = isotonic_regression(wanted - offsets).x
            x.update(zip(row, (offsets + shifts).tolist(), strict=True))
    return x
