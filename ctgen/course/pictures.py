"""The course's figure style, and the pictures that several lessons draw: bars, intervals and trees."""

import base64
import html
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctgen.experiments.style import COLOURS, STYLE
from ctgen.methods.mcts.node import Node
from ctgen.models.lm import LanguageModel

PLAIN: dict[str, Any] = {"parse_math": False}  # a token may be a dollar sign
LETTERS_AN_INCH = 9.5
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}


def use_style() -> None:
    plt.rcParams.update(STYLE)


def figure(alt: str) -> None:
    """Show the current figure, as `plt.show` does. `alt` states its point, for a reader who cannot see it."""
    display({"image/png": _png(plt.gcf()), "text/plain": alt}, raw=True)
    plt.close()


def _png(picture: Figure) -> str:
    picture.savefig(image := io.BytesIO(), format="png", bbox_inches="tight", facecolor="white")
    return base64.b64encode(image.getvalue()).decode()


def as_image(picture: Figure, description: str) -> str:
    """HTML that holds the picture itself."""
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{_png(picture)}">'


def token_label(lm: LanguageModel, token: int) -> str:
    """A token as a reader can see it, even a space, a new line or the end of the text."""
    if token in lm.end_tokens:
        return "<end>"
    return lm.decode([token]).replace("\n", "↵").strip() or "␣"


def bars(labels: Sequence[str], series: Mapping[str, Any], ax: Axes | None = None, **settings: Any) -> None:
    """One group of bars for each label, and one colour for each series. `settings` go to `ax.set`."""
    ax, width = ax or plt.subplots()[1], 0.8 / len(series)
    for i, (name, values) in enumerate(series.items()):
        places = [x - 0.4 + (i + 0.5) * width for x in range(len(labels))]
        ax.bar(places, [float(value) for value in values], width, label=name)
    is_crowded = len(labels) * max(map(len, labels)) > LETTERS_AN_INCH * ax.bbox.width / ax.figure.dpi
    ax.set_xticks(range(len(labels)), labels, **(SLANTED if is_crowded else {}), **PLAIN)
    ax.margins(y=0.25)  # room for the legend
    ax.set_title(settings.pop("title", ""), **PLAIN)
    ax.set(**settings)
    for text in [
        ax.xaxis.label,
        ax.yaxis.label,
        *(ax.legend(ncols=4).get_texts() if len(series) > 1 else ()),
    ]:
        text.set_parse_math(False)


def intervals(reports: Mapping[str, Any], measures: Mapping[str, str]) -> None:
    """A row for each report of `ctgen.evaluate`, and a panel for each measure, with its label."""
    _, axes = plt.subplots(
        1, len(measures), figsize=(9, 0.9 + 0.35 * len(reports)), sharey=True, squeeze=False
    )
    for ax, (measure, label) in zip(axes[0], measures.items(), strict=True):
        for name, report in reports.items():
            ax.plot(report["intervals"][measure], [name] * 2, linewidth=4, color=COLOURS["blue"])
            ax.plot(report[measure], name, "ko")
        ax.set(xlabel=label, ylim=(len(reports) - 0.5, -0.5))


def draw_tree(
    lm: LanguageModel,
    root: Node,
    caption: Callable[[Node], str] = lambda node: f"n={node.visits}  Q={node.value:.2f}",
    ax: Axes | None = None,
    highlight: Sequence[Node] = (),
) -> None:
    """The visited nodes, left to right. Bluer is a higher value, and the `highlight` path is drawn thick."""
    axes, leaves, deepest = ax or plt.subplots(figsize=(8, 4.5))[1], 0, 0

    def place(node: Node, depth: int) -> float:
        nonlocal leaves, deepest
        below = [(child, place(child, depth + 1)) for child in node.children if child.visits]
        leaves, deepest = leaves + (not below), max(deepest, depth)
        y = (below[0][1] + below[-1][1]) / 2 if below else -leaves
        for child, child_y in below:
            style = ("black", 2.5) if any(child is marked for marked in highlight) else (COLOURS["grey"], 1)
            axes.plot([depth, depth + 1], [y, child_y], color=style[0], linewidth=style[1])
        fill = plt.colormaps["RdBu"](0.25 + 0.5 * node.value) if depth else "white"
        text = token_label(lm, node.token) + (f"\n{caption(node)}" if depth else "")
        box = {"boxstyle": "round", "facecolor": fill, "edgecolor": COLOURS["grey"]}
        axes.text(depth, y, text, ha="center", va="center", fontsize=8.5, bbox=box, **PLAIN)
        return y

    place(root, 0)
    axes.set(xlim=(-0.3, deepest + 0.5), ylim=(-leaves - 0.6, -0.4))
    axes.axis("off")
