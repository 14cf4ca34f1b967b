"""The commands' arguments."""

from __future__ import annotations

import argparse
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import Any

from cfbounds import limits
from cfbounds.errors import suggestion

_COMMANDS = {
    "bounds": "give proven bounds on queries",
    "evaluate": "give the values of queries that the model fixes",
    "show": "describe a model, or how a query would be solved",
    "explain": "say why an interval is wide, and what would narrow it",
    "sweep": "follow the bounds as an assumption or the tables are relaxed",
    "survey": "bound necessity and sufficiency for every cause",
    "formula": "give the bounds as formulas in the input probabilities",
    "convert": "save a model as TOML or BIF",
}
_EXAMPLE = """example:
  cfbounds bounds "A -> B" "P(B(A=1)=1 | A=0, B=0)" \\
      --assume "P(B=1 | A=0) = 0.1" --assume "P(B=1 | A=1) = 0.9"
"""


def parse(arguments: Sequence[str]) -> Namespace:
    """Read the arguments, or print why not and raise `SystemExit`."""
    if arguments and (name := arguments[0]) in _COMMANDS:
        parser = ArgumentParser(
            f"cfbounds {name}", description=f"{_COMMANDS[name].capitalize()}.", allow_abbrev=False
        )
        _describe(name, parser)
        return parser.parse_intermixed_args(arguments[1:], Namespace(command=name))
    commands = "\n".join(f"  {name:10}{text}" for name, text in _COMMANDS.items())
    parser = ArgumentParser(
        "cfbounds",
        usage="cfbounds COMMAND MODEL ...",
        description=f"Exact counterfactuals, and proven bounds.\n\ncommands:\n{commands}",
        epilog=f"{_EXAMPLE}\nFor a command's options: cfbounds COMMAND --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    if not arguments:
        parser.exit(2, parser.format_help())
    if parser.parse_known_args(arguments[:1])[0].version:
        return Namespace(command="version")
    word = arguments[0]
    return parser.error(f"{word!r} is not a command.{suggestion(word, _COMMANDS)} Try --help.")


def _describe(name: str, parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help='a model file, a network file, or a graph such as "A -> B"')
    if name in ("bounds", "evaluate"):
        add("queries", metavar="QUERY", nargs="+", help='such as "P(B(A=1)=1 | A=0, B=0)"')
    elif name in ("explain", "sweep", "formula"):
        add("query", metavar="QUERY", help='such as "E[Y(X=1) - Y(X=0)]"')
    if name == "bounds":
        add("--confidence", type=float, metavar="C", help="also cover sampling error, as in 0.95")
        add("--witness", metavar="DIR", help="save the two witness models of each query here")
    elif name == "show":
        add("--plan", metavar="QUERY", help="say how this query would be bounded")
    elif name == "sweep":
        _sweep(parser)
    elif name == "survey":
        add("outcomes", metavar="OUTCOME", nargs="*", help="by default, every variable")
        add("--cause", action="append", metavar="NAME", help="by default, every ancestor")
        states = "the state that counts as the event, and the one to compare it with"
        add("--state", action="append", default=[], metavar="NAME=EVENT[,CONTROL]", help=states)
    elif name == "convert":
        add("target", metavar="FILE", help="the file to write; its suffix names the format")
    _knowledge(parser)
    if name not in ("show", "formula", "convert"):
        _search(name, parser)
    if name != "convert":
        _output(name, parser)


def _sweep(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("statement", metavar="STATEMENT", nargs="?", help='such as "P(X(Z=1) < X(Z=0)) <= t"')
    values = "a parameter's values: a list as in t=0,0.1,0.5, or t=START:STOP[:COUNT]"
    add("--over", action="append", default=[], type=_axis, metavar="NAME=VALUES", help=values)
    add("--by", type=_values, metavar="VALUES", help="instead, move table entries by these amounts")
    add("--table", action="append", metavar="NAME", help="with --by: only this variable's table")
    for side in ("above", "below"):
        text = f"find where the query stops being proven {side} X"
        add(f"--{side}", type=float, metavar="X", help=text)
    add("--precision", type=float, default=1e-4, metavar="P", help="of that point (default: 1e-4)")


def _knowledge(parser: ArgumentParser) -> None:
    text = "Options that describe a table are for the --data before them. All can be repeated."
    add = parser.add_argument_group("what is known", text).add_argument
    add("--assume", action="append", default=[], metavar="TEXT", help="a statement that holds")
    add("--latent", action="append", default=[], metavar="NAME", help="a hidden cause in a graph")
    for option, value, meaning in (
        ("data", "FILE", "a CSV table, by default of one unit a row"),
        ("count", "COLUMN", "the column of counts"),
        ("probability", "COLUMN", "the column of exact probabilities"),
        ("given", "COLUMN", "the table is conditional on this column"),
        ("do", "COLUMN", "this column was set by experiment"),
    ):
        add(f"--{option}", action=_Table, dest="tables", default=[], metavar=value, help=meaning)


def _search(name: str, parser: ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    seconds, scope = 1.0 if name == "survey" else 10.0, "in all" if name == "explain" else "a query"
    text = f"seconds {scope} (default: {seconds:g})"
    add("--time-limit", type=_positive, default=seconds, metavar="S", help=text)
    if name != "evaluate":
        text = "the gap that counts as sharp (default: 1e-6)"
        add("--tolerance", type=_positive, default=1e-6, metavar="T", help=text)
        add("--jobs", type=_count, default=1, metavar="N", help="processes to use (default: 1)")


def _output(name: str, parser: ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    parser.set_defaults(form="text")
    forms = {} if name == "show" else {"json": "one JSON object a line"}
    if name in ("bounds", "evaluate", "explain", "sweep", "survey"):
        forms["csv"] = "the candidates as CSV" if name == "explain" else "a CSV table"
    if name == "formula":
        forms["latex"] = "LaTeX"
    add = (group.add_mutually_exclusive_group() if forms else group).add_argument
    for form, text in forms.items():
        add(f"--{form}", action="store_const", dest="form", const=form, help=f"print {text}")
    if name not in ("evaluate", "formula"):
        group.add_argument("--plot", metavar="FILE", help="also draw a picture: .png, .svg or .pdf")


class _Table(argparse.Action):
    """Collects the arguments of `read_data`, one dict for each --data."""

    def __call__(
        self, parser: ArgumentParser, given: Namespace, value: Any, flag: Any = ""
    ) -> None:
        key = "source" if flag == "--data" else flag[2:]
        tables = [dict(table) for table in given.tables] or [{}]
        if key == "source" and key in tables[-1]:
            tables.append({})
        table = tables[-1]
        if key in ("given", "do"):
            table[key] = [*table.get(key, ()), value]
        elif table.setdefault(key, value) != value:
            parser.error(f"one table has one {flag}: put each after its own --data")
        given.tables = tables


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number") from None


def _positive(text: str) -> float:
    if not (value := _number(text)) > 0:
        raise ArgumentTypeError(f"{text!r} is not a positive number")
    return value


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= _number(text) <= limits.SWEEP_POINTS:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {limits.SWEEP_POINTS:,}")
    return int(text)


def _values(text: str) -> list[float]:
    if ":" not in text:
        return [_number(part) for part in text.split(",")]
    first, last, *rest = text.split(":", 2)
    start, stop, count = _number(first), _number(last), _count(rest[0]) if rest else 11
    if not math.isfinite(stop - start):
        raise ArgumentTypeError(f"{text!r} is not a finite range")
    return [float(f"{start + (stop - start) * n / (count - 1 or 1):.15g}") for n in range(count)]


def _axis(text: str) -> tuple[str, list[float]]:
    name, _, values = text.partition("=")
    if not name.strip() or not values:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUES, as in t=0:0.2 or t=0,0.1")
    return name.strip(), _values(values)
