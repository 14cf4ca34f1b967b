"""Pictures of a model's graph, and of a query's twin network."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from cfbounds import limits
from cfbounds.errors import ModelError
from cfbounds.formats.graphs import drawn_pair, to_networkx
from cfbounds.language.layout import cut
from cfbounds.linear_model import LinearModel
from cfbounds.model import Model
from cfbounds.plot.canvas import axes, plain, require_matplotlib
from cfbounds.plot.layers import Layout, Point, lay_out

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes


_FONT = 9  # points
_LINE = 0.17  # inches for a line of text
_LARGEST = 40  # inches of a figure's side
_INK, _FAINT = "#333333", "#808080"
_STYLES: dict[str, dict[str, Any]] = {
    "variable": {"facecolor": "white", "edgecolor": _INK},
    "evidence": {"facecolor": "#c6dbef", "edgecolor": _INK},
    "action": {"facecolor": "#fdd0a2", "edgecolor": "#a63603"},
    "asked about": {"facecolor": "white", "edgecolor": "#00723f", "linewidth": 2.4},
    "noise": {"facecolor": "#f0f0f0", "edgecolor": _FAINT, "linestyle": ":"},
    "hidden cause": {"facecolor": "#f0f0f0", "edgecolor": _FAINT, "linestyle": "--"},
}


@dataclass(frozen=True)
class _Box:
    """How a node is drawn. One without lines is a point: the top of the arc of a `<->`."""

    lines: tuple[str, ...]
    roles: tuple[str, ...]  # keys of `_STYLES`; a later one keeps the first one's colour

    @property
    def width(self) -> float:
        from matplotlib.font_manager import FontProperties
        from matplotlib.textpath import text_to_path

        font, measure = FontProperties(size=_FONT), text_to_path.get_text_width_height_descent
        return max((measure(line, font, False)[0] / 72 + 0.22 for line in self.lines), default=0.4)

    @property
    def height(self) -> float:
        return _LINE * len(self.lines) + 0.13 * bool(self.lines)

    @property
    def is_unseen(self) -> bool:
        return self.roles[0] in ("noise", "hidden cause")


def graph(model: Model | LinearModel, *, ax: Axes | None = None) -> Axes:
    """Draw a model's graph, with causes above their effects and hidden causes dashed."""
    _check(model)
    found = model.knowledge.graph if isinstance(model, Model) else model.system.graph
    boxes = {name: _Box((cut(name, 40),), ("variable",)) for name in found.parents}
    for cause in found.hidden:
        boxes[cause] = _Box(
            () if drawn_pair(found, cause) else (cut(cause, 40),), ("hidden cause",)
        )
    return _draw(to_networkx(found), boxes, ax)


def twin_network(
    model: Model | LinearModel, query: str, *, merged: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw the worlds of a query, with its evidence, its actions and the noise that they share."""
    _check(model)
    twin = model.twin_network(query, merged=merged)
    boxes = {node: _twin_box(node, marks) for node, marks in twin.nodes(data=True)}
    return _draw(twin, boxes, ax, twin.graph["query"])


def _check(model: object) -> None:
    if not isinstance(model, Model | LinearModel):
        raise ModelError(f"Expected a model, as from cfbounds.load, not {type(model).__name__}.")


def _twin_box(node: str, marks: dict[str, Any]) -> _Box:
    if marks["kind"] in ("noise", "hidden"):
        return _Box((cut(node, 40),), ("noise" if marks["kind"] == "noise" else "hidden cause",))
    roles = ["action"] * (marks["kind"] == "action") + ["evidence"] * bool(marks["evidence"])
    roles += ["asked about"] * marks["asked"]
    if marks["kind"] == "action":
        lines = [f"do({marks['setting']})"]
    else:
        lines = [marks["variable"], *([f"under {marks['world']}"] if marks["world"] else [])]
    lines += [
        f"seen: {event.removeprefix(f'{node}=').removeprefix(f'{node} ')}"
        for event in marks["evidence"]
    ]
    return _Box(tuple(cut(line, 40) for line in lines), tuple(roles or ["variable"]))


def _draw(network: nx.DiGraph, boxes: dict[str, _Box], ax: Axes | None, title: str = "") -> Axes:
    """Draw in inches, and shrink the text and the lines alike if the axes are smaller than that."""
    require_matplotlib()
    limits.check(len(network), limits.PICTURE_NODES, "nodes in one picture")
    limits.check(network.number_of_edges(), limits.PICTURE_EDGES, "edges in one picture")
    layout = lay_out(network, {node: box.width for node, box in boxes.items()})
    tallest = max((box.height for box in boxes.values()), default=0)
    pitch = tallest + (0.45 if len(network) < 20 else 0.6)
    right = max((x + boxes[n].width / 2 for n, (x, _) in layout.places.items()), default=0)
    right = max([right, *(x for route in layout.routes.values() for x, _ in route)]) + 0.1
    bottom = pitch * max((layer for _, layer in layout.places.values()), default=0)
    width, height = max(right, 5.0 if title else 1.5), bottom + tallest + 0.2
    shrink, is_new = min(1, _LARGEST / max(width, height)), ax is None
    ax = axes(ax, (width * shrink + 0.1, height * shrink + (0.8 if title else 0.1)))
    if not is_new:
        area = ax.get_window_extent()
        shrink = min(area.width / width, area.height / height, 1.5 * ax.figure.dpi) / ax.figure.dpi
    ax.set_xlim((right - width) / 2, (right + width) / 2)
    ax.set_ylim(bottom + tallest / 2 + 0.1, -tallest / 2 - 0.1)
    ax.set_aspect("equal")
    ax.set_axis_off()
    _edges(ax, layout, boxes, pitch, tallest, shrink)
    for node, (x, layer) in layout.places.items():
        if boxes[node].lines:
            _node(ax, boxes[node], x, layer * pitch, shrink)
    if title:
        ax.set_title(
            plain(cut(title, 120)), fontsize=min(10, 125 * width * shrink / len(title[:120]))
        )
        _legend(ax, {role for box in boxes.values() for role in box.roles})
    return ax


def _node(ax: Axes, box: _Box, x: float, y: float, shrink: float) -> None:
    from matplotlib.patches import FancyBboxPatch

    style = {"linewidth": 1.0} | _STYLES[box.roles[-1]]
    style |= {"facecolor": _STYLES[box.roles[0]]["facecolor"]}
    style["linewidth"] *= shrink
    corner = x - box.width / 2, y - box.height / 2
    shape = "square,pad=0" if "action" in box.roles else "round,pad=0,rounding_size=0.1"
    ax.add_patch(FancyBboxPatch(corner, box.width, box.height, boxstyle=shape, zorder=2, **style))
    text = plain("\n".join(box.lines))
    ax.text(x, y, text, ha="center", va="center", fontsize=_FONT * shrink, zorder=3)


def _edges(
    ax: Axes, layout: Layout, boxes: dict[str, _Box], pitch: float, tallest: float, shrink: float
) -> None:
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    # The edges at one side of a node meet it at separate ports, in the order of where they lead.
    sides: dict[tuple[str, bool], list[tuple[Point, tuple[str, str]]]] = {}
    for edge, route in layout.routes.items():
        for node, end, toward in ((edge[0], route[0], route[1]), (edge[1], route[-1], route[-2])):
            sides.setdefault((node, toward[1] > end[1]), []).append((toward, edge))
    ports = {}
    for (node, is_below), leaving in sides.items():
        (x, layer), box = layout.places[node], boxes[node]
        step = min(0.18, 0.7 * box.width / len(leaving)) if box.lines else 0
        y = layer * pitch + box.height / 2 * (1 if is_below else -1)
        for place, (_, edge) in enumerate(sorted(leaving)):
            ports[node, edge] = x + step * (place - (len(leaving) - 1) / 2), y

    for edge, route in layout.routes.items():
        tail, way = boxes[edge[0]], 1 if route[-1][1] > route[0][1] else -1
        lanes = [(x, d * pitch + s * way * tallest / 2) for x, d in route[1:-1] for s in (-1, 1)]
        points = [ports[edge[0], edge], *lanes, ports[edge[1], edge]]
        curve = points[:1]
        for (x0, y0), (x1, y1) in pairwise(points):
            is_arc = len(curve) == 1 and not tail.lines
            start = ((x0 + 2 * x1) / 3, y0) if is_arc else (x0, (2 * y0 + y1) / 3)
            lean = (x0 - x1) / 8 if (x1, y1) == points[-1] and not is_arc else 0
            curve += [start, (x1 + lean, (y0 + y1) / 2), (x1, y1)]
        arrow = FancyArrowPatch(
            path=Path(curve, [Path.MOVETO, *[Path.CURVE4] * (len(curve) - 1)]),
            arrowstyle="-|>",
            mutation_scale=10 * shrink,
            linewidth=0.9 * shrink,
            color=_FAINT if tail.is_unseen else _INK,
            linestyle="--" if tail.is_unseen else "-",
            zorder=1,
        )
        ax.add_patch(arrow)


def _legend(ax: Axes, roles: set[str]) -> None:
    from matplotlib.patches import Patch

    shown = [role for role in _STYLES if role in roles - {"variable"}]
    ax.legend(
        handles=[Patch(label=role, **_STYLES[role]) for role in shown],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=max(len(shown), 1),
        frameon=False,
        fontsize=8,
        columnspacing=1.2,
        handlelength=1.4,
    )
