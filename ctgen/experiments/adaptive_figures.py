"""The figures of the experiments that go past the paper. Bars are 95% intervals."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from ctgen.experiments.figures import PALETTE, TITLES, accuracy_grid, bars_of, legend_below, plain_log
from ctgen.experiments.runner import Tables
from ctgen.experiments.style import COLOURS

RULES = {
    "adaptive": ("D", COLOURS["red"], "the threshold rule"),
    "adaptive, eager": ("v", COLOURS["orange"], "eager thresholds"),
    "adaptive, random": ("s", COLOURS["grey"], "stop at random"),
    "adaptive, never": ("^", COLOURS["green"], "never stop"),
}
RIVALS = {
    "ppl-mcts": ("*", COLOURS["red"]),
    "mcts-plus": ("*", "black"),
    "gedi": ("^", COLOURS["green"]),
    "gedi-mcts": ("v", PALETTE["sky"]),
    "smc": ("s", COLOURS["orange"]),
    "rerank": ("o", COLOURS["blue"]),
}


def points(ax: Axes, cells: DataFrame, metric: str, x: str = "model_evals", **style: Any) -> None:
    ax.errorbar(cells[x], cells[metric], bars_of(cells, metric), bars_of(cells, x), **{"lw": 1, **style})


def frontier_panel(ax: Axes, cells: DataFrame, metric: str = "accuracy") -> None:
    """Fixed roll-outs as a line, and each rule as a point. `cells` share one guide."""
    fixed = cells[cells.setting.str.isdecimal()]
    points(ax, fixed, metric, fmt="o-", color=COLOURS["blue"], label="fixed roll-outs")
    for _, cell in fixed.iterrows():
        name = "no\nroll-out" if cell.setting == "0" else cell.setting
        place = (cell.model_evals, cell[metric])
        ax.annotate(name, place, (-5, 5), textcoords="offset points", ha="right", color=COLOURS["blue"])
    for setting, (marker, colour, label) in RULES.items():
        if len(own := cells[cells.setting == setting]):
            points(ax, own, metric, fmt=marker, color=colour, label=label)
    ax.set(xlabel=TITLES["model_evals"], ylabel=TITLES[metric], xlim=(0, 1.15 * cells.model_evals.max()))


def frontier(figure: Figure, tables: Tables) -> None:
    summary = tables["summary"]
    figure.set_size_inches(10, 4.2)
    for ax, metric in zip(figure.subplots(1, 2), ("accuracy", "oracle_probability"), strict=True):
        frontier_panel(ax, summary, metric)
    legend_below(figure, figure.axes[0], 5)
    figure.suptitle(f"The project's frontier: {summary.samples[0]} prompts")


def rollouts_panel(ax: Axes, summary: DataFrame) -> None:
    cells = summary[(summary.setting != "") & ~summary.setting.str.startswith("validation")]
    confident = cells.guide == cells.guide.iloc[0]
    frontier_panel(ax, cells[confident])
    label = "recalibrated guide, no roll-out"
    points(ax, cells[~confident], "accuracy", fmt="s", color=COLOURS["green"], label=label)
    ax.set_title(f"Roll-outs for a confident guide: {cells.task.iloc[0]}")
    ax.legend(loc="lower right")


def rivals_panel(ax: Axes, cells: DataFrame, x: str) -> None:
    for method, (marker, colour) in RIVALS.items():
        size = 12 if marker == "*" else 6
        points(
            ax, cells[cells.method == method], "accuracy", x, fmt=marker, color=colour, ms=size, label=method
        )
    ax.set_title(cells.task.iloc[0])


def smc_panel(ax: Axes, table: DataFrame) -> None:
    ax.plot(table.particles, table.distance, "o-", color=COLOURS["orange"], label="SMC")
    ax.axhline(table.noise.iloc[0], color="black", linestyle=":", label="as many exact draws")
    plain_log(ax)
    ax.set_xticks(table.particles)
    ax.set(title="SMC on the toy LM", xlabel="particles", ylabel="distance from the posterior", ylim=0)
    ax.legend()


def adaptive(figure: Figure, tables: Tables) -> None:
    summary = tables["summary"]
    tasks = summary[summary.setting == ""].groupby("task", sort=False)
    figure.set_size_inches(10, 4.2 + 2.4 * len(tasks))
    halves = figure.add_gridspec(2, 1, height_ratios=[3.8, 0.4 + 2.4 * len(tasks)])
    top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    left, right = top.subplots(1, 2, width_ratios=[3, 2])
    rollouts_panel(left, summary)
    smc_panel(right, tables["smc"])
    legend_below(bottom, accuracy_grid(bottom, tasks, rivals_panel)[0, 0], 6)
