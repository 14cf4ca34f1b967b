"""Model and data files of any size, drawn from a seed. Each is written once for a run."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import cfbounds
from benchmarks import problems
from benchmarks.ladders import Ladder
from benchmarks.settings import Settings

# A variable, its parent if it has one, and its table as text.
Node = tuple[str, list[str], str]

INSTRUMENT = "Z -> X -> Y; X <-> Y"


def chain(settings: Settings, length: int, suffix: str = ".bif") -> Path:
    """Return a file with the network V0 -> V1 -> ..., whose first variable matters to its last."""
    path = settings.scratch / f"chain_{length}{suffix}"
    if path.exists():
        return path
    flips = settings.rng(path.name.partition(".")[0]).uniform(0.1, 1, (length, 2)) / length
    tables = {f"V{i}": np.array([[1 - a, a], [b, 1 - b]]) for i, (a, b) in enumerate(flips)}
    tables["V0"] = np.array([0.5, 0.5])
    if suffix in _WRITERS:
        nodes = [
            (name, [f"V{i - 1}"] if i else [], " ".join(map(repr, table.ravel().tolist())))
            for i, (name, table) in enumerate(tables.items())
        ]
        path.write_text("\n".join(_WRITERS[suffix](nodes)))
    elif suffix == ".bif.gz":
        path.write_bytes(gzip.compress(chain(settings, length).read_bytes()))
    else:
        cfbounds.Model(" -> ".join(tables), tables=tables).save(path)
    return path


def ladder(settings: Settings, length: int) -> tuple[Path, str]:
    """Return a file with a fully specified model, and a query on it."""
    path = settings.scratch / f"ladder_{length}.toml"
    drawn = Ladder.draw(length, settings.rng(path.name))
    drawn.model().save(path)
    return path, drawn.query


def linear(settings: Settings, length: int) -> Path:
    """Return a file with a linear-Gaussian model, in which each variable has two parents."""
    path = settings.scratch / f"linear_{length}.toml"
    weights = settings.rng(path.name).uniform(0.1, 0.9, length).tolist()
    equations = {f"V{i}": f"{w}*V{i - 1} + {1 - w}*V{i - 2}" for i, w in enumerate(weights)}
    cfbounds.LinearModel(equations | {"V0": 0, "V1": 0}).save(path)
    return path


def instrument(settings: Settings, levels: int) -> Path:
    """Return a file with counts of a binary treatment and outcome, in so many arms."""
    path = settings.scratch / f"instrument_{levels}.toml"
    rng = settings.rng(path.name)
    columns = problems.instrument(2, rng, levels).columns()
    columns["n"] = rng.multinomial(1000 * levels, columns.pop("p")).tolist()
    data = cfbounds.read_data(columns, count="n", given="Z")
    cfbounds.Model(INSTRUMENT, data=data).save(path)
    return path


def units(settings: Settings, count: int) -> Path:
    """Return a CSV file with one unit a row, from a binary instrument."""
    path = settings.scratch / f"units_{count}.csv"
    rng = settings.rng(path.name)
    cells = pd.DataFrame(problems.instrument(2, rng).columns())
    chances = cells.pop("p")
    cells.iloc[rng.choice(len(cells), count, p=chances)].to_csv(path, index=False)
    return path


def _xmlbif(nodes: list[Node]) -> Iterator[str]:
    yield '<BIF VERSION="0.3"><NETWORK><NAME>chain</NAME>'
    for name, _, _ in nodes:
        yield f"<VARIABLE><NAME>{name}</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>"
    for name, parents, table in nodes:
        given = "".join(f"<GIVEN>{parent}</GIVEN>" for parent in parents)
        yield f"<DEFINITION><FOR>{name}</FOR>{given}<TABLE>{table}</TABLE></DEFINITION>"
    yield "</NETWORK></BIF>"


def _hugin(nodes: list[Node]) -> Iterator[str]:
    yield "net { }"
    for name, _, _ in nodes:
        yield f'node {name} {{ states = ("no" "yes"); }}'
    for name, parents, table in nodes:
        yield f"potential ({' | '.join([name, *parents])}) {{ data = ({table}); }}"


def _xdsl(nodes: list[Node]) -> Iterator[str]:
    yield '<smile version="1.0" id="chain"><nodes>'
    for name, parents, table in nodes:
        yield f'<cpt id="{name}"><state id="no" /><state id="yes" />'
        yield from (f"<parents>{parent}</parents>" for parent in parents)
        yield f"<probabilities>{table}</probabilities></cpt>"
    yield "</nodes></smile>"


def _dagitty(nodes: list[Node]) -> Iterator[str]:
    yield "dag {"
    yield from (f"{parent} -> {name}" for name, parents, _ in nodes for parent in parents)
    yield "}"


_WRITERS = {".bifxml": _xmlbif, ".net": _hugin, ".xdsl": _xdsl, ".dagitty": _dagitty}
