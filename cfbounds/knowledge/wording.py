"""Response functions in words. A function is named by its outputs, never by a number."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cfbounds.language.layout import cut
from cfbounds.language.printing import quote
from cfbounds.language.tree import State

States = Mapping[str, tuple[State, ...]]


def short_names(
    outputs: np.ndarray, name: str, parents: Sequence[str], states: States
) -> list[str]:
    """Name each function that is a constant or follows one parent, and give "" for the rest.

    The first axis of `outputs` runs over the functions, and the others over `parents`.
    """
    own, flat = states[name], outputs.reshape(len(outputs), -1)
    names = [""] * len(flat)
    axes: Sequence[np.ndarray] = np.indices(outputs.shape[1:], sparse=True)
    for parent, axis in zip(parents, axes, strict=True):
        if states[parent] == own:
            opposite = {"the opposite of": 1 - axis} if len(own) == 2 else {}
            for words, values in {"the same as": axis, **opposite}.items():
                for index in np.flatnonzero((outputs == values).reshape(flat.shape).all(axis=1)):
                    names[index] = f"{words} {quote(parent)}"
    for index in np.flatnonzero((flat == flat[:, :1]).all(axis=1)):
        names[index] = "always " * bool(parents) + quote(own[flat[index, 0]])
    return names


def function_names(
    outputs: np.ndarray, name: str, parents: Sequence[str], states: States, width: int | None = None
) -> list[str]:
    """Name every function: by `short_names`, or else as an expression in the parents.

    Names longer than `width` are cut short. Whole names differ wherever the functions do.
    """
    names = short_names(outputs, name, parents, states)
    for index in (index for index, known in enumerate(names) if not known):
        for piece in _pieces(outputs[index], states[name], parents, states):
            names[index] += piece
            if width and len(names[index]) > width:
                break
    return [cut(text, width) for text in names] if width else names


def _pieces(
    function: np.ndarray, own: tuple[State, ...], parents: Sequence[str], states: States
) -> Iterator[str]:
    """Yield the text `a if ... or ... else b`, in which the lowest state used comes last."""
    last, *others = np.unique(function).tolist()
    for place in reversed(others):
        for number, box in enumerate(_boxes(function == place)):
            tests = (
                _test(parent, [states[parent][i] for i in side])
                for parent, side in zip(parents, box, strict=True)
                if len(side) < len(states[parent])
            )
            yield (" or " if number else f"{quote(own[place])} if ") + " and ".join(tests)
        yield " else "
    yield quote(own[last])


def _test(name: str, allowed: list[State]) -> str:
    if len(allowed) == 1:
        return f"{quote(name)}={quote(allowed[0])}"
    return f"{quote(name)} in {{{', '.join(map(quote, allowed))}}}"


def _boxes(region: np.ndarray) -> Iterator[list[list[int]]]:
    """Cover a region with boxes, each grown from one cell as far as it goes along every axis."""
    left = region.copy()
    while left.any():
        box = [[int(place)] for place in np.unravel_index(left.argmax(), left.shape)]
        for axis, size in enumerate(region.shape):
            box[axis] = list(range(size))
            slab = np.moveaxis(region[np.ix_(*box)], axis, 0)
            box[axis] = np.flatnonzero(slab.reshape(size, -1).all(axis=1)).tolist()
        left[np.ix_(*box)] = False
        yield box
