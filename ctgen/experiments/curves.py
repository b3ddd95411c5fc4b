"""The paper's two curves, with its known points on the same axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from ctgen.experiments import published
from ctgen.experiments.figures import PALETTE, TARGETS, bars_of, curve, legend_below, prompts_of
from ctgen.experiments.results import read_tables
from ctgen.experiments.runner import Tables
from ctgen.files import paths

ACCURACY = "Accuracy: the share of texts on target"
PAPER: dict[str, Any] = {"color": "black", "marker": "D", "markersize": 5, "linestyle": "none"}
GUIDE_COLOURS = [PALETTE[name] for name in ("blue", "red", "sky", "pink", "grey", "orange", "green")]


def rollout(figure: Figure, tables: Tables) -> None:
    """Accuracy against roll-out length: a panel for each task, and a curve for each guide."""
    tasks = tables["summary"].groupby("task", sort=False)
    figure.set_size_inches(2.8 + 3.6 * len(tasks), 4.7)
    panels = figure.subplots(1, len(tasks), squeeze=False, sharey=True)[0]
    for ax, (task, cells) in zip(panels, tasks, strict=True):
        if (stored := _larger_stored_run(cells)) is None:
            _rollout_curves(ax, cells, "")
        else:
            _rollout_curves(ax, stored, f"; stored, {stored.samples.iloc[0]} prompts")
            own = cells[cells.method == "ppl-mcts"]
            style: dict[str, Any] = {"fmt": "s", "color": PALETTE["orange"], "capsize": 3}
            ax.errorbar(
                own.setting.astype(int), own.accuracy, bars_of(own, "accuracy"), label="This run", **style
            )
        if task == "cls" and (cells.method == "gedi").any():  # as the paper's own figure is
            points = published.ROLLOUT_ACCURACY
            ax.plot(
                list(points), list(points.values()), label="The paper's PPL-MCTS (5 is inferred)", **PAPER
            )
            ax.axhline(published.ROLLOUT_GEDI, color="black", linestyle=":", lw=1, label="The paper's GeDi")
        ax.set(xlabel="Roll-out length, in tokens", title=f"What roll-outs add: {prompts_of(cells)}")
    panels[0].set_ylabel(ACCURACY)
    legend_below(figure, panels[0], 2)


def _rollout_curves(ax: Axes, cells: DataFrame, note: str) -> None:
    ax.set_prop_cycle(color=GUIDE_COLOURS)
    for guide, own in cells[cells.method == "ppl-mcts"].groupby("guide", sort=False):
        lengths = own.setting.astype(int)
        curve(ax, lengths, own, "accuracy", label=f"Our PPL-MCTS ({guide}{note})")
        ax.set_xticks(lengths)
    for level in cells[cells.method == "gedi"].accuracy:
        ax.axhline(level, color=PALETTE["green"], linestyle="--", linewidth=1.4, label="Our GeDi")


def _larger_stored_run(cells: DataFrame) -> DataFrame | None:
    """The summary of the run that ships for this task, if it has the same guides and more prompts."""
    folder = paths.DATA / "results" / f"rollout-{cells.task.iloc[0]}"
    if not folder.is_dir():
        return None
    stored = read_tables(folder)["summary"]
    same_guides = set(stored.guide) == set(cells.guide)
    return stored if same_guides and stored.samples.max() > cells.samples.max() else None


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
