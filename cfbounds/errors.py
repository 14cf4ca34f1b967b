"""The exceptions that cfbounds raises on purpose."""

from collections.abc import Iterable


class Error(Exception):
    """The root of every error that cfbounds raises on purpose."""

    exit_status = 2


class QueryError(Error):
    """A query or statement has bad syntax, an unknown name or impossible evidence."""


class ModelError(Error):
    """A file, graph or table cannot be right."""


class LimitError(Error):
    """The input is past a documented limit of size or nesting."""


class InfeasibleError(Error):
    """No model fits all that was stated."""

    exit_status = 3


class NotIdentifiedError(Error):
    """One value was asked for, but the model allows a range."""

    exit_status = 3


def suggestion(word: object, choices: Iterable[object]) -> str:
    """Return " Did you mean ...?" for the choice nearest to a mistyped word, or ""."""
    import difflib

    by_folded = {str(choice).casefold()[:80]: choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).casefold()[:80], by_folded, n=1, cutoff=0.5)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items with commas for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
