"""What the diagrams are made of. A diagram is 100 units wide and 37 high."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

BLUE, ORANGE, GREEN, GREY = "#cfe5f3", "#fbe6b8", "#c9eadf", "#f0f0f0"
Point = tuple[float, float]


def box(ax: Axes, at: Point, text: str, fill: str = GREY, edge: str = "#777777") -> Any:
    frame = {"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": edge}
    return ax.text(*at, text, ha="center", va="center", fontsize=11, bbox=frame, zorder=3)


def link(ax: Axes, start: Any, end: Any, colour: str = "#555555", **style: Any) -> None:
    """An arrow from the edge of one box to the edge of another."""
    ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
    arrow = {"arrowstyle": "-|>", "color": colour, "lw": 1.4, **ends, **style}
    ax.annotate("", end.get_position(), start.get_position(), arrowprops=arrow, zorder=4)


def note(ax: Axes, at: Point, text: str, **style: Any) -> None:
    ax.text(*at, text, **{"ha": "center", "va": "center", "fontsize": 11, **style})


def chain(ax: Axes, y: float, steps: Sequence[tuple[float, str, str]]) -> list[Any]:
    """Boxes from left to right, each with an arrow to the next."""
    boxes = [box(ax, (x, y), text, fill) for x, text, fill in steps]
    for start, end in pairwise(boxes):
        link(ax, start, end)
    return boxes


def cells(
    ax: Axes, at: Point, name: str, values: Sequence[object], fills: Sequence[str], size: Point = (9, 5)
) -> None:
    """One row of a table. `at` is the middle of its left edge, and its name stands to the left of that."""
    (x, y), (width, height) = at, size
    note(ax, (x - 1, y), name, ha="right", weight="bold")
    for column, (value, fill) in enumerate(zip(values, fills, strict=True)):
        left = x + width * column
        ax.add_patch(Rectangle((left, y - height / 2), width, height, facecolor=fill, edgecolor="#777777"))
        note(ax, (left + width / 2, y), str(value))
