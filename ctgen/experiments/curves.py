"""The paper's two curves, with its known points on the same axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from ctgen.experiments import published
from ctgen.experiments.figures import PALETTE, TARGETS, curve, legend_below, prompts_of
from ctgen.experiments.runner import Tables

ACCURACY = "Accuracy: the share of texts on target"
PAPER: dict[str, Any] = {"color": "black", "marker": "D", "markersize": 5, "linestyle": "none"}
GUIDE_COLOURS = [PALETTE[name] for name in ("blue", "red", "sky", "pink", "grey", "orange", "green")]
JUDGES = {"accuracy": "By the task's oracle", "stars_accuracy": "By the star classifier"}


def rollout(figure: Figure, tables: Tables) -> None:
    """Accuracy against roll-out length: a panel for each task and judge, and a curve for each guide."""
    summary = tables["summary"]
    views = [(task, metric) for task in summary.task.unique() for metric in JUDGES if metric in summary]
    figure.set_size_inches(2.4 + 3.4 * len(views), 4.7)
    panels = figure.subplots(1, len(views), squeeze=False, sharey=True)[0]
    for ax, (task, metric) in zip(panels, views, strict=True):
        cells = summary[summary.task == task]
        _rollout_curves(ax, cells, metric)
        if task == "cls" and metric == "accuracy" and (cells.targets == "own").all():  # the paper's way
            lengths, accuracies = zip(*published.ROLLOUT_ACCURACY.items(), strict=True)
            ax.plot(lengths, accuracies, label="The paper's PPL-MCTS (5 is inferred)", zorder=3, **PAPER)
            ax.axhline(published.ROLLOUT_GEDI, color="black", linestyle=":", lw=1, label="The paper's GeDi")
        ax.set(xlabel="Roll-out length, in tokens", title=f"{JUDGES[metric]}\n{prompts_of(cells)}")
    panels[0].set_ylabel(ACCURACY)
    legend_below(figure, panels[0], 1 + len(views))


def _rollout_curves(ax: Axes, cells: DataFrame, metric: str) -> None:
    ax.set_prop_cycle(color=GUIDE_COLOURS)
    for guide, own in cells[cells.method == "ppl-mcts"].groupby("guide", sort=False):
        lengths = own.setting.astype(int)
        curve(ax, lengths, own, metric, label=f"Our PPL-MCTS, with “{guide}”")
        ax.set_xticks(lengths)
    for level in cells[cells.method == "gedi"][metric]:
        ax.axhline(level, color=PALETTE["green"], linestyle="--", linewidth=1.4, label="Our GeDi")


def alpha(figure: Figure, tables: Tables) -> None:
    """Three points also say their perplexity, which is the price of the accuracy."""

    def stretched(values: Any) -> Any:
        return -np.log10(1.0004 - np.asarray(values, dtype=float))

    figure.set_size_inches(6.4, 4.2)
    ax, summary = figure.subplots(), tables["summary"]
    for targets, cells in summary.groupby("targets"):
        colour = PALETTE["blue" if targets == "even" else "orange"]
        curve(
            ax, stretched(cells.setting), cells, "accuracy", color=colour, label=f"Ours: {TARGETS[targets]}"
        )
    for cell in summary.query("targets == 'even' and setting in ('0', '0.98', '1')").itertuples():
        note = f"perplexity {cell.perplexity:.0f}"
        side, shift = ("right", (12, -30)) if cell.setting == "1" else ("left", (6, -22))
        place = (stretched(cell.setting), cell.accuracy)
        ax.annotate(note, place, shift, textcoords="offset points", ha=side, color=PALETTE["blue"])
    if summary.task.iloc[0] == "amazon":
        ax.plot(stretched(1), published.ALPHA_ACCURACY, label="The paper's one known point", **PAPER)
    ticks = (0, 0.5, 0.9, 0.98, 0.995, 0.999, 1)
    ax.set_xticks(stretched(ticks), map(str, ticks))
    ax.margins(y=0.1)
    ax.set(xlabel="α, the guide's share of the score (stretched towards 1)", ylabel=ACCURACY)
    ax.set_title(f"The best of 50 samples: {prompts_of(summary)}")
    ax.legend(loc="lower right")
