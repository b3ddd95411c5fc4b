"""What the figures share, and accuracy against what it is traded for. Bars and bands are 95% intervals."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter
from pandas import DataFrame

from ctgen.experiments.runner import Tables
from ctgen.experiments.style import COLOURS
from ctgen.methods.rerank import PROPOSALS

PALETTE = {**COLOURS, "sky": "#56B4E9", "pink": "#CC79A7"}
TARGETS = {"own": "the prompt's own label", "even": "targets assigned evenly"}
PRICES = {"perplexity": "Perplexity", "self_bleu": "Self-BLEU", "model_evals": "Model evaluations a text"}
FAMILIES = {  # a marker and a colour for each method, and for each proposer of re-ranking
    "sample": ("X", PALETTE["grey"]),
    "cc-lm": ("v", PALETTE["green"]),
    "gedi": ("^", PALETTE["green"]),
    "gedi-mcts": ("v", PALETTE["sky"]),
    "pplm": ("D", PALETTE["orange"]),
    "smc": ("s", PALETTE["orange"]),
    "beam": ("s", PALETTE["sky"]),
    "beam-sampling": ("P", PALETTE["pink"]),
    "nucleus": ("o", PALETTE["blue"]),
    "ppl-mcts": ("*", PALETTE["red"]),
    "mcts-plus": ("*", "black"),
}


def curve(ax: Axes, x: Any, cells: DataFrame, metric: str, **style: Any) -> None:
    [line] = ax.plot(x, cells[metric], marker="o", markersize=4, **style)
    low, high = cells[f"{metric}_low"], cells[f"{metric}_high"]
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.15, lw=0)


def bars_of(cells: DataFrame, metric: str) -> Any:
    """The lengths of the error bars below and above each value."""
    ends = cells[[f"{metric}_low", f"{metric}_high"]]
    return ends.sub(cells[metric], axis=0).abs().to_numpy().T


def legend_below(figure: Figure, ax: Axes, columns: int) -> None:
    """One legend for the whole figure, with the labels of `ax`."""
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def prompts_of(summary: DataFrame) -> str:
    """The task and the prompts of a run, for a title. Older runs do not name their split."""
    first = summary.iloc[0]
    shipped = first.get("split", "").startswith("openings")
    return f"{first.task}, {first.samples} prompts" + (" that ship with ctgen" if shipped else "")


def trade_off_panel(ax: Axes, cells: DataFrame, metric: str) -> None:
    """Accuracy against `metric`. A family's variants share a marker."""
    proposer = cells.setting.replace("", "nucleus").str.split().str[0]
    family = cells.method.where(cells.method != "rerank", proposer)
    for name, (marker, colour) in FAMILIES.items():
        if len(own := cells[family == name]):
            style: dict[str, Any] = {
                "fmt": marker,
                "color": colour,
                "ms": 13 if marker == "*" else 6,
                "lw": 1,
            }
            label = f"re-ranking: {name}" if name in PROPOSALS else name
            ax.errorbar(own[metric], own.accuracy, bars_of(own, "accuracy"), label=label, **style)
    if metric != "self_bleu":
        _plain_log(ax)


def _plain_log(ax: Axes) -> None:
    """A logarithmic x axis, labelled 10, 20, 50 and not in powers."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.xaxis.set_minor_formatter(NullFormatter())


def trade_offs(figure: Figure, tables: Tables) -> None:
    """A row of panels for each task and kind of target."""
    groups = tables["summary"].groupby(["task", "targets"], sort=False)
    figure.set_size_inches(10, 0.7 + 2.9 * len(groups))
    grid = figure.subplots(len(groups), len(PRICES), sharey="row", squeeze=False)
    for axes, ((task, targets), cells) in zip(grid, groups, strict=True):
        for ax, (metric, title) in zip(axes, PRICES.items(), strict=True):
            trade_off_panel(ax, cells, metric)
            ax.set_xlabel(title)
        axes[0].set_ylabel("Accuracy")
        axes[1].set_title(f"{task}, {TARGETS[targets]}")
    legend_below(figure, grid[0, 0], 4)


def rivals(figure: Figure, tables: Tables) -> None:
    """The same, for the methods that ran with no setting changed."""
    trade_offs(figure, {"summary": tables["summary"].query("setting == ''")})
