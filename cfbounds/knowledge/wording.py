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


def behaviour(
    name: str, responses: Sequence[tuple[Mapping[str, State], State]], states: States
) -> str:
    """Say, as a phrase that follows "units", what a variable is at some settings of its parents."""
    first, result = responses[0]
    varying = [p for p in first if any(setting[p] != first[p] for setting, _ in responses)]
    held = _equalities(first, [p for p in first if p not in varying])
    if not varying:
        return f"have {quote(name)}={quote(result)}" + (held and f" if {held}")
    cases = " and ".join(
        f"{quote(name)}={quote(state)} if {_equalities(setting, varying)}"
        for setting, state in responses
    )
    phrase, cause = f"have {cases}", varying[0]
    inputs, outputs = [setting[cause] for setting, _ in responses], [s for _, s in responses]
    if len(varying) == 1 and len(inputs) == len(states[cause]):
        if len(set(outputs)) == 1:
            phrase = f"have {quote(name)}={quote(result)} whatever {quote(cause)} is"
        elif len(inputs) == 2 and set(outputs) == set(inputs):
            manner = "same as" if outputs == inputs else "opposite of"
            phrase = f"do the {manner} {quote(cause)} ({cases})"
    return phrase + (held and f", when {held}")


def _equalities(setting: Mapping[str, State], names: list[str]) -> str:
    return ", ".join(f"{quote(name)}={quote(setting[name])}" for name in names)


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
