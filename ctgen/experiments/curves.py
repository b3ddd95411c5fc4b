"""The paper's two curves, each as one panel, with its known points on the same axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from ctgen.experiments import published
from ctgen.experiments.figures import TARGETS, bars_of, curve, prompts_of
from ctgen.experiments.results import read_tables
from ctgen.experiments.runner import Tables
from ctgen.experiments.style import COLOURS
from ctgen.files import paths

SIZE = (6.4, 4.2)  # inches
ACCURACY = "Accuracy: the share of texts on target"
PAPER: dict[str, Any] = {"color": "black", "marker": "D", "markersize": 5, "linestyle": "none"}


def _searches(summary: DataFrame) -> DataFrame:
    return summary[summary.method == "ppl-mcts"]


def _stored_curve(summary: DataFrame) -> DataFrame | None:
    """The run that ships, if it has this task and guide and more prompts."""
    ours = _searches(summary).iloc[0]
    for path in sorted((paths.DATA / "results").glob("rollout*")):
        if path.is_dir():
            theirs = (stored := read_tables(path)["summary"]).query("method == 'ppl-mcts'").iloc[0]
            if (theirs.task, theirs.guide) == (ours.task, ours.guide) and theirs.samples > ours.samples:
                return stored
    return None


def rollout_axes(ax: Axes, summary: DataFrame) -> None:
    """Accuracy against roll-out length. A small run is drawn over the stored one."""
    stored = _stored_curve(summary)
    whole = summary if stored is None else stored
    cells, source = _searches(whole), "" if stored is None else f", stored: {whole.samples.iloc[0]} prompts"
    lengths = cells.setting.astype(int)
    curve(ax, lengths, cells, "accuracy", color=COLOURS["blue"], label=f"Our PPL-MCTS{source}")
    for level in whole[whole.method == "gedi"].accuracy:
        ax.axhline(level, color=COLOURS["green"], linestyle="--", linewidth=1.4, label="Our GeDi")
    if stored is not None:
        own = _searches(summary)
        style: dict[str, Any] = {"fmt": "s", "color": COLOURS["orange"], "capsize": 3, "label": "This run"}
        ax.errorbar(own.setting.astype(int), own.accuracy, bars_of(own, "accuracy"), **style)
    if summary.task.iloc[0] == "cls":
        points = published.ROLLOUT_ACCURACY
        ax.plot(list(points), list(points.values()), label="The paper's PPL-MCTS (5 is inferred)", **PAPER)
        ax.axhline(
            published.ROLLOUT_GEDI, color="black", linestyle=":", linewidth=1, label="The paper's GeDi"
        )
    ax.set(xlabel="Roll-out length, in tokens", ylabel=ACCURACY, xticks=lengths)
    ax.set_title(f"What roll-outs add: {prompts_of(summary)}")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


def rollout(figure: Figure, tables: Tables) -> None:
    figure.set_size_inches(SIZE[0], SIZE[1] + 0.5)
    rollout_axes(figure.subplots(), tables["summary"])


def alpha(figure: Figure, tables: Tables) -> None:
    """Three points also say their perplexity, which is the price of the accuracy."""

    def stretched(values: Any) -> Any:
        return -np.log10(1.0004 - np.asarray(values, dtype=float))

    figure.set_size_inches(*SIZE)
    ax, summary, ticks = figure.subplots(), tables["summary"], (0, 0.5, 0.9, 0.98, 0.995, 0.999, 1)
    for targets, cells in summary.groupby("targets"):
        colour = COLOURS["blue" if targets == "even" else "orange"]
        curve(
            ax, stretched(cells.setting), cells, "accuracy", color=colour, label=f"Ours: {TARGETS[targets]}"
        )
    for cell in summary[(summary.targets == "even") & summary.setting.isin(["0", "0.98", "1"])].itertuples():
        note = f"perplexity {cell.perplexity:.0f}"
        side, shift = ("right", (12, -30)) if cell.setting == "1" else ("left", (6, -22))
        place = (stretched(cell.setting), cell.accuracy)
        ax.annotate(note, place, shift, textcoords="offset points", ha=side, color=COLOURS["blue"])
    if summary.task.iloc[0] == "amazon":
        ax.plot(stretched(1), published.ALPHA_ACCURACY, label="The paper's one known point", **PAPER)
    ax.set_xticks(stretched(ticks), map(str, ticks))
    ax.margins(y=0.1)
    ax.set(xlabel="α, the guide's share of the score (stretched towards 1)", ylabel=ACCURACY)
    ax.set_title(f"The best of 50 samples: {prompts_of(summary)}")
    ax.legend(loc="lower right")


def repetition(figure: Figure, tables: Tables) -> None:
    """An arrow for each setting, from no roll-out to ten tokens."""
    figure.set_size_inches(7.4, 4.8)
    ax, summary = figure.subplots(), tables["summary"]
    for (guide, shape), cells in summary.groupby(
        [summary.guide, summary.setting.str.rpartition(",")[0]], sort=False
    ):
        start, end = cells[["self_bleu", "accuracy"]].to_numpy()
        [point] = ax.plot(*start, "s" if guide == "transformer" else "o", label=f"{shape}; {guide}")
        ax.plot(*end, alpha=0)
        ax.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": point.get_color(), "lw": 1.6})
    ax.set(xlabel="Self-BLEU: how alike the texts are", ylabel=ACCURACY)
    ax.set_title(f"From no roll-out (dot) to ten tokens: {prompts_of(summary)}")
    figure.legend(loc="outside lower center")
