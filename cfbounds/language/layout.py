"""Rows of text laid out for a terminal or a notebook."""

import html
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def cut(text: str, width: int) -> str:
    """Shorten text to a width, at a space if there is one."""
    return text if len(text) <= width else text[: width - 3].rsplit(" ", 1)[0] + " ..."


def text_table(rows: Rows) -> list[str]:
    """Return the lines of a table with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def html_table(rows: Rows, *notes: str) -> str:
    """Write a table whose first row is its header. No text is read as HTML or as mathematics."""

    def line(row: Sequence[str], tag: str) -> str:
        cells = (f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    table = line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:])
    below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{below}</div>'
