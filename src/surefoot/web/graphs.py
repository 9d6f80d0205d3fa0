"""Draw a graph of steps, as Mermaid or as SVG.

The SVG is laid out in layers from the top. An arrow that skips layers reserves a *lane* in each of
them, so that it goes around the boxes and not behind them.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

import msgspec

_HEIGHT, _ROW, _GAP, _MARGIN, _CHARACTER = 46, 92, 22, 24, 8.4
_MAX_LANES = 20_000
_SWEEPS = 4
_STYLE = (
    "text{font:14px ui-monospace,Menlo,Consolas,monospace;text-anchor:middle;fill:#1c2430}"
    ".note{font-size:11px;fill:#5b6675}rect{fill:#eef3fa;stroke:#4a6fa5}.page{fill:#fff;stroke:none}"
    ".omitted rect{fill:#fff;stroke:#8a94a3;stroke-dasharray:4 3}"
    ".arrow{fill:none;stroke:#5b6675;stroke-width:1.3;marker-end:url(#head)}"
    ".loose{stroke-dasharray:5 4}"
)


class Box(NamedTuple):
    """One step in the graph, with a note under its name."""

    name: str
    note: str
    state: str = "step"
    link: str | None = None


class Arrow(NamedTuple):
    """A dependency between two steps. A loose dependency is drawn dashed."""

    start: str
    end: str
    is_loose: bool


def _as_text(note: str) -> str:
    """Escape what Mermaid would read as markup. A note may quote a user's condition."""
    return re.sub(r"[^\w ,.:()=-]", lambda found: f"#{ord(found[0])};", note)


def mermaid(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> str:
    # Use generated ids, because a step may be named `end`, which is a keyword in Mermaid.
    ids = {box.name: f"s{number}" for number, box in enumerate(boxes)}
    lines = [f'{ids[box.name]}["{box.name}<br>{_as_text(box.note)}"]' for box in boxes]
    lines += (f"{ids[a.start]} {'-.->' if a.is_loose else '-->'} {ids[a.end]}" for a in arrows)
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)


class _Spot(msgspec.Struct, eq=False):
    """A place in a layer, for a box or for an arrow's lane."""

    layer: int
    width: float = 0.0
    x: float = 0.0
    neighbours: list["_Spot"] = []

    @property
    def top(self) -> float:
        return _MARGIN + self.layer * _ROW


def svg(boxes: Sequence[Box], arrows: Sequence[Arrow], has_own_style: bool = True) -> str:
    layers = _layers(boxes, arrows)
    spots = {
        b.name: _Spot(layers[b.name], 24 + _CHARACTER * max(len(b.name), 0.8 * len(b.note)))
        for b in boxes
    }
    has_lanes = sum(abs(layers[a.end] - layers[a.start]) for a in arrows) < _MAX_LANES
    routes = []
    for arrow in arrows:
        start, end = spots[arrow.start], spots[arrow.end]
        between = range(start.layer + 1, end.layer) if has_lanes else ()
        routes.append([start, *map(_Spot, between), end])
        if start.layer < end.layer:
            for upper, lower in pairwise(routes[-1]):
                upper.neighbours.append(lower)
                lower.neighbours.append(upper)
    width = _arrange([*spots.values(), *(lane for route in routes for lane in route[1:-1])])
    height = max(spot.top for spot in spots.values()) + _HEIGHT + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" role="group" aria-label="Steps">',
        (
            f'<style>{_STYLE}</style><rect class="page" width="100%" height="100%"/>'
            if has_own_style
            else ""
        ),
        '<marker id="head" markerWidth="7" markerHeight="7" refX="6.5" refY="3.5" orient="auto">'
        '<path d="M0 0L7 3.5L0 7z" fill="#5b6675"/></marker>',
    ]
    for arrow, route in zip(arrows, routes, strict=True):
        lines.append(
            f'<path class="arrow{" loose" if arrow.is_loose else ""}" d="{_path(route)}"/>'
        )
    for name, note, state, link in boxes:
        x, y, box = spots[name].x, spots[name].top, spots[name].width
        tag, href = ("a", f' href="{escape(link)}"') if link else ("g", "")
        lines.append(
            f'<{tag} class="{state}"{href}>'
            f'<rect x="{x - box / 2:.0f}" y="{y}" width="{box:.0f}" height="{_HEIGHT}" rx="6"/>'
            f'<text x="{x:.0f}" y="{y + 20}">{escape(name)}</text>'
            f'<text class="note" x="{x:.0f}" y="{y + 37}">{escape(note)}</text></{tag}>'
        )
    return "\n".join([*lines, "</svg>\n"])


def _layers(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> dict[str, int]:
    """Assign each step to a layer below the steps that it waits for.

    Steps may wait for each other item by item, which makes a cycle. The step that is written first
    then goes on top.
    """
    above: dict[str, set[str]] = {box.name: set() for box in boxes}
    below = defaultdict(list)
    for start, end, _ in arrows:
        if start != end:
            above[end].add(start)
            below[start].append(end)
    layers: dict[str, int] = {}
    free = [name for name in above if not above[name]]
    waiting = {name: len(names) for name, names in above.items()}
    while waiting:
        name = free.pop() if free else next(iter(waiting))
        if waiting.pop(name, None) is not None:
            layers[name] = max(
                (layers[each] + 1 for each in above[name] if each in layers), default=0
            )
            for each in (each for each in below[name] if each in waiting):
                waiting[each] -= 1
                if not waiting[each]:
                    free.append(each)
    return layers


def _arrange(spots: list[_Spot]) -> float:
    """Sort each layer by its neighbours' coordinates to reduce crossings, and return the width."""
    rows = defaultdict(list)
    for spot in spots:
        rows[spot.layer].append(spot)
    widths = {layer: sum(spot.width + _GAP for spot in row) for layer, row in rows.items()}
    width = max(widths.values()) + 3 * _MARGIN

    def pull(spot: _Spot, side: int) -> float:
        near = [each.x for each in spot.neighbours if (each.layer - spot.layer) * side > 0]
        return sum(near) / len(near) if near else spot.x

    for sweep in range(_SWEEPS + 1):
        side = 1 if sweep % 2 else -1
        for layer in sorted(rows, reverse=side > 0):
            rows[layer].sort(key=lambda spot: pull(spot, side))
            left = (width - widths[layer]) / 2
            for spot in rows[layer]:
                spot.x = left + (spot.width + _GAP) / 2
                left += spot.width + _GAP
    return width


def _path(route: list[_Spot]) -> str:
    start, end = route[0], route[-1]
    # The arrow leads back to the same step, or to a step that is not below it.
    if start.layer >= end.layer:
        x1, y1, x2, y2 = (
            start.x + start.width / 2,
            start.top + 33,
            end.x + end.width / 2,
            end.top + 13,
        )
        bend = max(x1, x2) + 26
        return f"M{x1:.0f} {y1}C{bend:.0f} {y1 + 8} {bend:.0f} {y2 - 8} {x2:.0f} {y2}"
    x = start.x
    path = f"M{x:.0f} {start.top + _HEIGHT}"
    for upper, lower in pairwise(route):
        lean = max(-lower.width / 3, min(lower.width / 3, (x - lower.x) / 4))
        middle, to = (upper.top + _HEIGHT + lower.top) / 2, lower.x + lean
        path += (
            f"V{upper.top + _HEIGHT}C{x:.0f} {middle} {to:.0f} {middle - 8} {to:.0f} {lower.top}"
        )
        x = to
    return path
