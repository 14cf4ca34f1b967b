"""Write a sum of inputs in a short way, among those that the inputs' relations make equal."""

from __future__ import annotations

import math
from collections.abc import Sequence

# A constant, then a coefficient for each input. All are integers.
Vector = list[int]
_Cost = tuple[int, int, int]  # parts, their total size, and how early in their tables they come


def shorten(
    vector: Vector, groups: Sequence[range], relations: Sequence[Vector] = ()
) -> tuple[Vector, int]:
    """Return a short vector, and the positive number to divide it by to equal the given one.

    The inputs of each group sum to 1, and the result has the fewest parts that this allows. Each
    other relation is a vector that equals 0, and is used for as long as it saves a part.
    """
    best, divisor = _shift(vector, groups), 1
    improved = bool(relations)
    while improved:
        improved = False
        for relation in relations:
            for step in {(r, c) for r, c in zip(relation, best, strict=True) if r and c}:
                scale, times = step if step[0] > 0 else (-step[0], -step[1])
                trial = [scale * c - times * r for c, r in zip(best, relation, strict=True)]
                trial = _shift(trial, groups)
                if trial.count(0) > best.count(0):
                    best, divisor, improved = trial, divisor * scale, True
                    break
    unit = math.gcd(divisor, *best)
    return [c // unit for c in best], divisor // unit


def _shift(vector: Vector, groups: Sequence[range]) -> Vector:
    """Move one amount from all of each group's coefficients to the constant."""
    ways: dict[int, tuple[_Cost, tuple[int, ...]]] = {vector[0]: ((0, 0, 0), ())}  # by constant
    for group in groups:
        own = vector[group.start : group.stop]
        longer: dict[int, tuple[_Cost, tuple[int, ...]]] = {}
        most = max(map(own.count, own))
        for shift in sorted({c for c in own if own.count(c) >= most - 1}):
            parts, size = len(own) - own.count(shift), sum(abs(c - shift) for c in own)
            early = sum(len(own) - place for place, c in enumerate(own) if c != shift)
            for constant, (cost, shifts) in ways.items():
                way = (cost[0] + parts, cost[1] + size, cost[2] + early), (*shifts, shift)
                if constant + shift not in longer or way < longer[constant + shift]:
                    longer[constant + shift] = way
        fewest = min(cost[0] for cost, _ in longer.values())
        ways = {constant: way for constant, way in longer.items() if way[0][0] <= fewest + 1}

    def total(constant: int) -> _Cost:
        parts, size, early = ways[constant][0]
        return parts + bool(constant), size + abs(constant), early

    found = [min(ways, key=total), *vector[1:]]
    for group, shift in zip(groups, ways[found[0]][1], strict=True):
        for place in group:
            found[place] -= shift
    return found
