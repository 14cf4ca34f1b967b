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


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, as in "2 variables"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def html_text(tag: str, text: str) -> str:
    """Write an element whose content is not read as HTML."""
    return f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>'


def html_block(*elements: str) -> str:
    """Join elements in a block where a notebook does not read `$` as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def html_table(rows: Rows, *notes: str, title: str = "") -> str:
    """Write a table whose first row is its header, between a title and notes."""
    lines = (
        "<tr>" + "".join(html_text("td" if place else "th", cell) for cell in row) + "</tr>"
        for place, row in enumerate(rows)
    )
    above, below = title and html_text("p", title), (html_text("p", note) for note in notes)
    return html_block(above, "<table>", *lines, "</table>", *below)
