"""The look of every figure, in the lessons and from the commands."""

from typing import Any

from cycler import cycler

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"grey": "#999999", "blue": "#0072B2", "orange": "#E69F00", "green": "#009E73", "red": "#D55E00"}
STYLE: dict[Any, Any] = {
    "figure.figsize": (8, 3.2),
    "figure.dpi": 90,
    "figure.facecolor": "white",  # so that a figure can be read in a dark theme
    "figure.constrained_layout.use": True,
    "axes.prop_cycle": cycler(color=list(COLOURS.values())),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
}
