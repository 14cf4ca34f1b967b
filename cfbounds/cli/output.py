"""Printing results, errors and progress, and saving pictures."""

from __future__ import annotations

import io
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cfbounds.errors import Error

INTERRUPTED = 130  # as if ended by SIGINT

_PICTURES = (".png", ".svg", ".pdf")
_QUIET = 0.5  # seconds of work that need no sign of life
_REDRAW = 0.1


def complain(error: BaseException, subject: str = "") -> int:
    """Print an error, and return the exit status that it calls for."""
    text = str(error) if isinstance(error, Error | OSError) else f"Unexpected {error!r}"
    print(f"cfbounds: {subject and subject + ': '}{text}", file=sys.stderr)
    return error.exit_status if isinstance(error, Error) else 1


def print_json(record: dict[str, Any]) -> None:
    """Print one object on one line. JSON has no infinity or NaN, so they are null."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if hasattr(value, "tolist"):
            return plain(value.tolist())
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(record), allow_nan=False), flush=True)


class Meter:
    """One line on a terminal's standard error that says how long work is going."""

    def __init__(self) -> None:
        self._is_on = sys.stderr.isatty()
        self._start = time.monotonic()
        self._due, self._width = self._start + _QUIET, 0

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)

    def count(self, done: int, total: int) -> None:
        """Show how many of several solves are done."""
        if self._is_due():
            self._draw(f"{done} of {total} solved")

    def search(self, proven: tuple[float, float], attained: tuple[float, float]) -> None:
        """Show how far one search has come."""
        if self._is_due():
            from cfbounds.bounding.result import show_interval

            gap = max(attained[0] - proven[0], proven[1] - attained[1], 0)
            self._draw(f"proven {show_interval(*proven)}, gap {gap:.2g}")

    def _is_due(self) -> bool:
        return self._is_on and time.monotonic() >= self._due

    def _draw(self, text: str) -> None:
        now = time.monotonic()
        line = f"{now - self._start:.1f} s: {text} (Ctrl-C stops here)"
        self._due, self._width = now + _REDRAW, max(self._width, len(line))
        print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)


def check_picture(path: str | None) -> None:
    """Refuse, before any work, a picture that could not be saved."""
    if path is not None and Path(path).suffix.lower() not in _PICTURES:
        raise Error(f"{path}: A picture's name must end in {', '.join(_PICTURES)}.")
    if path is not None and not Path(path).parent.is_dir():
        raise Error(f"{path}: There is no folder {Path(path).parent}.")


def save_picture(path: str | None, draw: Callable[[Any], Any]) -> None:
    """Save the Axes that `draw` returns when given the `plot` package, if a picture is wanted."""
    if path is None:
        return
    os.environ["MPLBACKEND"] = "agg"  # no window is ever opened
    from cfbounds import plot

    picture = io.BytesIO()  # a failure while drawing must leave an older file as it is
    draw(plot).figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=150)
    try:
        Path(path).write_bytes(picture.getvalue())
    except OSError as error:
        raise Error(f"{path}: Cannot write it: {error.strerror}.") from None
