"""What a chart or a graph shows. `static/charts.js` draws a chart with Plotly, and the `graph` macro draws a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from ade.records.base import Record

Tone = Literal["blue", "orange", "green", "purple", "red", "grey"]
Kind = Literal["line", "step", "dot", "ring", "diamond", "whisker", "bar", "band", "level", "guide"]


class Point(Record):
    x: float | str | None = None
    y: float | str | None = None
    """A line breaks where this is None."""
    x2: float | None = None
    y2: float | None = None
    tip: str | None = None
    href: str | None = None


class Mark(Record):
    """A `whisker` runs from a point to its `x2` or `y2`, and a `bar` to its `x2`.

    A `band` (`y` to `y2`) and a `level` (`y`) span the chart's width, and a `guide` (`x`) its height.
    """

    kind: Kind
    points: Sequence[Point]
    tone: Tone = "blue"
    label: str | None = None
    """In the legend."""


class Axis(Record):
    label: str | None = None
    categories: Sequence[str] | None = None
    whole: bool = False
    """Ticks fall on whole numbers only."""


class Chart(Record):
    title: str
    caption: str = ""
    x: Axis = Axis()
    y: Axis = Axis()
    marks: Sequence[Mark]
    height: int = 280

    @property
    def legend(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.label and mark.points]

    @property
    def spec(self) -> str:
        return self.model_dump_json(exclude={"title", "caption"}, exclude_none=True)


PAGE_WIDTH, NARROWEST, WIDEST, GAP = 1100, 150, 220, 36
HEIGHT, ROW, MARGIN = 82, 96, 4


@dataclass(frozen=True)
class Node:
    id: str
    title: str
    note: str = ""
    tag: str = ""
    href: str | None = None
    tone: Tone = "grey"


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    dashed: bool = False


@dataclass(frozen=True)
class GraphLayout:
    boxes: list[tuple[Node, int, int]]
    paths: list[tuple[Edge, str]]
    width: int
    height: int
    box: tuple[int, int]
    """Every node's width and height."""


def lay_out(nodes: Sequence[Node], edges: Sequence[Edge]) -> GraphLayout:
    """A node stands right of all its sources, and level with or below the first of them. Linear in the graph's size."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(node.id for node in nodes)
    graph.add_edges_from((edge.source, edge.target) for edge in edges)
    columns = {name: column for column, names in enumerate(nx.topological_generations(graph)) for name in names}

    children: dict[str | None, list[str]] = {}
    for node in nodes:
        children.setdefault(next(graph.predecessors(node.id), None), []).append(node.id)
    count = max(columns.values(), default=0) + 1
    width = min(max((PAGE_WIDTH + GAP) // count - GAP, NARROWEST), WIDEST)
    corners: dict[str, tuple[int, int]] = {}
    free_rows = [0] * count
    waiting = [(name, 0) for name in reversed(children.get(None, []))]
    while waiting:
        name, row = waiting.pop()
        row = max(row, free_rows[columns[name]])
        free_rows[columns[name]] = row + 1
        corners[name] = (MARGIN + (width + GAP) * columns[name], MARGIN + ROW * row)
        waiting += [(child, row) for child in reversed(children.get(name, []))]

    return GraphLayout(
        boxes=[(node, *corners[node.id]) for node in nodes],
        paths=[(edge, _path(corners[edge.source], corners[edge.target], width)) for edge in edges],
        width=max((x for x, _ in corners.values()), default=0) + width + MARGIN,
        height=max((y for _, y in corners.values()), default=0) + ROW,
        box=(width, HEIGHT),
    )


def _path(source: tuple[int, int], target: tuple[int, int], width: int) -> str:
    """One that skips a column runs between two rows, so that it never seems to leave a node that it only passes."""
    left, start, end = source[0] + width, source[1] + HEIGHT // 2, target[1] + HEIGHT // 2
    last_gap, path = target[0] - GAP, f"M{left},{start}"
    if last_gap > left:
        lane = start + (ROW if end > start or source[1] == MARGIN else -ROW) // 2
        path += f"{_bend(left, start, lane)}H{last_gap}"
        start = lane
    return f"{path}{_bend(last_gap, start, end)}h7"


def _bend(x: int, start: int, end: int) -> str:
    middle = x + GAP // 2 - 4
    return f"C{middle},{start} {middle},{end} {x + GAP - 8},{end}"
