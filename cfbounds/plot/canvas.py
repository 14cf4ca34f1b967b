"""What all pictures share. matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfbounds.errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def require_matplotlib() -> None:
    """Say how to install matplotlib, if it is missing."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise Error(
            'Pictures need matplotlib. In the folder of cfbounds, run: pip install ".[plot]"'
        ) from None


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return the caller's axes, or those of a new figure of `size` inches."""
    require_matplotlib()
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise Error(f"`ax` must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def plain(text: object) -> str:
    """Escape a label, so that matplotlib does not read `$x_1$` as mathematics."""
    return str(text).replace("$", r"\$")
