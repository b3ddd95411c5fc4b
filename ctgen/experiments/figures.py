"""The figure of each experiment, drawn from its tables. Bars and bands are 95% intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter
from pandas import DataFrame

from ctgen.experiments import published
from ctgen.experiments.runner import Tables
from ctgen.experiments.style import COLOURS
from ctgen.methods.rerank import PROPOSALS

PALETTE = {**COLOURS, "sky": "#56B4E9", "pink": "#CC79A7"}
TARGETS = {"own": "the prompt's own label", "even": "targets assigned evenly"}
TITLES = {
    "accuracy": "Accuracy",
    "oracle_probability": "The oracle's probability",
    "perplexity": "Perplexity",
    "self_bleu": "Self-BLEU",
    "model_evals": "Model evaluations a text",
}
FAMILIES = {  # a marker and a colour for each method
    "sample": ("X", COLOURS["grey"]),
    "cc-lm": ("v", COLOURS["green"]),
    "gedi": ("^", COLOURS["green"]),
    "pplm": ("D", COLOURS["orange"]),
    "beam": ("s", PALETTE["sky"]),
    "beam-sampling": ("P", PALETTE["pink"]),
    "nucleus": ("o", COLOURS["blue"]),
    "ppl-mcts": ("*", COLOURS["red"]),
}


def curve(ax: Axes, x: Any, cells: DataFrame, metric: str, **style: Any) -> None:
    [line] = ax.plot(x, cells[metric], **{"marker": "o", "markersize": 4, **style})
    ax.fill_between(
        x, cells[f"{metric}_low"], cells[f"{metric}_high"], color=line.get_color(), alpha=0.15, lw=0
    )


def bars_of(cells: DataFrame, metric: str, low: str = "", high: str = "") -> Any:
    """The lengths of the error bars below and above each value."""
    ends = cells[[low or f"{metric}_low", high or f"{metric}_high"]]
    return ends.sub(cells[metric], axis=0).abs().to_numpy().T


def plain_log(ax: Axes) -> None:
    """A logarithmic x axis, labelled 10, 20, 50 and not in powers."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.xaxis.set_minor_formatter(NullFormatter())


def legend_below(figure: FigureBase, ax: Axes, columns: int) -> None:
    """One legend for the whole figure, with the labels of `ax`."""
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def accuracy_grid(figure: FigureBase, groups: Any, panel: Callable[[Axes, DataFrame, str], None]) -> Any:
    """A row of panels for each group of cells: accuracy against each thing that it is traded for."""
    grid = figure.subplots(len(groups), 3, sharey="row", squeeze=False)
    for axes, (_, cells) in zip(grid, groups, strict=True):
        for ax, metric in zip(axes, ("perplexity", "self_bleu", "model_evals"), strict=True):
            panel(ax, cells, metric)
            ax.set_xlabel(TITLES[metric])
        axes[0].set_ylabel(TITLES["accuracy"])
    return grid


def prompts_of(summary: DataFrame) -> str:
    """The task and the prompts of a run, for a title. Older runs do not name their split."""
    first = summary.iloc[0]
    shipped = first.get("split", "").startswith("openings")
    return f"{first.task}, {first.samples} prompts" + (" that ship with ctgen" if shipped else "")


def guide_colour(guide: str) -> str:
    return COLOURS[{"calibrated": "blue", "transformer": "orange"}.get(guide, "red")]


def rollout_panel(ax: Axes, summary: DataFrame, metric: str) -> None:
    for guide, cells in summary[summary.method == "ppl-mcts"].groupby("guide", sort=False):
        colour, lengths = guide_colour(guide), cells.setting.astype(int)
        curve(ax, lengths, cells, metric, color=colour, label=f"guide: {guide}".replace(" x", " ×"))
        ax.set_xticks(lengths)
    for value in summary[summary.method == "gedi"][metric]:
        ax.axhline(value, color=COLOURS["green"], linestyle="--", linewidth=1.2, label="GeDi")
    ax.set(title=TITLES[metric], xlabel="roll-out, in tokens")


def papers_rollout_panel(ax: Axes) -> None:
    points = published.ROLLOUT_ACCURACY
    ax.plot(list(points), list(points.values()), "ko:", markersize=5, label="the paper's known points")
    ax.axhline(published.ROLLOUT_GEDI, color=COLOURS["green"], linestyle="--", linewidth=1.2)
    ax.set(title="The paper's accuracy, on CLS", xlabel="roll-out, in tokens", xticks=[0, 3, 5, 10, 20])


def rollout_curve(figure: Figure, tables: Tables) -> None:
    summary = tables["summary"]
    figure.set_size_inches(10, 5.8)
    accuracy, theirs, *others = figure.subplots(2, 3).flat
    for ax, metric in zip([accuracy, *others], TITLES, strict=True):
        rollout_panel(ax, summary, metric)
    papers_rollout_panel(theirs)
    low, high = accuracy.get_ylim()
    for ax in (accuracy, theirs):
        ax.set_ylim(min(low, 0.87), max(high, 0.97))
    legend_below(figure, accuracy, 4)
    figure.suptitle(f"PPL-MCTS by roll-out length: {prompts_of(summary)}")


def trade_off_panel(ax: Axes, cells: DataFrame, metric: str) -> None:
    """Accuracy against `metric`. A family's variants share a marker."""
    family = cells.method.where(cells.method != "rerank", cells.setting.str.split().str[0])
    for name, (marker, colour) in FAMILIES.items():
        own, size = cells[family == name], 13 if marker == "*" else 6
        style: dict[str, Any] = {"fmt": marker, "color": colour, "ms": size, "lw": 1}
        label = f"re-ranking: {name}" if name in PROPOSALS else name
        ax.errorbar(own[metric], own.accuracy, bars_of(own, "accuracy"), label=label, **style)
    if metric == "perplexity":
        plain_log(ax)
    elif metric == "model_evals":
        ax.set_xscale("log")


def trade_offs(figure: Figure, tables: Tables) -> None:
    columns = tables["summary"].groupby(["task", "targets"], sort=False)
    figure.set_size_inches(10, 0.7 + 2.9 * len(columns))
    grid = accuracy_grid(figure, columns, trade_off_panel)
    for axes, ((task, targets), _) in zip(grid, columns, strict=True):
        axes[1].set_title(f"{task}, {TARGETS[targets]}")
    legend_below(figure, grid[0, 0], 4)


def guide_study(figure: Figure, tables: Tables) -> None:
    tasks, tests = tables["summary"].groupby("task", sort=False), tables["comparisons"]
    figure.set_size_inches(10, 0.5 + 2.7 * len(tasks))
    grid = figure.subplots(len(tasks), 3, sharey=True, sharex="col", squeeze=False)
    for (level, *gains), (task, cells) in zip(grid, tasks, strict=True):
        # Each guide has two bars: above without a roll-out, and below with one.
        places = np.arange(len(cells)) // 2 + np.where(cells.setting == "0", -0.2, 0.2)
        level.barh(places, cells.fooled, 0.36, color=COLOURS["red"], label="the guide is fooled")
        level.barh(
            places, cells.missed, 0.36, cells.fooled, color=COLOURS["grey"], label="it knows that it missed"
        )
        level.set_title(f"{task}: errors at 0 (upper bar) and 10")
        for ax, metric in zip(gains, ("accuracy", "oracle_probability"), strict=True):
            own = tests[(tests.task == task) & (tests.metric == metric)]
            errors = bars_of(own, "difference", "low", "high")
            ax.errorbar(own.difference, range(len(own)), xerr=errors, fmt="o", color=COLOURS["blue"])
            ax.axvline(0, color="black", linewidth=0.8)
            ax.set_title(f"Paired gain in {TITLES[metric].lower()}")
            ax.set_yticks(range(len(own)), own.guide.str.replace(" x", " ×"))
    grid[0, 0].invert_yaxis()
    legend_below(figure, grid[0, 0], 2)


def settings(figure: Figure, tables: Tables) -> None:
    tasks = tables["summary"].groupby("task", sort=False)
    figure.set_size_inches(1 + 3.3 * len(tasks), 4)
    for ax, (task, cells) in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        for (method, guide), own in cells.groupby(["method", "guide"], sort=False):
            marker, colour = FAMILIES[method]
            style = marker + (":" if guide == "cc-lm" else "-")
            ax.plot(own.perplexity, own.oracle_probability, style, color=colour, label=f"{method}, {guide}")
        plain_log(ax)
        ax.set(title=task, xlabel=TITLES["perplexity"])
    figure.axes[0].set_ylabel(TITLES["oracle_probability"])
    legend_below(figure, figure.axes[0], 3)
