"""Tables of data, from a CSV file, a pandas frame, a mapping of columns or a list of rows."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cfbounds.arguments import several
from cfbounds.errors import ModelError, listing, suggestion
from cfbounds.formats.columns import Coder, Column, Sheet
from cfbounds.formats.delimited import read_sheet
from cfbounds.formats.files import as_path, naming
from cfbounds.knowledge.data import MISSING, Data, mark_absent
from cfbounds.knowledge.states import as_state
from cfbounds.knowledge.tables import frozen
from cfbounds.language.tree import State
from cfbounds.language.vocabulary import as_number, state_finder


def read_data(
    source: object,
    *,
    count: str | None = None,
    probability: str | None = None,
    given: str | Iterable[str] = (),
    do: str | Iterable[str] = (),
    selected: Mapping[str, State] | None = None,
) -> Data:
    """Read a table from the path of a CSV file, a pandas frame or a mapping from name to column.

    Each row is one unit, unless `count` or `probability` names a column of weights. The table is
    conditional on the columns `given`, and the columns `do` were set by experiment. `selected`
    gives the states that a unit needed to enter the sample, as in `{"S": 1}`.
    """
    is_file = isinstance(source, str | os.PathLike)
    title = str(source) if is_file else "the data"
    with naming(title if is_file else "In the data"):
        if is_file:
            sheet = read_sheet(as_path(source), count)
        elif isinstance(source, Mapping) or (
            hasattr(source, "iloc") and hasattr(source, "columns")
        ):
            sheet = _from_columns(source)
        else:
            raise ModelError(
                "Expected a path, a pandas frame or a dict of columns, "
                f"not {type(source).__name__}."
            )
        return _weigh(sheet, title, count, probability, given, do, selected)


def read_rows(
    columns: Sequence[str], rows: Sequence[Sequence[State]], title: str, **roles: Any
) -> Data:
    """Read a table that is written out in a model file, with the `roles` of `read_data`."""
    with naming(f"In {title}"):
        for number, row in enumerate(rows, 1):
            if not isinstance(row, list | tuple) or len(row) != len(columns):
                raise ModelError(f"Row {number} needs one cell for each of {listing(columns)}.")
        found = [_listed(name, [row[c] for row in rows]) for c, name in enumerate(columns)]
        sheet = Sheet([c.relabel([mark_absent(_cell(label)) for label in c.labels]) for c in found])
        return _weigh(sheet, title, **roles)


def _from_columns(source: Any) -> Sheet:
    columns = [_column(str(name), cells) for name, cells in source.items()]
    for column in columns:
        if len(column.codes) != len(columns[0].codes):
            raise ModelError(
                f"The column {column.name} has {len(column.codes)} cells, but {columns[0].name} "
                f"has {len(columns[0].codes)}."
            )
    return Sheet(columns)


def _column(name: str, cells: Any) -> Column:
    if getattr(getattr(cells, "dtype", None), "name", "") == "category":
        values = getattr(cells, "array", cells)
        labels = [c if isinstance(c, State) else str(c) for c in values.categories.tolist()]
        column = Column(name, labels, values.codes, bool(values.ordered))
    elif hasattr(cells, "factorize"):
        try:
            codes, distinct = cells.factorize()
        except TypeError:  # cells such as lists, in a column that the graph may well not use
            codes, distinct = cells.map(str).factorize()
        column = Column(name, _plain(distinct), codes)
    elif isinstance(cells, Collection) and not isinstance(cells, str | bytes | Mapping | set):
        column = _listed(name, _plain(cells))
    else:
        raise ModelError(f"The column {name} must be a list of cells, not {cells!r:.40}.")
    return column.relabel([_cell(label) for label in column.labels])


def _listed(name: str, cells: Sequence) -> Column:
    coder = Coder()
    try:
        coder.add(cells)
    except TypeError:
        raise ModelError(f"Each cell of the column {name} must be a number or text.") from None
    return coder.column(name)


def _plain(cells: Any) -> Sequence:
    """Turn an array into a list. Single-precision 0.1 stays 0.1, as it is printed."""
    if getattr(cells, "dtype", None) in ("float32", "float16"):
        cells = np.asarray(cells).astype(str).astype(float)
    return cells.tolist() if hasattr(cells, "tolist") else cells


def _cell(value: object) -> object:
    """Return None for any of the ways to say that a cell is empty, and a bool as 0 or 1."""
    if isinstance(value, str):
        return value or None
    if isinstance(value, float | np.floating):
        return value if value == value else None
    if isinstance(value, bool | np.bool_):
        return int(value)
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def _weigh(
    sheet: Sheet,
    title: str,
    count: str | None = None,
    probability: str | None = None,
    given: str | Iterable[str] = (),
    do: str | Iterable[str] = (),
    selected: Mapping[str, State] | None = None,
) -> Data:
    """Give the columns their roles."""
    columns = {column.name: column for column in sheet.columns}
    if not columns or not (size := len(sheet.columns[0].codes)):
        raise ModelError("The table has no rows.")
    if len(columns) < len(sheet.columns):
        twice = Counter(column.name for column in sheet.columns).most_common(1)[0][0]
        raise ModelError(f"Two columns are named {twice!r}. The first line must name each once.")
    if count is not None and probability is not None:
        raise ModelError("Give `count` or `probability`, and not both.")
    if not isinstance(selected, Mapping | None):
        raise ModelError('`selected` gives a state for each variable, as in {"S": 1}.')
    for name, state in (selected or {}).items():
        state = as_state(name, state)
        if name not in columns:
            columns[name] = Column(name, [state], np.zeros(size, np.int32))
        elif None in map(state_finder([state]), columns[name].labels):
            raise ModelError(f"The sample is selected on {name}={state}, but has other values.")

    def find(name: object, role: str) -> Column:
        if not isinstance(name, str) or name not in columns:
            raise ModelError(
                f"There is no column {name!r} for `{role}`.{suggestion(name, columns)} "
                f"The header names {listing(map(repr, columns))}."
            )
        return columns[name]

    def fixed(names: str | Iterable[str], role: str) -> dict[str, None]:
        return dict.fromkeys(find(name, role).name for name in several(names))

    weights = np.ones(size)
    if count is not None or probability is not None:
        role = "count" if probability is None else "probability"
        column = find(count if probability is None else probability, role)
        weights = _weights(columns.pop(column.name), role, sheet)
    conditions = fixed(given, "given") | dict.fromkeys(selected or ())
    actions = fixed(do, "do")
    for name in conditions.keys() & actions.keys():
        raise ModelError(f"{name} is under both `given` and `do`: it was either seen or set.")
    codes = np.empty((size, len(columns)), np.int32, order="F")
    for place, column in enumerate(columns.values()):
        codes[:, place] = column.codes
    return Data(
        tuple(columns),
        tuple(tuple(column.labels) for column in columns.values()),
        frozen(codes),
        frozen(weights),
        exact=probability is not None,
        given=tuple(conditions),
        do=tuple(actions),
        source=title,
        ordered=frozenset(name for name, column in columns.items() if column.ordered),
    )


def _weights(column: Column, role: str, sheet: Sheet) -> np.ndarray:
    plain = [label.item() if isinstance(label, np.generic) else label for label in column.labels]
    numbers = [as_number(label) if isinstance(label, State) else None for label in plain]
    weights = np.array([*numbers, None], dtype=float)[column.codes]
    most = 2.0**53 if role == "count" else 1.01
    if (wrong := np.flatnonzero(~((weights >= 0) & (weights <= most)))).size:
        row = int(wrong[0])
        if column.codes[row] == MISSING:
            fault = "is empty. Write 0 for a cell that never occurs"
        else:
            fault = f"is {plain[column.codes[row]]!r:.40}"
            if np.isnan(weights[row]):
                fault += ", which is not a number. Write plain digits, such as 1234 or 0.25"
            elif weights[row] < 0:
                fault += ", which is negative. Weights are 0 or more: correct or remove the row"
            else:
                fault += ". A probability is at most 1" if most < 2 else ", which is too large"
        raise ModelError(f"{sheet.place(row)}: The {role} in the column {column.name} {fault}.")
    return weights
