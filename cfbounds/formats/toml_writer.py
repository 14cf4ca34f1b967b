"""Writing the model file, laid out and annotated for a person to read. It loads back equal."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cfbounds import limits
from cfbounds.formats.graphs import write_group
from cfbounds.formats.toml_reader import FORMAT
from cfbounds.knowledge.data import Data
from cfbounds.knowledge.graph import Graph, confounder_name
from cfbounds.knowledge.knowledge import Knowledge
from cfbounds.language.printing import quote, show
from cfbounds.language.tree import State

if TYPE_CHECKING:
    from cfbounds.knowledge.linear import LinearSystem

_WIDTH = 100
_LISTED_SETTINGS = 16
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def write(model: Knowledge | LinearSystem) -> str:
    """Return the text of a model's file."""
    lines = _discrete(model) if isinstance(model, Knowledge) else _linear(model)
    return "\n".join([f"format = {FORMAT}", *lines]) + "\n"


def _linear(system: LinearSystem) -> Iterator[str]:
    yield "\n[linear]"
    yield from (f"{_key(name)} = {_value(text)}" for name, text in system.equations().items())
    if covariances := system.covariances():
        yield "\n[noise]\ncovariance = ["
        yield from (f"  {_list(entry)}," for entry in covariances)
        yield "]"
    if variances := system.variances():
        yield "\n[noise.variance]"
        yield from (f"{_key(name)} = {_value(value)}" for name, value in variances.items())


def _discrete(knowledge: Knowledge) -> Iterator[str]:
    yield from _graph(knowledge.graph)
    if knowledge.unordered:
        yield f"unordered = {_list(sorted(knowledge.unordered))}"
    if knowledge.assumptions:
        yield "assume = ["
        yield from (f"  {_value(show(statement))}," for statement in knowledge.assumptions)
        yield "]"
    yield "\n[states]"
    yield from (f"{_key(name)} = {_list(states)}" for name, states in knowledge.states.items())
    if knowledge.tables:
        yield "\n[tables]"
    for name in knowledge.tables:
        yield from _table(knowledge, name)
    for name in knowledge.mechanisms:
        yield from _mechanism(knowledge, name)
    for table in knowledge.data:
        yield from _data(table)


def _graph(graph: Graph) -> Iterator[str]:
    lines, latent = [], []
    for name, parents in graph.parents.items():
        lines.append((f"{write_group(parents)} -> " if parents else "") + write_group([name]))
    for name, children in graph.hidden.items():
        pairs = (children, children[::-1]) if len(children) == 2 else ()
        if pair := next((pair for pair in pairs if confounder_name(pair) == name), None):
            lines.append(f"{write_group(pair[:1])} <-> {write_group(pair[1:])}")
        else:
            lines.append(f"{write_group([name])} -> {write_group(children)}")
            latent.append(name)
    yield from ('graph = """', *(_value(line)[1:-1] for line in lines), '"""')
    if latent:
        yield f"latent = {_list(latent)}"


def _table(knowledge: Knowledge, name: str) -> Iterator[str]:
    table, parents = knowledge.tables[name], knowledge.graph.parents[name]
    if not parents:
        yield f"{_key(name)} = {_list(table.tolist())}"
        return
    yield f"{_key(name)} = ["
    rows = table.reshape(-1, table.shape[-1]).tolist()
    for row, setting in zip(rows, _settings(knowledge, parents), strict=True):
        yield f"  {_list(row, '  ')},  {_comment(setting)}"
    yield "]"


def _mechanism(knowledge: Knowledge, name: str) -> Iterator[str]:
    mechanism, parents = knowledge.mechanisms[name], knowledge.graph.parents[name]
    what = f"outputs in the mechanism of {name}"
    limits.check(mechanism.outputs.size, limits.TABLE_ENTRIES, what)
    states, weights = knowledge.states[name], mechanism.weights.tolist()
    outputs = mechanism.outputs.reshape(len(weights), -1)
    yield f"\n[mechanisms.{_key(name)}]"
    if not parents and len(np.unique(outputs)) == len(weights):
        for index, weight in zip(outputs[:, 0].tolist(), weights, strict=True):
            yield f"{_key(str(states[index]))} = {weight!r}"
        return
    yield f"parents = {_list(parents)}"
    if outputs.shape[1] > _LISTED_SETTINGS:
        yield "# Outputs are for each setting of the parents, with the last changing fastest."
    elif parents:
        yield "# Outputs are for these settings, in order:"
        yield from (_comment(f"  {setting}") for setting in _settings(knowledge, parents))
    yield "functions = ["
    texts = [_value(state) for state in states]
    notes = _notes(knowledge, name)
    for weight, row, note in zip(weights, outputs, notes, strict=True):
        listed = _wrap([texts[index] for index in row.tolist()], "  ")
        yield f"  {{ weight = {weight!r}, outputs = {listed} }},{note and '  ' + _comment(note)}"
    yield "]"


def _notes(knowledge: Knowledge, name: str) -> list[str]:
    """Describe in words each response function that is a constant, or that follows one parent."""
    outputs, states = knowledge.mechanisms[name].outputs, knowledge.states[name]
    flat = outputs.reshape(len(outputs), -1)
    notes = [""] * len(flat)
    axes: Sequence[np.ndarray] = np.indices(outputs.shape[1:], sparse=True)
    for parent, axis in zip(knowledge.graph.parents[name], axes, strict=True):
        if knowledge.states[parent] == states:
            opposite = {"the opposite of": 1 - axis} if len(states) == 2 else {}
            for words, values in {"the same as": axis, **opposite}.items():
                for index in np.flatnonzero((outputs == values).reshape(flat.shape).all(axis=1)):
                    notes[index] = f"{words} {quote(parent)}"
    for index in np.flatnonzero((flat == flat[:, :1]).all(axis=1)):
        notes[index] = f"always {quote(states[flat[index, 0]])}"
    return notes


def _data(table: Data) -> Iterator[str]:
    role, column = ("probability", "p") if table.exact else ("count", "n")
    while column in table.columns:
        column += "_"
    yield f"\n[[data]]\ncolumns = {_list([*table.columns, column])}\n{role} = {_value(column)}"
    for key, names in (("given", table.given), ("do", table.do)):
        if names:
            yield f"{key} = {_list(names)}"
    yield "rows = ["
    texts = [[*map(_value, labels), '""'] for labels in table.labels]  # MISSING picks the last
    for codes, weight in zip(table.codes.tolist(), table.weights.tolist(), strict=True):
        cells = [column[code] for column, code in zip(texts, codes, strict=True)]
        yield f"  [{', '.join(cells)}, {int(weight) if weight.is_integer() else weight!r}],"
    yield "]"


def _settings(knowledge: Knowledge, parents: Sequence[str]) -> Iterator[str]:
    axes = [[f"{quote(name)}={quote(s)}" for s in knowledge.states[name]] for name in parents]
    return map(", ".join, itertools.product(*axes))


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else _value(name)


def _value(value: State) -> str:
    if isinstance(value, str):  # TOML's escapes are JSON's, and one more
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def _list(values: Iterable[State], indent: str = "") -> str:
    return _wrap([_value(value) for value in values], indent)


def _wrap(texts: list[str], indent: str) -> str:
    """Write a list on one line, or if it is long on several of equal length."""
    length = sum(map(len, texts)) + 2 * len(texts)
    if length <= _WIDTH:
        return f"[{', '.join(texts)}]"
    step = max(1, math.floor((_WIDTH - 10) * len(texts) / length))
    lines = (", ".join(texts[start : start + step]) for start in range(0, len(texts), step))
    return "[\n" + "".join(f"{indent}  {line},\n" for line in lines) + indent + "]"
